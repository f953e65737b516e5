"""Giving stored bytes the type that a caller or a header declares."""

import dataclasses
import math

import numpy as np

from jax_ascend.core.checks import Shape
from jax_ascend.core.display import type_text
from jax_ascend.core.dtypes import DTYPES, DTypeInfo
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.storage_formats import TILED_FORMATS, can_tile, storage_shape
from jax_ascend.files.entry import Entry
from jax_ascend.files.limits import check_data_size
from jax_ascend.files.notation import TensorType, shape_in_words

ANONYMOUS_BYTE = np.dtype("V1")


def retype(entry: Entry, declared: TensorType) -> Entry:
    """Reinterprets the entry's bytes. No value is converted."""
    info = DTYPES[declared.dtype]
    if entry.word == ANONYMOUS_BYTE and info.per_word > 1:
        entry = _packed(entry, info)
    if not entry.is_raw:
        _check_word(entry, info)
    format = declared.format or entry.format
    if declared.shape is not None:
        shape = shape_in_words(declared.shape, info.name)
    elif entry.is_raw or (format in TILED_FORMATS and entry.shape is None):
        raise UserValueError(
            f"the shape is unknown. Give it with the dtype, as in {info.name}[4,64]."
        )
    else:
        shape = entry.shape or entry.storage_shape
    stored = stored_shape(shape, info, format)
    is_flat_or_tiled = len(entry.storage_shape) == 1 or format in TILED_FORMATS
    if stored != entry.storage_shape and not is_flat_or_tiled:
        held = type_text(entry.word, entry.storage_shape)
        raise UserValueError(f"it holds {held}, which is not {declared}. Leave the shape out.")
    check_data_size(str(declared), math.prod(stored) * info.storage.itemsize, entry.nbytes)

    def read() -> np.ndarray:
        return entry.read().ravel().view(info.storage).reshape(stored)

    return Entry(
        info.storage, stored, read, info.name, format, shape, is_labelled=entry.is_labelled
    )


def joined_words(entry: Entry) -> Entry:
    """Pairs of uint32 as the int64 that they stand for while x64 is off. Others stay the same."""
    *leading, last = entry.storage_shape or (0,)
    if not (entry.word == np.uint32 and entry.format == "ND" and leading and last == 2):
        return entry
    as_bytes = dataclasses.replace(entry, storage_shape=(math.prod(leading) * 2,), is_raw=True)
    return retype(as_bytes, TensorType("int64", tuple(leading)))


def stored_shape(shape: Shape, info: DTypeInfo, format: str) -> Shape:
    """The storage's shape for `shape` words in `format`."""
    if format in TILED_FORMATS and not can_tile(format, len(shape)):
        raise UserValueError(f"{format} cannot hold a tensor of rank {len(shape)}.")
    return storage_shape(format, shape, info.storage.itemsize)


def _check_word(entry: Entry, info: DTypeInfo) -> None:
    is_bits = np.issubdtype(entry.word, np.integer) or entry.word.type is np.void
    same_size = entry.word.itemsize == info.storage.itemsize
    if entry.word != info.storage and not (is_bits and same_size):
        raise UserValueError(
            f"it holds {entry.word}, which cannot be read as {info.name}. A type converts "
            "nothing: it only says what integer or void words of its own size stand for."
        )


def _packed(entry: Entry, info: DTypeInfo) -> Entry:
    """NumPy gives each 4-bit element a byte of its own."""
    shape = shape_in_words(entry.storage_shape, info.name)

    def read() -> np.ndarray:
        codes = entry.read().ravel().view(np.uint8)
        if info.name != "int4" and codes.max(initial=0) > 15:  # int4 may be sign-extended.
            raise UserValueError(
                f"it has bytes above 15, so it does not hold one {info.name} in each."
            )
        return (codes[0::2] & 15 | codes[1::2] << 4).view(info.storage).reshape(shape)

    return dataclasses.replace(entry, word=info.storage, storage_shape=shape, read=read)
