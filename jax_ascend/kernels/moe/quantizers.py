"""The quantisers that `moe_init_routing_v2` applies to each row that it gathers."""

import dataclasses
from collections.abc import Callable

import jax

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.quant.blocks import quantize_row
from jax_ascend.kernels.quant.dynamic import smoothed
from jax_ascend.kernels.quant.mx import MxQuantizer
from jax_ascend.kernels.quant.scaling import PeakScaling
from jax_ascend.kernels.quant.static import GivenScales
from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.numerics.arranging import padded_to_even, row_of

Quantized = tuple[jax.Array, jax.Array | None]  # Codes, and scales if the quantiser finds any.
# Takes a row, and any `scale` and `offset` of the operator.
RowQuantizer = Callable[[jax.Array, jax.Array | None, jax.Array | None], Quantized]


@dataclasses.dataclass(frozen=True)
class Static:
    encode: GivenScales
    is_scaled: bool
    is_shifted: bool

    def __call__(
        self, row: jax.Array, scale: jax.Array | None, offset: jax.Array | None
    ) -> Quantized:
        scale, offset = scale if self.is_scaled else None, offset if self.is_shifted else None
        return self.encode(row, scale, offset), None


@dataclasses.dataclass(frozen=True)
class PerRow:
    scaling: PeakScaling
    is_smoothed: bool

    def __call__(self, row: jax.Array, scale: jax.Array | None, _offset: object) -> Quantized:
        return self.scaling.quantize(smoothed(row, scale if self.is_smoothed else None))[:2]


@dataclasses.dataclass(frozen=True)
class PerBlock:
    scaling: PeakScaling
    size: int
    is_paired: bool

    def __call__(self, row: jax.Array, *_: object) -> Quantized:
        codes, scales = quantize_row(row, scaling=self.scaling, size=self.size)
        return codes, padded_to_even(scales) if self.is_paired else scales


@dataclasses.dataclass(frozen=True)
class Mx:
    quantizer: MxQuantizer

    def __call__(self, row: jax.Array, *_: object) -> Quantized:
        return self.quantizer(row)


def quantize_tokens(
    quantizer: RowQuantizer,
    split: RowSplit,
    x: jax.Array,
    tokens: jax.Array,
    experts: jax.Array,
    *,
    where: jax.Array,
    scale: jax.Array | None,
    offset: jax.Array | None,
) -> Quantized:
    """The rows of `x` that `tokens` names, each quantised for its expert as it is read."""
    return map_rows(
        _quantize_token,
        split,
        tokens[:, None],
        experts,
        where=where,
        tokens=x,
        scale=scale,
        offset=offset,
        quantizer=quantizer,
    )


def _quantize_token(
    token: jax.Array,
    expert: jax.Array,
    *,
    tokens: jax.Array,
    scale: jax.Array | None,
    offset: jax.Array | None,
    quantizer: RowQuantizer,
) -> Quantized:
    """A `scale` with two axes has a row for each expert, or one for all."""
    if scale is not None and scale.ndim == 2 and scale.size:
        scale = row_of(scale, expert)
    return quantizer(row_of(tokens, token.reshape(())), scale, offset)
