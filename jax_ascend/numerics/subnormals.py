"""The float32 operations of `exact.py`, keeping the subnormals that XLA treats as zero.

Small values are lifted by a power of two that makes them all normal, worked on, and lowered again.
That takes ten times the work, so kernels use it only for scales and for the rows that need it.
On NVIDIA GPUs XLA keeps subnormals, so sums and products there are the plain ones.
"""

import sys
from types import ModuleType

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import (
    FRACTION_BITS,
    MIN_NORMAL,
    SIGN,
    choose,
    from_bits,
    magnitude_bits,
    significand_and_exponent,
    to_bits,
)
from jax_ascend.numerics.xla_hints import opaque

# A lifted result flushes only if the true one is below 2**-150, and so would round to zero.
_LIFT = 24


def arithmetic(keeps_subnormals: bool) -> ModuleType:
    """This module or `exact`, so that a formula can be written once for both."""
    return sys.modules[__name__] if keeps_subnormals else exact


@jax.jit
def add(a: jax.Array, b: jax.Array) -> jax.Array:
    a, b = jnp.broadcast_arrays(a, b)
    return lax.platform_dependent(a, b, cuda=lambda a, b: opaque(a + b), default=_lifted_sum)


def _lifted_sum(a: jax.Array, b: jax.Array) -> jax.Array:
    lifted = _lift(a) + _lift(b)
    return choose(jnp.abs(lifted) < 1, _lower(lifted), a + b)


def subtract(a: jax.Array, b: jax.Array) -> jax.Array:
    return add(a, from_bits(to_bits(b) ^ SIGN))


@jax.jit
def multiply(a: jax.Array, b: jax.Array) -> jax.Array:
    a, b = jnp.broadcast_arrays(a, b)
    return lax.platform_dependent(
        a, b, cuda=lambda a, b: exact.settled(a * b), default=_lifted_product
    )


def _lifted_product(a: jax.Array, b: jax.Array) -> jax.Array:
    in_order = magnitude_bits(a) < magnitude_bits(b)
    small, large = choose(in_order, a, b), choose(in_order, b, a)
    lifted_small = _lift(small)
    lifted = lifted_small * large
    lowered = _lower(lifted, _product_minus(lifted_small, large, lifted))
    # A subnormal times infinity is infinity, lifted or not.
    plain = choose(magnitude_bits(small) < MIN_NORMAL, lifted, a * b)
    return choose(jnp.abs(lifted) < 2.0**64, lowered, plain)


def multiply_add(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    return add(multiply(a, b), c)


@jax.jit
def reciprocal(x: jax.Array) -> jax.Array:
    """`1 / x`, whose result may be subnormal. `x` itself must not be."""
    lifted_one = jnp.full_like(x, 2.0**_LIFT)
    lifted = exact.divide(lifted_one, x)
    lowered = _lower(lifted, -_product_minus(lifted, x, lifted_one))
    return choose(jnp.abs(x) > 1, lowered, exact.divide(1, x))


def _lift(x: jax.Array) -> jax.Array:
    """Exact, or infinite from 2**104 up."""
    steps = magnitude_bits(x)
    subnormal = to_bits(steps.astype(jnp.float32) * 2.0 ** (_LIFT - 149))
    # Where the product flushed, it still has the sign.
    return from_bits(to_bits(x * 2.0**_LIFT) | jnp.where(steps < MIN_NORMAL, subnormal, 0))


def _lower(lifted: jax.Array, lost: jax.Array | int = 0) -> jax.Array:
    """Undoes `_lift` for a finite value, rounding to nearest even.

    `lost` has the sign of what the rounding of `lifted` took off its magnitude. It decides a tie,
    so that the result is rounded only once.
    """
    significand, exponent = significand_and_exponent(lifted)
    places = _LIFT - 126 - exponent  # The bits that a subnormal has no room for.
    tie_goes_up = jnp.clip(lost + (significand >> places & 1), 0, 1)
    subnormal = (significand + (1 << places - 1) - 1 + tie_goes_up) >> places
    normal = magnitude_bits(lifted) - (_LIFT << FRACTION_BITS)
    return from_bits(jnp.where(places > 0, subnormal, normal) | to_bits(lifted) & SIGN)


def _product_minus(a: jax.Array, b: jax.Array, near: jax.Array) -> jax.Array:
    """An integer with the sign of `|a * b| - |near|`, where `near` is within an ulp of the product.

    The difference is small, so it comes out right even though both int32 terms wrap around.
    """
    (m_a, e_a), (m_b, e_b), (m_near, e_near) = map(significand_and_exponent, (a, b, near))
    return m_a * m_b - (m_near << FRACTION_BITS + e_near - e_a - e_b)
