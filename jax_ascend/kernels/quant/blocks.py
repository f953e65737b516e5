"""Quantisation with one float scale for each rectangle of a matrix."""

import dataclasses

import chex
import jax
import jax.numpy as jnp

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.quant.dynamic import factors_of
from jax_ascend.kernels.quant.scaling import Factors, PeakScaling
from jax_ascend.kernels.row_blocks import map_elements, map_rows
from jax_ascend.numerics import exact
from jax_ascend.numerics.arranging import spread
from jax_ascend.numerics.bits import choose
from jax_ascend.numerics.reductions import block_peaks


@dataclasses.dataclass(frozen=True)
class CappedScaling(PeakScaling):
    """The scale is at most `1 / least_multiplier`, so that large values saturate."""

    least_multiplier: float = dataclasses.field(kw_only=True)

    def factors(self, *measured: jax.Array) -> Factors:
        scale, step, _ = super().factors(*measured)
        capped = exact.minimum(scale, self._divide(1, self.least_multiplier))
        if self.codes != "x / scale":
            return Factors(capped, exact.maximum(step, self.least_multiplier))
        scale = choose(scale < jnp.inf, capped, scale)
        return Factors(scale, scale)


def quantize_blocks(
    x: jax.Array, scaling: PeakScaling, block: tuple[int, int], split: RowSplit
) -> tuple[jax.Array, jax.Array]:
    """The codes, and a scale for each `block` of the last two axes. Those at an edge are short."""
    chex.assert_type(x, float)
    height, size = block
    if height == 1:
        return map_rows(quantize_row, split, x, scaling=scaling, size=size)
    peaks = block_peaks(map_rows(block_peaks, split, x, size=size), height, -2)
    factors, (scale, _) = map_elements(factors_of, peaks, scaling=scaling)
    steps = jnp.repeat(factors.step, height, -2)[..., : x.shape[-2], :]
    return map_rows(_encode, split, x, steps, scaling=scaling, size=size), scale


def quantize_row(x: jax.Array, *, scaling: PeakScaling, size: int) -> tuple[jax.Array, jax.Array]:
    """The codes, and a scale for each `size` elements."""
    factors = scaling.factors(block_peaks(x, size))
    return _encode(x, factors.step, scaling=scaling, size=size), factors.results()[0]


def _encode(x: jax.Array, steps: jax.Array, *, scaling: PeakScaling, size: int) -> jax.Array:
    step = spread(steps, size=size, length=len(x))
    return scaling.encode(x, Factors(step, step))
