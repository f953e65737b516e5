"""Single float32 operations, each rounded once to nearest even, on every platform.

Written plainly, these are fused, regrouped or turned into reciprocals by XLA. Here subnormal
operands and results count as zero, as they do on XLA's CPU and TPU back ends and in ascend950's
divider. `subnormals.py` is for the steps that must keep them.

The longer functions are jitted so that they are traced once for each shape, not at each use.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jax_ascend.numerics import corrected
from jax_ascend.numerics.bits import (
    INFINITY,
    MAGNITUDE,
    QUIET_NAN,
    float_of,
    from_bits,
    shift_to_nearest_even,
    to_bits,
)
from jax_ascend.numerics.xla_hints import by_platform, opaque


def widen(x: jax.Array) -> jax.Array:
    """A float16, bfloat16 or float32 array as float32, with every bit kept."""
    if x.dtype == jnp.bfloat16:
        return float_of(to_bits(x))
    return x.astype(jnp.float32)


@jax.jit(static_argnames=("dtype", "may_be_nan"))
def narrow(x: jax.Array, dtype: DTypeLike, may_be_nan: bool = True) -> jax.Array:
    """Rounds float32 to `dtype`, in a way that a later widening cannot cancel."""
    if dtype == jnp.bfloat16:
        bits = to_bits(x)
        if may_be_nan:  # Rounding could turn it into another value.
            bits = jnp.where(bits & MAGNITUDE > INFINITY, QUIET_NAN, bits)
        return from_bits(shift_to_nearest_even(bits, 16), dtype)
    return opaque(x.astype(dtype))


def round_to(x: jax.Array, dtype: DTypeLike) -> jax.Array:
    """The float32 value of `x` rounded to `dtype`."""
    return widen(narrow(x, dtype))


def add(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """`a + b`. For a product plus a term, use `multiply_add`."""
    if isinstance(a, jax.Array) != isinstance(b, jax.Array):
        # XLA drops the addition of a constant zero, which would turn -0 into +0.
        array, constant = (a, b) if isinstance(a, jax.Array) else (b, a)
        if not np.any(constant):
            a, b = array, opaque(*jnp.broadcast_arrays(*_float32(constant, array)))
    return _flushing(lax.add, a, b)


def subtract(a: ArrayLike, b: ArrayLike) -> jax.Array:
    return _flushing(lax.sub, a, b)


def multiply(a: ArrayLike, b: ArrayLike) -> jax.Array:
    return _flushing(lax.mul, a, b)


def settled(product: jax.Array) -> jax.Array:
    """A product that the code generator cannot fuse with the addition that follows."""
    return jnp.where(product == product, product, jnp.nan)


def multiply_add(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> jax.Array:
    """`(a * b) + c`, rounded twice."""
    return add(settled(multiply(a, b)), c)


@jax.jit
def divide(a: ArrayLike, b: ArrayLike) -> jax.Array:
    def on_cpu(a: jax.Array, b: jax.Array) -> jax.Array:
        # A divisor that is a constant or a broadcast would become a reciprocal.
        return a / opaque(b, a)

    def in_float64(a: jax.Array, b: jax.Array) -> jax.Array:
        # A float32 quotient survives the second rounding. XLA would not fuse `corrected.divide`.
        top, bottom = corrected.flush(a), corrected.flush(opaque(b, a))
        with jax.enable_x64(True):
            quotient = (top.astype(jnp.float64) / bottom.astype(jnp.float64)).astype(jnp.float32)
        return corrected.flush(quotient)

    if getattr(a, "dtype", None) == jnp.float64:  # No platform approximates this one.
        return opaque(on_cpu(jnp.asarray(a), jnp.asarray(b)))
    operands = jnp.broadcast_arrays(*_float32(a, b))
    return opaque(
        lax.platform_dependent(*operands, cpu=on_cpu, cuda=in_float64, default=corrected.divide)
    )


@jax.jit
def square_root(x: jax.Array) -> jax.Array:
    return opaque(by_platform(jnp.sqrt, corrected.square_root, x))


def _float32(*operands: ArrayLike) -> list[jax.Array]:
    return [jnp.asarray(operand, jnp.float32) for operand in operands]


@jax.jit(static_argnums=0)
def _flushing(operation: Callable[..., jax.Array], a: ArrayLike, b: ArrayLike) -> jax.Array:
    def on_cpu(a: jax.Array, b: jax.Array) -> jax.Array:
        return opaque(operation(a, b))

    def elsewhere(a: jax.Array, b: jax.Array) -> jax.Array:
        # Flushing also keeps XLA from regrouping, so this needs no `opaque`.
        return corrected.flush(operation(corrected.flush(a), corrected.flush(b)))

    return by_platform(on_cpu, elsewhere, *jnp.broadcast_arrays(*_float32(a, b)))
