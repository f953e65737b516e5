"""Reductions that keep NaN and read their input once, with no full-size temporary.

Maxima are taken over the bits, because XLA's float maximum can drop a NaN from a long row.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.numerics.bits import INFINITY, MAGNITUDE, from_bits, to_bits
from jax_ascend.numerics.exact import widen

# XLA's CPU back end splits a longer reduction into a tree, and first stores its whole operand.
# It leaves a reduction with two results alone.
_LONGEST_FUSED = 32


def extremes(x: jax.Array, axes: Iterable[int] = (-1,)) -> tuple[jax.Array, jax.Array]:
    """The float32 maximum and minimum over `axes`. Both are NaN if any element is."""
    keys = _flip_negatives(to_bits(x))
    limits = np.iinfo(keys.dtype)
    start = (keys.dtype.type(limits.min), keys.dtype.type(limits.max))
    ends = lax.reduce(
        (keys, keys),
        start,
        lambda a, b: (lax.max(a[0], b[0]), lax.min(a[1], b[1])),
        [axis % x.ndim for axis in axes],
    )
    high, low = (widen(from_bits(_flip_negatives(end), x.dtype)) for end in ends)
    has_nan = jnp.maximum(_magnitude(high), _magnitude(low)) > INFINITY
    return jnp.where(has_nan, jnp.nan, high), jnp.where(has_nan, jnp.nan, low)


def larger_magnitude(high: jax.Array, low: jax.Array) -> jax.Array:
    return from_bits(jnp.maximum(_magnitude(high), _magnitude(low)))


def peak(x: jax.Array, axis: int = -1) -> jax.Array:
    """The largest magnitude along `axis`, as float32. It is NaN if any element is."""
    if x.shape[axis] > _LONGEST_FUSED:
        return larger_magnitude(*extremes(x, [axis]))
    bits = to_bits(x)
    magnitudes = (bits & np.iinfo(bits.dtype).max).astype(jnp.int32)
    return widen(from_bits(magnitudes.max(axis), x.dtype))


def _flip_negatives(bits: jax.Array) -> jax.Array:
    """Makes integer order the floats' order. It is its own inverse."""
    limits = np.iinfo(bits.dtype)
    return bits ^ (bits >> (limits.bits - 1)) & limits.max


def _magnitude(x: jax.Array) -> jax.Array:
    return to_bits(x) & MAGNITUDE
