"""The dense products: both operands quantised, or the weight alone."""

from collections.abc import Sequence

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.dtypes import FP4, Array, DtypeArgument, dtype_name, numpy_dtype
from validation.oracle.floats import f32, quiet, round_to
from validation.oracle.matmul import products
from validation.oracle.matmul.parameters import cut, is_int64_scale, trans_quant_param
from validation.oracle.steps import per_element, plus


@quiet
def quant_matmul(
    x1: Array,
    x2: Array,
    scale: Array,
    *,
    offset: Array | None = None,
    pertoken_scale: Array | None = None,
    bias: Array | None = None,
    output_dtype: DtypeArgument = None,
    x1_dtype: DtypeArgument = None,
    x2_dtype: DtypeArgument = None,
    pertoken_scale_dtype: DtypeArgument = None,
    scale_dtype: DtypeArgument = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Array | None = None,
    soc: str = "ascend950",
) -> Array:
    """The shapes of the scales fix the group sizes of a valid call, so those are not read."""
    dtype = dtype_name(output_dtype, "int8")
    left_type = products.element_type(x1, x1_dtype)
    packed_axis = -2 if left_type in FP4 and _is_packed_along_rows(x1, pertoken_scale) else -1
    left = products.operand(x1, x1_dtype, packed_axis)
    right = products.weight_operand(x2, x2_dtype, x1, depth=left.shape[-1])
    if left.size == 0 or right.size == 0:
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        return np.zeros((*batch, left.shape[-2], right.shape[-1]), numpy_dtype(dtype))

    if left_type not in ("int8", "int4"):
        y = _float_product(left, right, scale, pertoken_scale, bias)
    elif dtype == "int8":
        words = scale if is_int64_scale(scale) else trans_quant_param(scale, offset)
        y = products.requantised(products.integer_product(left, right, bias)[0], words)
    elif offset is None or pertoken_scale is None:
        y = _integer_product(left, right, scale, pertoken_scale, bias, dtype, soc)
    elif left_type == "int8":
        y = products.split_product(left, right, scale, offset) * pertoken_scale.reshape(-1, 1)
    else:
        y = _asymmetric_int4_product(left, right, scale, offset) * pertoken_scale
    return round_to(y, dtype)


def _is_packed_along_rows(x1: Array, mx_scale: Array | None) -> bool:
    rows = x1.shape[-2]
    return rows > 0 and mx_scale is not None and mx_scale.shape[-3:-2] == (2 * rows,)


def _integer_product(
    left: Array,
    right: Array,
    scale: Array,
    pertoken_scale: Array | None,
    bias: Array | None,
    dtype: str,
    soc: str,
) -> Array:
    total, float_bias = products.integer_product(left, right, bias)
    if dtype == "int32":
        return total
    if pertoken_scale is not None:
        return plus((f32(total) * f32(scale)) * pertoken_scale[:, None], float_bias)
    is_plain_scalar = generation(soc) == "950" and scale.size == 1 and float_bias is None
    if is_int64_scale(scale) or dtype == "float16" or is_plain_scalar:
        return f32(total) * cut(scale)
    return plus(f32(total) * f32(scale), float_bias)


def _asymmetric_int4_product(left: Array, right: Array, scale: Array, offset: Array) -> Array:
    total = np.zeros((len(left), right.shape[-1]), np.float32)
    for j, (a, b) in enumerate(products.depth_slices(left, right, len(scale))):
        correction = f32(a.sum(axis=-1, keepdims=True)) * f32(offset[j])
        total = total + (f32(products.integer_product(a, b)[0]) - correction) * scale[j]
    return total


def _float_product(
    left: Array, right: Array, scale: Array, pertoken_scale: Array | None, bias: Array | None
) -> Array:
    if pertoken_scale is None:
        return plus(f32(left @ right), bias) * cut(scale)
    if products.is_e8m0(scale):
        return plus(products.mx_product(left, right, pertoken_scale, scale), bias)
    if scale.ndim > 1:
        rows = left.shape[-2]
        if pertoken_scale.shape[-2] != rows:
            pertoken_scale = per_element(pertoken_scale, products.SCALE_BLOCK, rows, axis=-2)
        return products.block_product(left, right, pertoken_scale, scale)
    if scale.size == 1 and pertoken_scale.size == 1 and bias is None:
        return f32(left @ right) * cut(scale * pertoken_scale)
    return plus((f32(left @ right) * scale) * pertoken_scale[:, None], bias)


@quiet
def weight_quant_batchmatmul(
    x: Array,
    weight: Array,
    antiquant_scale: Array,
    antiquant_offset: Array | None = None,
    quant_scale: Array | None = None,
    quant_offset: Array | None = None,
    bias: Array | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    weight_dtype: DtypeArgument = None,
    *,
    soc: str = "ascend950",
) -> Array:
    if quant_scale is not None:
        raise NotImplementedError("The oracle does not cover `quant_scale`.")
    values = products.weight_operand(weight, weight_dtype, x, depth=x.shape[-1])
    y = products.weight_only_product(
        x, values, antiquant_scale, antiquant_offset, bias, antiquant_group_size, soc
    )
    return round_to(y, x.dtype.name)
