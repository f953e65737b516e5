"""Stored words as elements: their codes, their values, and the steps between two of them."""

import functools
from collections.abc import Iterator

import ml_dtypes
import numpy as np

from jax_ascend import formats
from jax_ascend.core.dtypes import DTYPES, E8M0, FP4, FP8, HIFLOAT8

NARROW_FLOATS = (*FP4, *FP8, HIFLOAT8, E8M0)
_COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
_CHUNK = 2**16


def chunks(size: int) -> Iterator[slice]:
    """Runs of elements. A value takes 16 times a 4-bit code's memory, so few may exist at once."""
    return (slice(start, min(start + _CHUNK, size)) for start in range(0, size, _CHUNK))


def is_packed(dtype: str) -> bool:
    return dtype in DTYPES and DTYPES[dtype].per_word > 1


def is_float(dtype: str) -> bool:
    return "float" in dtype or dtype in _COMPLEX_PARTS


def scalar_type(dtype: str) -> np.dtype:
    """NumPy's dtype for one element, or for one part of a complex number."""
    name = _COMPLEX_PARTS.get(dtype, dtype)
    return np.dtype(getattr(ml_dtypes, name, name))


def flat_bytes(words: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(words).reshape(-1).view(np.uint8)


def codes_of(words: np.ndarray, dtype: str) -> np.ndarray:
    """Each element's bits, unsigned. A complex number is two elements along a new last axis."""
    data = flat_bytes(words)
    if is_packed(dtype):
        *leading, width = words.shape or (1,)
        nibbles = np.stack([data & 0xF, data >> 4], axis=-1)
        return nibbles.reshape(*leading, width * 2 * words.itemsize)
    if dtype in _COMPLEX_PARTS:
        return data.view(f"u{words.itemsize // 2}").reshape(*words.shape, 2)
    return data.view(f"u{words.itemsize}").reshape(words.shape)


def values_of(codes: np.ndarray, dtype: str) -> np.ndarray:
    """Floats as float64, and integers as they are."""
    if dtype in NARROW_FLOATS:
        return value_table(dtype)[codes]
    if dtype == "int4":
        return (codes << 4).view(np.int8) >> 4
    values = codes.view(scalar_type(dtype))
    with np.errstate(invalid="ignore"):  # Signalling NaNs.
        return values.astype(np.float64) if is_float(dtype) else values


@functools.cache
def value_table(dtype: str) -> np.ndarray:
    """The value of each code of a narrow float."""
    codes = np.arange(16 if dtype in FP4 else 256, dtype=np.uint8)
    return np.asarray(formats.decode(codes, dtype)).astype(np.float64)


def differing(first: np.ndarray, second: np.ndarray, dtype: str) -> np.ndarray:
    """Where two arrays of codes differ, with any NaN equal to any other."""
    a, b = first.reshape(-1), second.reshape(-1)
    differs = a != b
    for chunk in chunks(a.size) if is_float(dtype) else ():
        at = chunk.start + np.flatnonzero(differs[chunk])
        differs[at] = ~(np.isnan(values_of(a[at], dtype)) & np.isnan(values_of(b[at], dtype)))
    return differs.reshape(first.shape)


def steps_between(first: np.ndarray, second: np.ndarray, dtype: str) -> np.ndarray:
    """How many representable values apart the elements are. NaN is infinitely far from all."""
    values = [values_of(codes, dtype) for codes in (first, second)]
    if not is_float(dtype):
        high, low = (pick(*values).astype(np.uint64) for pick in (np.maximum, np.minimum))
        return (high - low).astype(np.float64)
    if dtype in NARROW_FLOATS:  # HiFloat8's codes are not in order of value.
        ladder = np.unique(value_table(dtype))
        steps = np.abs(np.searchsorted(ladder, values[0]) - np.searchsorted(ladder, values[1]))
    else:
        sign = 1 << 8 * first.itemsize - 1
        a, b = ((codes & sign - 1).astype(np.uint64) for codes in (first, second))
        steps = np.where((first ^ second) & sign, a + b, np.maximum(a, b) - np.minimum(a, b))
    return np.where(np.isnan(values[0]) | np.isnan(values[1]), np.inf, steps)


def rounding_range(codes: np.ndarray, dtype: str) -> np.ndarray:
    """The least and the most that a saturating cast rounds to each code, along a new first axis."""
    values = values_of(codes, dtype).astype(np.float64)
    if dtype in NARROW_FLOATS:
        table = value_table(dtype)
        ladder = np.concatenate([[-np.inf], np.unique(table[np.isfinite(table)]), [np.inf]])
        rung = np.clip(np.searchsorted(ladder, values), 1, len(ladder) - 2)
        below, above = ladder[rung - 1], ladder[rung + 1]
    elif is_float(dtype):
        own = codes.view(scalar_type(dtype))
        below, above = (np.nextafter(own, own.dtype.type(end)) for end in (-np.inf, np.inf))
    else:
        limits = ml_dtypes.iinfo(scalar_type("uint8" if dtype == "bool" else dtype))
        below = np.where(values > limits.min, values - 1, -np.inf)
        above = np.where(values < limits.max, values + 1, np.inf)
    return (values + np.stack([below, above]).astype(np.float64)) / 2


def same_elements(first: np.ndarray, second: np.ndarray, dtype: str) -> bool:
    """Whether two arrays of words are equal but for the bits of their NaNs."""
    a, b = flat_bytes(first), flat_bytes(second)
    if np.array_equal(a, b):
        return True
    # Most comparisons fail, and a look at the first odd word settles those.
    odd = int(np.argmax(a != b)) // first.itemsize
    return not any(
        differing(codes_of(x, dtype).ravel(), codes_of(y, dtype).ravel(), dtype).any()
        for x, y in ((first.flat[odd : odd + 1], second.flat[odd : odd + 1]), (first, second))
    )
