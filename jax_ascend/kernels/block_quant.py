"""Quantisation with one float scale for each rectangle of a matrix."""

import dataclasses
import math

import chex
import jax
import jax.numpy as jnp

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.mx_blocks import grouped
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.kernels.row_scalings import PeakScaling
from jax_ascend.kernels.scaling import Factors
from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import from_bits, to_bits
from jax_ascend.numerics.reductions import equal_runs, peak
from jax_ascend.numerics.xla_hints import materialised, opaque


@dataclasses.dataclass(frozen=True)
class CappedScaling(PeakScaling):
    """The scale is at most `1 / least_multiplier`, so that large values saturate."""

    least_multiplier: float = dataclasses.field(kw_only=True)

    def factors(self, high: jax.Array, low: jax.Array) -> Factors:
        scale, _, step = super().factors(high, low)
        capped = jnp.minimum(scale, exact.divide(1, self.least_multiplier))
        if self.codes != "x / scale":
            return Factors(capped, None, jnp.maximum(step, self.least_multiplier))
        scale = jnp.where(jnp.isfinite(scale), capped, scale)
        return Factors(scale, None, scale)


def quantize_blocks(
    x: jax.Array, scaling: PeakScaling, block: tuple[int, int], split: RowSplit
) -> tuple[jax.Array, jax.Array]:
    """The codes, and a scale for each `block` of the last two axes. Those at an edge are short."""
    chex.assert_type(x, float)
    (height, width), (rows, columns) = block, x.shape[-2:]
    # Equal runs that each lie in one block spare a short last block its padding, and so a copy.
    run = math.gcd(columns, width)

    def encode(values: jax.Array, factors: Factors) -> jax.Array:
        spread = jax.tree.map(lambda f: _repeated(f, width // run, columns // run, 1), factors)
        runs = grouped(exact.widen(opaque(values)), run)
        codes = scaling.encode(runs, jax.tree.map(lambda f: f[..., None], spread))
        return codes.reshape(values.shape)

    peaks = map_row_blocks(lambda values: _peaks(values, width, 1), split, x)
    if height > 1:
        peaks = _peaks(peaks, height, x.ndim - 2)
    factors = jax.tree.map(materialised, scaling.factors(peaks, peaks))
    per_row = jax.tree.map(lambda f: _repeated(f, height, rows, x.ndim - 2), factors)
    return map_row_blocks(encode, split, x, per_row), factors.scale


def _peaks(x: jax.Array, size: int, axis: int) -> jax.Array:
    """The largest magnitude in each run of `size` along `axis`."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]

    def of_equal_runs(start: int, stop: int, size: int) -> jax.Array:
        words = jax.lax.slice_in_dim(to_bits(x), start, stop, axis=axis)
        return peak(from_bits(words, x.dtype).reshape(*before, -1, size, *after), axis + 1)

    return jnp.concatenate([of_equal_runs(*run) for run in equal_runs(x.shape[axis], size)], axis)


def _repeated(x: jax.Array, times: int, length: int, axis: int) -> jax.Array:
    return jax.lax.slice_in_dim(jnp.repeat(x, times, axis), 0, length, axis=axis)
