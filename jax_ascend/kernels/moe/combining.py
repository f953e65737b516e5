"""Summing the experts' results for each token, in the order of its picks."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.kernels.moe.routing import names_a_row, take_rows
from jax_ascend.numerics import exact, flushing, mistakes
from jax_ascend.numerics.guards import opaque, settled

_PICKS_IN_ONE_PASS = 16  # More would only lengthen the compilation.


class Picks(NamedTuple):
    """For each pick of each token, as `[picks, tokens]`: its row, its weight and its expert."""

    rows: jax.Array
    weights: jax.Array | None = None
    experts: jax.Array | None = None


@dataclasses.dataclass(frozen=True)
class Summing:
    """How a chip adds up a token's terms.

    Attributes:
      starts_from_zero: whether the first term is added to +0, which loses the sign of -0.
      skips_zero_weights: whether such a pick is left out, so that a NaN in its row is harmless.
      in_float16: whether every operation is rounded to float16.
    """

    starts_from_zero: bool
    skips_zero_weights: bool = False
    in_float16: bool = False


def combine(
    rows: jax.Array,
    picks: Picks,
    summing: Summing,
    skips: Sequence[jax.Array] = (),
    bias: jax.Array | None = None,
) -> jax.Array:
    """The sum of `skips`, and then of `(rows[row] + bias[expert]) * weight` for each pick.

    A pick that names no row is left out, and one that names no expert has no bias.
    """
    chex.assert_rank([rows, picks.rows], 2)

    def add(a: jax.Array, b: jax.Array) -> jax.Array:
        total = flushing.add(a, b)
        return exact.round_to(total, jnp.float16) if summing.in_float16 else total

    def counts(pick: Picks) -> jax.Array:
        has_row = names_a_row(pick.rows, rows)
        if pick.weights is None or not summing.skips_zero_weights:
            return has_row
        return has_row & (exact.widen(pick.weights) != 0)

    def add_pick(total: jax.Array, pick: Picks) -> tuple[jax.Array, None]:
        term = exact.widen(take_rows(rows, pick.rows))
        if bias is not None and pick.experts is not None:
            shift = exact.widen(take_rows(bias, pick.experts))
            term = add(term, _or_nothing(names_a_row(pick.experts, bias), shift))
        if pick.weights is not None:
            term = settled(flushing.multiply(term, exact.widen(pick.weights)[:, None]))
            term = mistakes.PRODUCTS(term, rows.dtype, summing.in_float16)
        total = flushing.add(total, _or_nothing(counts(pick), term))
        return mistakes.RUNNING_SUM(total, rows.dtype, summing.in_float16), None

    if skips:
        start = functools.reduce(add, map(exact.widen, skips))
    else:
        keeps_sign = counts(picks)[:1].any(0) & (not summing.starts_from_zero)
        start = _or_nothing(~keeps_sign, jnp.zeros((len(keeps_sign), rows.shape[1]), jnp.float32))
        start = opaque(start, picks.rows.max(0, initial=0)[:, None])  # XLA would drop `0 +`.
    total, _ = lax.scan(add_pick, start, picks, unroll=_PICKS_IN_ONE_PASS)
    return exact.narrow(total, rows.dtype)


def _or_nothing(is_present: jax.Array, rows: jax.Array) -> jax.Array:
    """Absent rows become -0, the one value whose addition changes nothing."""
    return jnp.where(is_present[:, None], rows, -0.0)
