"""`dynamic_block_quant`."""

import dataclasses
from typing import NamedTuple

import jax

from jax_ascend.calling import (
    Arguments,
    DType,
    Operand,
    Out,
    Recipe,
    Result,
    dispatch,
    launch,
    operator,
)
from jax_ascend.core.checks import LOOKUP, TILING, TORCH
from jax_ascend.core.dtypes import FP8, HIFLOAT8
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.tiling import RowSplit
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.quant.blocks import CappedScaling, quantize_blocks
from jax_ascend.kernels.quant.scaling import CodeFormula, PeakScaling, ScaleFormula, Target
from jax_ascend.numerics.codecs import CODECS


class _Chip(NamedTuple):
    inputs: tuple[str, ...]
    results: tuple[str, ...]
    heights: tuple[int, ...]
    widths: tuple[int, ...]
    formulas: tuple[ScaleFormula, CodeFormula]


_CHIPS = {
    Arch.A2: _Chip(
        ("float16", "bfloat16"), ("int8",), (1,), (128,), ("a * (1 / Q)", "x * ((1 / a) * Q)")
    ),
    Arch.ASCEND950: _Chip(
        ("float16", "bfloat16", "float32"),
        ("int8", *FP8, HIFLOAT8),
        (1, 64, 128, 256, 512),
        (64, 128, 192, 256),
        ("a / Q", "x / scale"),
    ),
}
_HIFLOAT8_TOPS = (15, 56, 224, 32768)


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, dtype, block = args.x, args.dst_type, (args.row_block_size, args.col_block_size)
    TORCH.rank(x, 2, 3)
    LOOKUP.chip(soc, _CHIPS)
    chip = _CHIPS[soc.arch]
    _check_tiling(chip, args)

    *batch, rows, columns = x.shape
    scale = Result.scale((*batch, ceil_div(rows, block[0]), ceil_div(columns, block[1])))
    results = {
        "y": Result.codes(x.shape, dtype),
        "scale": dataclasses.replace(scale, covers=(*[1] * len(batch), *block)),
    }
    target = Target(dtype, args.dst_type_max or CODECS[dtype].max_value)
    scaling = PeakScaling(target, *chip.formulas, flushes=soc.divider_flushes)
    if args.min_scale > 0:
        scaling = CappedScaling(
            target, *chip.formulas, flushes=soc.divider_flushes, least_multiplier=args.min_scale
        )
    split = RowSplit.balanced(x.size // columns, soc.vector_cores)

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        y, scale = quantize_blocks(arrays.x, scaling, block, split)
        return {"y": y, "scale": scale}

    return Recipe(results, kernel, launch("DynamicBlockQuant", x, outputs=2))


def _check_tiling(chip: _Chip, args: Arguments) -> None:
    dtype = args.dst_type
    TILING.dtype(args.x, chip.inputs)
    TILING.one_of("dst_type", dtype, chip.results)
    TILING.one_of("row_block_size", args.row_block_size, chip.heights)
    TILING.one_of("col_block_size", args.col_block_size, chip.widths)
    TILING.one_of("round_mode", args.round_mode, CODECS[dtype].round_modes[:1], f"for {dtype}")
    tops = _HIFLOAT8_TOPS if dtype == HIFLOAT8 else ()
    TILING.one_of("dst_type_max", args.dst_type_max, (0, *tops), f"for {dtype}")
    TILING.require(
        not args.min_scale < 0,
        "min_scale",
        f"`min_scale` is {args.min_scale}, but must not be negative",
        "Pass 0 for no bound",
    )
    TILING.not_empty(args.x)


@operator(_contract, "y", "scale")
def dynamic_block_quant(
    x: Operand[Out],
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: DType = "int8",
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """Quantises each block of a matrix with a float32 scale of its own, as DeepSeek's FP8 does.

    From A2 on, though A2 and A3 give only int8, in blocks of 1 by 128. Blocks at the edges may be
    short. A block of zeros gets scale 0.

    Args:
      x: `[rows, columns]` or `[batch, rows, columns]`, float16 or bfloat16. ascend950 also takes
        float32.
      min_scale: if positive, the scale is at most `1 / min_scale`, and larger values saturate.
      round_mode: "round" for hifloat8, and otherwise "rint".
      dst_type: int8, float8_e4m3fn, float8_e5m2 or hifloat8.
      row_block_size: 1, 64, 128, 256 or 512.
      col_block_size: 64, 128, 192 or 256.
      dst_type_max: for hifloat8, what a block's largest magnitude becomes: 15, 56, 224 or 32768.
        0 is the type's largest value.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> y, scale = dynamic_block_quant(jnp.array([[254.0, -6.0]], jnp.bfloat16))
    >>> y.tolist(), scale.tolist()
    ([[127, -3]], [[2.0]])
    """
    return dispatch(dynamic_block_quant, locals())
