"""float16 conversions for processors without them.

LLVM would call functions of the compiler's own library there, which a process may not have.
"""

import jax
import jax.numpy as jnp

from jax_ascend.numerics.bits import (
    INFINITY,
    SIGN,
    bits_of,
    from_bits,
    magnitude_bits,
    shift_to_nearest_even,
    to_bits,
)

_SPARE_BITS = 13
_REBIAS = 2.0**112
_HALF_INFINITY, _HALF_NAN = 0x7C00, 0x7E00


def widen(x: jax.Array) -> jax.Array:
    magnitude = magnitude_bits(x).astype(jnp.int32)
    bits = to_bits(from_bits(magnitude << _SPARE_BITS) * _REBIAS)
    bits = jnp.where(magnitude >= _HALF_INFINITY, bits | INFINITY, bits)
    return from_bits(bits | to_bits(x).astype(jnp.int32) & SIGN)


def narrow(x: jax.Array) -> jax.Array:
    magnitude = magnitude_bits(x)
    normal = shift_to_nearest_even(magnitude - (bits_of(_REBIAS) - bits_of(1)), _SPARE_BITS)
    subnormal = to_bits(jnp.abs(x) + 0.5) - bits_of(0.5)  # From 0.5 up, floats are 2**-24 apart.
    bits = jnp.where(magnitude < bits_of(2.0**-14), subnormal, jnp.minimum(normal, _HALF_INFINITY))
    bits = jnp.where(magnitude > INFINITY, _HALF_NAN, bits)
    return from_bits(bits | to_bits(x) >> 16 & 0x8000, jnp.float16)
