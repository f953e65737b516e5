"""SwiGLU and the rotary embedding."""

import jax
import jax.numpy as jnp

from jax_ascend.numerics import exact, exponential
from jax_ascend.numerics.bits import from_bits, to_bits
from jax_ascend.numerics.variation import SIGMOID


def swiglu(x: jax.Array, axis: int) -> jax.Array:
    """The first half of `axis` gates the second. Only the float32 kernel takes a reciprocal."""
    a, b = map(exact.widen, jnp.split(x, 2, axis))
    is_float32 = x.dtype == jnp.float32
    gated = exact.multiply(exponential.sigmoid(a), a) if is_float32 else exponential.gate(a)
    return exact.narrow(SIGMOID.vary(exact.multiply(gated, b)), x.dtype)


def rotary_partners(x: jax.Array, mode: str) -> tuple[jax.Array, jax.Array]:
    """The elements that meet the cosine, and those that meet the sine."""
    *leading, width = x.shape
    if mode == "interleave-half":
        x = x.reshape(*leading, -1, 2).swapaxes(-1, -2).reshape(x.shape)
    run = {"interleave": 1, "quarter": width // 4}.get(mode, width // 2)
    first, second = jnp.split(to_bits(x).reshape(*leading, -1, 2, run), 2, -2)
    negated = second ^ jnp.iinfo(second.dtype).min
    return x, from_bits(jnp.concatenate([negated, first], -2).reshape(x.shape), x.dtype)


def rotary_mul(
    x: jax.Array,
    cos: jax.Array,
    sin: jax.Array,
    rotate: jax.Array | None,
    *,
    mode: str,
    fused: bool,
) -> jax.Array:
    """A `fused` kernel rounds the tables to the input dtype; plain operators round products."""
    direct, turned = map(exact.widen, rotary_partners(x, mode))
    if rotate is not None:
        turned = jnp.matmul(exact.widen(x), exact.widen(rotate), precision="highest")

    def term(values: jax.Array, table: jax.Array) -> jax.Array:
        if fused:
            return exact.settled(
                exact.multiply(values, exact.round_to(exact.widen(table), x.dtype))
            )
        return exact.settled(exact.round_to(exact.multiply(values, exact.widen(table)), x.dtype))

    return exact.narrow(exact.add(term(direct, cos), term(turned, sin)), x.dtype)
