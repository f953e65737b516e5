"""`weight_quant_batchmatmul`."""

import functools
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
from jax_ascend.core.checks import ACLNN, NULL, TORCH, not_implemented
from jax_ascend.core.dtypes import E2M1, E4M3, E8M0, HIFLOAT8
from jax_ascend.core.soc import FROM_310P, FROM_A2, ON_950, ON_A2, Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.matmul import Sum, Weight, over_batches
from jax_ascend.kernels.matmul.sums import MX_BLOCK
from jax_ascend.numerics.variation import PRODUCT_SUM
from jax_ascend.ops.matmul import operands
from jax_ascend.ops.matmul import weight_quant_layouts as layouts
from jax_ascend.ops.matmul.forms import ABSENT, WORDS, B, F, Form, H, Mix, Names, find_form
from jax_ascend.ops.matmul.operands import Matrix, require_shape
from jax_ascend.ops.matmul.scale_words import as_words, scale_domains

_INTEGER, _FLOAT8, _FP4 = "an integer weight", "an 8-bit float weight", "an FP4 weight"
_GROUP_STEP = 32


def _form(
    name: str,
    chips: tuple[Arch, ...],
    x: str,
    weights: tuple[str, ...],
    bias: tuple[str, ...],
    expansion: Sum = Sum.EXPANDED,
) -> Form:
    pairs = tuple((x, weight) for weight in weights)
    return Form(name, chips, pairs, ABSENT, (E8M0 if name == _FP4 else x,), bias, (x,), expansion)


FORMS = (
    _form(_INTEGER, FROM_310P, H, ("int8",), (H,)),
    _form(_INTEGER, FROM_A2, H, ("int4",), (H,)),
    _form(_INTEGER, ON_A2, B, ("int8", "int4"), (F,), Sum.EXPANDED_ROUNDING_ONCE),
    _form(_INTEGER, ON_950, B, ("int8", "int4"), (F, B)),
    *(_form(_FLOAT8, ON_950, x, (E4M3, HIFLOAT8), (x,)) for x in (H, B)),
    *(_form(_FP4, ON_950, x, (E2M1,), (x,)) for x in (H, B)),
)
_NAMES = Names(("x", "weight"), scale="antiquant_scale", bias="bias")


class _Chip(NamedTuple):
    takes_batches: bool = False
    has_int8_result: bool = False
    limits_extents: bool = False


