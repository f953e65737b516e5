"""The steps that every RMS-norm kernel shares, for a block `[rows, width]`."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.numerics import exact, subnormals
from jax_ascend.numerics.reductions import TINY, magnitude_range, sum_of_squares
from jax_ascend.numerics.variation import NORM_SUM
from jax_ascend.numerics.xla_hints import branch_per_row, materialised

# An addition can shrink a value by 2**-24, so a sum with a term of at least `TINY` is 0 or at least
# 2**-87. With `rstd * gamma` at least this bound, no product of such a sum is subnormal.
_SAFE_FACTOR = 2.0**-38

Weights = tuple[jax.Array, jax.Array | None]  # `gamma` and `beta`.


def as_weights(gamma: jax.Array, beta: jax.Array | None = None) -> Weights:
    """Gives each the shape `[1, width]`."""
    return jax.tree.map(lambda weight: weight.reshape(1, -1), (gamma, beta))


class Norm(NamedTuple):
    """The statistics of a block's rows.

    Attributes:
      rstd: float32 `[rows, 1]`.
      may_underflow: bool `[rows]`. In the other rows, `apply` meets no subnormal and gives no NaN.
    """

    rstd: jax.Array
    may_underflow: jax.Array

    @classmethod
    def of(
        cls,
        terms: Sequence[jax.Array],
        weights: Weights,
        epsilon: float,
        round_sum: bool = False,
        refines_root: bool = False,
    ) -> "Norm":
        """Measures the sum of `terms`, or with `round_sum` that sum rounded to their dtype.

        Most kernels compute `1 / sqrt(m)` in that order. With `refines_root` it is `sqrt(1 / m)`,
        which stands for the nearly exact root of ascend950's fused kernels.
        """
        chex.assert_rank(list(terms), 2)
        chex.assert_equal_shape([*terms, terms[0]])
        width = terms[0].shape[1]
        chex.assert_shape(jax.tree.leaves(weights), (1, width))

        squares, has_tiny = sum_of_squares(terms, lambda t: _sum(False, t, round_sum))
        mean = exact.multiply_add(squares, np.float32(1) / np.float32(width), epsilon)
        root = (
            _root_of_reciprocal(mean) if refines_root else exact.divide(1, exact.square_root(mean))
        )
        rstd = NORM_SUM.vary(root)
        return cls(materialised(rstd)[:, None], has_tiny | ~_are_safe_factors(rstd, weights))

    def sums(self, terms: Sequence[jax.Array]) -> list[jax.Array]:
        """The sum of two terms in their dtype, as a list that is empty for one term."""
        if len(terms) == 1:
            return []
        return [self._rounded_rows(lambda keeps: _sum(keeps, terms), terms[0].dtype)]

    def apply(
        self,
        keeps_subnormals: bool,
        terms: Sequence[jax.Array],
        weights: Weights,
        round_sum: bool = False,
        round_unit: bool = False,
    ) -> jax.Array:
        """`(sum(terms) * rstd) * gamma + beta` in float32.

        `round_sum` rounds the sum to the terms' dtype, and `round_unit` its product with `rstd`.
        Rows that `may_underflow` need `keeps_subnormals`.
        """
        arithmetic = subnormals.arithmetic(keeps_subnormals)
        gamma, beta = jax.tree.map(exact.widen, weights)
        unit = arithmetic.multiply(_sum(keeps_subnormals, terms, round_sum), self.rstd)
        unit = exact.round_to(unit, terms[0].dtype) if round_unit else unit
        if beta is None:  # Adding a zero would lose the sign of -0.
            return arithmetic.multiply(unit, gamma)
        return arithmetic.multiply_add(unit, gamma, beta)

    def rounded(
        self,
        terms: Sequence[jax.Array],
        weights: Weights,
        round_sum: bool = False,
        round_unit: bool = False,
    ) -> jax.Array:
        """`apply` for every row, rounded to the terms' dtype."""
        return self._rounded_rows(
            lambda keeps: self.apply(keeps, terms, weights, round_sum, round_unit), terms[0].dtype
        )

    def _rounded_rows(self, formula: Callable[[bool], jax.Array], dtype: np.dtype) -> jax.Array:
        def rounded(keeps_subnormals: bool) -> jax.Array:
            return exact.narrow(formula(keeps_subnormals), dtype, may_be_nan=keeps_subnormals)

        return branch_per_row(self.may_underflow, rounded)


def _sum(keeps_subnormals: bool, terms: Sequence[jax.Array], rounded: bool = False) -> jax.Array:
    total = functools.reduce(subnormals.arithmetic(keeps_subnormals).add, map(exact.widen, terms))
    return exact.round_to(total, terms[0].dtype) if rounded else total


def _root_of_reciprocal(mean: jax.Array) -> jax.Array:
    """A huge mean is scaled down first, since its reciprocal would flush to zero."""
    shrink = jnp.where(mean > 2.0**64, np.float32(2.0**-32), np.float32(1))
    return exact.square_root(exact.divide(1, mean * (shrink * shrink))) * shrink


def _are_safe_factors(rstd: jax.Array, weights: Weights) -> jax.Array:
    """For each row, whether `rstd` and the weights are finite and none is too small."""
    gamma, beta = weights
    smallest, largest = magnitude_range(gamma)
    is_safe = (rstd * jnp.minimum(smallest, 1) >= _SAFE_FACTOR) & (rstd * largest < np.inf)
    if beta is None:
        return is_safe
    smallest, largest = magnitude_range(beta)
    return is_safe & (smallest >= TINY) & (largest < np.inf)
