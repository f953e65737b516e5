"""Writing a file, or a set of files, all at once or not at all."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jax_ascend.core.errors import UserValueError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def atomic_write(
    path: PathLike, *, inputs: Iterable[PathLike] = (), force: bool = False
) -> Iterator[BinaryIO]:
    """Yields a binary file that becomes `path` only if the block ends without an error.

    `path` may not be one of the files in `inputs`, under any name, nor read-only unless `force` is
    true. A symbolic link is followed.
    """
    with _Draft(path, inputs, force) as draft:
        with draft.open() as stream:
            yield stream
        draft.publish()


def write_together(
    arrays: Mapping[Path, np.ndarray], *, inputs: Iterable[PathLike] = (), force: bool = False
) -> None:
    """Writes each array's bytes to its path. After an error, all paths are as they were.

    Every old file is set aside before a new one appears, so even a crash cannot mix the two.
    """
    inputs = tuple(inputs)
    with contextlib.ExitStack() as stack:
        drafts = [stack.enter_context(_Draft(path, inputs, force)) for path in arrays]
        for draft, array in zip(drafts, arrays.values(), strict=True):
            with draft.open() as stream:
                stream.write(array.tobytes())
        earlier = {_beside(each.target): each.target for each in drafts if each.target.exists()}
        with contextlib.ExitStack() as undo:
            # An interrupt can come between any two lines, so each undoing is noted beforehand.
            for aside, target in earlier.items():
                undo.callback(_put_back, aside, target)
                target.replace(aside)
            for draft in drafts:
                undo.callback(draft.target.unlink, missing_ok=True)
                draft.publish()
            undo.pop_all()
        for aside in earlier:
            aside.unlink()


def check_writable(path: PathLike, *, inputs: Iterable[PathLike] = (), force: bool = False) -> None:
    """Raises what `atomic_write` would, and leaves `path` alone."""
    with _Draft(path, inputs, force) as draft, draft.open():
        pass


def is_read_only(path: Path) -> bool:
    """The mode counts too, since `os.access` lets the superuser write anything."""
    return not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


class _Draft:
    """A hidden file that is removed at the end of the block, unless it was published."""

    def __init__(self, path: PathLike, inputs: Iterable[PathLike], force: bool) -> None:
        self._name, self.target = os.fspath(path), Path(os.path.realpath(path))
        self._path = _beside(self.target)
        if not self.target.exists():
            return
        if not self.target.is_file():
            raise UserValueError(f"{path} is not a regular file. Name a file to write.")
        for source in inputs:
            if os.path.exists(source) and self.target.samefile(source):
                raise UserValueError(
                    f"Writing {path} would replace the input {source}. Name another."
                )
        if is_read_only(self.target) and not force:  # A rename would not ask.
            reason = "It is read-only. Name another file, or make this one writable"
            raise PermissionError(errno.EACCES, reason, self._name)

    def __enter__(self) -> "_Draft":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self._naming_the_target(), self._path.open("xb") as stream:
            if self.target.exists():
                shutil.copymode(self.target, self._path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())

    def publish(self) -> None:
        with self._naming_the_target():
            self._path.replace(self.target)

    @contextlib.contextmanager
    def _naming_the_target(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno is None or error.filename not in (None, str(self._path)):
                raise
            raise OSError(error.errno, error.strerror, self._name) from None


def _beside(target: Path) -> Path:
    """A rename is atomic only within one file system."""
    return target.with_name(f".jax-ascend-{secrets.token_hex(8)}.tmp")


def _put_back(aside: Path, target: Path) -> None:
    if aside.exists():
        aside.replace(target)
