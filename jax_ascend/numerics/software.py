"""IEEE arithmetic with subnormals, for hardware that flushes them and has no wider float.

That is float32 on a TPU, and float64 on a CPU. The hardware works on significands alone, and its
quotients and roots may be a little off. The remainder of such an estimate is small, so integers of
the float's own width find it even though their products wrap around.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.numerics.bits import bits_of, choose, from_bits, magnitude_bits, to_bits

MAX_ERROR_ULPS = 3

Estimate = Callable[..., jax.Array]


def add(a: jax.Array, b: jax.Array) -> jax.Array:
    """Small terms are lifted until they and their sum are normal. Others cannot feel a flush."""
    kind = np.finfo(a.dtype)
    lift = kind.nmant + 3
    bound = bits_of(2.0 ** (kind.minexp + lift), a.dtype)
    are_small = jnp.maximum(magnitude_bits(a), magnitude_bits(b)) < bound
    return choose(are_small, _scaled(_scaled(a, lift) + _scaled(b, lift), -lift), a + b)


def multiply(a: jax.Array, b: jax.Array) -> jax.Array:
    (m_a, e_a), (m_b, e_b), places = _split(a), _split(b), np.finfo(a.dtype).nmant
    product, shift = _split(m_a.astype(a.dtype) * m_b.astype(a.dtype))
    remainder = m_a * m_b - (product << shift - places)
    return _join(product, e_a + e_b + shift - 2 * places, remainder, _kind(a) * _kind(b))


def divide(a: jax.Array, b: jax.Array, estimate: Estimate = jnp.divide) -> jax.Array:
    (top, e_a), (bottom, e_b), places = _split(a), _split(b), np.finfo(a.dtype).nmant
    is_below_one = (top < bottom).astype(top.dtype)
    top <<= is_below_one
    ratio = estimate(top.astype(a.dtype), bottom.astype(a.dtype))
    quotient = (ratio * 2.0**places).astype(top.dtype)
    twice_remainder = 2 * ((top << places) - quotient * bottom)
    for halves in range(1, 2 * MAX_ERROR_ULPS, 2):  # A quotient is never exactly half way.
        quotient += (twice_remainder > halves * bottom).astype(top.dtype)
        quotient -= (twice_remainder < -halves * bottom).astype(top.dtype)
    remainder = (top << places) - quotient * bottom
    return _join(quotient, e_a - e_b - is_below_one, remainder, _kind(a) / _kind(b))


def square_root(x: jax.Array, estimate: Estimate = jnp.sqrt) -> jax.Array:
    (significand, exponent), places = _split(x), np.finfo(x.dtype).nmant
    significand <<= exponent & 1
    root = estimate(significand.astype(x.dtype) * 2.0**places).astype(exponent.dtype)
    for _ in range(MAX_ERROR_ULPS):
        remainder = (significand << places) - root * root
        root += (remainder > root).astype(root.dtype) - (remainder <= -root).astype(root.dtype)
    return _join(root, exponent >> 1, 0, jnp.sqrt(_kind(x)))


def _scaled(x: jax.Array, power: int) -> jax.Array:
    significand, exponent = _split(x)
    return _join(significand, exponent + power, 0, _kind(x))


def _split(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The significand, as an integer with its top bit set, and the exponent."""
    kind, magnitude = np.finfo(x.dtype), magnitude_bits(x)
    shift, hidden = jnp.maximum(lax.clz(magnitude) - kind.nexp, 0), 1 << kind.nmant
    magnitude <<= shift
    return magnitude & hidden - 1 | hidden, (magnitude >> kind.nmant) - shift + kind.minexp - 1


def _kind(x: jax.Array) -> jax.Array:
    """`x` if it is zero, infinite or NaN, and otherwise 1 with its sign."""
    magnitude = magnitude_bits(x)
    is_ordinary = (magnitude > 0) & (magnitude < bits_of(np.inf, x.dtype))
    unit = to_bits(x) - magnitude | bits_of(1, x.dtype)
    return from_bits(jnp.where(is_ordinary, unit, to_bits(x)), x.dtype)


def _join(
    significand: jax.Array, exponent: jax.Array, remainder: jax.Array | int, kind: jax.Array
) -> jax.Array:
    """Undoes `_split` if the result's `_kind` is ordinary.

    `remainder` has the sign of what rounding took off `significand`. It decides a tie among
    subnormals, so that the result is rounded only once.
    """
    limits = np.finfo(kind.dtype)
    excess = exponent - limits.minexp
    places = jnp.clip(-excess, 1, limits.nmant + 3)
    tie_goes_up = jnp.clip(remainder + (significand >> places & 1), 0, 1)
    subnormal = (significand + (1 << places - 1) - 1 + tie_goes_up) >> places
    magnitude = jnp.where(excess < 0, subnormal, (excess << limits.nmant) + significand)
    magnitude = jnp.where(exponent >= limits.maxexp, bits_of(np.inf, kind.dtype), magnitude)
    signed = from_bits(to_bits(kind) - magnitude_bits(kind) | magnitude, kind.dtype)
    return choose(jnp.abs(kind) == 1, signed, kind)
