"""Attention with a running maximum, so that no query's scores are ever stored whole."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_ascend.kernels.attention.scoring import below
from jax_ascend.kernels.attention.tiles import (
    KeyTile,
    Problem,
    QueryTile,
    over_keys,
    over_queries,
    product,
)
from jax_ascend.numerics import exact


class Attended(NamedTuple):
    """The result for each head of each query. One that sees no key has zeros, -inf and 0.

    Attributes:
      out: `[rows, heads, value size]`.
      maxima: float32 `[rows, heads]`, the largest score.
      sums: likewise, the sum of `exp(score - maximum)`.
    """

    out: jax.Array
    maxima: jax.Array
    sums: jax.Array

    @classmethod
    def of_nothing(cls, shape: tuple[int, ...]) -> "Attended":
        zeros = jnp.zeros(shape[:-1], jnp.float32)
        return cls(jnp.zeros(shape, jnp.float32), jnp.full_like(zeros, -jnp.inf), zeros)

    @property
    def is_empty(self) -> jax.Array:
        return self.sums == 0


def weighted_sums(problem: Problem) -> Attended:
    """`out` is in float32 and not yet divided by `sums`, and the sink is left out."""

    def of_queries(queries: QueryTile, whole: Attended) -> Attended:
        shape = (*queries.take(problem.query).shape[:-1], problem.value_size)
        own = over_keys(problem, queries, add_keys, Attended.of_nothing(shape))
        return Attended(*map(queries.put, whole, own))

    def add_keys(tile: KeyTile, before: Attended) -> Attended:
        # XLA's maximum may drop a NaN, but its weight then carries it on.
        maxima = jnp.maximum(before.maxima, tile.scores.max(-1))
        fading = jnp.exp(below(before.maxima, maxima))
        weights = jnp.exp(problem.scoring.exponent(tile.scores, maxima[..., None]))
        rounded = exact.round_to(weights, problem.query.dtype)
        out = before.out * fading[..., None] + product("hgqk,hkd->hgqd", rounded, tile.values)
        return Attended(out, maxima, before.sums * fading + weights.sum(-1))

    shape = (*problem.query.shape[:2], problem.value_size)
    return over_queries(problem, of_queries, Attended.of_nothing(shape))


def normalised(problem: Problem, totals: Attended) -> Attended:
    """Counts the sink, and divides. `out` is still in float32."""
    out, maxima, sums = totals
    if problem.sink is not None:
        sink = jnp.where(totals.is_empty, -jnp.inf, exact.widen(problem.sink)[None])
        maxima = jnp.maximum(maxima, sink)
        fading = jnp.exp(below(totals.maxima, maxima))
        out, sums = out * fading[..., None], sums * fading + jnp.exp(below(sink, maxima))
    out = exact.divide(problem.scoring.rounded(out), problem.scoring.rounded(sums[..., None]))
    maxima = jnp.where(sums != sums, sums, maxima)
    return Attended(jnp.where(totals.is_empty[..., None], 0.0, out), maxima, sums)


def probabilities(tile: KeyTile, maxima: jax.Array, sums: jax.Array) -> jax.Array:
    """Each key's share, given the statistics that its queries end with."""
    # The maxima may come from sums in another order, and so be a last bit below these scores.
    weights = jnp.exp(jnp.minimum(below(tile.scores, maxima[..., None]), 0.0))
    return weights / jnp.where(sums == 0, 1.0, sums)[..., None]
