"""Causal attention, and rotary positions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_ascend as ja
from jax_ascend.numerics import exact


class Positions(NamedTuple):
    """Each token's place in its sequence, and the static bound that all of them lie below."""

    ids: jax.Array
    limit: int


class Heads(NamedTuple):
    """Attention's inputs, each `[tokens, heads, width]`, and the factor on the scores."""

    queries: jax.Array
    keys: jax.Array
    values: jax.Array
    scale: float


def rotate(
    heads: jax.Array, positions: Positions, frequencies: np.ndarray, amplitude: float
) -> jax.Array:
    """Gives `[tokens, heads, head_width]` their positions."""
    # The tables are made on the host, since large angles need float64.
    angles = np.outer(np.arange(positions.limit), np.tile(frequencies, 2))
    tables = ((amplitude * table(angles)).astype(heads.dtype) for table in (np.cos, np.sin))
    cos, sin = (jnp.asarray(table)[positions.ids][None, :, None] for table in tables)
    return ja.rotary_mul(heads[None], cos, sin)[0]  # The early chips need rank 4.


def attend(heads: Heads, positions: jax.Array, of_keys: jax.Array, span: jax.Array) -> jax.Array:
    """Lets each query see the keys of the last `span` positions, its own included, in float32."""
    tokens, count, _ = heads.queries.shape
    distance = positions[:, None] - of_keys[None]
    visible = (distance >= 0) & (distance < span)
    q, k, v = (
        jnp.swapaxes(exact.widen(x), 0, 1) for x in (heads.queries, heads.keys, heads.values)
    )
    group = count // len(k)

    def one_head(head: jax.Array) -> jax.Array:
        scores = jnp.einsum("qd,kd->qk", q[head], k[head // group], precision="highest")
        weights = jax.nn.softmax(jnp.where(visible, scores * heads.scale, -jnp.inf))
        return jnp.matmul(weights, v[head // group], precision="highest")

    # Head by head, since the scores grow with the square of the window.
    mixed = lax.map(one_head, jnp.arange(count))
    return exact.narrow(jnp.swapaxes(mixed, 0, 1).reshape(tokens, -1), heads.queries.dtype)
