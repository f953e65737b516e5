"""A grouped product, the SwiGLU gate and a quantiser, in one operator."""

from collections.abc import Callable, Sequence

import numpy as np

from validation.oracle.activation.gates import plain_gate
from validation.oracle.chips import generation
from validation.oracle.codecs import largest_value, store
from validation.oracle.dtypes import Array, DtypeArgument, dtype_name
from validation.oracle.floats import ONE, f32, quiet, round_to, through
from validation.oracle.groups import ENDS, row_groups
from validation.oracle.matmul import products
from validation.oracle.quant.mx import dynamic_mx_quant
from validation.oracle.steps import divide, row_peaks

_INT8_MAX = np.float32(127)


@quiet
def grouped_matmul_swiglu_quant(
    x: Array,
    weight: Array,
    group_list: Array,
    weight_scale: Array,
    x_scale: Array,
    *,
    bias: Array | None = None,
    offset: Array | None = None,
    soc: str = "ascend950",
) -> tuple[Array, Array, Array]:
    """Returns `(y, scale, offset)`. The last is a 0-d zero."""

    def gated(expert: int, rows: slice) -> Array:
        left, right = _operands(x[rows], weight[expert])
        scale, per_row = weight_scale[expert], x_scale[rows, None]
        if bias is not None and products.element_type(weight) == "int4":
            return _gate(products.split_product(left, right, scale, bias[expert]) * per_row, soc)
        return _gate((f32(products.integer_product(left, right)[0]) * per_row) * f32(scale), soc)

    g = _over_groups(gated, group_list, ENDS, len(x), len(weight))
    y, scale = _rounded_twice(g)
    return y, scale, np.zeros((), np.float32)


@quiet
def grouped_matmul_swiglu_quant_v2(
    x: Array,
    weight: Sequence[Array],
    weight_scale: Sequence[Array],
    x_scale: Array,
    group_list: Array,
    *,
    smooth_scale: Array | None = None,
    weight_assist_matrix: Sequence[Array] | None = None,
    bias: Array | None = None,
    dequant_mode: int = 0,
    dequant_dtype: DtypeArgument = 0,
    quant_mode: int = 0,
    quant_dtype: DtypeArgument = "int8",
    group_list_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    x_dtype: DtypeArgument = None,
    weight_dtype: DtypeArgument = None,
    weight_scale_dtype: DtypeArgument = None,
    x_scale_dtype: DtypeArgument = None,
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    """Returns `(y, scale)`."""
    is_stacked = weight[0].ndim > 2
    weights = list(weight[0] if is_stacked else weight)
    scales = list(weight_scale[0] if is_stacked else weight_scale)
    is_mx = products.is_e8m0(x_scale)
    x_type, weight_type = products.element_type(x), products.element_type(weight[0])

    def gated(expert: int, rows: slice) -> Array:
        left, right = _operands(x[rows], weights[expert], x_dtype, weight_dtype)
        scale = scales[expert]
        if is_mx:
            return _gate(products.mx_product(left, right, x_scale[rows], scale), soc)
        if x_type == "int4":
            scaled = products.float16_running_sum(left, right, scale)
        elif weight_assist_matrix and weight_type == "int4":
            scaled = products.split_product(left, right, scale, weight_assist_matrix[0][expert])
        elif x_type == "int8":
            scaled = f32(products.integer_product(left, right)[0]) * f32(scale)
        else:
            scaled = f32(left @ right) * f32(scale)
        g = _gate(scaled * x_scale[rows, None], soc)
        return g if smooth_scale is None else g * smooth_scale[expert]

    g = _over_groups(gated, group_list, group_list_type, len(x), len(weights))
    name = dtype_name(quant_dtype, "int8")
    if is_mx:
        return dynamic_mx_quant(round_to(g, "bfloat16"), dst_type=name)
    if x_type == "int4":
        peak = row_peaks(g)
        return store(through(g * (_INT8_MAX / peak), "float16"), name), peak[:, 0] / _INT8_MAX
    if weight_type == "int4":
        return _rounded_twice(g)
    if generation(soc) == "950":
        working_type = dtype_name(dequant_dtype, "float32")
        g = through(g, "float16" if working_type == "int8" else working_type)
    scale = row_peaks(g) * (ONE / largest_value(name))
    return store(divide(g, scale, soc), name), scale[:, 0]


def _operands(
    x: Array, weight: Array, x_dtype: DtypeArgument = None, weight_dtype: DtypeArgument = None
) -> tuple[Array, Array]:
    if weight.ndim == 4:  # NZ bytes: column tiles, row tiles, rows, words.
        column_tiles, row_tiles, rows, words = weight.shape
        weight = weight.transpose(1, 2, 0, 3).reshape(row_tiles * rows, column_tiles * words)
    left = products.operand(x, x_dtype)
    return left, products.weight_operand(weight, weight_dtype, x, depth=left.shape[-1])


def _gate(product: Array, soc: str) -> Array:
    first, second = np.split(product, 2, axis=-1)
    return plain_gate(first, second, soc)


def _over_groups(
    gated: Callable[[int, slice], Array],
    group_list: Array,
    list_type: int,
    row_count: int,
    expert_count: int,
) -> Array:
    """Rows past the last group stay zero, which every quantiser here turns into zeros."""
    g = np.zeros((row_count, gated(0, slice(0)).shape[-1]), np.float32)
    for expert, rows in row_groups(group_list, list_type, row_count, expert_count):
        g[rows] = gated(expert, rows)
    return g


def _rounded_twice(g: Array) -> tuple[Array, Array]:
    scale = row_peaks(g) / _INT8_MAX
    return store(through(g * (ONE / scale), "float16"), "int8"), scale[:, 0]
