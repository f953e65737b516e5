"""`anti_mx_quant`."""

import jax

from jax_ascend.calling import (
    Arguments,
    DefaultCode,
    DefaultName,
    DType,
    InTorch,
    Operand,
    Out,
    Recipe,
    Result,
    Role,
    dispatch,
    launch,
    operator,
)
from jax_ascend.calling.domains import exponent_codes
from jax_ascend.core.checks import ACLNN, TILING, TORCH
from jax_ascend.core.dtypes import DTYPES, E2M1, E8M0, FP4
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.quant.mx import dequantize
from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.numerics.codecs import MX_ELEMENTS
from jax_ascend.ops.quant.mx_rules import MAX_MX_RANK, check_mx_chip, paired_shape

_E4M3_UNLESS_KNOWN = DefaultCode(292)
_PAIR_THEM = (
    "Pass the scales of blocks of 32 along the last axis; `formats.pair_scales` pairs flat ones"
)


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, scales = args.x, args.mxscale
    source = _source(x, args.src_type)
    target = "bfloat16" if args.dst_type is None else args.dst_type
    TORCH.rank(x, 1, MAX_MX_RANK)
    TORCH.rank(scales, 2, MAX_MX_RANK + 1, remedy=_PAIR_THEM)
    axis = TORCH.axis("axis", -1 if args.axis is None else args.axis, x)
    TORCH.one_of("src_type", source, MX_ELEMENTS)
    TORCH.require(
        x.dtype in (source, DTYPES[source].storage.name),
        "x",
        f"`x` has dtype {x.dtype}, but `src_type` {source} needs {DTYPES[source].storage}",
        "Set `src_type` to what `x` holds",
    )
    check_mx_chip(soc)
    ACLNN.require(
        source not in FP4 or x.is_contiguous,
        "x",
        f"FP4 `x` has strides {x.strides}, but must be contiguous",
        f"Pass `x.dense()` with `src_type={source!r}`, if its bytes pair neighbours in a row",
    )
    encode = "Pass exponent codes; `formats.encode(scales, 'e8m0')` makes them from floats"
    ACLNN.dtype(scales, ("uint8", E8M0), remedy=encode)
    ACLNN.one_of("dst_type", target, soc.floats)
    ACLNN.rank(scales, x.rank + 1, x.rank + 1, "(one more than `x`)", _PAIR_THEM)

    shape = (*x.shape[:-1], x.shape[-1] * DTYPES[source].per_word)
    results = {"y": Result(Spec.new(shape, target), Role.VALUES, round_mode="rint")}
    if x.is_empty or scales.is_empty:
        return Recipe(results)
    other_axes = "For blocks along another axis, use `nn.quantize` and its `dequantize`"
    TILING.one_of("axis", axis, [x.rank - 1], "(the last)", other_axes)
    TILING.shape(scales, paired_shape(shape, -1), when="for this `x`", remedy=_PAIR_THEM)

    split = RowSplit.balanced(x.size // x.shape[-1], soc.vector_cores)

    def kernel(arrays: Arguments) -> jax.Array:
        codes = arrays.mxscale.reshape(*shape[:-1], -1)
        return map_rows(dequantize, split, arrays.x, codes, source=source, target=target)

    return Recipe(
        results, kernel, launch("AntiMxQuant", x, scales), domains={"mxscale": exponent_codes}
    )


def _source(x: Spec, src_type: str | None) -> str:
    is_unset = src_type is None or isinstance(src_type, DefaultName)
    if is_unset and x.is_tensor and x.dtype in MX_ELEMENTS:
        return x.dtype
    return E2M1 if src_type is None else str(src_type)


def _torch_rules(args: Arguments, _requiring_grad: frozenset[str]) -> dict[str, object]:
    TORCH.require(
        not args.x or args.x.dtype != E2M1,
        "x",
        "`x` has dtype float4_e2m1fn_x2, but FP4 must come as uint8",
        "Pass `x.view(torch.uint8)`",
    )
    # A strided `x` arrives as a `Tensor`, whose own dtype would be taken instead.
    return {"src_type": E2M1} if args.src_type is None else {}


@operator(_contract, "y", in_torch=InTorch(rules=_torch_rules))
def anti_mx_quant(
    x: Operand[Out],
    mxscale: Operand[Out],
    *,
    axis: int | None = -1,
    dst_type: DType | None = 15,
    src_type: DType | None = _E4M3_UNLESS_KNOWN,
    soc: str | None = None,
) -> Out:
    """Undoes `dynamic_mx_quant`, for blocks of 32 along the last axis. ascend950 only.

    Scale code 255 makes its block NaN. But a float16 result, and a bfloat16 one from FP8,
    saturates and has 0 for NaN.

    Args:
      x: FP8, or FP4 packed in uint8.
      mxscale: paired E8M0 codes, `[..., ceil(width / 64), 2]`.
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
