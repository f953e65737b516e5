"""Zip archives, which hold both .npz and .pt files."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from jax_ascend.core.errors import UserValueError

MAGIC = b"PK\x03\x04", b"PK\x05\x06"
_MAX_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # Deflate can do no better.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeDecodeError)


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Opens the archive, and reports damage that is found while it is open."""
    with path.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                yield archive
        except _DAMAGE as error:
            raise UserValueError(
                f"the zip archive is damaged or cut short ({error!s:.120})."
            ) from None


def check_member(member: zipfile.ZipInfo, path: Path) -> None:
    """Refuses a size that the archive's bytes could not expand to."""
    if member.compress_type not in _MAX_EXPANSION:
        raise UserValueError(
            f"it uses zip method {member.compress_type}, but only stored and deflated are read."
        )
    stored = min(member.compress_size, path.stat().st_size)
    if member.file_size > stored * _MAX_EXPANSION[member.compress_type]:
        raise UserValueError(
            f"the archive claims {member.file_size} bytes, which its {stored} cannot expand to."
        )
