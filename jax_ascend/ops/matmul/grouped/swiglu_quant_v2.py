"""`grouped_matmul_swiglu_quant_v2`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from jax_ascend.calling import (
    Arguments,
    DType,
    Operand,
    Operands,
    Out,
    Recipe,
    dispatch,
    each,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, TORCH, not_implemented
from jax_ascend.core.dtypes import E1M2, E2M1, E4M3, E8M0, FP4, HIFLOAT8, dtype_name
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.matmul import Weight
from jax_ascend.kernels.quant.mx import MxQuantizer
from jax_ascend.kernels.quant.scaling import PeakScaling, Target
from jax_ascend.ops.matmul.forms import B, F, Form, H, Mix, Names, find_form
from jax_ascend.ops.matmul.grouped import rules
from jax_ascend.ops.matmul.grouped import swiglu_forms as forms
from jax_ascend.ops.matmul.grouped.swiglu_results import ROUNDING_TWICE, Gated
from jax_ascend.ops.matmul.operands import logical_dtype, operand_dtype, require_shape, weight_dtype
from jax_ascend.ops.matmul.scale_words import as_words
from jax_ascend.ops.quant.mx_rules import floor_or_ceiling

_ZERO = dtype_name(0)  # What the default `dequant_dtype` stands for.
# torch_npu passes torch's number for int8 where ACL's is expected, and that is ACL's float16.
_WORKING_DTYPES = {None: F, F: F, H: H, B: B, "int8": H}
_NAMES = Names(("x", "weight"), "x_scale", "quant_dtype", "weight_scale")


def _contract(soc: Soc, args: Arguments) -> Recipe:
    arch, codes = soc.arch, args.quant_dtype or "int8"
    TORCH.require(args.weight, "weight", "`weight` is an empty list", "Skip the call")
    remedy = "Pass one for each tensor of `weight`"
    rules.require_length("weight_scale", args.weight_scale, len(args.weight), remedy, TORCH)
    _check_dtype_arguments(args)
    ACLNN.chip(soc, _CHIPS)
    chip = _CHIPS[arch]
    if chip.check_in_torch:
        chip.check_in_torch(args)
    dtypes = (
        operand_dtype(args.x, args.x_dtype),
        weight_dtype(args.weight[0], args.weight_dtype, args.x),
    )
    scales = list(map(as_words, args.weight_scale))
    row_scale = logical_dtype(args.x_scale, args.x_scale_dtype)
    mix = Mix(dtypes, row_scale, codes, logical_dtype(scales[0], args.weight_scale_dtype), None)
    form = find_form(forms.SECOND_VERSION, arch, mix, _NAMES)
    if form.name != forms.MX:
        rules.require_length(
            "weight", args.weight, 1, "Stack the experts, and their scales too", TORCH
        )

    operands = forms.check_operands(arch, form, args.x, args.weight, dtypes)
    chip.check_in_aclnn(form, operands, scales[0], args)
    forms.check_sizes(arch, form, operands)
    forms.check_scales(form, operands, scales, args.x_scale)
    remedy = "Pass the groups' sizes, with `group_list_type=1`"
    ACLNN.one_of("group_list_type", args.group_list_type, (0, 1), remedy=remedy)
    count, list_type = operands.expert_count, args.group_list_type
    rules.check_group_list(args.group_list, list_type, count, may_be_short=chip.takes_short_lists)

    working = B if form.name == forms.MX else _WORKING_DTYPES.get(args.dequant_dtype, F)
    gated = Gated(
        form, operands, list_type, working, _quantizer(soc, form, codes), soc.divider_flushes
    )
    in_torch = functools.partial(_check_format_in_torch, chip, form, operands)
    if args.x.is_empty or args.group_list.is_empty:
        return Recipe(gated.results(), torch_checks=in_torch)

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        bias = arrays.weight_assist_matrix[0] if form.name == forms.W4A8 else None
        pairs = zip(arrays.weight, arrays.weight_scale, strict=True)
        return gated.compute(arrays, [Weight(*p, bias=bias) for p in pairs], arrays.smooth_scale)

    inputs = args.x, *args.weight, *scales, args.x_scale, args.group_list
    steps = launch("GroupedMatmulSwigluQuantV2", *inputs, outputs=2)
    domains = gated.grouping.domains(scales[0], args.x_scale)
    return Recipe(
        gated.results(),
        kernel,
        steps,
        as_stored=("weight",),
        domains=domains,
        torch_checks=in_torch,
    )


def _check_dtype_arguments(args: Arguments) -> None:
    """Each may name only a type that torch lacks, and so not even its tensor's own."""
    of_operands = dict.fromkeys(("x_dtype", "weight_dtype"), (*FP4, HIFLOAT8))
    of_scales = dict.fromkeys(("weight_scale_dtype", "x_scale_dtype"), (E8M0,))
    for name, allowed in (of_operands | of_scales).items():
        if named := getattr(args, name):
            TORCH.one_of(name, named, allowed, remedy="Leave it out, unless its tensor is uint8")
    TORCH.require(
        bool(args.x_dtype) == bool(args.weight_dtype),
        "x_dtype",
        "only one of `x_dtype` and `weight_dtype` is given",
        "Pass both",
    )


