"""SwiGLU."""

import chex
import jax
import jax.numpy as jnp

from jax_ascend.numerics import exact, exponential
from jax_ascend.numerics.variation import SIGMOID


def swiglu(x: jax.Array, axis: int) -> jax.Array:
    """The first half of `axis` gates the second. Only the float32 kernel takes a reciprocal."""
    chex.assert_type(x, float)
    chex.assert_is_divisible(x.shape[axis], 2)
    a, b = map(exact.widen, jnp.split(x, 2, axis))
    is_float32 = x.dtype == jnp.float32
    gated = exact.multiply(exponential.sigmoid(a), a) if is_float32 else exponential.gate(a)
    return exact.narrow(SIGMOID.vary(exact.multiply(gated, b)), x.dtype)
