"""How far the results of a correct chip can lie from ours, since its tiles of keys are its own.

A weight is rounded relative to the largest score so far, so each may round another way. Those
errors are independent, and over many keys they mostly cancel. Their worst case would hide a fault
such as a lost key, so they are allowed only as far as chance could add them up.
"""

import functools

import jax
import jax.numpy as jnp

from jax_ascend.kernels.attention.softmax import Attended, probabilities
from jax_ascend.kernels.attention.tiles import (
    KeyTile,
    Problem,
    QueryTile,
    over_keys,
    over_queries,
    product,
)
from jax_ascend.numerics.variation import KEY_TILING, PRODUCT_SUM

_SUM_ERROR = PRODUCT_SUM.ulps * 2.0**-23  # Relative to the magnitudes of a float32 sum's terms.
_STEP_AT_MOST = KEY_TILING.ulps * 2.0**-23
# Of the root of the squared bounds. Two roundings that differ by as much as they can are rare, so
# that is more than seven standard deviations.
_SPREAD = 3.0


def varied(problem: Problem, result: Attended) -> Attended:
    """`result`, whose `out` is not yet rounded, moved as far as `compare` asks."""
    allowed = functools.cache(lambda: _allowance(problem, result))

    def moved(index: int) -> jax.Array:
        return KEY_TILING.vary_sum(result[index], lambda: allowed()[index] / _STEP_AT_MOST)

    return Attended(*map(moved, range(len(result))))


def _allowance(problem: Problem, result: Attended) -> Attended:
    scoring, limits = problem.scoring, jnp.finfo(problem.query.dtype)
    step = float(limits.eps)  # Two roundings of a weight lie at most this far apart, relatively.

    def of_queries(queries: QueryTile, whole: Attended) -> Attended:
        query, out, maxima, sums = map(queries.take, (problem.query, *result))
        least_normal = float(limits.smallest_normal) / jnp.maximum(sums, 1.0)[..., None]

        def add_keys(tile: KeyTile, before: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            shares = probabilities(tile, maxima, sums)
            of_scores = _score_errors(problem, query, tile)
            distance = abs(tile.scores - maxima[..., None])
            of_exponents = of_scores + distance * (step if scoring.in_float16 else 2.0**-22)
            of_shares = jnp.where(shares > 0, shares * (of_exponents + _SUM_ERROR), 0.0)
            of_rounding = jnp.where(tile.is_seen, step * jnp.maximum(shares, least_normal), 0.0)
            errors, magnitudes = of_shares + of_rounding, abs(tile.values)
            return (
                before[0] + product("hgqk,hkd->hgqd", errors, magnitudes),
                before[1] + product("hgqk,hkd->hgqd", errors**2, magnitudes**2),
                before[2] + of_shares.sum(-1),
                jnp.maximum(before[3], jnp.where(shares > 0, of_scores, 0.0).max(-1)),
            )

        zeros = (*[jnp.zeros_like(out)] * 2, *[jnp.zeros_like(sums)] * 2)
        worst, squares, of_sums, of_maxima = over_keys(problem, queries, add_keys, zeros)
        # Keys of equal score round alike, and then their errors follow the result itself.
        by_chance = _SPREAD * jnp.sqrt(squares) + step * abs(out)
        of_division = of_sums[..., None] + 2 * step * scoring.in_float16
        of_out = jnp.minimum(worst, by_chance) + of_division * abs(out)
        own = Attended(of_out, of_maxima, (of_sums + of_maxima + _SUM_ERROR) * sums)
        return Attended(*map(queries.put, whole, own))

    return over_queries(problem, of_queries, jax.tree.map(jnp.zeros_like, result))


def _score_errors(problem: Problem, query: jax.Array, tile: KeyTile) -> jax.Array:
    """What another order of the dot products can do. In float16 it can tip a score's rounding."""
    error = _SUM_ERROR * product("hgqd,hkd->hgqk", abs(query), abs(tile.keys))
    low, high = (problem.scoring.score(tile.dots + e, tile.bias) for e in (-error, error))
    spread = abs(high - low) * (1.0 if problem.scoring.in_float16 else 0.5)
    return jnp.where(tile.is_seen & jnp.isfinite(spread), spread + 2.0**-22 * abs(tile.scores), 0.0)