_CHIPS = {
    Arch.ASCEND310P: _Chip(takes_batches=True),
    Arch.A2: _Chip(has_int8_result=True, limits_extents=True),
    Arch.ASCEND950: _Chip(),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, weight = _check_in_torch(args)
    ACLNN.chip(soc, _CHIPS)
    chip = _CHIPS[soc.arch]
    NULL.available(
        chip.has_int8_result or not args.quant_scale,
        "an int8 result (`quant_scale`)",
        "quant_scale",
        "`quantize` the result",
    )
    _check_sizes(chip, x, weight)
    scale, bias = as_words(args.antiquant_scale), args.bias
    _check_scope(chip, x, weight, scale, args)

    scale_dtype = E8M0 if scale.dtype == "uint8" else scale.dtype
    mix = Mix((x.dtype, weight.dtype), None, x.dtype, scale_dtype, bias and bias.dtype)
    form = find_form(FORMS, soc.arch, mix, _NAMES)
    ACLNN.require(
        form.name != _FP4 or weight.spec.dtype == F,
        "weight",
        "`weight` holds FP4 in uint8, but must hold it in float32, eight codes to a word",
        "Pack its values with `convert_weight_to_int4pack`",
    )
    _check_scales(form, weight, args)
    if bias:
        n = weight.columns
        require_shape(bias, (n,), (1, n), meaning="a value for each column of `weight`")
    layouts.check_formats(soc.arch, weight, args)

    product = form.product(x.dense, weight.in_place, x.dtype, args.antiquant_group_size)

    def kernel(arrays: Arguments) -> jax.Array:
        tables = arrays.antiquant_scale, arrays.antiquant_offset, arrays.bias
        return over_batches(product, arrays.x, Weight(weight.read_in_place(arrays.weight), *tables))

    result = Result.values((*x.batch, x.rows, weight.columns), x.dtype).behind(PRODUCT_SUM)
    inputs = x.spec, weight.spec, scale, args.antiquant_offset, bias
    steps = launch("WeightQuantBatchMatmulV2", *inputs)
    return Recipe(
        {"y": result},
        kernel,
        steps,
        as_stored=("weight",),
        domains=scale_domains(scale),
        torch_checks=functools.partial(layouts.check_strides, soc.arch, weight, args),
    )


def _check_in_torch(args: Arguments) -> tuple[Matrix, Matrix]:
    TORCH.rank(args.x, 2)
    TORCH.rank(args.weight, 2)
    x = Matrix(args.x, args.x.dtype)
    dtype = operands.weight_dtype(args.weight, args.weight_dtype, args.x)
    weight = Matrix.weight(args.weight, dtype, x, TORCH)
    TORCH.require(
        x.batch == weight.batch or not (x.batch and weight.batch),
        "x",
        f"`x` has batch axes {list(x.batch)}, but `weight` has {list(weight.batch)}",
        "Broadcast both to the same batch axes",
    )
    size = args.antiquant_group_size
    TORCH.require(
        size == 0 or (size % _GROUP_STEP == 0 and 0 < size < x.columns),
        "antiquant_group_size",
        f"`antiquant_group_size` is {size}, but must be 0 or a multiple of {_GROUP_STEP} "
        f"below K = {x.columns}",
        "Quantise in groups of such a size. One group for all of K is size 0",
    )
    TORCH.one_of("inner_precise", args.inner_precise, (0, 1))
    TORCH.require(
        args.quant_scale or not args.quant_offset,
        "quant_offset",
        "`quant_offset` is given without `quant_scale`",
        "Leave it out",
    )
    return x, weight


def _check_sizes(chip: _Chip, x: Matrix, weight: Matrix) -> None:
    most = 6 if chip.takes_batches else 2
    ACLNN.rank(weight.spec, 2, most, remedy="Make one call for each matrix of `weight`")
    ACLNN.rank(x.spec, 2, most)
    for operand in (x.spec, weight.spec):
        ACLNN.not_empty(operand)
    if chip.limits_extents:
        operands.require_extent(weight, "K", weight.rows)
        operands.require_extent(weight, "N", weight.columns)


def _check_scope(chip: _Chip, x: Matrix, weight: Matrix, scale: Spec, args: Arguments) -> None:
    """Stops the calls that this chip takes, but whose rules and arithmetic are not here."""
    if args.quant_scale:
        not_implemented("quant_scale", "an int8 result (`quant_scale`)")
    if scale.dtype in WORDS:
        not_implemented(scale, "a 64-bit `antiquant_scale`")
    if chip.takes_batches and args.bias and args.bias.rank > 2:
        not_implemented("bias", "a batched `bias`")
    if len(weight.batch) > len(x.batch):
        not_implemented("weight", "a `weight` of higher rank than `x`")


def _check_scales(form: Form, weight: Matrix, args: Arguments) -> None:
    scale, offset, size = args.antiquant_scale, args.antiquant_offset, args.antiquant_group_size
    if form.name != _INTEGER:
        only, when = MX_BLOCK if form.name == _FP4 else 0, f"for {form.name}"
        remedy = "Quantise with that size, where 0 is one group for all of K"
        ACLNN.one_of("antiquant_group_size", size, [only], when, remedy)
        ACLNN.require(
            not offset,
            "antiquant_offset",
            f"`antiquant_offset` is not taken {when}",
            "Quantise without one",
        )
    n = weight.columns
    per_tensor = [(1,), (1, 1)] if form.name == _INTEGER else []
    shapes = [(ceil_div(weight.rows, size), n)] if size else [(n,), (1, n), *per_tensor]
    meaning = "a row of N values for each group of `antiquant_group_size` rows of `weight`"
    require_shape(scale, *shapes, meaning=meaning)
    if offset:
        ACLNN.same_dtype(offset, scale)
        require_shape(offset, scale.shape, meaning="a value for each of `antiquant_scale`")


@operator(_contract, "y", aclnn=["WeightQuantBatchMatmulV2", "WeightQuantBatchMatmulV3"])
def weight_quant_batchmatmul(
    x: Operand[Out],
    weight: Operand[Out],
    antiquant_scale: Operand[Out],
    antiquant_offset: Operand[Out] | None = None,
    quant_scale: Operand[Out] | None = None,
    quant_offset: Operand[Out] | None = None,
    bias: Operand[Out] | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    weight_dtype: DType | None = None,
    *,
    soc: str | None = None,
) -> Out:
    """`x @ ((weight + antiquant_offset) * antiquant_scale) + bias`. ascend910 lacks it.

    The weight is expanded to the dtype of `x`, which the result has too. The sum is float32.

    As in refusals, M counts the rows, K the terms of each sum, and N the weight's columns.

    Args:
      x: float16 or bfloat16 `[M, K]`. ascend310p also takes batch axes.
      weight: `[K, N]` of int8, or int4 in int32, packed along K or N as its shape shows. ascend950
        also takes E4M3, HiFloat8, and FP4 in float32.
      antiquant_scale: of the dtype of `x`: `[N]`, `[1]`, or a row for each group. E8M0 for FP4.
      antiquant_offset: like the scale. It is added, so it is the zero point's negative.
      quant_scale: with `quant_offset`, asks A2 for an int8 result, which is not implemented.
      bias: `[N]` or `[1, N]`.
      antiquant_group_size: how many rows of `weight` share a scale. 0 means all.
      inner_precise: 0 or 1. It changes nothing here.
      weight_dtype: what a uint8 `weight` holds, unless it is a `Tensor` that knows.
      soc: the chip.

    >>> import numpy as np
    >>> x, weight, scale = np.float16([[1, 2]]), np.int8([[3], [4]]), np.float16([0.5])
    >>> weight_quant_batchmatmul(x, weight, scale, np.float16([1])).tolist()
    [[7.0]]
    """
    return dispatch(weight_quant_batchmatmul, locals())
