"""A checkpoint's files on the Hub or on a mirror of it."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

from jax_ascend import extras
from jax_ascend.core.errors import UserValueError
from jax_ascend.files import safetensors_file
from jax_ascend.files.entry import Index
from jax_ascend.llm.checkpoint.credentials import credentials_in, masked, masking_logs
from jax_ascend.llm.checkpoint.repository import CONFIG, Repository

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


class HubError(OSError):
    """A request that failed. `status` is that of the HTTP response, if there was one."""

    status: int | None = None


class HubRepository(Repository):
    """Asks for each file by its name. With no connection, it reads the Hub's cache.

    Not every mirror lists its files, so the list only suggests names that are not the usual ones.
    With `headers_only`, it fetches no more of a safetensors file than its header.
    """

    def __init__(self, name: str, revision: str | None, headers_only: bool) -> None:
        super().__init__(name)
        self._hub = extras.require("huggingface_hub", "llm")
        self._revision: dict[str, Any] = {"revision": revision} if revision else {}
        self._headers_only = headers_only
        self._paths: dict[str, Path] = {}
        self._headers: dict[str, Index] = {}
        self._failures: dict[str, HubError] = {}
        self._disconnected = False

    @property
    def is_listed(self) -> bool:
        return self._listing is not None

    @functools.cached_property
    def filenames(self) -> list[str]:
        if self._listing is None:
            return super().filenames
        return sorted(name for name in self._listing if "/" not in name and name[0] != ".")

    def has(self, filename: str) -> bool:
        cached = self._folder() / filename  # A wrong name or revision is reported here.
        if filename in self._failures:
            return False
        if self._disconnected and not cached.is_file():
            # The library would spend a long time on retries for each file.
            self.out_of_reach[filename] = self._failure(filename, "no connection", None)
            return filename in self._headers
        is_header_enough = self._headers_only and filename.endswith(safetensors_file.SUFFIX)
        try:
            (self._header if is_header_enough else self._fetch)(filename)
        except HubError as error:
            if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise
            if error.status != HTTPStatus.NOT_FOUND:
                self.out_of_reach[filename] = error
            self._disconnected |= error.status is None
            self._failures[filename] = error
        return filename not in self._failures

    def path(self, filename: str) -> Path:
        if not self.has(filename) and filename in self._failures and filename in self.filenames:
            raise self._failures[filename]  # It is listed, so the checkpoint is not to blame.
        return super().path(filename)

    def tensors(self, filename: str) -> Index:
        if self._headers_only and self.has(filename):
            return self._header(filename)
        return super().tensors(filename)

    @functools.cached_property
    def _listing(self) -> list[str] | None:
        """`None` with no connection, and from a mirror that serves only files."""
        try:
            listing = self._ask("list of files", self._hub.list_repo_files)
        except HubError:
            return None
        return listing if CONFIG in listing else None

    def _folder(self) -> Path:
        return self._fetch(CONFIG).parent

    def _fetch(self, filename: str) -> Path:
        if filename not in self._paths:
            self._paths[filename] = Path(self._ask(filename, self._hub.hf_hub_download, filename))
        return self._paths[filename]

    def _header(self, filename: str) -> Index:
        if filename in self._headers:
            return self._headers[filename]
        cached = self._folder() / filename
        if cached.is_file():
            return self._index(cached)
        header = self._ask(filename, self._hub.parse_safetensors_file_metadata, filename)
        self._headers[filename] = {
            name: functools.partial(
                safetensors_file.entry_of, Path(filename), 0, vars(record), None
            )
            for name, record in header.tensors.items()
        }
        return self._headers[filename]

    def _ask(self, wanted: str, request: Callable[..., Any], *arguments: str) -> Any:
        credentials = credentials_in(extras.require("huggingface_hub.constants", "llm").ENDPOINT)
        try:
            with masking_logs(credentials):
                return request(self.name, *arguments, **self._revision)
        except Exception as error:  # The errors of its HTTP client have no narrower base.
            status = next(_statuses(error), None)
            # A client that cannot parse an address quotes pieces of it, which no mask would find.
            words = "" if credentials else masked(str(error).strip().partition("\n")[0])
            reason = f"HTTP status {status}" if status else words or _first_cause(error)
        # Out here the client's error, which holds the address, is not chained to this one.
        raise self._failure(wanted, reason, status)

    def _failure(self, wanted: str, reason: str, status: int | None) -> HubError:
        failure = HubError(
            f"{self.name} is no folder, and the Hub did not give its {wanted} ({reason}). Check "
            "the name, the revision and the connection, and try again. For a gated model, run "
            "`hf auth login`."
        )
        failure.status = status
        return failure


def open_repository(
    source: str | os.PathLike[str], revision: str | None, headers_only: bool
) -> Repository:
    name, folder = os.fspath(source), Path(os.path.expanduser(source))
    if folder.is_dir():
        if revision is not None:
            raise UserValueError(
                f"{name} is a folder, which has no revisions. Leave `revision` out."
            )
        return Repository(name)
    if folder.exists():
        raise NotADirectoryError(f"{name} is a file. Name the checkpoint's folder.")
    if not (isinstance(source, str) and _HUB_NAME.fullmatch(source)):
        raise FileNotFoundError(
            f"There is no folder {masked(name)}. Give a checkpoint's folder, or a Hub name such as "
            "HuggingFaceTB/SmolLM2-135M."
        )
    return HubRepository(name, revision, headers_only)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _statuses(error: Exception) -> Iterator[int]:
    """The library reports a refusal as a miss in its cache, with the response as the cause."""
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    return (response.status_code for response in responses if response is not None)


def _first_cause(error: Exception) -> str:
    *_, first = _causes(error)
    return type(first).__name__
