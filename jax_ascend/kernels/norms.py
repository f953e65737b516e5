"""RMS norm, alone or after a residual sum, and fused with per-token quantisation."""

import dataclasses
import math
from collections.abc import Sequence

import jax

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.rms import Affine, lifted_sum, reciprocal_rms
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.kernels.scaling import Scaling
from jax_ascend.numerics import exact, subnormals
from jax_ascend.numerics.bits import tied
from jax_ascend.numerics.reductions import extremes
from jax_ascend.numerics.subnormals import LIFT


@dataclasses.dataclass(frozen=True)
class Roundings:
    """Which intermediate values a chip's kernel rounds to the input's dtype."""

    sum_for_rstd: bool = False
    sum_for_y: bool = False
    before_gamma: bool = False


def rms_norm(
    terms: Sequence[jax.Array],
    gamma: jax.Array,
    *,
    epsilon: float,
    roundings: Roundings,
    split: RowSplit,
) -> tuple[jax.Array, ...]:
    """Normalises the sum of `terms` over the axes of `gamma`. Returns y, rstd and any sum."""
    shape, dtype, affine = terms[0].shape, terms[0].dtype, Affine.of(gamma)
    leading = shape[: len(shape) - gamma.ndim]

    def kernel(*blocks: jax.Array) -> tuple[jax.Array, ...]:
        total = [subnormals.add(*blocks)] if len(blocks) == 2 else []
        rstd = reciprocal_rms(*(total if roundings.sum_for_rstd else blocks), epsilon=epsilon)
        unit = exact.multiply(lifted_sum(*(total if roundings.sum_for_y else blocks)), rstd)
        if roundings.before_gamma:
            unit = subnormals.lift(subnormals.lower(unit, LIFT, dtype))
        return affine.lower(affine.apply(unit, *affine.columns), dtype), rstd, *total

    rows = [term.reshape(*leading, math.prod(gamma.shape)) for term in terms]
    y, rstd, *total = map_row_blocks(kernel, split, *rows)
    rstd = rstd.reshape(*leading, *[1] * gamma.ndim)
    return y.reshape(shape), rstd, *(x.reshape(shape) for x in total)


def add_norm_and_quantize(
    x1: jax.Array,
    x2: jax.Array,
    gamma: jax.Array,
    beta: jax.Array | None,
    smoothings: Sequence[jax.Array | None],
    *,
    epsilon: float,
    scaling: Scaling,
    split: RowSplit,
) -> list[tuple[jax.Array, jax.Array]]:
    """The codes and the scale for each smoothing. Nothing on the way is rounded to a half type."""

    def values(a: jax.Array, b: jax.Array, rstd: jax.Array, smooth: jax.Array | None) -> jax.Array:
        unit = exact.multiply(exact.add(exact.widen(a), exact.widen(b)), rstd)
        if beta is None:
            normed = exact.multiply(unit, exact.widen(gamma))
        else:
            normed = exact.multiply_add(unit, exact.widen(gamma), exact.widen(beta))
        return normed if smooth is None else exact.multiply(normed, exact.widen(smooth))

    def kernel(a: jax.Array, b: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        rstd, results = reciprocal_rms(a, b, epsilon=epsilon), []
        for smooth in smoothings:
            # Each pass recomputes the values, which is cheaper than storing them.
            a, b = tied(a), tied(b)
            factors = scaling.factors(*extremes(values(a, b, rstd, smooth)))
            a, b = tied(a), tied(b)
            columns = jax.tree.map(lambda f: f[:, None], factors)
            results.append((scaling.encode(values(a, b, rstd, smooth), columns), factors.scale))
        return results

    return map_row_blocks(kernel, split, x1, x2)
