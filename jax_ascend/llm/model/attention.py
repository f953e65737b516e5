"""Causal attention, and rotary positions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_ascend as ja
from jax_ascend.numerics import exact


def rotate(heads: jax.Array, frequencies: np.ndarray, amplitude: float) -> jax.Array:
    """Gives `[tokens, heads, head_width]` their positions, counted from 0."""
    angles = np.outer(np.arange(len(heads)), np.tile(frequencies, 2))[None, :, None]
    cos, sin = ((amplitude * table(angles)).astype(heads.dtype) for table in (np.cos, np.sin))
    return ja.rotary_mul(heads[None], cos, sin)[0]  # The early chips need rank 4.


def attend(
    queries: jax.Array, keys: jax.Array, values: jax.Array, span: jax.Array, scale: float
) -> jax.Array:
    """Lets each token see the last `span` tokens, itself included. Computed in float32."""
    tokens, heads, _ = queries.shape
    positions = jnp.arange(tokens, dtype=jnp.int32)
    distance = positions[:, None] - positions[None]
    visible = (distance >= 0) & (distance < span)
    q, k, v = (jnp.swapaxes(exact.widen(x), 0, 1) for x in (queries, keys, values))
    group = heads // len(k)

    def one_head(head: jax.Array) -> jax.Array:
        scores = jnp.einsum("qd,kd->qk", q[head], k[head // group], precision="highest")
        weights = jax.nn.softmax(jnp.where(visible, scores * scale, -jnp.inf))
        return jnp.matmul(weights, v[head // group], precision="highest")

    # Head by head, since the scores grow with the square of the window.
    mixed = lax.map(one_head, jnp.arange(heads))
    return exact.narrow(jnp.swapaxes(mixed, 0, 1).reshape(tokens, -1), queries.dtype)
