"""NumPy's .npy and .npz."""

import contextlib
import functools
import io
import math
import re
import tokenize
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from jax_ascend.core.checks import Shape
from jax_ascend.core.display import type_text
from jax_ascend.core.dtypes import DTYPES, E5M2
from jax_ascend.core.errors import UserValueError
from jax_ascend.files import limits
from jax_ascend.files.archives import check_member, open_archive
from jax_ascend.files.entry import Entry, Index, read_array
from jax_ascend.files.retyping import ANONYMOUS_BYTE

MAGIC = np.lib.format.MAGIC_PREFIX
# NumPy writes these for ml_dtypes' types, but cannot read them back.
_EXTENSION = re.compile(rb"""['"]([<>|=]?)(V2|f1)['"]""")
_EXTENSION_TYPES = {b"V2": "bfloat16", b"f1": E5M2}
_WHICH_BYTE = (
    "its dtype is a one-byte void, which NumPy writes for e4m3, hif8, e8m0, e2m1, e1m2 and int4 "
    "alike. Add the one that it holds, as in x.npy:e4m3 or x.npz:name:e4m3."
)

_Opener = Callable[[], contextlib.AbstractContextManager[IO[bytes]]]


def index_npy(path: Path) -> Index:
    return {path.stem: lambda: _entry(lambda: path.open("rb"), path.stat().st_size)}


def index_npz(path: Path, members: list[zipfile.ZipInfo]) -> Index:
    return {
        member.filename.removesuffix(".npy"): functools.partial(_member_entry, path, member)
        for member in members
        if member.filename.endswith(".npy")
    }


def _member_entry(path: Path, member: zipfile.ZipInfo) -> Entry:
    @contextlib.contextmanager
    def open_member() -> Iterator[IO[bytes]]:
        with open_archive(path) as archive, archive.open(member) as stream:
            yield stream

    check_member(member, path)
    return _entry(open_member, member.file_size)


def _entry(open_stream: _Opener, size: int) -> Entry:
    with open_stream() as stream:
        shape, is_fortran, word, is_swapped = _parse_header(_read_header(stream))
        start = stream.tell()
    claim = f"the header's {type_text(word, shape)}"
    limits.check_data_size(claim, math.prod(shape) * word.itemsize, size - start)

    def read() -> np.ndarray:
        with open_stream() as stream:
            stream.read(start)  # Seeking would turn off a zip member's checksum.
            array = read_array(stream, word, shape[::-1] if is_fortran else shape)
        if is_swapped:  # Each half of a complex number is swapped on its own.
            array.reshape(-1).view(f"u{array.real.itemsize}").byteswap(inplace=True)
        return np.asarray(array.T, order="C") if is_fortran else array

    return Entry(word, shape, read, doubt=_WHICH_BYTE if word == ANONYMOUS_BYTE else "")


def _read_header(stream: IO[bytes]) -> bytes:
    """NumPy would read the whole header before it applied its own limit."""
    try:
        major, minor = np.lib.format.read_magic(stream)
    except ValueError:
        raise UserValueError("it does not start with a whole .npy header. Save it again.") from None
    if major not in (1, 2, 3):
        raise UserValueError(f"it has .npy version {major}.{minor}, but only 1 to 3 are read.")
    size = int.from_bytes(stream.read(2 if major == 1 else 4), "little")
    limits.check_header_size(size, limits.MAX_HEADER_BYTES)
    header = stream.read(size)
    limits.check_data_size("the header", size, len(header))
    return header


def _parse_header(header: bytes) -> tuple[Shape, bool, np.dtype, bool]:
    """The shape, whether in Fortran order, the native dtype, and whether bytes are swapped."""
    extension = _EXTENSION.search(header)
    readable = _EXTENSION.sub(b"'V2'", header)
    try:
        with warnings.catch_warnings(action="ignore"):
            extents, is_fortran, word = np.lib.format.read_array_header_2_0(
                io.BytesIO(len(readable).to_bytes(4, "little") + readable)
            )
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise UserValueError(f"the .npy header is damaged ({error!s:.120}).") from None
    if word.hasobject:
        raise UserValueError(
            "it holds pickled objects, which are never loaded. Save a numeric array."
        )
    shape = limits.checked_shape(extents)
    if extension and word == np.dtype("V2"):
        return (
            shape,
            is_fortran,
            DTYPES[_EXTENSION_TYPES[extension[2]]].storage,
            extension[1] == b">",
        )
    if word.name not in DTYPES and word != ANONYMOUS_BYTE:
        raise UserValueError(f"its dtype is {word!s:.60}, which no chip has. Save a numeric array.")
    return shape, is_fortran, word.newbyteorder("="), not word.isnative
