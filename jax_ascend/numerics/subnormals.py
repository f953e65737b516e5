"""Arithmetic that keeps float32 and bfloat16 subnormals, which XLA reads and writes as zero.

Values are lifted by a power of two that makes them all normal, worked on, and lowered again.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import (
    FRACTION_BITS,
    INFINITY,
    MAGNITUDE,
    MIN_NORMAL,
    QUIET_NAN,
    SIGN,
    from_bits,
    power_of_two,
    shift_to_nearest_even,
    to_bits,
)

# With this many binades, a lifted result flushes just where the true one would round to zero.
LIFT = 24


def is_subnormal_or_zero(x: jax.Array) -> jax.Array:
    return to_bits(exact.widen(x)) & MAGNITUDE < MIN_NORMAL


def lift(x: jax.Array) -> jax.Array:
    """`x * 2**LIFT` as float32: exact, or infinite from 2**104 up."""
    wide = exact.widen(x)
    lifted = wide * 2.0**LIFT
    if x.dtype == jnp.float16:
        return lifted
    steps = to_bits(wide) & MAGNITUDE
    subnormal = steps.astype(jnp.float32) * 2.0 ** (LIFT - 149)
    # Where the product flushed, it still has the sign.
    return from_bits(to_bits(lifted) | jnp.where(steps < MIN_NORMAL, to_bits(subnormal), 0))


def lower(lifted: jax.Array, binades: ArrayLike, dtype: DTypeLike) -> jax.Array:
    """`lifted * 2**-binades`, rounded once to `dtype`, to nearest even."""
    binades = jnp.asarray(binades, jnp.int32)
    if dtype == jnp.float16:
        return exact.narrow(lifted * power_of_two(-binades), dtype)
    dropped = 32 - 8 * np.dtype(dtype).itemsize
    bits = to_bits(lifted)
    magnitude = bits & MAGNITUDE
    shift = binades << FRACTION_BITS
    normal = jnp.where(magnitude < INFINITY, magnitude - shift, jnp.minimum(magnitude, QUIET_NAN))
    # The last place of `anchor` is the step between subnormals, so the addition rounds to them.
    anchor = shift + ((1 + dropped) << FRACTION_BITS)
    subnormal = to_bits(from_bits(magnitude) + from_bits(anchor)) - anchor
    rounded = jnp.where(normal < MIN_NORMAL, subnormal, shift_to_nearest_even(normal, dropped))
    return from_bits(rounded | (bits & SIGN) >> dropped, dtype)


def add(a: jax.Array, b: jax.Array) -> jax.Array:
    """The float32 sum of two arrays of one dtype, rounded to that dtype."""
    total = exact.widen(a) + exact.widen(b)
    if a.dtype != jnp.float16:
        lifted = lift(a) + lift(b)
        # Sums of subnormals are exact, so adding the smallest normal only lines up their bits.
        floor = 2.0 ** (LIFT - 126)
        steps = to_bits(jnp.abs(lifted) + floor) - to_bits(np.float32(floor))
        small = steps | to_bits(lifted) & SIGN
        normal = to_bits(lifted) - (LIFT << FRACTION_BITS)
        kept = from_bits(jnp.where(jnp.abs(lifted) < floor, small, normal))
        total = jnp.where(jnp.abs(lifted) < 1, kept, total)
    return exact.narrow(total, a.dtype)
