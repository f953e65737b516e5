"""`quant_matmul`."""

import dataclasses
from collections.abc import Sequence

import jax

from jax_ascend.calling import (
    Arguments,
    DType,
    InTorch,
    Operand,
    Out,
    Recipe,
    Result,
    dispatch,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, NULL, TILING, TORCH, refused_earlier
from jax_ascend.core.dtypes import E2M1, E4M3, E5M2
from jax_ascend.core.soc import Soc
from jax_ascend.kernels.matmul import Epilogue, Weight, over_batches
from jax_ascend.numerics.variation import PRODUCT_SUM
from jax_ascend.ops.matmul import quant_matmul_forms as forms
from jax_ascend.ops.matmul.forms import FP8_BY_FP4, INT8_BY_INT4, B, F, H, Mix
from jax_ascend.ops.matmul.operands import (
    MAX_EXTENT,
    Matrix,
    logical_dtype,
    operand_dtype,
    require_extent,
    weight_dtype,
)
from jax_ascend.ops.matmul.quant_matmul_chips import CHIPS
from jax_ascend.ops.matmul.quant_matmul_shapes import Problem, check_shapes
from jax_ascend.ops.matmul.scale_words import as_words, scale_domains
from jax_ascend.ops.matmul.torch_rules import check_strides

_KEEP_ND = "Keep `x2` in ND"


def _contract(soc: Soc, args: Arguments) -> Recipe:
    groups, output = args.group_sizes or (0, 0, 0), args.output_dtype or "int8"
    TORCH.require(
        len(groups) == 3 and all(0 <= size <= MAX_EXTENT for size in groups),
        "group_sizes",
        f"`group_sizes` is {list(groups)}, but must be three integers from 0 to {MAX_EXTENT}",
        "Give the sizes for M, N and K",
    )
    TORCH.one_of("output_dtype", output, ("int8", "int32", H, B, F))
    x1, x2 = _operands(args)
    batch = TORCH.broadcast(x1.spec, x2.spec, skipping=2)
    ACLNN.reporting("361001").chip(soc, CHIPS)
    chip = CHIPS[soc.arch]

    shape, row_scale = (*batch, x1.rows, x2.columns), args.pertoken_scale
    result = Result.codes(shape, output) if output == "int8" else Result.values(shape, output)
    pair = x1.dtype, x2.dtype
    # An NZ weight goes to aclnnQuantMatmulWeightNz, which has checks of its own.
    takes_nz_route = x2.is_nz and not (x2.dtype == "int4" and row_scale)
    skips_checks = x1.rows == 0 if x2.columns else not takes_nz_route
    if chip.skips_checks_when_empty and skips_checks and pair not in FP8_BY_FP4:
        return Recipe({"y": result})
    for operand in (x1.spec, x2.spec):
        ACLNN.not_empty(operand)

    scale = as_words(args.scale)
    mix = Mix(
        pair,
        row_scale and logical_dtype(row_scale, args.pertoken_scale_dtype),
        output,
        logical_dtype(scale, args.scale_dtype),
        args.bias and args.bias.dtype,
    )
    has_y_scale = args.y_scale is not None and not args.y_scale.is_empty
    stray = "`y_scale` is given, but this call takes none", "Scale the result yourself"
    if has_y_scale and not takes_nz_route and pair not in FP8_BY_FP4 + INT8_BY_INT4:
        NULL.refuse("y_scale", *stray)
    form = forms.choose_form(soc.arch, mix, scale, row_scale, x2.columns)
    ACLNN.require(not has_y_scale, "y_scale", *stray)
    call = Problem(chip, form, x1, x2, batch, scale, row_scale, args.offset, args.bias, groups)
    check_shapes(call)
    _check_layouts(call)
    if takes_nz_route:
        _check_nz_weight(call)
    return _recipe(call, result, args)


def _operands(args: Arguments) -> tuple[Matrix, Matrix]:
    x1, x2, row_scale = args.x1, args.x2, args.pertoken_scale
    TORCH.rank(x1, 2, 6)
    TORCH.rank(x2, 2, 6)
    left = operand_dtype(x1, args.x1_dtype)
    named = args.x2_dtype  # Only beside E4M3 may FP4 lie in float32.
    right = weight_dtype(x2, named, x1) if left == E4M3 else operand_dtype(x2, named)
    scale_rows = row_scale.shape[-3] if row_scale and row_scale.rank >= 3 else None
    is_packed_along_m = left == E2M1 and scale_rows == 2 * x1.shape[-2] > 0
    rows = Matrix(x1, left, -2 if is_packed_along_m else -1)
    return rows, Matrix.weight(x2, right, rows, TORCH)


def _check_layouts(call: Problem) -> None:
    x1, x2 = call.x1, call.x2
    takes_nz_rows = call.chip.takes_nz_rows and call.row_scale
    ACLNN.require(not x1.is_nz or takes_nz_rows, "x1", "`x1` is in NZ", "Cast it to ND")
    ACLNN.require(
        not (x1.dtype == "int4" and x1.spec.is_transposed),
        "x1",
        "`x1` is a transposed view, which int4 may not be",
        "Make it contiguous",
    )
    is_per_token = call.form.name == forms.PER_TOKEN and x1.dtype == "int8"
    if not call.chip.limits_inner_axis or (is_per_token and call.chip.lifts_limit_per_token):
        return
    for operand, axes in ((x1, "MK"), (x2, "KN")):
        is_transposed = operand.spec.is_transposed or operand.packed_axis == -2
        axis, extent = (axes[0], operand.rows) if is_transposed else (axes[1], operand.columns)
        require_extent(
            operand, axis, extent, f", as the axis of `{operand.spec.name}` innermost in memory"
        )


def _check_nz_weight(call: Problem) -> None:
    x1, x2, (_, n, k) = call.x1, call.x2, call.sizes
    if call.chip.needs_nz_transposed:
        TILING.require(
            x2.spec.is_transposed,
            "x2",
            "`x2` is an NZ [K, N], but must be the transposed view of an NZ [N, K]",
            "Make it from the plain weight with `format_cast(weight.mT, 'NZ').T`",
        )
    if not call.chip.limits_nz:
        return
    for operand in (x1, x2):
        reason = f"`{operand.spec.name}` is {operand.dtype}, which an NZ `x2` rules out"
        ACLNN.require(operand.dtype not in ("int4", E5M2), operand.spec, reason, _KEEP_ND)
    if call.form.name == forms.MX_W4A8:
        ACLNN.require(n % 8 == 0, "x2", f"N is {n}, but must be a multiple of 8 in NZ", _KEEP_ND)
    else:
        ACLNN.require(
            1 not in (k, n), "x2", f"K is {k} and N is {n}, but NZ needs more than 1", _KEEP_ND
        )


def _recipe(call: Problem, result: Result, args: Arguments) -> Recipe:
    name = call.form.name
    product = call.form.product(call.x1.dense, call.x2.in_place, result.spec.dtype)
    if _scales_in_matrix_unit(call):
        product = dataclasses.replace(product, epilogue=Epilogue.CUT_SCALE)

    def kernel(arrays: Arguments) -> jax.Array:
        # With int8 by int4, `offset` plays the part of the bias.
        offset, bias = (None, arrays.offset) if name == forms.W4A8 else (arrays.offset, arrays.bias)
        weight = Weight(call.x2.read_in_place(arrays.x2), arrays.scale, offset, bias)
        return over_batches(product, arrays.x1, weight, arrays.pertoken_scale)

    version = 4 if name in (forms.MX_W4A8, forms.W4A8, forms.INT4_GROUPS) else 3
    inputs = args.x1, args.x2, args.scale, args.offset, args.pertoken_scale, args.bias
    return Recipe(
        {"y": result.behind(PRODUCT_SUM) if product.has_free_sum else result},
        kernel,
        launch(f"QuantBatchMatmulV{version}", *inputs),
        notes=_notes(call),
        as_stored=("x2",),
        domains=scale_domains(args.scale, args.pertoken_scale),
    )


def _scales_in_matrix_unit(call: Problem) -> bool:
    is_single = all(scale.size == 1 for scale in (call.scale, call.row_scale) if scale)
    return (
        call.chip.scales_in_matrix_unit
        and call.form.name in (forms.PER_CHANNEL, forms.FLOAT8_PER_TOKEN)
        and is_single
        and (call.bias is None or call.bias.dtype == "int32")
    )


def _notes(call: Problem) -> tuple[str, ...]:
    name = call.form.name
    if name == forms.SUMS and call.scale.dtype == B and call.x2.is_nz:
        what = "an int32 result with a bfloat16 `scale` and an NZ `x2`"
        remedy = "A float32 `scale` gives the same result"
        return (refused_earlier(what, "reported in September 2025", remedy),)
    if name == forms.PER_TOKEN and call.chip.lifts_limit_per_token and call.x2.columns > MAX_EXTENT:
        what = f"N above {MAX_EXTENT} with per-token scales"
        remedy = "Splitting N between calls gives the same result"
        return (refused_earlier(what, "reported on ascend910_93 in June 2026", remedy),)
    return ()


@operator(
    _contract,
    "y",
    aclnn=["QuantMatmulV5", "QuantMatmulV4", "QuantMatmulV3", "QuantMatmulWeightNz", "QuantMatmul"],
    in_torch=InTorch(rules=check_strides),
)
def quant_matmul(
    x1: Operand[Out],
    x2: Operand[Out],
    scale: Operand[Out],
    *,
    offset: Operand[Out] | None = None,
    pertoken_scale: Operand[Out] | None = None,
    bias: Operand[Out] | None = None,
    output_dtype: DType | None = None,
    x1_dtype: DType | None = None,
    x2_dtype: DType | None = None,
    pertoken_scale_dtype: DType | None = None,
    scale_dtype: DType | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Operand[Out] | None = None,
    soc: str | None = None,
) -> Out:
    """`(x1 @ x2) * scale * pertoken_scale + bias` for quantised operands. ascend910 lacks it.

    Integer sums are exact, and an int32 bias joins them before scaling. docs/matmuls.md lists the
    mixes of dtypes, with the shapes and the arithmetic of each.

    As in refusals, M counts the rows, K the terms of each sum, and N the weight's columns.

    Args:
      x1: `[..., M, K]`. int32 holds int4, and uint8 what `x1_dtype` names, packed along K.
      x2: `[..., K, N]`, packed along K or N as its shape shows.
      scale: `[N]` or `[1]`; for MX, E8M0 `[..., ceil(K / 64), N, 2]`; for blocks and groups, a
        matrix. A 64-bit one comes from `trans_quant_param`.
      offset: the zero point of an int8 result. int8 by int4 and per-group int4 require one.
      pertoken_scale: `[M]`, shared by the batch; for MX, E8M0 `[..., M, ceil(K / 64), 2]`.
      bias: `[N]`, or `[batch, 1, N]`; for FP8 by FP4, `[1, N]`.
      output_dtype: int8 (the default), int32, float16, bfloat16 or float32.
      x1_dtype: with the next three, what a uint8 tensor holds, unless it is a `Tensor` that knows.
      group_sizes: how many of M, N and K share a scale: `[1, 1, 32]` for MX.
      y_scale: belongs to FP8 by FP4 with float scales, which is not implemented.
      soc: the chip.

    >>> import numpy as np
    >>> x1, x2, scale = np.int8([[1, 2]]), np.int8([[3], [4]]), np.float32([0.5])
    >>> quant_matmul(x1, x2, scale, output_dtype="bfloat16").tolist()
    [[5.5]]
    """
    return dispatch(quant_matmul, locals())
