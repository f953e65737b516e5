"""RMS norm, alone or after a residual sum, and fused with per-token quantisation."""

import dataclasses
import math
from collections.abc import Sequence

import chex
import jax

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.rms import Norm, as_weights
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.kernels.scaling import Scaling
from jax_ascend.numerics import exact
from jax_ascend.numerics.reductions import extremes
from jax_ascend.numerics.xla_hints import fresh_copies


@dataclasses.dataclass(frozen=True)
class Roundings:
    """Which intermediate values a chip's kernel rounds to the input's dtype, and its kind of root.

    `Norm.of` describes `refines_root`.
    """

    sum_for_rstd: bool = False
    sum_for_y: bool = False
    before_gamma: bool = False
    refines_root: bool = False


def rms_norm(
    terms: Sequence[jax.Array],
    gamma: jax.Array,
    *,
    epsilon: float,
    roundings: Roundings,
    split: RowSplit,
) -> tuple[jax.Array, ...]:
    """Normalises the sum of `terms` over the axes of `gamma`. Returns y, rstd and any sum."""
    chex.assert_type(list(terms), terms[0].dtype)
    shape, weights = terms[0].shape, as_weights(gamma)
    leading = shape[: len(shape) - gamma.ndim]

    def kernel(*blocks: jax.Array) -> tuple[jax.Array, ...]:
        copies = fresh_copies(blocks)
        norm = Norm.of(
            next(copies), weights, epsilon, roundings.sum_for_rstd, roundings.refines_root
        )
        y = norm.rounded(next(copies), weights, roundings.sum_for_y, roundings.before_gamma)
        return y, norm.rstd, *norm.sums(blocks)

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
    refines_root: bool,
) -> tuple[jax.Array, list[tuple[jax.Array, jax.Array]]]:
    """The sum, and the codes and scale for each smoothing, with no half-type rounding between."""
    chex.assert_type(x2, x1.dtype)
    chex.assert_shape(jax.tree.leaves(smoothings), x1.shape[-1:])
    weights = as_weights(gamma, beta)

    def kernel(*blocks: jax.Array) -> tuple[jax.Array, list[tuple[jax.Array, jax.Array]]]:
        copies = fresh_copies(blocks)
        norm = Norm.of(next(copies), weights, epsilon, refines_root=refines_root)

        def values(smooth: jax.Array | None) -> jax.Array:
            # Subnormals count as zero on the way to the codes, unlike on a chip.
            normed = norm.apply(False, next(copies), weights)
            return normed if smooth is None else exact.multiply(normed, exact.widen(smooth))

        def quantize(smooth: jax.Array | None) -> tuple[jax.Array, jax.Array]:
            factors = scaling.factors(*extremes(values(smooth)))
            columns = jax.tree.map(lambda f: f[:, None], factors)
            return scaling.encode(values(smooth), columns), factors.scale

        return norm.sums(blocks)[0], [quantize(smooth) for smooth in smoothings]

    return map_row_blocks(kernel, split, x1, x2)
