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
from jax_ascend.numerics.xla_hints import by_platform, not_unrolled

# XLA's CPU back end splits a longer reduction into a tree, and first stores its whole operand.
# It leaves a reduction with two results alone.
_LONGEST_FUSED = 32
_BAND = 16

# Its exponent field has a single bit, so the OR of several floats is below it only if all are.
TINY = 2.0**-63


def extremes(x: jax.Array, axes: Iterable[int] = (-1,)) -> tuple[jax.Array, jax.Array]:
    """The float32 maximum and minimum over `axes`. Both are NaN if any element is."""
    axes = [axis % x.ndim for axis in axes]
    is_down_columns = axes == [x.ndim - 2] and x.shape[-2] > _LONGEST_FUSED
    in_bands = is_down_columns and not may_be_sharded(x)

    def on_cpu(bits: jax.Array) -> list[jax.Array]:
        keys = _flip_negatives(bits)
        ends = _column_extremes(keys) if in_bands else integer_extremes(keys, axes)
        return list(map(_flip_negatives, ends))

    ends = by_platform(on_cpu, lambda bits: _extremes_of_bits(bits, axes), to_bits(x))
    high, low = (widen(from_bits(end, x.dtype)) for end in ends)
    has_nan = jnp.maximum(magnitude_bits(high), magnitude_bits(low)) > INFINITY
    nan = to_bits(np.float32(np.nan))
    high, low = (from_bits(jnp.where(has_nan, nan, to_bits(end))) for end in (high, low))
    return high, low


def integer_extremes(keys: jax.Array, axes: Sequence[int]) -> tuple[jax.Array, jax.Array]:
    """The maximum and minimum of integers over `axes`."""
    limits, word = np.iinfo(keys.dtype), keys.dtype.type
    return lax.reduce(
        (keys, keys),
        (word(limits.min), word(limits.max)),
        lambda a, b: (lax.max(a[0], b[0]), lax.min(a[1], b[1])),
        list(axes),
    )


def _extremes_of_bits(bits: jax.Array, axes: Sequence[int]) -> list[jax.Array]:
    """Orders the bits inside the reduction, since a GPU would store keys that are made outside."""

    def pick(operation: Callable[..., jax.Array], a: jax.Array, b: jax.Array) -> jax.Array:
        return _flip_negatives(operation(_flip_negatives(a), _flip_negatives(b)))

    word = bits.dtype.type
    return lax.reduce(
        [bits, bits],
        [word(-1), word(np.iinfo(word).max)],
        lambda a, b: [pick(lax.max, a[0], b[0]), pick(lax.min, a[1], b[1])],
        list(axes),
    )


def _column_extremes(keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Goes band by band, since walking down whole columns would miss the cache at every step."""
    *batch, rows, width = keys.shape
    bands = [
        keys[..., start:stop, :].reshape(*batch, -1, size, width)
        for start, stop, size in equal_runs(rows, _BAND)
    ]
    # Only a reduction with one result vectorises across columns. So the minimum is taken as the
    # maximum of the complement, along an added axis of two.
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
    magnitudes = to_bits(x) & np.iinfo(f"int{8 * x.dtype.itemsize}").max
    if axis % x.ndim == x.ndim - 1:
        magnitudes = not_unrolled(magnitudes)
    return widen(from_bits(magnitudes.max(axis), x.dtype))


def magnitude_range(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The smallest magnitude other than 0 in `x`, and the largest, as float32.

    The first is infinite if all are 0, and the second is NaN if any element is.
    """
    doubled = _doubled_magnitude(x)
    largest, before_smallest = lax.reduce(
        (doubled, doubled - 1),
        (np.uint32(0), np.uint32(0xFFFFFFFF)),
        lambda a, b: (lax.max(a[0], b[0]), lax.min(a[1], b[1])),
        list(range(x.ndim)),
    )
    return _magnitude_after(before_smallest), from_bits(largest >> 1)


def sum_of_squares(
    terms: Sequence[jax.Array], combine: Callable[[Sequence[jax.Array]], jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Each row's sum of `combine(terms)**2`, and whether the row has a tiny place.

    That is a place where all the terms are below `TINY`, and not all are zero.

    XLA adds in an order that follows the processor's vector width. So the sum is taken in float64
    and rounded once, which leaves the order no effect on all but about one row in 10**8.
    """

    def accumulate(dtype: type, values: jax.Array, keys: jax.Array) -> Sequence[jax.Array]:
        with jax.enable_x64(True):
            total, least = lax.reduce(
                (lax.square(values.astype(dtype)), keys),
                (dtype(0), np.uint32(0xFFFFFFFF)),
                lambda a, b: (a[0] + b[0], lax.min(a[1], b[1])),
                [values.ndim - 1],
            )
            return total.astype(jnp.float32), least

    merged = functools.reduce(lax.bitwise_or, [to_bits(widen(term)) for term in terms])
    total, before_smallest = lax.platform_dependent(
        combine(terms),
        _doubled_magnitude(from_bits(merged)) - 1,
        tpu=functools.partial(accumulate, np.float32),  # It has no float64.
        default=functools.partial(accumulate, np.float64),
    )
    return total, _magnitude_after(before_smallest) < TINY


def equal_runs(length: int, size: int) -> list[tuple[int, int, int]]:
    """Start, stop and group size of the whole groups in `length`, and of a short last one."""
    whole = length - length % size
    runs = [(0, whole, size), (whole, length, length - whole)]
    return [run for run in runs if run[0] < run[1]]


def _doubled_magnitude(x: jax.Array) -> jax.Array:
    """Unsigned float32 bits with the sign shifted out. Subtracting 1 makes zero the largest."""
    return lax.bitcast_convert_type(widen(x), jnp.uint32) << 1


def _magnitude_after(key: jax.Array) -> jax.Array:
    """Undoes `_doubled_magnitude(x) - 1`, with infinity for zero."""
    return from_bits(jnp.minimum((key >> 1) + 1, INFINITY))


def _flip_negatives(bits: jax.Array) -> jax.Array:
    """Makes integer order the floats' order. It is its own inverse."""
    limits = np.iinfo(bits.dtype)
    return bits ^ (bits >> (limits.bits - 1)) & limits.max
