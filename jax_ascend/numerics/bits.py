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


def bits_of(value: float) -> int:
    """The float32 bits of a constant."""
    return int(np.float32(value).view(np.int32))


def power_of_two(exponent: ArrayLike) -> jax.Array:
    """Exact for exponents from -126 to 127, which XLA's `exp2` is not."""
    return from_bits((jnp.asarray(exponent) + BIAS) << FRACTION_BITS)


def shift_to_nearest_even(bits: jax.Array, places: int) -> jax.Array:
    """`bits / 2**places`, rounded to nearest with ties to even."""
    if places == 0:
        return bits
    return (bits + ((1 << places - 1) - 1) + ((bits >> places) & 1)) >> places


def tied(value: ArrayLike, anchor: jax.Array | None = None) -> jax.Array:
    """`value`, broadcast against `anchor` and, as far as XLA can tell, dependent on it.

    XLA rewrites float expressions as if they were exact, and stores any large result that two
    loops share. It does neither across this function, which ORs in a zero that it cannot see
    through. The code generator does see through it, so it costs nothing at run time.
    """
    value = jnp.asarray(value)
    bits = to_bits(value)
    zero = ((bits if anchor is None else to_bits(anchor)) & 1) >> 1
    return lax.bitcast_convert_type(bits | zero.astype(bits.dtype), value.dtype)
