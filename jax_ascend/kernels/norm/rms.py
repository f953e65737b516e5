"""The RMS norm of one row, or of a sum of two."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.numerics import exact, mistakes
from jax_ascend.numerics.reductions import sum_of_squares
from jax_ascend.numerics.variation import NORM_SUM, FreeStep


class Normalised(NamedTuple):
    values: jax.Array  # In float32.
    rstd: jax.Array
    total: jax.Array | None  # Of two terms, in their dtype.


@dataclasses.dataclass(frozen=True)
class Norm:
    """`((s * rstd(s)) * gamma) + beta`, where `s` is the sum of the terms.

    Attributes:
      flushes: whether the root takes a subnormal mean for zero.
      refines_root: most kernels compute `1 / sqrt(m)` in that order. With this it is `sqrt(1 / m)`,
        which stands for the nearly exact root of ascend950's fused kernels.
      divides: whether `s` is divided by the root, and not multiplied by `rstd`.
      adds_one_to_gamma: Gemma stores its weights less 1.
      rounds_sum_for_rstd: this and the others name values that are rounded to the terms' dtype.
      free_step: what marks the root, which depends on the order of the sum.
    """

    epsilon: float
    flushes: bool
    refines_root: bool = False
    divides: bool = False
    adds_one_to_gamma: bool = False
    rounds_sum_for_rstd: bool = False
    rounds_sum_for_y: bool = False
    rounds_before_gamma: bool = False
    rounds_before_beta: bool = False
    free_step: FreeStep = NORM_SUM

    def __call__(
        self, terms: Sequence[jax.Array], gamma: jax.Array, beta: jax.Array | None = None
    ) -> Normalised:
        dtype = terms[0].dtype
        chex.assert_equal_shape(jax.tree.leaves([terms, gamma, beta, gamma]))

        wide = functools.reduce(exact.add, map(exact.widen, terms))
        total = exact.narrow(wide, dtype)

        def summed(rounds: bool) -> jax.Array:
            if rounds:
                return exact.widen(mistakes.SUM.made(total, wide))
            return mistakes.SUM.absent(wide, dtype)

        uses = sorted({self.rounds_sum_for_rstd, self.rounds_sum_for_y})
        sums = {rounds: summed(rounds) if len(terms) > 1 else wide for rounds in uses}
        mean = self._mean_square(sums[self.rounds_sum_for_rstd])
        y, rstd = sums[self.rounds_sum_for_y], self._rstd(mean)
        if self.divides:
            y = exact.divide(y, self.free_step.vary(exact.square_root(mean)), self.flushes)
        else:
            y = exact.multiply(y, mistakes.RSTD.absent(rstd, dtype))
        y = mistakes.NORMALISED(y, dtype, self.rounds_before_gamma)
        gamma = exact.add(gamma, 1) if self.adds_one_to_gamma else gamma
        y = exact.scale_and_shift(y, gamma, None)
        if beta is not None or self.rounds_before_beta:
            y = mistakes.BEFORE_BIAS(y, dtype, self.rounds_before_beta)
        y = exact.scale_and_shift(y, None, beta)
        return Normalised(y, exact.narrow(rstd, jnp.float32), total if len(terms) > 1 else None)

    def _mean_square(self, x: jax.Array) -> jax.Array:
        mean = exact.add(mistakes.mean(sum_of_squares(x), len(x)), self.epsilon)
        return exact.flush(mean) if self.flushes else mean

    def _rstd(self, mean: jax.Array) -> jax.Array:
        if self.refines_root:
            return self.free_step.vary(exact.square_root(exact.divide(1, mean)))
        return self.free_step.vary(exact.divide(1, exact.square_root(mean)))


def over_rows(
    kernel: Callable[..., Any],
    split: RowSplit,
    terms: Sequence[jax.Array],
    gamma: jax.Array,
    **shared: Any,
) -> Any:
    """`map_rows`, where a row spans the axes of `gamma`. Rows and `shared` arrays are flattened."""
    chex.assert_type(list(terms), terms[0].dtype)
    leading = terms[0].shape[: terms[0].ndim - gamma.ndim]
    rows = [term.reshape(*leading, math.prod(gamma.shape)) for term in terms]
    flat = jax.tree.map(lambda x: x.ravel() if isinstance(x, jax.Array) else x, shared)
    return map_rows(kernel, split, rows, gamma=gamma.ravel(), **flat)


def normalise(terms: Sequence[jax.Array], *, gamma: jax.Array, norm: Norm) -> dict[str, Any]:
    values, rstd, total = norm(terms, gamma)
    return {"y": exact.narrow(values, terms[0].dtype), "rstd": rstd, "x": total}
