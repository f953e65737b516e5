"""Choosing each token's experts from its logits, `[..., experts]`."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.kernels.row_blocks import map_elements, map_rows
from jax_ascend.numerics import exact, exponential, flushing
from jax_ascend.numerics.bits import INFINITY, magnitude_bits, to_bits
from jax_ascend.numerics.reductions import extremes
from jax_ascend.numerics.variation import NORM_SUM, SIGMOID

_EXCLUDED = np.iinfo(np.int32).min  # A rank below that of every float.


def softmax(x: jax.Array, *, by_reciprocal: bool, flushes: bool) -> jax.Array:
    """The float32 probabilities: each exponential over their sum, or times its reciprocal."""
    chex.assert_type(x, float)
    powers = map_rows(_shifted_powers, None, x, flushes=flushes)
    total = _pairwise_sum(powers)
    return map_rows(_shares, None, powers, total, by_reciprocal=by_reciprocal, flushes=flushes)


def sigmoid(x: jax.Array, *, flushes: bool) -> jax.Array:
    return map_elements(_sigmoid, x, flushes=flushes)


def steered(scores: jax.Array, bias: jax.Array | None) -> jax.Array:
    return scores if bias is None else map_elements(exact.scale_and_shift, scores, None, bias)


def weights(
    picked: jax.Array, *, epsilon: float | None, factor: float, dtype: np.dtype, flushes: bool
) -> jax.Array:
    """`picked * factor`, which with an `epsilon` is first divided by `sum(picked) + epsilon`."""
    total = None if epsilon is None else _pairwise_sum(picked)
    return map_rows(
        _weights, None, picked, total, epsilon=epsilon, factor=factor, dtype=dtype, flushes=flushes
    )


def _shifted_powers(x: jax.Array, *, flushes: bool) -> jax.Array:
    return exponential.exp(exact.subtract(x, extremes(x)[0]), flushes)


def _shares(x: jax.Array, total: jax.Array, *, by_reciprocal: bool, flushes: bool) -> jax.Array:
    total = NORM_SUM.vary(total)
    x = (
        exact.multiply(x, exact.divide(1, total))
        if by_reciprocal
        else exact.divide(x, total, flushes)
    )
    return exact.narrow(SIGMOID.vary(x), jnp.float32)


def _sigmoid(x: jax.Array, *, flushes: bool) -> jax.Array:
    return exact.narrow(SIGMOID.vary(exponential.sigmoid(exact.widen(x), flushes)), jnp.float32)


def _weights(
    x: jax.Array,
    total: jax.Array,
    *,
    epsilon: float | None,
    factor: float,
    dtype: np.dtype,
    flushes: bool,
) -> jax.Array:
    if epsilon is not None:
        x = exact.divide(x, exact.add(NORM_SUM.vary(total), epsilon), flushes)
    return exact.narrow(exact.multiply(x, factor), dtype)


@dataclasses.dataclass(frozen=True)
class Groups:
    """Experts in `count` consecutive groups, of which only the `kept` best can be chosen.

    A group's score is the sum of its `scored_by` highest ones, which is one or two.
    """

    count: int
    kept: int
    scored_by: int

    def admit(self, scores: jax.Array) -> jax.Array:
        """Whether each expert is in one of the best groups."""
        grouped = scores.reshape(*scores.shape[:-1], self.count, -1)
        group_scores = _pairwise_sum(picked(grouped, top_k(grouped, self.scored_by)))[..., 0]
        best = top_k(group_scores, self.kept)
        is_kept = (best[..., None] == _columns(group_scores)[..., None, :]).any(-2)
        return jnp.broadcast_to(is_kept[..., None], grouped.shape).reshape(scores.shape)


def top_k(scores: jax.Array, k: int, groups: Groups | None = None) -> jax.Array:
    """The columns of the `k` highest scores, best first. NaN is highest, and ties go to the left.

    `lax.top_k` leaves the place of NaN to the platform, so this takes `k` maxima of integers.
    """
    chex.assert_type(scores, jnp.float32)
    magnitude = magnitude_bits(scores)
    ranks = jnp.where(to_bits(scores) < 0, -magnitude, magnitude)
    ranks = jnp.where(magnitude > INFINITY, INFINITY + 1, ranks)
    if groups and groups.kept < groups.count:
        ranks = jnp.where(groups.admit(scores), ranks, _EXCLUDED)

    def take_best(ranks: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        best = lax.argmax(ranks, ranks.ndim - 1, jnp.int32)
        return jnp.where(_columns(ranks) == best[..., None], _EXCLUDED, ranks), best

    return jnp.moveaxis(lax.scan(take_best, ranks, length=k)[1], 0, -1)


def picked(values: jax.Array, columns: jax.Array) -> jax.Array:
    return jnp.take_along_axis(values, columns, -1, mode="promise_in_bounds")


def _columns(like: jax.Array) -> jax.Array:
    return lax.broadcasted_iota(jnp.int32, like.shape, like.ndim - 1)


def _pairwise_sum(terms: jax.Array) -> jax.Array:
    """The sum along the last axis, which keeps size 1. Its order is the same on every machine."""
    while terms.shape[-1] > 1:
        even = jnp.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, terms.shape[-1] % 2)])
        terms = flushing.add(*jnp.split(even, 2, -1))
    return terms
