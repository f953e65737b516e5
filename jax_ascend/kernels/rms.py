"""The steps that every RMS-norm kernel shares, for a block `[rows, width]`."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.numerics import exact, subnormals
from jax_ascend.numerics.reductions import smallest_nonzero, sum_of_squares_and_smallest
from jax_ascend.numerics.variation import NORM_SUM
from jax_ascend.numerics.xla_hints import branch_per_row, materialised

# A sum can cancel 24 bits, and there are two on the way, so these leave room above 2**-126.
_SAFE_TERM, _SAFE_PRODUCT = 2.0**-90, 2.0**-70

Weights = tuple[jax.Array, jax.Array | None]  # `gamma` and `beta`, each `[1, width]`.


def as_weights(gamma: jax.Array, beta: jax.Array | None = None) -> Weights:
    return jax.tree.map(lambda weight: weight.reshape(1, -1), (gamma, beta))


class Norm(NamedTuple):
    """The statistics of a block's rows."""

    rstd: jax.Array  # [rows, 1]
    may_underflow: jax.Array  # [rows]: whether a subnormal could arise.

    @classmethod
    def of(
        cls, terms: Sequence[jax.Array], weights: Weights, epsilon: float, round_sum: bool = False
    ) -> "Norm":
        """Measures the sum of `terms`, or with `round_sum` that sum rounded to their dtype."""
        squares, smallest = sum_of_squares_and_smallest(terms, lambda t: _sum(False, t, round_sum))
        rstd = NORM_SUM.vary(_reciprocal_root(squares, terms[0].shape[-1], epsilon))
        gamma, beta = weights
        least_product = smallest * rstd * jnp.minimum(smallest_nonzero(gamma), 1)
        is_safe = (smallest >= _SAFE_TERM) & (least_product >= _SAFE_PRODUCT)
        if beta is not None:
            is_safe &= smallest_nonzero(beta) >= _SAFE_TERM
        return cls(materialised(rstd)[:, None], ~is_safe)

    def sums(self, terms: Sequence[jax.Array]) -> list[jax.Array]:
        """The sum of two terms in their dtype, as a list that is empty for one term."""
        if len(terms) == 1:
            return []
        return [
            branch_per_row(
                self.may_underflow,
                lambda keeps_subnormals: exact.narrow(
                    _sum(keeps_subnormals, terms), terms[0].dtype
                ),
            )
        ]

    def apply(
        self,
        keeps_subnormals: bool,
        terms: Sequence[jax.Array],
        weights: Weights,
        round_sum: bool = False,
        round_unit: bool = False,
    ) -> jax.Array:
        """`(sum(terms) * rstd) * gamma + beta` in float32, for any run of columns.

        Delicate rows need the `keeps_subnormals` way.
        """
        arithmetic = subnormals.arithmetic(keeps_subnormals)
        gamma, beta = jax.tree.map(exact.widen, weights)
        unit = arithmetic.multiply(_sum(keeps_subnormals, terms, round_sum), self.rstd)
        unit = exact.round_to(unit, terms[0].dtype) if round_unit else unit
        if beta is None:  # Adding a zero would lose the sign of -0.
            return arithmetic.multiply(unit, gamma)
        return arithmetic.multiply_add(unit, gamma, beta)


def _sum(keeps_subnormals: bool, terms: Sequence[jax.Array], rounded: bool = False) -> jax.Array:
    total = functools.reduce(subnormals.arithmetic(keeps_subnormals).add, map(exact.widen, terms))
    return exact.round_to(total, terms[0].dtype) if rounded else total


def _reciprocal_root(squares: jax.Array, width: int, epsilon: float) -> jax.Array:
    mean = exact.multiply_add(squares, np.float32(1) / np.float32(width), epsilon)
    # The chip's refined root is nearly exact. `sqrt(1 / m)` agrees with its published test and
    # `1 / sqrt(m)` does not. Scaling keeps the reciprocal of a huge mean from flushing.
    shrink = jnp.where(mean > 2.0**64, np.float32(2.0**-32), np.float32(1))
    return exact.square_root(exact.divide(1, mean * (shrink * shrink))) * shrink
