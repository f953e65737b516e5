"""`dynamic_mx_quant`."""

import math

import jax

from jax_ascend.calling import (
    Arguments,
    DType,
    Operand,
    Out,
    Recipe,
    dispatch,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, PAD_WITH_ZEROS, TILING, TORCH
from jax_ascend.core.dtypes import E1M2, E2M1, E4M3, E5M2, FP4
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.quant import mx_scales
from jax_ascend.kernels.quant.mx import MxQuantizer, quantize
from jax_ascend.numerics.codecs import MX_ELEMENTS
from jax_ascend.ops.quant.mx_rules import (
    MAX_MX_RANK,
    check_mx_chip,
    check_round_mode,
    floor_or_ceiling,
    mx_results,
)

_SCALE_ALGS = {E4M3: (0, 1), E5M2: (0, 1), E2M1: (0, 2), E1M2: (0,)}
# Only one rule takes a bound.
_OTHER_RULES = [{"scale_alg": 0, "max_low_bound": 0}, {"scale_alg": 1}, {"scale_alg": 2}]


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, dtype = args.input, args.dst_type
    axis = TORCH.axis("axis", args.axis, x)
    TORCH.require(
        args.block_size in range(32, 1025, 32),
        "block_size",
        f"`block_size` is {args.block_size}, but must be a multiple of 32 from 32 to 1024",
        "Pass 32, the MX standard's",
    )
    if dtype in FP4:
        TORCH.multiple(x, -1, 2, "to pack FP4", PAD_WITH_ZEROS)
    check_mx_chip(soc)
    ACLNN.dtype(x, soc.floats)
    ACLNN.one_of("dst_type", dtype, MX_ELEMENTS)
    _check_tiling(args, axis)

    y, mxscale = mx_results(x.shape, dtype, args.round_mode, axis, args.block_size)
    results = {"y": y, "mxscale": mxscale}
    if x.is_empty:
        return Recipe(results)
    quantizer = MxQuantizer(dtype, _scale_rule(args, axis), args.round_mode, args.block_size)
    split = RowSplit.balanced(math.prod(x.shape[:axis]), soc.vector_cores)

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        y, mxscale = quantize(arrays.input, axis, quantizer, split)
        return {"y": y, "mxscale": mxscale}

    return Recipe(results, kernel, launch("DynamicMxQuant", x, outputs=2))


def _check_tiling(args: Arguments, axis: int) -> None:
    x, dtype, scale_alg = args.input, args.dst_type, args.scale_alg or 0
    tiling = TILING.reporting("161002 or 561002")
    check_round_mode(tiling, args.round_mode, dtype)
    if x.dtype == "float32":
        tiling.one_of("block_size", args.block_size, [32], "for float32 input")
    tiling.one_of("scale_alg", scale_alg, _SCALE_ALGS[dtype], f"for {dtype}")
    if scale_alg == 2:
        tiling.one_of("block_size", args.block_size, [32], "with `scale_alg` 2")
    tiling.require(
        args.dst_type_max == 0 or 6 <= args.dst_type_max <= 12,
        "dst_type_max",
        f"`dst_type_max` is {args.dst_type_max}, but must be 0 or from 6 to 12",
        "Pass 0 for the type's own maximum",
    )
    tiling.require(
        args.max_low_bound == 0 or (scale_alg == 1 and 0 < args.max_low_bound < math.inf),
        "max_low_bound",
        f"`max_low_bound` is {args.max_low_bound}, but must be 0, or finite and positive "
        "with `scale_alg` 1",
        "Pass 0 for no bound",
    )
    tiling.rank(x, most=MAX_MX_RANK, remedy="Merge axes that lie on the same side of `axis`")
    tiling.require(
        x.dtype != "float32" or x.shape[axis] >= 32,
        "input",
        f"float32 `input` has size {x.shape[axis]} along `axis`, but needs 32 or more",
        PAD_WITH_ZEROS,
    )


def _scale_rule(args: Arguments, axis: int) -> mx_scales.ScaleRule:
    if args.scale_alg != 2:
        return floor_or_ceiling(args.dst_type, args.scale_alg or 0, args.max_low_bound)
    if args.dst_type_max in (0, 6, 7):
        return mx_scales.step_rule(args.dst_type_max or 6, _cut(args.input, axis))
    return mx_scales.ratio_rule(args.dst_type_max)


def _cut(input: Spec, axis: int) -> mx_scales.Cut:
    """How the kernel that this shape selects brings a block's maximum to bfloat16."""
    is_last = axis == input.rank - 1
    if input.dtype == "float32":
        return "truncate" if is_last else "nearest"
    is_small = input.shape[axis] < 32 and math.prod(input.shape[axis + 1 :]) <= 128
    return "none" if input.dtype == "bfloat16" or (is_small and not is_last) else "nearest"


@operator(_contract, "y", "mxscale", look_alikes=_OTHER_RULES)
def dynamic_mx_quant(
    input: Operand[Out],
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: DType = 296,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """Quantises blocks along `axis` to FP8 or FP4, each with a power-of-two scale. ascend950 only.

    Elements saturate and keep their sign. A block with a NaN or an infinity gets scale code 255
    and zero elements.

    Args:
      input: float16, bfloat16 or float32.
      axis: the axis along which blocks run. A short last block counts as padded with zeros.
      round_mode: "rint" (ties to even), or for FP4 also "round" (ties away) or "floor".
      dst_type: float4_e2m1fn (296, the default), float4_e1m2, float8_e4m3fn or float8_e5m2.
      block_size: a multiple of 32, up to 1024.
      scale_alg: 0 rounds the scale down, as OCP does; 1 (FP8) and 2 (E2M1) round it up.
      dst_type_max: with `scale_alg` 2, the largest scaled value: 6 to 12, or 0 for 6.
      max_low_bound: with `scale_alg` 1, a floor under each non-zero block's maximum.
      soc: the chip.

    Returns:
      `y`, with FP4 packed two to a uint8 along the last axis, and `mxscale`: E8M0 codes as uint8,
      with blocks `2k` and `2k + 1` at index `k` of `axis`, side by side in a new last axis.

    >>> import jax.numpy as jnp
    >>> y, mxscale = dynamic_mx_quant(jnp.array([[1.0, -12.0]], jnp.bfloat16))
    >>> hex(y.item()), mxscale.tolist()
    ('0xf1', [[[128, 0]]])
    """
    return dispatch(dynamic_mx_quant, locals())
