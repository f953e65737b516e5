"""Float32 steps that many operators share."""

import numpy as np
import numpy.typing as npt

from validation.oracle.chips import generation
from validation.oracle.dtypes import Array
from validation.oracle.floats import exp32, f32, flushed


def divide(numerator: npt.ArrayLike, denominator: npt.ArrayLike, soc: str) -> Array:
    """The chip's division. On ascend950 a subnormal operand or result counts as zero."""
    if generation(soc) == "950":
        return flushed(flushed(f32(numerator)) / flushed(f32(denominator)))
    return f32(numerator) / f32(denominator)


def exponential(values: Array, soc: str) -> Array:
    """The correctly rounded exponential. On ascend950 a subnormal result counts as zero."""
    return flushed(exp32(values)) if generation(soc) == "950" else exp32(values)


def plus(values: Array, term: Array | None) -> Array:
    """An absent term is skipped, which keeps a -0 that adding zero would lose."""
    return values if term is None else values + f32(term)


def times(values: Array, factor: Array | None) -> Array:
    return values if factor is None else values * f32(factor)


def row_peaks(values: Array) -> Array:
    """The largest magnitude along the last axis, which keeps size 1. NaN wins."""
    return np.asarray(np.abs(values).max(axis=-1, keepdims=True, initial=0))


def block_peaks(values: Array, size: int, axis: int = -1) -> Array:
    """The largest magnitude in each block along `axis`. The last block may be short."""
    return np.maximum.reduceat(np.abs(values), np.arange(0, values.shape[axis], size), axis)


def per_element(per_block: Array, size: int, length: int, axis: int = -1) -> Array:
    """Gives each of `length` elements along `axis` the entry of its block."""
    return np.take(per_block, np.arange(length) // size, axis)
