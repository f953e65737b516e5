"""The float32 operations of `exact.py`, keeping the subnormals that XLA treats as zero.

Small values are lifted by a power of two that makes them all normal, worked on, and lowered again.
That takes ten times the work, so kernels use it only for the rows that need it.
"""

import sys
from types import ModuleType

import jax
import jax.numpy as jnp

from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import (
    FRACTION_BITS,
    MIN_NORMAL,
    SIGN,
    bits_of,
    choose,
    from_bits,
    magnitude_bits,
    to_bits,
)

# With this many binades, a lifted result flushes just where the true one would round to zero.
_LIFT = 24
_LIFTED_MIN_NORMAL = 2.0 ** (_LIFT - 126)


def arithmetic(keeps_subnormals: bool) -> ModuleType:
    """This module or `exact`, so that a formula can be written once for both."""
    return sys.modules[__name__] if keeps_subnormals else exact


@jax.jit
def add(a: jax.Array, b: jax.Array) -> jax.Array:
    lifted = _lift(a) + _lift(b)
    return choose(jnp.abs(lifted) < 1, _lower(lifted), exact.add(a, b))


@jax.jit
def multiply(a: jax.Array, b: jax.Array) -> jax.Array:
    """A subnormal product is first rounded to 24 bits, which can move it by one step."""
    a, b = jnp.broadcast_arrays(a, b)
    in_order = magnitude_bits(a) < magnitude_bits(b)
    small, large = choose(in_order, a, b), choose(in_order, b, a)
    lifted = exact.multiply(_lift(small), large)
    # A subnormal times infinity is infinity, lifted or not.
    plain = choose(magnitude_bits(small) < MIN_NORMAL, lifted, exact.multiply(a, b))
    return choose(jnp.abs(lifted) < 2.0**64, _lower(lifted), plain)


def multiply_add(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    return add(*jnp.broadcast_arrays(multiply(a, b), c))


def _lift(x: jax.Array) -> jax.Array:
    """Exact, or infinite from 2**104 up."""
    steps = magnitude_bits(x)
    subnormal = to_bits(steps.astype(jnp.float32) * 2.0 ** (_LIFT - 149))
    # Where the product flushed, it still has the sign.
    return from_bits(to_bits(x * 2.0**_LIFT) | jnp.where(steps < MIN_NORMAL, subnormal, 0))


def _lower(lifted: jax.Array) -> jax.Array:
    """Undoes `_lift` for a finite value, rounding to nearest even."""
    magnitude, floor = magnitude_bits(lifted), bits_of(_LIFTED_MIN_NORMAL)
    # The last place of the smallest normal is the step between subnormals, so this sum rounds.
    subnormal = to_bits(from_bits(magnitude) + _LIFTED_MIN_NORMAL) - floor
    normal = magnitude - (_LIFT << FRACTION_BITS)
    return from_bits(jnp.where(magnitude < floor, subnormal, normal) | to_bits(lifted) & SIGN)
