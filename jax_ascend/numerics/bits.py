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
    """The bits of a float32 without its sign. They are ordered as the magnitudes are."""
    return to_bits(x) & MAGNITUDE


def significand_and_exponent(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The 24-bit significand and the unbiased exponent of a normal float32."""
    magnitude = magnitude_bits(x)
    return magnitude & (MIN_NORMAL - 1) | MIN_NORMAL, (magnitude >> FRACTION_BITS) - BIAS


def bits_of(value: float) -> int:
    """The float32 bits of a constant."""
    return int(np.float32(value).view(np.int32))


def float_of(words: jax.Array) -> jax.Array:
    """The float32 value of int32 bits, or of the int16 bits of a bfloat16."""
    return from_bits(words.astype(jnp.int32) << 32 - 8 * words.dtype.itemsize)


def words_of(x: ArrayLike, like: jax.Array) -> jax.Array:
    """Undoes `float_of` for words of `like`'s width, which must be able to hold `x`."""
    return (to_bits(jnp.asarray(x, jnp.float32)) >> 32 - 8 * like.dtype.itemsize).astype(like.dtype)


def fraction_bits_of(words: jax.Array) -> int:
    """23 for the int32 bits of a float32, and 7 for the int16 bits of a bfloat16."""
    return 8 * words.dtype.itemsize - 9


def top_half(bits: jax.Array) -> jax.Array:
    """Shortens float32 bits to those of a bfloat16, of which an instruction handles twice as many.

    The last bit is set if any lower one was. Rounding the result to 5 fraction bits or fewer
    therefore gives the same as rounding the float32.
    """
    if bits.dtype == jnp.int16:
        return bits
    return ((bits | (bits & 0xFFFF) + 0xFFFF) >> 16).astype(jnp.int16)


def shift_to_nearest_even(bits: jax.Array, places: int) -> jax.Array:
    """`bits / 2**places`, rounded to nearest with ties to even."""
    return (bits + ((1 << places - 1) - 1) + ((bits >> places) & 1)) >> places


def choose(condition: jax.Array, chosen: jax.Array, other: jax.Array) -> jax.Array:
    """`where` on the bits, so that a subnormal is not flushed to zero."""
    return from_bits(jnp.where(condition, to_bits(chosen), to_bits(other)), chosen.dtype)
