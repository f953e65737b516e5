"""The operands and arithmetic that dense and grouped matrix products share.

Operands are float64, which holds every product exactly and every integer sum too. A sum of floats
is taken in float64 and rounded once, since the chip's own order is unknown.
"""

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.codecs import ELEMENTS_PER_WORD, decode, load, round_to_integers, unpack
from validation.oracle.dtypes import Array, DtypeArgument, dtype_name
from validation.oracle.floats import f32, through
from validation.oracle.matmul.parameters import cut, zero_point
from validation.oracle.quant.mx import scale_per_element
from validation.oracle.steps import per_element, plus

SCALE_BLOCK = 128


def element_type(tensor: Array, declared: DtypeArgument = None) -> str:
    """What an operand holds. An int32 always holds int4, and a uint8 what is declared."""
    stored = tensor.dtype.name
    if stored == "uint8":
        return dtype_name(declared, stored)
    return "int4" if stored == "int32" else stored


def is_e8m0(scale: Array) -> bool:
    return scale.itemsize == 1


def operand(tensor: Array, declared: DtypeArgument = None, packed_axis: int = -1) -> Array:
    """The values of an operand."""
    name = element_type(tensor, declared)
    if name in ELEMENTS_PER_WORD or name == "hifloat8":
        tensor = load(tensor.swapaxes(packed_axis, -1), name).swapaxes(packed_axis, -1)
    return tensor.astype(np.float64)


def weight_operand(weight: Array, declared: DtypeArgument, x: Array, depth: int) -> Array:
    """The values `[..., depth, N]` of a weight, whichever of the two axes it is packed along."""
    axis = -1 if weight.shape[-2] == depth else -2
    if weight.dtype.name != "float32" or x.dtype.name == "float32":
        return operand(weight, declared, axis)
    codes = unpack(weight.view(np.int32).swapaxes(axis, -1), "int4")
    return decode(codes, "float4_e2m1fn").swapaxes(axis, -1).astype(np.float64)


def integer_product(
    left: Array, right: Array, bias: Array | None = None
) -> tuple[Array, Array | None]:
    """The int32 sum with an int32 bias added, and the float bias that is still to be added."""
    total = (left @ right).astype(np.int64).astype(np.int32)
    if bias is not None and bias.dtype.name == "int32":
        return total + bias, None
    return total, bias


def requantised(total: Array, scale: Array) -> Array:
    """An int8 result from an int32 sum and an int64 scale. Rounding precedes the zero point."""
    rounded = round_to_integers(f32(total) * cut(scale), -256, 255)
    return np.clip(rounded + zero_point(scale), -128, 127).astype(np.int8)


def mx_product(left: Array, right: Array, left_scale: Array, right_scale: Array) -> Array:
    depth = left.shape[-1]
    left = left * scale_per_element(left_scale, depth)
    right = right * scale_per_element(right_scale.swapaxes(-3, -2), depth).swapaxes(-1, -2)
    return f32(left @ right)


def block_product(left: Array, right: Array, row_scales: Array, block_scales: Array) -> Array:
    """`row_scales` has an entry per row and 128 of K, and `block_scales` one per 128 x 128."""
    column_scales = per_element(block_scales, SCALE_BLOCK, right.shape[-1])
    total = f32(left[..., :0] @ right[..., :0, :])
    for j, start in enumerate(range(0, left.shape[-1], SCALE_BLOCK)):
        block = slice(start, start + SCALE_BLOCK)
        factors = row_scales[..., j, None] * column_scales[..., None, j, :]
        total = total + f32(left[..., block] @ right[..., block, :]) * factors
    return total


def depth_slices(left: Array, right: Array, count: int) -> list[tuple[Array, Array]]:
    """Both operands, cut along K into `count` equal parts."""
    return list(zip(np.split(left, count, axis=-1), np.split(right, count), strict=True))


def float16_running_sum(left: Array, right: Array, scale: Array) -> Array:
    """Scales each slice of K by its row of the int64 `scale`, and sums the slices in float16."""
    factors = np.atleast_2d(cut(scale))
    total = np.zeros((len(left), right.shape[-1]), np.float32)
    for (a, b), factor in zip(depth_slices(left, right, len(factors)), factors, strict=True):
        term = through(f32(integer_product(a, b)[0]) * factor, "float16")
        total = through(total + term, "float16")
    return total


def split_product(left: Array, right: Array, scale: Array, bias: Array | None) -> Array:
    """int8 by int4 as A2 does it, from two int4 halves of `left`. `bias` makes up for the 8."""
    high, low = np.divmod(left, 16)
    high_sum = float16_running_sum(high, right, scale)
    return plus(high_sum * np.float32(16) + float16_running_sum(low - 8, right, scale), bias)


def weight_only_product(
    x: Array,
    weight: Array,
    scale: Array,
    offset: Array | None,
    bias: Array | None,
    group_size: int,
    soc: str,
) -> Array:
    """Expands the weight's values to the dtype of `x` and multiplies. 0 means no groups."""
    dtype = x.dtype.name

    def per_weight(tensor: Array) -> Array:
        values = decode(tensor, "float8_e8m0fnu") if is_e8m0(tensor) else f32(tensor)
        return per_element(values, group_size, x.shape[-1], axis=0) if group_size else values

    shifted = f32(weight) if offset is None else f32(weight) + per_weight(offset)
    if dtype == "float16" or generation(soc) == "950":
        shifted = through(shifted, dtype)
    expanded = through(shifted * per_weight(scale), dtype)
    return plus(f32(operand(x) @ operand(expanded)), bias)
