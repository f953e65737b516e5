"""`anti_mx_quant`."""

import functools

from jax_ascend.core.checks import ACLNN, TILING, TORCH
from jax_ascend.core.dtypes import DTYPES, E2M1, E8M0, FP4, DTypeLike, DTypeName
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.mx_dequant import dequantize
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.numerics.codecs import MX_ELEMENTS
from jax_ascend.ops.arguments import DefaultCode, DefaultName, Operand, Result
from jax_ascend.ops.dispatch import dispatch, operator
from jax_ascend.ops.dynamic_mx_quant import MAX_MX_RANK, check_mx_chip, paired_shape
from jax_ascend.ops.recipe import Recipe, launch

_E4M3_UNLESS_KNOWN = DefaultCode(292)


def _contract(
    soc: Soc,
    x: Spec,
    mxscale: Spec,
    axis: int | None,
    dst_type: DTypeName | None,
    src_type: DTypeName | None,
) -> Recipe:
    source, target = _source(x, src_type), "bfloat16" if dst_type is None else dst_type
    TORCH.rank(x, 1, MAX_MX_RANK)
    TORCH.rank(mxscale, 2, MAX_MX_RANK + 1)
    axis = TORCH.axis("axis", -1 if axis is None else axis, x)
    TORCH.one_of("src_type", source, MX_ELEMENTS)
    TORCH.require(
        x.dtype in (source, DTYPES[source].storage.name),
        f"`x` has dtype {x.dtype}, but `src_type` {source} needs {DTYPES[source].storage}",
        "Set `src_type` to what `x` holds",
    )
    check_mx_chip(soc)
    ACLNN.require(
        source not in FP4 or x.is_contiguous,
        f"FP4 `x` has strides {x.strides}, but must be contiguous",
        "Pass `x.dense()`",
    )
    ACLNN.dtype(mxscale, ("uint8", E8M0))
    ACLNN.one_of("dst_type", target, soc.floats)
    ACLNN.rank(mxscale, x.rank + 1, x.rank + 1, "(one more than `x`)")

    shape = (*x.shape[:-1], x.shape[-1] * DTYPES[source].per_word)
    outputs = (Spec.new(shape, target),)
    if x.is_empty or mxscale.is_empty:
        return Recipe(outputs)
    TILING.one_of("axis", axis, [x.rank - 1], "(the last)")
    TILING.shape(mxscale, paired_shape(shape, -1), when="for this `x`")

    split = RowSplit.balanced(x.size // x.shape[-1], soc.vector_cores)
    per_block = functools.partial(dequantize, source=source, target=target)
    kernel = functools.partial(map_row_blocks, per_block, split)
    return Recipe(outputs, kernel, launch("AntiMxQuant", x, mxscale))


def _source(x: Spec, src_type: str | None) -> str:
    is_unset = src_type is None or isinstance(src_type, DefaultName)
    if is_unset and x.is_tensor and x.dtype in MX_ELEMENTS:
        return x.dtype
    return E2M1 if src_type is None else str(src_type)


@operator(_contract, "y")
def anti_mx_quant(
    x: Operand,
    mxscale: Operand,
    *,
    axis: int | None = -1,
    dst_type: DTypeLike = 15,
    src_type: DTypeLike = _E4M3_UNLESS_KNOWN,
    soc: str | None = None,
) -> Result:
    """Undoes `dynamic_mx_quant`, for blocks of 32 along the last axis. ascend950 only.

    Scale code 255 makes its block NaN. But a float16 result, and a bfloat16 one from FP8,
    saturates and has 0 for NaN.

    Args:
      x: FP8, or FP4 packed in uint8.
      mxscale: paired E8M0 codes, `[..., ceil(N / 64), 2]`.
      axis: the chip takes only the last.
      dst_type: bfloat16 (15, the default), float16 or float32.
      src_type: what `x` holds, unless it is a `Tensor` that knows. The default is float8_e4m3fn
        (292), but `None` means float4_e2m1fn, as in torch_npu.
      soc: the chip.

    >>> import numpy as np
    >>> x, mxscale = np.uint8([[0xF1]]), np.uint8([[[128, 0]]])
    >>> anti_mx_quant(x, mxscale, src_type="float4_e2m1fn").tolist()
    [[1.0, -12.0]]
    """
    return dispatch(anti_mx_quant, locals())
