"""Attention over all keys, from attention over separate sets of them."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.numerics import exact, exponential
from jax_ascend.numerics.variation import EXPONENTIAL


def merge(
    lses: Sequence[jax.Array], parts: Sequence[jax.Array], flushes: bool
) -> tuple[jax.Array, jax.Array]:
    """The result `[R, D]` and its log-sum-exp `[R]`. A part whose own is +inf had no keys."""
    stacked = jnp.stack(lses)
    stacked = jnp.where(stacked == jnp.inf, -jnp.inf, stacked)
    largest = stacked.max(0, keepdims=True)
    lse = largest[0] + jnp.log(exponential.exp(stacked - largest, flushes=True).sum(0))
    weights = exponential.exp(stacked - lse[None], flushes)
    out = map_rows(_weighted_sum, None, list(parts), list(weights))

    def magnitudes() -> jax.Array:
        """An error in the last bits of `lse` is one in every weight."""
        terms = weights[..., None] * abs(exact.widen(jnp.stack(parts)))
        return terms.sum(0) * (abs(lse)[:, None] + len(parts))

    out = exact.narrow(EXPONENTIAL.vary_sum(out, magnitudes), parts[0].dtype)
    return out, EXPONENTIAL.vary_sum(lse, lambda: abs(lse) + 1)


def _weighted_sum(parts: list[jax.Array], weights: list[jax.Array]) -> jax.Array:
    return functools.reduce(exact.add, map(exact.multiply, parts, weights))