def _quantizer(soc: Soc, form: Form, dtype: str) -> PeakScaling | MxQuantizer:
    if form.name == forms.MX:
        return MxQuantizer(dtype, floor_or_ceiling(dtype, scale_alg=0), "rint")
    if form.name == forms.W4A8:
        return ROUNDING_TWICE
    if form.name == forms.W4A4:
        return dataclasses.replace(ROUNDING_TWICE, codes="x * (Q / a)")
    return PeakScaling(
        Target.filling(dtype), "a * (1 / Q)", "x / scale", flushes=soc.divider_flushes
    )


def _check_on_a2(form: Form, operands: forms.Operands, scale: Spec, args: Arguments) -> None:
    when, assist = f"for {form.name}", args.weight_assist_matrix
    rules.require_length("weight_assist_matrix", assist, 1, "Stack them", TORCH)
    rules.require_absent(args, ["bias"], "on this chip")
    ACLNN.one_of("quant_mode", args.quant_mode, [0])
    if args.dequant_dtype not in (_ZERO, None):
        ACLNN.one_of("dequant_dtype", args.dequant_dtype, [0, F])
    in_groups = form.name != forms.W8A8 and scale.rank == 3
    mode = [int(in_groups)]
    ACLNN.one_of("dequant_mode", args.dequant_mode, mode, f"for a scale of rank {scale.rank}")
    if form.name == forms.W4A8:
        forms.check_w4a8_bias("weight_assist_matrix", assist and assist[0], operands)
    if form.name != forms.W4A4:
        rules.require_absent(args, ["smooth_scale"], when)
        return
    rules.require_absent(args, ["weight_assist_matrix"], when)
    if in_groups or operands.weights[0].packed_axis == -2:
        not_implemented("weight", f"{form.name} per group or packed along K")
    if smooth := args.smooth_scale:
        count = operands.expert_count
        ACLNN.dtype(smooth, [F])
        meaning = "a factor for each column of the result of each expert, or one for each expert"
        require_shape(smooth, (count, operands.columns // 2), (count,), meaning=meaning)


def _check_in_torch_on_950(args: Arguments) -> None:
    x, weight, named = args.x, args.weight[0], args.dequant_dtype
    TORCH.require(
        named in _WORKING_DTYPES,
        "dequant_dtype",
        f"`dequant_dtype` is {'0, the default' if named == _ZERO else named}, but must be None, "
        "float32, float16, bfloat16 or int8",
        "Pass `dequant_dtype='float32'`",
    )
    held = {"x": (x.dtype, args.x_dtype), "weight": (weight.dtype, args.weight_dtype)}
    for name, dtypes in (held | {"quant_dtype": (args.quant_dtype,)}).items():
        if E1M2 in dtypes:
            not_implemented(name, "E1M2")
    if x.dtype == E4M3 and (E2M1 in (weight.dtype, args.weight_dtype) or weight.dtype == F):
        not_implemented("weight", "FP8 by FP4")
    if weight.rank == 5:
        not_implemented("weight", "on this chip, a weight given as NZ bytes")


def _check_on_950(form: Form, _operands: forms.Operands, _scale: Spec, args: Arguments) -> None:
    when = f"for {form.name}"
    for name in ("dequant_mode", "quant_mode"):
        ACLNN.one_of(name, getattr(args, name), [2 if form.name == forms.MX else 0], when)
    if form.name == forms.MX:
        ACLNN.one_of("dequant_dtype", args.dequant_dtype or F, [F], when)
    absent = ["smooth_scale", "weight_assist_matrix", "bias", "tuning_config"]
    rules.require_absent(args, absent, "on this chip")


class _Chip(NamedTuple):
    check_in_aclnn: Callable[[Form, forms.Operands, Spec, Arguments], None]
    check_in_torch: Callable[[Arguments], None] | None = None
    takes_short_lists: bool = False  # A `group_list` with fewer groups than there are experts.
    needs_int8_in_nz: bool = False  # Only of torch tensors.


_CHIPS = {
    Arch.A2: _Chip(_check_on_a2, takes_short_lists=True, needs_int8_in_nz=True),
    Arch.ASCEND950: _Chip(_check_on_950, _check_in_torch_on_950),
}


def _check_format_in_torch(chip: _Chip, form: Form, operands: forms.Operands) -> None:
    if not operands.is_stacked:
        rules.require_nz(operands.weights, "a list of weights")
    elif form.name == forms.W8A8 and chip.needs_int8_in_nz:
        rules.require_nz(operands.weights, form.name)


@operator(
    _contract,
    "y",
    "scale",
    aclnn=["GroupedMatmulSwigluQuantV2", "GroupedMatmulSwigluQuantWeightNzV2"],
    look_alikes=each(group_list_type=(0, 1), dequant_dtype=(F, H, B)),
)
def grouped_matmul_swiglu_quant_v2(
    x: Operand[Out],
    weight: Operands[Out],
    weight_scale: Operands[Out],
    x_scale: Operand[Out],
    group_list: Operand[Out],
    *,
    smooth_scale: Operand[Out] | None = None,
    weight_assist_matrix: Operands[Out] | None = None,
    bias: Operand[Out] | None = None,
    dequant_mode: int = 0,
    dequant_dtype: DType | None = 0,
    quant_mode: int = 0,
    quant_dtype: DType | None = "int8",
    group_list_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    x_dtype: DType | None = None,
    weight_dtype: DType | None = None,
    weight_scale_dtype: DType | None = None,
    x_scale_dtype: DType | None = None,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """A grouped product, then SwiGLU, then a quantiser. From A2 on.

    The left half of the product gates the right one. A chip never writes the rows past the last
    group; here they are zero. docs/grouped.md has all the forms.

    As in refusals, M counts the rows, K the terms of each sum, and N the weight's columns.

    Args:
      x: `[M, K]` of int8. A2 also takes int4, and ascend950 FP8, HiFloat8 and FP4.
      weight: a list of one `[experts, K, N]`. MX also takes a matrix for each expert, and A2 NZ
        bytes of rank 5.
      weight_scale: listed like `weight`. `[experts, N]`, 64-bit for int4. For MX,
        `[experts, K/64, N, 2]`.
      x_scale: float32 `[M]`. For MX, `[M, K/64, 2]`.
      group_list: int64, or int32 while x64 is off. It may be traced.
      smooth_scale: for int4 by int4, `[experts, N/2]` or `[experts]`. It multiplies the gated
        values.
      weight_assist_matrix: int8 by int4 needs a list of one float32 `[experts, N]`: 8 times the sum
        over K of the weight times its scale.
      bias: no chip takes it.
      dequant_mode: 2 for MX, 1 for 64-bit scales of shape `[experts, slices, N]`, and otherwise 0.
      dequant_dtype: what ascend950 rounds the gated values to. It refuses the default.
      quant_mode: 2 for MX, and otherwise 0.
      quant_dtype: of `y`.
      group_list_type: whether an entry is a group's end (0) or its size (1).
      tuning_config: A2 ignores it, and ascend950 refuses it.
      x_dtype: what a uint8 `x` holds, unless it is a `Tensor` that knows. So too the other three.
      soc: the chip.

    Returns:
      `y`, `[M, N/2]`, and `scale`: float32 `[M]`, or for MX E8M0 `[M, N/128, 2]`.

    >>> import numpy as np
    >>> x, weight, scale = np.int8([[4]]), np.int8([[[8, 8, 2, -1]]]), np.ones((1, 4), np.float32)
    >>> y, _ = grouped_matmul_swiglu_quant_v2(
    ...     x, [weight], [scale], np.float32([1]), np.int64([1]), dequant_dtype="float32"
    ... )
    >>> y.tolist()
    [[127, -64]]
    """
    return dispatch(grouped_matmul_swiglu_quant_v2, locals())
