"""Writing a file all at once or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def atomic_write(
    path: str | os.PathLike[str], *, inputs: Iterable[str | os.PathLike[str]] = ()
) -> Iterator[BinaryIO]:
    """Yields a binary file that becomes `path` only if the block ends without an error.

    `path` may not be one of the files in `inputs`, under any name. A symbolic link is followed.
    """
    target = Path(os.path.realpath(path))
    if target.exists():
        if not target.is_file():
            raise ValueError(f"{path} is not a regular file. Name a file to write.")
        for source in inputs:
            if os.path.exists(source) and target.samefile(source):
                raise ValueError(f"Writing {path} would replace the input {source}. Name another.")
    # Beside the target, because a rename is atomic only within one file system.
    draft = target.with_name(f".jax-ascend-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
