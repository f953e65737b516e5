"""Where a checkpoint's files are: in a folder, or on the Hub."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jax_ascend import extras
from jax_ascend.files import safetensors_file
from jax_ascend.files.entry import Index
from jax_ascend.llm.settings import Settings

CONFIG = "config.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_LFS_POINTER = b"version https://git-lfs"


class Repository:
    """The files at the top of a folder."""

    def __init__(self, name: str) -> None:
        self.name = name

    @functools.cached_property
    def filenames(self) -> list[str]:
        """Hidden files, such as the `._` copies that macOS makes, are left out."""
        return sorted(path.name for path in self._folder().iterdir() if path.name[0] != ".")

    def has(self, filename: str) -> bool:
        return (self._folder() / filename).is_file()

    def path(self, filename: str) -> Path:
        if not self.has(filename):
            raise FileNotFoundError(
                f"{self.name} has no {filename}. Use a whole checkpoint in Hugging Face's layout."
            )
        path = self._fetch(filename)
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ValueError(
                    f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` there."
                )
        return path

    def settings(self, filename: str) -> Settings:
        path = self.path(filename)
        contents = path.read_bytes()  # From bytes, json detects a BOM and UTF-16.
        try:
            values = json.loads(contents)
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"{path} is not valid JSON ({error}). Correct it, or fetch it again."
            ) from None
        if not isinstance(values, dict):
            raise ValueError(f"{path} does not hold a JSON object. Fetch it again.")
        return Settings(values, str(path))

    def tensors(self, filename: str, headers_only: bool) -> Index:
        path = self.path(filename)
        try:
            return safetensors_file.index_safetensors(path)
        except ValueError as error:
            raise ValueError(
                f"{path}: {error} The checkpoint is truncated or damaged; fetch it again."
            ) from None

    def _folder(self) -> Path:
        return Path(self.name).expanduser()

    def _fetch(self, filename: str) -> Path:
        return self._folder() / filename


class HubRepository(Repository):
    """Downloads each file when it is needed. With no connection, it reads the Hub's cache."""

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name)
        self._hub = extras.require("huggingface_hub", "llm")
        self._revision: dict[str, Any] = {"revision": revision} if revision else {}
        self._paths: dict[str, Path] = {}

    @functools.cached_property
    def filenames(self) -> list[str]:
        if self._listing is None:
            return super().filenames
        return sorted(name for name in self._listing if "/" not in name)

    def has(self, filename: str) -> bool:
        if self._listing is not None:
            return filename in self._listing
        absent = extras.require("huggingface_hub.errors", "llm").EntryNotFoundError
        try:
            self._fetch(filename)
        except OSError as error:
            if isinstance(error.__context__, absent):
                return False
            raise
        return True

    def tensors(self, filename: str, headers_only: bool) -> Index:
        if not (headers_only and filename in (self._listing or ())):
            return super().tensors(filename, headers_only)
        with self._asking_for(filename):
            header = self._hub.parse_safetensors_file_metadata(
                self.name, filename, **self._revision
            )
        return {
            name: functools.partial(
                safetensors_file.entry_of, Path(filename), 0, vars(record), None
            )
            for name, record in header.tensors.items()
        }

    @functools.cached_property
    def _listing(self) -> list[str] | None:
        """`None` with no connection, and from a mirror that serves only files."""
        self._folder()  # A wrong name or revision is reported here.
        with contextlib.suppress(OSError), self._asking_for("list of files"):
            return self._hub.list_repo_files(self.name, **self._revision)
        return None

    def _folder(self) -> Path:
        return self._fetch(CONFIG).parent

    def _fetch(self, filename: str) -> Path:
        if filename not in self._paths:
            with self._asking_for(filename):
                path = self._hub.hf_hub_download(self.name, filename, **self._revision)
            self._paths[filename] = Path(path)
        return self._paths[filename]

    @contextlib.contextmanager
    def _asking_for(self, filename: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The errors of its HTTP client have no narrower base.
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise OSError(
                f"{self.name} is no folder, and the Hub did not give its {filename} ({reason}). "
                "Check the name, the revision and the connection, and try again. For a gated "
                "model, run `hf auth login`."
            ) from None


def open_repository(source: str | os.PathLike[str], revision: str | None) -> Repository:
    name, folder = os.fspath(source), Path(source).expanduser()
    if folder.is_dir():
        if revision is not None:
            raise ValueError(f"{name} is a folder, which has no revisions. Leave `revision` out.")
        return Repository(name)
    if folder.exists():
        raise NotADirectoryError(f"{name} is a file. Name the checkpoint's folder.")
    if not (isinstance(source, str) and _HUB_NAME.fullmatch(source)):
        raise FileNotFoundError(
            f"There is no folder {name}. Give a checkpoint's folder, or a Hub name such as "
            "HuggingFaceTB/SmolLM2-135M."
        )
    return HubRepository(name, revision)
