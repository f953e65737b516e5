"""The CPU's float32 results, on platforms whose own instructions give others.

A GPU's or TPU's quotient and root may be a few units off in the last place. The exact remainder of
such an estimate is small, so int32 arithmetic finds it even though the products wrap around.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jax_ascend.numerics.bits import (
    BIAS,
    FRACTION_BITS,
    INFINITY,
    MAGNITUDE,
    MIN_NORMAL,
    SIGN,
    from_bits,
    significand_and_exponent,
    to_bits,
)
from jax_ascend.numerics.xla_hints import opaque

MAX_ERROR_ULPS = 3  # CUDA documents 2 for its fast division.
_ONE = BIAS << FRACTION_BITS


def flush(x: jax.Array) -> jax.Array:
    """Subnormals become zeros of the same sign.

    It avoids the bits, because on a GPU XLA stores a value that is reinterpreted for several uses.
    """
    return jnp.where(jnp.abs(x) < 2.0**-126, x * 0, x)


@jax.jit(static_argnames="estimate")
def divide(
    a: jax.Array, b: jax.Array, estimate: Callable[..., jax.Array] = jnp.divide
) -> jax.Array:
    """`a / b`, correctly rounded, from an `estimate` that is nearly right."""
    (top, top_exponent), (bottom, bottom_exponent) = map(significand_and_exponent, (a, b))
    below_one = (top < bottom).astype(jnp.int32)
    top <<= below_one
    ratio = estimate(top.astype(jnp.float32), opaque(bottom.astype(jnp.float32), top))
    quotient = (ratio * MIN_NORMAL).astype(jnp.int32)
    twice_remainder = 2 * ((top << FRACTION_BITS) - quotient * bottom)
    for halves in range(1, 2 * MAX_ERROR_ULPS, 2):  # A quotient is never exactly half way.
        quotient += (twice_remainder > halves * bottom).astype(jnp.int32)
        quotient -= (twice_remainder < -halves * bottom).astype(jnp.int32)
    magnitude = _join(quotient, top_exponent - bottom_exponent - below_one)
    result = from_bits(magnitude | (to_bits(a) ^ to_bits(b)) & SIGN)
    return jnp.where(_is_normal(a) & _is_normal(b), result, _kind(a) * _kind(b, inverse=True))


@jax.jit(static_argnames="estimate")
def square_root(x: jax.Array, estimate: Callable[..., jax.Array] = jnp.sqrt) -> jax.Array:
    """`sqrt(x)`, correctly rounded, from an `estimate` that is nearly right."""
    significand, exponent = significand_and_exponent(x)
    significand <<= exponent & 1
    root = estimate(significand.astype(jnp.float32) * MIN_NORMAL).astype(jnp.int32)
    for _ in range(MAX_ERROR_ULPS):
        remainder = (significand << FRACTION_BITS) - root * root
        root += (remainder > root).astype(jnp.int32) - (remainder <= -root).astype(jnp.int32)
    result = from_bits(_join(root, exponent >> 1))
    return jnp.where(_is_normal(x) & (x > 0), result, jnp.sqrt(flush(x)))


def _join(significand: jax.Array, exponent: jax.Array) -> jax.Array:
    """The bits of a magnitude, whose significand may have carried to 2**24."""
    field = jnp.clip(exponent + BIAS, -1, 255)
    bits = ((field - 1) << FRACTION_BITS) + jnp.where(field == 255, MIN_NORMAL, significand)
    return jnp.where(bits < MIN_NORMAL, 0, bits)


def _is_normal(x: jax.Array) -> jax.Array:
    field = to_bits(x) & INFINITY
    return (field != 0) & (field != INFINITY)


def _kind(x: jax.Array, inverse: bool = False) -> jax.Array:
    """A signed 0, 1 or infinity, or NaN: all that a special quotient needs to know of `x`."""
    bits = to_bits(flush(x))
    magnitude = jnp.where(_is_normal(x), _ONE, bits & MAGNITUDE)
    if inverse:
        magnitude = jnp.where(magnitude & ~INFINITY == 0, magnitude ^ INFINITY, magnitude)
        magnitude = jnp.where(_is_normal(x), _ONE, magnitude)
    return from_bits(magnitude | bits & SIGN)
