"""`dynamic_mx_quant`, and the checks and outputs that all MX operators share."""

import math

import jax

from jax_ascend.core.checks import ACLNN, TILING, TORCH, Shape, Stage
from jax_ascend.core.dtypes import E1M2, E2M1, E4M3, E5M2, E8M0, FP4, DTypeLike, DTypeName
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling.rows import RowSplit, ceil_div
from jax_ascend.kernels import mx_scales
from jax_ascend.kernels.mx import MxQuantizer
from jax_ascend.kernels.mx_blocks import BLOCK_SIZE
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.numerics.codecs import MX_ELEMENTS, ROUND_MODES
from jax_ascend.ops.arguments import Operand, Result
from jax_ascend.ops.dispatch import dispatch, operator
from jax_ascend.ops.recipe import Recipe, launch

MAX_MX_RANK = 7
_SCALE_ALGS = {E4M3: (0, 1), E5M2: (0, 1), E2M1: (0, 2), E1M2: (0,)}


def check_mx_chip(soc: Soc) -> None:
    ACLNN.reporting("361001").available(soc.arch == Arch.ASCEND950)


def check_round_mode(stage: Stage, round_mode: str, dtype: str) -> None:
    allowed = ROUND_MODES if dtype in FP4 else ["rint"]
    stage.one_of("round_mode", round_mode, allowed, f"for {dtype}")


def paired_shape(shape: Shape, axis: int, block_size: int = BLOCK_SIZE) -> Shape:
    """The shape of the scales for elements of `shape`."""
    axis %= len(shape)
    return (*shape[:axis], ceil_div(shape[axis], 2 * block_size), *shape[axis + 1 :], 2)


def floor_or_ceiling(dtype: str, scale_alg: int, lower_bound: float = 0.0) -> mx_scales.ScaleRule:
    element = MX_ELEMENTS[dtype]
    if scale_alg == 1:
        return mx_scales.ceiling_rule(element.max_value, lower_bound)
    return mx_scales.floor_rule(element.max_exponent)


def _contract(
    soc: Soc,
    input: Spec,
    axis: int,
    round_mode: str,
    dst_type: DTypeName,
    block_size: int,
    scale_alg: int | None,
    dst_type_max: float,
    max_low_bound: float,
) -> Recipe:
    scale_alg = scale_alg or 0
    axis = TORCH.axis("axis", axis, input)
    TORCH.require(
        block_size in range(32, 1025, 32),
        f"`block_size` is {block_size}, but must be a multiple of 32 from 32 to 1024",
        "Pass 32, the MX standard's",
    )
    if dst_type in FP4:
        TORCH.multiple(input, -1, 2, "to pack FP4")
    check_mx_chip(soc)
    ACLNN.dtype(input, soc.floats)
    ACLNN.one_of("dst_type", dst_type, MX_ELEMENTS)

    tiling = TILING.reporting("161002 or 561002")
    check_round_mode(tiling, round_mode, dst_type)
    if input.dtype == "float32":
        tiling.one_of("block_size", block_size, [32], "for float32 input")
    tiling.one_of("scale_alg", scale_alg, _SCALE_ALGS[dst_type], f"for {dst_type}")
    if scale_alg == 2:
        tiling.one_of("block_size", block_size, [32], "with `scale_alg` 2")
    tiling.require(
        dst_type_max == 0 or 6 <= dst_type_max <= 12,
        f"`dst_type_max` is {dst_type_max}, but must be 0 or from 6 to 12",
        "Pass 0 for the type's own maximum",
    )
    tiling.require(
        max_low_bound == 0 or (scale_alg == 1 and 0 < max_low_bound < math.inf),
        f"`max_low_bound` is {max_low_bound}, but must be 0, or finite and positive "
        "with `scale_alg` 1",
        "Pass 0 for no bound",
    )
    tiling.rank(input, most=MAX_MX_RANK)
    tiling.require(
        input.dtype != "float32" or input.shape[axis] >= 32,
        f"float32 `input` has size {input.shape[axis]} along `axis`, but needs 32 or more",
        "Pad it to 32, or convert it to a 16-bit float",
    )

    scales = Spec.new(paired_shape(input.shape, axis, block_size), E8M0)
    outputs = (Spec.packed(input.shape, dst_type), scales)
    if input.is_empty:
        return Recipe(outputs)
    if scale_alg != 2:
        rule = floor_or_ceiling(dst_type, scale_alg, max_low_bound)
    elif dst_type_max in (0, 6, 7):
        rule = mx_scales.step_rule(dst_type_max or 6, _cut(input, axis))
    else:
        rule = mx_scales.ratio_rule(dst_type_max)
    quantizer = MxQuantizer(dst_type, rule, round_mode, block_size)
    split = RowSplit.balanced(math.prod(input.shape[:axis]), soc.vector_cores)

    def kernel(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return map_row_blocks(quantizer, split, x, row_rank=x.ndim - axis)

    return Recipe(outputs, kernel, launch("DynamicMxQuant", input, outputs=2))


def _cut(input: Spec, axis: int) -> mx_scales.Cut:
    """How the kernel that this shape selects brings a block's maximum to bfloat16."""
    is_last = axis == input.rank - 1
    if input.dtype == "float32":
        return "truncate" if is_last else "nearest"
    is_small = input.shape[axis] < 32 and math.prod(input.shape[axis + 1 :]) <= 128
    return "none" if input.dtype == "bfloat16" or (is_small and not is_last) else "nearest"


@operator(_contract, "y", "mxscale")
def dynamic_mx_quant(
    input: Operand,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: DTypeLike = 296,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
    soc: str | None = None,
) -> tuple[Result, Result]:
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
