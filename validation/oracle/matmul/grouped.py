"""The grouped product: each expert multiplies its own rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.dtypes import Array, DtypeArgument, dtype_name
from validation.oracle.floats import f32, quiet, round_to
from validation.oracle.groups import SIZES, row_groups
from validation.oracle.matmul import products
from validation.oracle.matmul.parameters import cut, is_int64_scale
from validation.oracle.steps import plus, times

Tensors = Sequence[Array] | None

_SEPARATE, _ALONG_K = -1, 2


class _Expert(NamedTuple):
    weight: Array
    bias: Array | None
    scale: Array | None
    offset: Array | None
    antiquant_scale: Array | None
    antiquant_offset: Array | None


@quiet
def grouped_matmul(
    x: Sequence[Array],
    weight: Sequence[Array],
    *,
    bias: Tensors = None,
    scale: Tensors = None,
    offset: Tensors = None,
    antiquant_scale: Tensors = None,
    antiquant_offset: Tensors = None,
    per_token_scale: Tensors = None,
    group_list: Array | None = None,
    activation_input: Tensors = None,
    activation_quant_scale: Tensors = None,
    activation_quant_offset: Tensors = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    act_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: DtypeArgument = None,
    x_dtype: DtypeArgument = None,
    weight_dtype: DtypeArgument = None,
    scale_dtype: DtypeArgument = None,
    per_token_scale_dtype: DtypeArgument = None,
    soc: str = "ascend950",
) -> list[Array]:
    """Rows past the last group are zero."""
    if act_type:
        raise NotImplementedError("The oracle does not cover activations.")
    dtype = dtype_name(output_dtype, x[0].dtype.name)
    is_stacked = weight[0].ndim == 3
    extras = (bias, scale, offset, antiquant_scale, antiquant_offset)

    def product(number: int, tokens: Array, token_scale: Array | None = None) -> Array:
        def part(tensors: Sequence[Array]) -> Array:
            return tensors[0][number] if is_stacked else tensors[number]

        expert = _Expert(part(weight), *(part(each) if each else None for each in extras))
        y = _product(tokens, token_scale, expert, x_dtype, weight_dtype, dtype, soc)
        return round_to(y, dtype)

    if group_type == _SEPARATE or len(x) > 1:
        results = [product(number, tokens) for number, tokens in enumerate(x)]
        return results if group_type == _SEPARATE else [np.concatenate(results)]
    if group_list is None:
        raise ValueError("This layout needs `group_list`.")
    if group_type == _ALONG_K:
        return [round_to(_along_k(x[0], weight[0], group_list, group_list_type), dtype)]

    def of_rows(number: int, rows: slice) -> Array:
        return product(number, x[0][rows], per_token_scale[0][rows] if per_token_scale else None)

    is_w4a8 = (x[0].dtype.name, weight[0].dtype.name) == ("int8", "int32")
    list_type = SIZES if is_w4a8 else group_list_type
    expert_count = len(weight[0] if is_stacked else weight)
    no_rows = of_rows(0, slice(0))
    y = np.zeros((len(x[0]), no_rows.shape[-1]), no_rows.dtype)
    for number, rows in row_groups(group_list, list_type, len(y), expert_count):
        y[rows] = of_rows(number, rows)
    return [y]


def _along_k(x: Array, weight: Array, group_list: Array, list_type: int) -> Array:
    y = np.zeros((len(group_list), len(x), weight.shape[-1]), np.float32)
    for number, part in row_groups(group_list, list_type, len(weight), len(y)):
        y[number] = products.operand(x[:, part]) @ products.operand(weight[part])
    return y


def _product(
    x: Array,
    token_scale: Array | None,
    expert: _Expert,
    x_dtype: DtypeArgument,
    weight_dtype: DtypeArgument,
    dtype: str,
    soc: str,
) -> Array:
    """One group's result, before it is rounded to `dtype`."""
    left = products.operand(x, x_dtype)
    right = products.weight_operand(expert.weight, weight_dtype, x, depth=left.shape[-1])
    scale = expert.antiquant_scale if expert.scale is None else expert.scale

    if dtype == "int32":
        return products.integer_product(left, right, expert.bias)[0]
    if scale is None:
        return plus(f32(left @ right), expert.bias)
    if x.dtype.name in ("float16", "bfloat16"):
        group_size = _group_size(scale, depth=len(right))
        return products.weight_only_product(
            x, right, scale, expert.antiquant_offset, expert.bias, group_size, soc
        )
    if token_scale is not None and products.is_e8m0(scale):
        return plus(products.mx_product(left, right, token_scale, scale), expert.bias)
    if token_scale is not None and x.dtype.name != "int8" and scale.ndim == 2:
        return products.block_product(left, right, token_scale, scale)

    per_row = None if token_scale is None else token_scale.reshape(len(x), 1)
    if products.element_type(expert.weight) == "int4":
        return times(_int8_by_int4(left, right, scale, expert, soc), per_row)
    if x.dtype.name == "int8":
        total, float_bias = products.integer_product(left, right, expert.bias)
    else:
        total, float_bias = left @ right, None
    if dtype == "int8":
        return products.requantised(total, scale)
    if is_int64_scale(scale):
        return f32(total) * cut(scale)
    return plus(times(f32(total) * f32(scale), per_row), float_bias)


def _group_size(antiquant_scale: Array, depth: int) -> int:
    if products.is_e8m0(antiquant_scale):
        return 32
    return depth // len(antiquant_scale) if antiquant_scale.ndim == 2 else 0


def _int8_by_int4(left: Array, right: Array, scale: Array, expert: _Expert, soc: str) -> Array:
    if generation(soc) == "950":
        total = products.float16_running_sum(left, right, scale)
    else:
        total = products.split_product(left, right, scale, expert.bias)
    if expert.offset is None:
        return total
    return total + f32(left.sum(axis=-1, keepdims=True)) * expert.offset
