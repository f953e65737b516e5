"""A float32 exponential whose bits depend on nothing but its argument.

The last bit of `jnp.exp` changes with the array's size, the processor and the version of JAX. Here
every step is one IEEE operation, and no product gives another result when it is fused with a sum.
"""

import chex
import jax
import jax.numpy as jnp

from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import FRACTION_BITS, MIN_NORMAL, bits_of, choose, from_bits, to_bits
from jax_ascend.numerics.guards import opaque

_LOG2_E = 1.442695
# ln 2 in two parts of 16 bits, so that their products with an 8-bit integer are exact.
_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e4p-1"), float.fromhex("0x1.7f7ep-20")
# Of r**3 to r**6, in a minimax fit of exp(r) for |r| <= ln(2) / 2.
_COEFFICIENTS = (0.16666542, 0.04166738, 0.008366756, 0.0013851391)
# The least argument whose result is not 0, and the least and greatest whose result is normal.
_VANISHING, _LOWEST, _HIGHEST = -104.0, -87.33654, 88.72283
_LIFT = 32  # Times 2**32, every result that is not 0 is normal.


def exp(x: jax.Array, flushes: bool = False) -> jax.Array:
    """`e**x` within 1 ulp. With `flushes`, a result below 2**-126 is 0.

    >>> exp(jnp.array([0.0, 1.0, -jnp.inf])).tolist()
    [1.0, 2.7182817459106445, 0.0]
    """
    chex.assert_type(x, jnp.float32)
    x = opaque(x)  # XLA would merge a constant factor or term of `x` with those below.
    # x = n * ln(2) + r. Floats as large as the anchor are 1 apart, so adding it rounds.
    anchor = 1.5 * MIN_NORMAL
    anchored = opaque(_product(x, _LOG2_E) + anchor)
    n = anchored - anchor
    r_high, r_low = opaque(x - n * _LN2_HIGH), n * -_LN2_LOW
    r = r_high + r_low

    # Short chains of steps run faster than Horner's one long chain.
    square, (c3, c4, c5, c6) = opaque(r * r), _COEFFICIENTS
    cubic = _product(opaque(r * c3), square)
    higher = _product(_product(r, c5) + c4 + _product(square, c6), square * square)
    # The small terms are added first, so that their rounding errors stay small.
    small_terms = 0.5 * square + (cubic + r_low + higher)
    exp_r = 1 + (r_high + small_terms)

    bits = to_bits(exp_r) + (to_bits(anchored) << FRACTION_BITS)
    if not flushes:
        lift = jnp.where(x < _LOWEST, jnp.int32(_LIFT << FRACTION_BITS), 0)
        bits = to_bits(exact.multiply(from_bits(bits + lift), from_bits(bits_of(1) - lift)))
    y = from_bits(jnp.where(x < (_LOWEST if flushes else _VANISHING), 0, bits))
    infinity_or_nan = x + jnp.inf
    return choose(x <= _HIGHEST, y, infinity_or_nan)


def gate(a: jax.Array, slope: float = 1.0, flushes: bool = False) -> jax.Array:
    """`a / (1 + exp(a * -slope))` in float32: the SiLU with which SwiGLU gates its other half."""
    return _over_one_plus_exp(a, -a if slope == 1 else exact.multiply(a, -slope), flushes)


def sigmoid(a: jax.Array, flushes: bool = False) -> jax.Array:
    """`1 / (1 + exp(-a))` in float32."""
    return _over_one_plus_exp(1.0, -a, flushes)


def _over_one_plus_exp(top: jax.Array | float, exponent: jax.Array, flushes: bool) -> jax.Array:
    # Beside 1 a subnormal power is lost anyway, and a subnormal `top` has a subnormal quotient.
    quotient = exact.divide(top, 1 + exp(exponent, flushes=True))
    return exact.flush(quotient) if flushes else quotient


def _product(a: jax.Array, b: jax.Array | float) -> jax.Array:
    """`a * b` with its last bit cleared, which is the cheapest way to keep it out of an FMA."""
    return from_bits(to_bits(a * b) & ~1)
