"""`grouped_matmul_swiglu_quant`, the first version."""

import functools

import jax

from jax_ascend.calling import (
    Arguments,
    Operand,
    Out,
    Recipe,
    Result,
    Role,
    dispatch,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN
from jax_ascend.core.soc import ON_A2, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.matmul import Weight
from jax_ascend.kernels.matmul.grouped import ListType
from jax_ascend.ops.matmul.forms import F, Mix, Names, find_form
from jax_ascend.ops.matmul.grouped import rules
from jax_ascend.ops.matmul.grouped import swiglu_forms as forms
from jax_ascend.ops.matmul.grouped.swiglu_results import ROUNDING_TWICE, Gated
from jax_ascend.ops.matmul.operands import operand_dtype
from jax_ascend.ops.matmul.scale_words import as_words

_NAMES = Names(("x", "weight"), row_scale="x_scale", scale="weight_scale")


def _contract(soc: Soc, args: Arguments) -> Recipe:
    arch = soc.arch
    ACLNN.chip(soc, ON_A2)
    dtypes = operand_dtype(args.x, None), operand_dtype(args.weight, None)
    scale = as_words(args.weight_scale)
    mix = Mix(dtypes, args.x_scale.dtype, "int8", scale.dtype, None)
    form = find_form(forms.FIRST_VERSION, arch, mix, _NAMES)
    operands = forms.check_operands(arch, form, args.x, [args.weight], dtypes)
    forms.check_sizes(arch, form, operands)
    forms.check_scales(form, operands, [scale], args.x_scale)
    if form.name == forms.W4A8:
        forms.check_w4a8_bias("bias", args.bias, operands)
    rules.check_group_list(args.group_list, ListType.ENDS, operands.expert_count, may_be_short=True)

    gated = Gated(form, operands, ListType.ENDS, F, ROUNDING_TWICE)
    offset = Result(Spec.new((), F), Role.OFFSET).defined_if(False)
    results = gated.results() | {"offset": offset}
    in_torch = functools.partial(rules.require_nz, operands.weights, "this operator")
    if args.x.is_empty or args.group_list.is_empty:
        return Recipe(results, torch_checks=in_torch)

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        bias = arrays.bias if form.name == forms.W4A8 else None
        return gated.compute(arrays, [Weight(arrays.weight, arrays.weight_scale, None, bias)])

    inputs = args.x, args.weight, args.group_list, scale, args.x_scale
    steps = launch("GroupedMatmulSwigluQuant", *inputs, outputs=2)
    domains = gated.grouping.domains(scale)
    return Recipe(
        results, kernel, steps, as_stored=("weight",), domains=domains, torch_checks=in_torch
    )


@operator(
    _contract,
    "y",
    "scale",
    "offset",
    aclnn=["GroupedMatmulSwigluQuant", "GroupedMatmulSwigluQuantWeightNZ"],
)
def grouped_matmul_swiglu_quant(
    x: Operand[Out],
    weight: Operand[Out],
    group_list: Operand[Out],
    weight_scale: Operand[Out],
    x_scale: Operand[Out],
    *,
    bias: Operand[Out] | None = None,
    offset: Operand[Out] | None = None,
    soc: str | None = None,
) -> tuple[Out, Out, Out]:
    """A grouped product, then SwiGLU, then int8 with a scale for each row. Only A2 and A3 have it.

    The left half of the product gates the right one. Each value is rounded to float16 before it is
    rounded to int8. A chip never writes the rows past the last group; here they are zero.

    As in refusals, M counts the rows, K the terms of each sum, and N the weight's columns.

    Args:
      x: int8 `[M, K]`.
      weight: int8 `[experts, K, N]`, or int4 in int32 `[experts, K, N/8]`. Rank 5 means their NZ
        bytes.
      group_list: the row at which each expert's group ends. int64, or int32 while x64 is off.
      weight_scale: float `[experts, N]`. For int4 it is 64-bit, and may be `[experts, slices, N]`.
      x_scale: float32 `[M]`.
      bias: int4 needs float32 `[experts, N]`: 8 times the sum over K of the weight times its scale.
        int8 ignores it.
      offset: ignored.
      soc: the chip.

    Returns:
      `y`, `[M, N/2]`; `scale`, `[M]`; and a float32 zero that means nothing.

    >>> import numpy as np
    >>> x, weight = np.ones((1, 16), np.int8), np.ones((1, 16, 32), np.int8)
    >>> scales = np.full((1, 32), 2, np.float32), np.float32([1])
    >>> y, scale, _ = grouped_matmul_swiglu_quant(x, weight, np.int64([1]), *scales, soc="A2")
    >>> round(int(y[0, 0]) * float(scale[0]))
    1024
    """
    return dispatch(grouped_matmul_swiglu_quant, locals())
