"""Floats as integers. Bit operations keep NaNs, signed zeros and subnormals on every platform."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

# float32 fields, for int32 bits.
FRACTION_BITS = 23
BIAS = 127
SIGN = -(1 << 31)
MAGNITUDE = 0x7FFFFFFF
INFINITY = 0x7F800000  # Also the mask of the exponent field.
QUIET_NAN = 0x7FC00000
MIN_NORMAL = 1 << FRACTION_BITS


def to_bits(x: ArrayLike) -> jax.Array:
    """The bits of `x`, as signed integers of the same width."""
    x = jnp.asarray(x)
    return lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")


def from_bits(bits: ArrayLike, dtype: DTypeLike = jnp.float32) -> jax.Array:
    """The `dtype` values whose bits are the low bits of `bits`."""
    words = jnp.asarray(bits).astype(f"int{8 * np.dtype(dtype).itemsize}")
    return lax.bitcast_convert_type(words, dtype)


def magnitude_bits(x: jax.Array) -> jax.Array:
    """The bits of a float without its sign. They are ordered as the magnitudes are."""
    bits = to_bits(x)
    return bits & np.iinfo(bits.dtype).max


def ordered(bits: jax.Array) -> jax.Array:
    """Makes the order of a float's bits that of its values. It is its own inverse."""
    limits = np.iinfo(bits.dtype)
    return bits ^ (bits >> limits.bits - 1) & limits.max


def bits_of(value: float, dtype: DTypeLike = np.float32) -> int:
    """The bits of a constant."""
    return int(np.array(value, dtype).view(f"i{np.dtype(dtype).itemsize}"))


def shift_to_nearest_even(bits: jax.Array, places: int) -> jax.Array:
    """`bits / 2**places`, rounded to nearest with ties to even."""
    return (bits + ((1 << places - 1) - 1) + ((bits >> places) & 1)) >> places


def choose(condition: jax.Array, chosen: jax.Array, other: jax.Array) -> jax.Array:
    """`where` on the bits, so that a subnormal is not flushed to zero."""
    return from_bits(jnp.where(condition, to_bits(chosen), to_bits(other)), chosen.dtype)
