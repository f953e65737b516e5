"""MX quantisation and its inverse: blocks of elements share a power-of-two scale."""

import dataclasses
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jax_ascend.core.dtypes import FP4
from jax_ascend.core.tiling import RowSplit
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.quant.mx_scales import ScaleRule, pair_scales
from jax_ascend.kernels.row_blocks import map_elements, map_rows
from jax_ascend.numerics import exact, mistakes, packing, variation
from jax_ascend.numerics.arranging import cut, padded_to_even, row_of, spread
from jax_ascend.numerics.bits import bits_of, from_bits, magnitude_bits, to_bits
from jax_ascend.numerics.codecs import MX_SCALE
from jax_ascend.numerics.reductions import block_peaks

BLOCK_SIZE = 32


@dataclasses.dataclass(frozen=True)
class MxQuantizer:
    dtype: str
    rule: ScaleRule
    round_mode: str
    block_size: int = BLOCK_SIZE

    def __call__(self, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The packed elements, and the scale codes with a 0 after an odd count."""
        return self._quantize(row, row.dtype)

    def after_rounding(self, values: jax.Array, dtype: DTypeLike) -> tuple[jax.Array, jax.Array]:
        """The same for a fused kernel's float32 values, which the chip first rounds to `dtype`."""
        return self._quantize(mistakes.BEFORE_QUANTISER.kept(values, dtype), dtype)

    def _quantize(self, row: jax.Array, source: DTypeLike) -> tuple[jax.Array, jax.Array]:
        chex.assert_type(row, float)
        codes = self.rule.codes(block_peaks(row, self.block_size))
        multipliers = spread(self.rule.multipliers(codes), size=self.block_size, length=len(row))
        return self.encode(row, multipliers, source), padded_to_even(codes)

    def encode(self, x: jax.Array, multipliers: jax.Array, source: DTypeLike) -> jax.Array:
        scaled = exact.multiply(x, multipliers)
        if source == jnp.bfloat16 and (self.round_mode == "floor" or variation.skips_last_cast()):
            # Only an underflow changes, and only this. It goes if the rounding of `x` does.
            rounding = exact.round_to if x.dtype == source else mistakes.BEFORE_QUANTISER.kept
            scaled = rounding(scaled, source)
        return packing.cast(scaled, self.dtype, self.round_mode)


def quantize(
    x: jax.Array, axis: int, quantizer: MxQuantizer, split: RowSplit | None
) -> tuple[jax.Array, jax.Array]:
    """The packed elements and the paired scales, of blocks along `axis`."""
    if axis == x.ndim - 1:
        y, scales = map_rows(quantizer, split, x)
        return y, in_pairs(scales)
    peaks = block_peaks(x, quantizer.block_size, axis)
    codes, multipliers = map_elements(_scale_of_block, peaks, rule=quantizer.rule)
    *before, length = x.shape[: axis + 1]
    width = math.prod(x.shape[axis + 1 :])
    blocks = jnp.arange(length, dtype=jnp.int32).reshape(*[1] * axis, -1) // quantizer.block_size
    rows, tables = x.reshape(*before, length, width), multipliers.reshape(*before, 1, -1, width)
    y = map_rows(_encode_across_blocks, None, rows, tables, blocks, quantizer=quantizer)
    return y.reshape(*x.shape[:-1], -1), pair_scales(codes, axis)


def in_pairs(scales: jax.Array) -> jax.Array:
    """The paired layout of the scales that a quantiser gives for each row."""
    return scales.reshape(*scales.shape[:-1], scales.shape[-1] // 2, 2)


def _scale_of_block(peak: jax.Array, *, rule: ScaleRule) -> tuple[jax.Array, jax.Array]:
    codes = rule.codes(peak)
    return codes, exact.narrow(rule.multipliers(codes), jnp.bfloat16)  # It holds them all exactly.


def _encode_across_blocks(
    x: jax.Array, multipliers: jax.Array, block: jax.Array, *, quantizer: MxQuantizer
) -> jax.Array:
    return quantizer.encode(x, row_of(multipliers, block), x.dtype)


def dequantize(row: jax.Array, codes: jax.Array, *, source: str, target: str) -> jax.Array:
    """Elements times their scales, with the chip's treatment of overflow, NaN and -0."""
    elements = packing.values(row, source)
    scales = MX_SCALE.decode(to_bits(cut(codes, 0, ceil_div(len(elements), BLOCK_SIZE))))
    product = exact.multiply(elements, spread(scales, size=BLOCK_SIZE, length=len(elements)))
    if variation.skips_last_cast():
        return product
    y = exact.narrow(product, jnp.dtype(target))
    if target == "float16" or (target == "bfloat16" and source not in FP4):
        # The FP8 kernel merges its lanes by an addition, which loses the sign of a zero.
        return _saturate(y, keeps_negative_zero=source in FP4)
    return y


def _saturate(x: jax.Array, keeps_negative_zero: bool) -> jax.Array:
    """In a 16-bit float, NaN becomes 0 and infinity the largest finite value."""
    magnitude, infinity = magnitude_bits(x), bits_of(np.inf, x.dtype)
    is_kept = (magnitude <= infinity) & (keeps_negative_zero | (magnitude > 0))
    finite = to_bits(x) - (magnitude == infinity).astype(magnitude.dtype)
    return from_bits(jnp.where(is_kept, finite, 0), x.dtype)
