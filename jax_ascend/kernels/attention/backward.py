"""The derivatives of attention, with its roundings as identity. Scores are computed again."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_ascend.kernels.attention.scoring import below
from jax_ascend.kernels.attention.softmax import Attended, probabilities
from jax_ascend.kernels.attention.tiles import (
    KeyTile,
    Problem,
    QueryTile,
    entry_index,
    over_keys,
    over_queries,
    product,
)
from jax_ascend.numerics import exact


class Inputs(NamedTuple):
    """The arrays of a problem that have derivatives, or else those derivatives."""

    query: jax.Array
    keys: tuple[jax.Array, ...]
    values: jax.Array
    bias: jax.Array | None
    sink: jax.Array | None

    @classmethod
    def of(cls, problem: Problem) -> "Inputs":
        keys = tuple(part.words for part in problem.context.keys)
        return cls(problem.query, keys, problem.context.values.words, problem.bias, problem.sink)


def gradients(problem: Problem, result: Attended, cotangents: Attended) -> Inputs:
    """In float32. The maxima count as constants, as they do in a `logsumexp`."""
    scoring = problem.scoring
    # The part of a score's derivative that all the keys of a query have in common.
    common = cotangents.sums * result.sums - (exact.widen(cotangents.out) * result.out).sum(-1)

    def of_queries(queries: QueryTile, totals: Inputs) -> Inputs:
        query, upstream, shared, maxima, sums = map(
            queries.take, (problem.query, cotangents.out, common, result.maxima, result.sums)
        )

        def add_keys(tile: KeyTile, totals: Inputs) -> Inputs:
            shares = probabilities(tile, maxima, sums)
            slopes = product("hgqd,hkd->hgqk", upstream, tile.values) + shared[..., None]
            of_scores = jnp.where(tile.is_seen, shares * slopes, 0.0)
            of_dots = of_scores * scoring.scale
            of_keys, keys = product("hgqk,hgqd->khd", of_dots, query), []
            for total in totals.keys:
                size = total.shape[1] * total.shape[3] // problem.key_heads
                keys.append(_add_tokens(total, tile, of_keys[..., :size]))
                of_keys = of_keys[..., size:]
            bias = totals.bias
            if bias is not None:
                terms = (of_dots if scoring.scales_bias else of_scores) * scoring.bias_factor
                terms = jax.lax.collapse(terms, 0, 2)
                terms = terms.sum(0, keepdims=True) if bias.shape[1] == 1 else terms
                bias = bias.at[entry_index(bias, queries, tile.indices)].add(terms)
            return Inputs(
                totals.query + product("hgqk,hkd->hgqd", of_dots, tile.keys),
                tuple(keys),
                _add_tokens(totals.values, tile, product("hgqk,hgqd->khd", shares, upstream)),
                bias,
                None,
            )

        own = over_keys(problem, queries, add_keys, totals._replace(query=jnp.zeros_like(query)))
        return own._replace(query=queries.put(totals.query, own.query))

    inputs = Inputs.of(problem)._replace(sink=None)
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.float32), inputs)
    totals = over_queries(problem, of_queries, zeros)
    if problem.sink is None:
        return totals
    shares = jnp.exp(below(exact.widen(problem.sink)[None], result.maxima)) / result.sums
    return totals._replace(sink=jnp.where(result.is_empty, 0.0, shares * common).sum(0))


def _add_tokens(words: jax.Array, tile: KeyTile, tokens: jax.Array) -> jax.Array:
    pages, slots = tile.places
    return words.at[pages, :, slots].add(tokens.reshape(len(slots), words.shape[1], -1))
