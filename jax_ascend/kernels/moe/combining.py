"""Summing the experts' results for each token, in the order of its picks."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.kernels.moe.routing import names_a_row
from jax_ascend.kernels.row_blocks import map_elements, map_rows
from jax_ascend.numerics import exact, mistakes
from jax_ascend.numerics.arranging import row_of
from jax_ascend.numerics.bits import magnitude_bits

_NOTHING = np.float32(-0.0)  # The one value whose addition changes nothing.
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


class _Term(NamedTuple):
    """A pick. `row_of` clamps its indices, so the flags say whether they name anything."""

    counts: jax.Array
    row: jax.Array
    weight: jax.Array | None
    has_bias: Any = None
    expert: Any = None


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

    counts = names_a_row(picks.rows, rows)
    if picks.weights is not None and summing.skips_zero_weights:
        counts &= magnitude_bits(picks.weights) != 0
    terms = _Term(counts, picks.rows.astype(jnp.int32), picks.weights)
    if bias is not None and picks.experts is not None and len(bias):
        has_bias = names_a_row(picks.experts, bias)
        terms = terms._replace(has_bias=has_bias, expert=picks.experts.astype(jnp.int32))
    keeps_sign = counts[:1].any(0) & (not summing.starts_from_zero)
    zero = jnp.where(keeps_sign, _NOTHING, np.float32(0))[:, None]
    tables = {
        "rows": rows if len(rows) else jnp.zeros((1, rows.shape[1]), rows.dtype),
        "bias": None if terms.expert is None else bias,
    }

    def added(earlier: Sequence[jax.Array], part: _Term, dtype: str = "float32") -> jax.Array:
        each = [jax.tree.map(operator.itemgetter(n), part) for n in range(len(part.row))]
        return map_rows(_add_terms, None, zero, earlier, each, **tables, summing=summing, to=dtype)

    if len(counts) <= _PICKS_IN_ONE_PASS:
        total = added(skips, terms, rows.dtype.name)
        return jnp.broadcast_to(total, (len(zero), rows.shape[1]))
    first = (len(counts) - 1) % _PICKS_IN_ONE_PASS + 1
    passes = jax.tree.map(lambda x: x[first:].reshape(-1, _PICKS_IN_ONE_PASS, len(zero)), terms)
    total = added(skips, jax.tree.map(lambda x: x[:first], terms))
    total, _ = lax.scan(lambda total, part: (added([total], part), None), total, passes)
    return map_elements(exact.narrow, total, dtype=rows.dtype)


def _add_terms(
    zero: jax.Array,
    earlier: Sequence[jax.Array],
    terms: Sequence[_Term],
    *,
    rows: jax.Array,
    bias: jax.Array | None,
    summing: Summing,
    to: str,
) -> jax.Array:
    def add(a: jax.Array, b: jax.Array) -> jax.Array:
        total = exact.add(a, b)
        return exact.round_to(total, jnp.float16) if summing.in_float16 else total

    total = functools.reduce(add, map(exact.widen, earlier)) if earlier else zero
    for term in terms:
        value = exact.widen(row_of(rows, term.row))
        if bias is not None:
            shift = exact.widen(row_of(bias, term.expert))
            value = add(value, jnp.where(term.has_bias, shift, _NOTHING))
        if term.weight is not None:
            value = exact.multiply(value, term.weight)
            value = mistakes.PRODUCTS(value, rows.dtype, summing.in_float16)
        total = exact.add(total, jnp.where(term.counts, value, _NOTHING))
        total = mistakes.RUNNING_SUM(total, rows.dtype, summing.in_float16)
    return exact.narrow(total, jnp.dtype(to))
