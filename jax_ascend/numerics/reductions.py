"""Reductions that keep NaN and read their input once, with no full-size temporary.

Maxima are taken over the bits, because XLA's float maximum can drop a NaN from a long row.
"""

import functools
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.core.sharding import may_be_sharded
from jax_ascend.numerics.bits import INFINITY, from_bits, magnitude_bits, to_bits
from jax_ascend.numerics.exact import widen

# XLA's CPU back end splits a longer reduction into a tree, and first stores its whole operand.
# It leaves a reduction with two results alone.
_LONGEST_FUSED = 32
_LONGEST_SUM = 512
_BAND = 16


def extremes(x: jax.Array, axes: Iterable[int] = (-1,)) -> tuple[jax.Array, jax.Array]:
    """The float32 maximum and minimum over `axes`. Both are NaN if any element is."""
    keys = _flip_negatives(to_bits(x))
    axes = [axis % x.ndim for axis in axes]
    is_down_columns = axes == [x.ndim - 2] and x.shape[-2] > _LONGEST_FUSED
    in_bands = is_down_columns and not may_be_sharded(x)
    ends = _column_extremes(keys) if in_bands else integer_extremes(keys, axes)
    high, low = (widen(from_bits(_flip_negatives(end), x.dtype)) for end in ends)
    has_nan = jnp.maximum(magnitude_bits(high), magnitude_bits(low)) > INFINITY
    return jnp.where(has_nan, jnp.nan, high), jnp.where(has_nan, jnp.nan, low)


def integer_extremes(keys: jax.Array, axes: Sequence[int]) -> Sequence[jax.Array]:
    limits, word = np.iinfo(keys.dtype), keys.dtype.type
    return lax.reduce(
        (keys, keys),
        (word(limits.min), word(limits.max)),
        lambda a, b: (lax.max(a[0], b[0]), lax.min(a[1], b[1])),
        list(axes),
    )


def _column_extremes(keys: jax.Array) -> Sequence[jax.Array]:
    """Goes band by band, since walking down whole columns would miss the cache at every step."""
    *batch, rows, width = keys.shape
    bands = [
        keys[..., start:stop, :].reshape(*batch, -1, size, width)
        for start, stop, size in equal_runs(rows, _BAND)
    ]
    # Only a plain reduction vectorises across columns, so the minimum rides along as a complement.
    flips = np.array([0, -1], keys.dtype).reshape(*[1] * keys.ndim, 2, 1)
    folded = jnp.concatenate([(band[..., None, :] ^ flips).max(-3) for band in bands], -3)
    ends = lax.optimization_barrier(folded).max(-3)
    return ends[..., 0, :], ~ends[..., 1, :]


def larger_magnitude(high: jax.Array, low: jax.Array) -> jax.Array:
    return from_bits(jnp.maximum(magnitude_bits(high), magnitude_bits(low)))


def peak(x: jax.Array, axis: int = -1) -> jax.Array:
    """The largest magnitude along `axis`, as float32. It is NaN if any element is."""
    if x.shape[axis] > _LONGEST_FUSED:
        return larger_magnitude(*extremes(x, [axis]))
    bits = to_bits(x)
    if bits.dtype == jnp.int16 and axis % x.ndim == x.ndim - 1 and x.shape[-1] % 2 == 0:
        # The loop loads one word at a time, so two elements to a word halve its work.
        pairs = lax.bitcast_convert_type(bits.reshape(*x.shape[:-1], -1, 2), jnp.int32)
        magnitudes = jnp.maximum(pairs & 0x7FFF, (pairs >> 16) & 0x7FFF)
    else:
        magnitudes = (bits & np.iinfo(bits.dtype).max).astype(jnp.int32)
    return widen(from_bits(magnitudes.max(axis), x.dtype))


def smallest_nonzero(x: jax.Array) -> jax.Array:
    """The smallest magnitude other than 0 along the last axis, or infinity if there is none."""
    return _from_size_key(_size_key(x).min(-1))


def sum_of_squares_and_smallest(
    terms: Sequence[jax.Array], combine: Callable[[Sequence[jax.Array]], jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """The sum of `combine(terms)**2` and the `smallest_nonzero` of all terms, in one pass."""

    def partial_results(start: int, stop: int, size: int) -> Sequence[jax.Array]:
        parts = [term[..., start:stop].reshape(*term.shape[:-1], -1, size) for term in terms]
        return lax.reduce(
            (lax.square(combine(parts)), functools.reduce(lax.min, map(_size_key, parts))),
            (np.float32(0), np.uint32(0xFFFFFFFF)),
            lambda a, b: (a[0] + b[0], lax.min(a[1], b[1])),
            [terms[0].ndim],
        )

    # Partial sums keep the rounding error of a long row down.
    results = [partial_results(*run) for run in equal_runs(terms[0].shape[-1], _LONGEST_SUM)]
    sums, keys = (jnp.concatenate(parts, -1) for parts in zip(*results, strict=True))
    return sums.sum(-1), _from_size_key(keys.min(-1))


def equal_runs(length: int, size: int) -> list[tuple[int, int, int]]:
    """Start, stop and group size of the whole groups in `length`, and of a short last one."""
    whole = length - length % size
    runs = [(0, whole, size), (whole, length, length - whole)]
    return [run for run in runs if run[0] < run[1]]


def _size_key(x: jax.Array) -> jax.Array:
    """Ordered as the magnitudes are, except that zero comes last."""
    return (lax.bitcast_convert_type(widen(x), jnp.uint32) << 1) - 1


def _from_size_key(key: jax.Array) -> jax.Array:
    return from_bits(jnp.minimum((key >> 1) + 1, INFINITY))


def _flip_negatives(bits: jax.Array) -> jax.Array:
    """Makes integer order the floats' order. It is its own inverse."""
    limits = np.iinfo(bits.dtype)
    return bits ^ (bits >> (limits.bits - 1)) & limits.max
