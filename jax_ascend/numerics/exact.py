"""Single IEEE operations, each rounded once to nearest even, with subnormals, on every platform.

They widen their operands to float32, or to float64 if one has that type. With `flushes`, subnormal
operands and results count as zero, as they do in ascend950's divider.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jax_ascend.numerics import guarded
from jax_ascend.numerics.bits import (
    QUIET_NAN,
    bits_of,
    choose,
    from_bits,
    magnitude_bits,
    shift_to_nearest_even,
    to_bits,
)


def widen(x: jax.Array) -> jax.Array:
    """A float16, bfloat16, float32 or integer array as float32. A float keeps every bit."""
    if x.dtype == jnp.bfloat16:
        return from_bits(to_bits(x).astype(jnp.int32) << 16)
    return x.astype(jnp.float32)


def narrow(x: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Rounds to `dtype`. Every NaN becomes the same one, since processors differ in theirs."""
    if dtype == jnp.bfloat16:
        bits = jnp.where(x != x, QUIET_NAN, to_bits(x))
        return from_bits(shift_to_nearest_even(bits, 16), dtype)
    # After a root, LLVM would drop this choice if it were made by comparing floats.
    is_nan = magnitude_bits(x) > bits_of(np.inf, x.dtype)
    x = from_bits(jnp.where(is_nan, bits_of(np.nan, x.dtype), to_bits(x)), x.dtype)
    return x if dtype == x.dtype else guarded.exact_convert(x, dtype=np.dtype(dtype))


def bfloat16_ties_away(x: jax.Array) -> jax.Array:
    """`narrow` of float32 to bfloat16, but a tie goes away from zero."""
    return from_bits(jnp.where(x != x, QUIET_NAN, to_bits(x)) + (1 << 15) >> 16, jnp.bfloat16)


def round_to(x: jax.Array, dtype: DTypeLike) -> jax.Array:
    """The float32 value of `x` rounded to `dtype`."""
    return x if dtype == jnp.float32 else widen(narrow(x, dtype))


def flush(x: jax.Array) -> jax.Array:
    """What would be subnormal in float32 becomes a zero of the same sign."""
    if x.dtype == jnp.float16:
        return x
    bits = to_bits(x)
    is_subnormal = bits & bits_of(np.inf, x.dtype) == 0
    return from_bits(bits ^ magnitude_bits(x) & -is_subnormal.astype(bits.dtype), x.dtype)


def negate(x: jax.Array) -> jax.Array:
    bits = to_bits(x)
    return from_bits(bits ^ np.iinfo(bits.dtype).min, x.dtype)


def add(a: ArrayLike, b: ArrayLike) -> jax.Array:
    return guarded.exact_add(*_floats(a, b))


def subtract(a: ArrayLike, b: ArrayLike) -> jax.Array:
    a, b = _floats(a, b)
    return add(a, negate(b))


def multiply(a: ArrayLike, b: ArrayLike) -> jax.Array:
    return guarded.exact_multiply(*_floats(a, b))


def fused_multiply_add(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> jax.Array:
    return guarded.fused_multiply_add(*_floats(a, b, c))


def divide(a: ArrayLike, b: ArrayLike, flushes: bool = False) -> jax.Array:
    if flushes:
        return flush(guarded.exact_divide(*map(flush, _floats(a, b))))
    return guarded.exact_divide(*_floats(a, b))


def square_root(x: jax.Array) -> jax.Array:
    return guarded.exact_root(x)


def less(a: ArrayLike, b: ArrayLike) -> jax.Array:
    return guarded.exact_less(*_floats(a, b))


def minimum(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """NaN if either is. Of two zeros it is `a`."""
    a, b = _floats(a, b)
    return choose(less(b, a) | (b != b), b, a)


def maximum(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """NaN if either is. Of two zeros it is `a`."""
    a, b = _floats(a, b)
    return choose(less(a, b) | (b != b), b, a)


def clip(x: jax.Array, lowest: float, highest: float) -> jax.Array:
    return maximum(minimum(x, highest), lowest)


def scale_and_shift(x: jax.Array, factor: jax.Array | None, term: jax.Array | None) -> jax.Array:
    """`(x * factor) + term` in float32. An absent term is skipped, so that -0 survives."""
    x = widen(x) if factor is None else multiply(x, factor)
    return x if term is None else add(x, term)


def _floats(*operands: ArrayLike) -> list[jax.Array]:
    is_double = any(isinstance(x, jax.Array) and x.dtype == jnp.float64 for x in operands)
    if is_double:
        return [jnp.asarray(x, jnp.float64) for x in operands]
    return [widen(x) if isinstance(x, jax.Array) else jnp.asarray(x, jnp.float32) for x in operands]
