"""The 64-bit words in which the matrix unit's output stage takes a scale and a zero point.

The low half holds a float32, bits 37 to 45 a signed zero point, and bit 46 is set. JAX cannot hold
int64 while x64 is off, so a word may also come as a pair of uint32 along an extra last axis, low
half first. Those are the same bytes.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import (
    INFINITY,
    MIN_NORMAL,
    SIGN,
    from_bits,
    magnitude_bits,
    shift_to_nearest_even,
    to_bits,
)
from jax_ascend.numerics.codecs import Integer

ZERO_POINT = Integer(9)
_CUT_BITS = 13
_ZERO_POINT_SHIFT, _MARKER = 37 - 32, 1 << 46 - 32  # Within the high half.


def cut_scale(scale: jax.Array) -> jax.Array:
    """Keeps the 10 fraction bits that the matrix unit's output stage can hold."""
    return from_bits(to_bits(scale) >> _CUT_BITS << _CUT_BITS)


def round_scale(scale: jax.Array) -> jax.Array:
    """Rounds to 10 fraction bits, ties to even. Subnormals become zero, and NaN is left alone."""
    magnitude = magnitude_bits(scale)
    rounded = shift_to_nearest_even(magnitude, _CUT_BITS) << _CUT_BITS
    rounded = jnp.where(magnitude < INFINITY, rounded, magnitude)
    return from_bits(jnp.where(magnitude < MIN_NORMAL, 0, rounded) | to_bits(scale) & SIGN)


def make_words(scale: jax.Array, offset: jax.Array | None, as_pairs: bool) -> jax.Array:
    """The words of a float32 `scale` and `offset` of one shape."""
    low = to_bits(cut_scale(scale))
    zero_point = jnp.zeros_like(low) if offset is None else ZERO_POINT.encode(offset)
    high = (zero_point & (1 << ZERO_POINT.bits) - 1) << _ZERO_POINT_SHIFT | _MARKER
    pairs = lax.bitcast_convert_type(jnp.stack([low, high], -1), jnp.uint32)
    return pairs if as_pairs else lax.bitcast_convert_type(pairs, jnp.int64)


def holds_words(scale: jax.Array) -> bool:
    return scale.dtype.name in ("int64", "uint64", "uint32")


def scale_values(scale: jax.Array) -> jax.Array:
    """The float32 values of a float scale, or the cut ones of words."""
    return cut_scale(from_bits(_half(scale, 0))) if holds_words(scale) else exact.widen(scale)


def zero_points(words: jax.Array) -> jax.Array:
    return ZERO_POINT.extend(_half(words, 1) >> _ZERO_POINT_SHIFT)


def _half(words: jax.Array, which: int) -> jax.Array:
    return lax.bitcast_convert_type(words, jnp.int32)[..., which]
