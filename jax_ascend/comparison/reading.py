"""Fitting a dump to the result that it stands for, with a note for every liberty taken."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jax_ascend.calling import Role
from jax_ascend.comparison import elements, layouts
from jax_ascend.comparison.faults import Fault
from jax_ascend.comparison.rerun import Expected
from jax_ascend.core.display import type_text
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.core.spec import native_order
from jax_ascend.core.storage_formats import TILED_FORMATS
from jax_ascend.core.tensor import Tensor

_BLOCK_BYTES = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Reading:
    """A dump in its result's dtype and shape.

    Attributes:
      words: shaped like the result's.
      notes: what was done to get them.
      layout: the wrong layout that the dump's size or shape showed, and that `words` is rid of.
    """

    words: np.ndarray
    notes: tuple[str, ...]
    layout: Fault | None = None


def read(dump: Any, expected: Expected) -> Reading:
    """Raises `ValueError` where a reading would be a guess."""
    if isinstance(dump, bytes):
        return _read_bytes(dump, expected)
    if not isinstance(dump, Tensor | jax.Array | np.ndarray | np.generic):
        raise UserTypeError(
            f"compare: the dump of `{expected.name}` must be a JAX array, a NumPy array, a "
            f"Tensor or bytes, but is a {type(dump).__name__}. `files.load` reads a file."
        )
    notes = []
    if isinstance(dump, Tensor) and dump.format in TILED_FORMATS:
        keeps_tiles = dump.format == expected.spec.format
        array = np.asarray(dump.storage if keeps_tiles else dump)
        notes += [] if keeps_tiles else [f"read from the {dump.format} format that it declares"]
    else:
        array = native_order(np.asarray(dump))
    dtype = dump.dtype if isinstance(dump.dtype, str) else dump.dtype.name
    given = type_text(dtype, array.shape)
    flat, conversion = _as_words(array, dtype, expected, given)
    reading = _arrange(flat, array.shape, expected, given)
    if conversion is None and not reading.notes and array.shape != expected.words.shape:
        conversion = f"{given} reshaped in row-major order"
    notes += [conversion] if conversion else []
    if expected.defined is not None and not expected.defined.all():
        notes.append("the part that the chip leaves undefined is left out")
    return dataclasses.replace(reading, notes=(*notes, *reading.notes))


def _read_bytes(data: bytes, expected: Expected) -> Reading:
    """A device copies whole blocks, so a buffer may end in padding."""
    size, word = expected.words.nbytes, expected.words.dtype
    is_padded = len(data) == size + -size % _BLOCK_BYTES > size
    if len(data) != size and not is_padded:
        return read(np.frombuffer(data, np.uint8), expected)
    words = np.frombuffer(data[:size], word).reshape(expected.words.shape)
    note = f"{len(data) - size} bytes of padding to a multiple of {_BLOCK_BYTES} are ignored"
    reading = read(words, expected)
    return dataclasses.replace(reading, notes=(note,) * is_padded + reading.notes)


def _as_words(
    array: np.ndarray, dtype: str, expected: Expected, given: str
) -> tuple[np.ndarray, str | None]:
    word, count = expected.words.dtype, expected.words.size
    is_packed = elements.is_packed(expected.dtype)
    # An integer type may carry any bits. A float or a packed type says what it holds.
    is_plain = array.dtype.name == dtype
    is_carrier = is_plain and (array.dtype.kind in "iu" or dtype.startswith("void"))
    if array.dtype == word and (dtype == expected.dtype or is_carrier):
        return array.reshape(-1), None
    # A 64-bit scale is a pair of uint32 while x64 is off, and may have been dumped in either form.
    is_scale_word = expected.result.role == Role.SCALE and word.kind in "iu" and word.itemsize > 1
    if is_scale_word and is_carrier and array.nbytes == expected.words.nbytes:
        return elements.flat_bytes(array).view(word), f"the bytes of {given} read as {word}"
    if is_plain and is_packed and count and array.size == 2 * expected.words.nbytes:
        if (codes := _four_bit_codes(array.reshape(-1), expected.dtype)) is not None:
            return (codes[::2] | codes[1::2] << 4).view(word), f"{given} read as unpacked elements"
    elif is_plain and not is_packed and array.size == count and array.itemsize > word.itemsize:
        if (narrowed := _narrowed(array.reshape(-1), expected.dtype)) is not None:
            return narrowed, f"{given} narrowed to {expected.dtype}, with no value changed"
    elif dtype == expected.dtype or (
        is_carrier and (is_packed or array.itemsize in (1, word.itemsize))
    ):
        if array.nbytes % word.itemsize:
            raise _wrong_size(expected, given, array.nbytes)
        note = f"the bytes of {given} read as {expected.dtype}"
        return elements.flat_bytes(array).view(word), note
    raise UserValueError(
        f"compare: the dump of `{expected.name}` is {given}, which cannot be read as the result's "
        f"{expected.spec.text} without changing its values. Check the order of the dumps and the "
        "operator's dtype arguments. If only its label is wrong, give its bytes as uint8."
    )


def _four_bit_codes(flat: np.ndarray, dtype: str) -> np.ndarray | None:
    if flat.dtype.name == dtype:
        return elements.flat_bytes(flat) & 0xF
    lowest = -8 if dtype == "int4" else 0
    if flat.dtype.kind in "iu" and lowest <= int(flat.min()) and int(flat.max()) <= 15:
        return flat.astype(np.uint8) & 0xF
    return None


def _narrowed(flat: np.ndarray, dtype: str) -> np.ndarray | None:
    """Dump tools widen the types that NumPy lacks."""
    info = DTYPES.get(dtype)
    kinds = "f" if elements.is_float(dtype) else "iu"
    if not (info and info.is_native and flat.dtype.kind in kinds):
        return None
    with np.errstate(all="ignore"):
        narrowed = flat.astype(info.storage)
        is_exact = np.array_equal(narrowed.astype(flat.dtype), flat, equal_nan=True)
    return narrowed if is_exact else None


def _arrange(flat: np.ndarray, shape: tuple[int, ...], expected: Expected, given: str) -> Reading:
    spec, words = expected.spec, expected.words
    as_stored = Reading(flat.reshape(words.shape), ()) if flat.size == words.size else None
    if as_stored and (shape == words.shape or elements.same_elements(flat, words, spec.dtype)):
        return as_stored
    candidates = [as_stored] if as_stored else []
    if shape == spec.shape and (tiles := layouts.tile(flat, expected)) is not None:
        # torch converts a tiled tensor to ND when it leaves the device.
        candidates.append(Reading(tiles, (f"{given} read as ND values, and tiled",)))
    elif spec.is_strided and not as_stored and flat.size == math.prod(spec.storage_shape):
        tensor = Tensor.tree_unflatten(spec.layout, [flat.reshape(spec.storage_shape)])
        return Reading(np.asarray(tensor), (f"{given} read through the result's view",))
    elif words.size and (not as_stored or len(shape) > 1):
        for fault in layouts.ARRANGEMENTS:
            if fault.undo and (undone := fault.undo(flat, expected)) is not None:
                note = f"{given} has {fault.text}, so elements are compared after rearranging"
                candidates.append(Reading(undone, (note,), fault))
    if not candidates:
        raise _wrong_size(expected, given, flat.nbytes)
    wanted = elements.flat_bytes(words)
    wrong = [np.count_nonzero(elements.flat_bytes(c.words) != wanted) for c in candidates]
    # Among unrelated bytes some order is always a little better, which is no evidence for it.
    if as_stored and 2 * min(wrong) >= wrong[0]:
        return as_stored
    return candidates[wrong.index(min(wrong))]


def _wrong_size(expected: Expected, given: str, size: int) -> ValueError:
    return UserValueError(
        f"compare: the dump of `{expected.name}` is {given}, {size} bytes, but the result is "
        f"{expected.spec.text}, {expected.words.nbytes} bytes, and no known layout makes up the "
        "difference. Check the order of the dumps, and that the arguments are the device's."
    )
