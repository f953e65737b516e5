"""The definitions of the arithmetic steps: one IEEE operation each, on every XLA platform.

XLA treats float arithmetic as if it were exact, so it fuses and regroups steps and turns divisions
into reciprocals. A GPU's quotients and roots are approximate, and CPUs and TPUs flush subnormals.
Most of that is mended by way of float64, in which a float32 result survives being rounded twice.

Each is jitted so that it is traced once for each shape, and not at each use.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.numerics import software
from jax_ascend.numerics.bits import MIN_NORMAL, from_bits, magnitude_bits, to_bits
from jax_ascend.numerics.guards import opaque, settled
from jax_ascend.numerics.steps import Function, elementwise, step


@step(elementwise)
@jax.jit
def exact_add(a: jax.Array, b: jax.Array) -> jax.Array:
    # XLA would drop the addition of a constant zero, which turns -0 into +0.
    a, b = jnp.broadcast_arrays(a, b)
    return _by_platform(
        lax.add, software.add, opaque(a, b), opaque(b, a), cuda=lambda a, b: opaque(a + b)
    )


@step(elementwise)
@jax.jit
def exact_multiply(a: jax.Array, b: jax.Array) -> jax.Array:
    return _by_platform(lax.mul, software.multiply, a, b, cuda=lambda a, b: settled(a * b))


@step(elementwise)
@jax.jit
def exact_divide(a: jax.Array, b: jax.Array) -> jax.Array:
    # A divisor that is a constant or a broadcast would become a reciprocal.
    return _by_platform(lambda a, b: a / opaque(b, a), software.divide, a, b)


@step(elementwise)
@jax.jit
def exact_root(x: jax.Array) -> jax.Array:
    return _by_platform(jnp.sqrt, software.square_root, x)


@step(elementwise)
@jax.jit
def fused_multiply_add(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    """Of float32 values. A TPU rounds twice."""

    def rounded_to_odd(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
        # The product is exact, and Knuth's two-sum finds what the addition lost. An inexact sum is
        # made odd, so that its rounding to float32 sees no false tie.
        product, c = a * b, opaque(c, a)
        total = opaque(product + c)
        share = total - product
        error = (product - (total - share)) + (c - share)
        went_outwards = (to_bits(error) ^ to_bits(total)) >> 63
        odd = from_bits(to_bits(total) + went_outwards | 1, jnp.float64)
        return jnp.where(jnp.abs(error) > 0, odd, total)

    def rounded_twice(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
        return software.add(software.multiply(a, b), c)

    return _by_platform(rounded_to_odd, rounded_twice, a, b, c)


@step(elementwise)
@jax.jit(static_argnames="dtype")
def exact_convert(x: jax.Array, *, dtype: np.dtype) -> jax.Array:
    """Between float32 and float64 or float16, in a way that a later conversion cannot cancel."""

    def plainly(x: jax.Array) -> jax.Array:
        return opaque(x.astype(dtype))

    if jnp.float16 in (x.dtype, dtype):  # Its subnormals are normal in float32.
        return plainly(x)
    on_cpu = _to_float64 if dtype == jnp.float64 else _from_float64
    return lax.platform_dependent(x, cpu=on_cpu, default=plainly)


@step(functools.partial(elementwise, dtype=bool))
def exact_less(a: jax.Array, b: jax.Array) -> jax.Array:
    """Among zeros and subnormals, which a CPU takes for equal, the bits decide."""

    def rank(x: jax.Array) -> jax.Array:
        return jnp.where(to_bits(x) < 0, -magnitude_bits(x), magnitude_bits(x))

    return (a <= b) & (rank(a) < rank(b))


def _by_platform(
    in_float64: Function, in_software: Function, *operands: jax.Array, cuda: Function | None = None
) -> jax.Array:
    operands = tuple(jnp.broadcast_arrays(*operands))
    if operands[0].dtype == jnp.float64:
        return lax.platform_dependent(*operands, cuda=cuda or in_float64, default=in_software)

    def widened(widen: Callable[[jax.Array], jax.Array], narrow: Function) -> Function:
        def compute(*operands: jax.Array) -> jax.Array:
            with jax.enable_x64(True):
                return narrow(in_float64(*map(widen, operands)))

        return compute

    return lax.platform_dependent(
        *operands,
        cpu=widened(_to_float64, _from_float64),
        cuda=cuda or widened(lambda x: x.astype(jnp.float64), lambda x: x.astype(jnp.float32)),
        default=in_software,
    )


def _to_float64(x: jax.Array) -> jax.Array:
    """The conversion flushes a subnormal to a zero of its sign, and the rest is put back."""
    magnitude = magnitude_bits(x)
    subnormal = jnp.where(magnitude < MIN_NORMAL, magnitude, 0).astype(jnp.float64) * 2.0**-149
    return from_bits(to_bits(x.astype(jnp.float64)) | to_bits(subnormal), jnp.float64)


def _from_float64(x: jax.Array) -> jax.Array:
    # Floats as large as 2**-97 are as far apart as float32's subnormals, so adding it rounds.
    subnormal = to_bits(jnp.abs(x) + 2.0**-97).astype(jnp.int32)
    is_subnormal = jnp.abs(x) < 2.0**-126
    return from_bits(to_bits(x.astype(jnp.float32)) | jnp.where(is_subnormal, subnormal, 0))
