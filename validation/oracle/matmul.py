"""The quantised matrix product."""

from collections.abc import Sequence

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.codecs import ELEMENTS_PER_WORD, load
from validation.oracle.dtypes import Array, DtypeArgument, dtype_name, numpy_dtype
from validation.oracle.floats import f32, quiet, round_to
from validation.oracle.mx import scale_per_element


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
    """Sums of floats are taken in float64 and rounded once: the chip's own order is unknown."""
    result_dtype = dtype_name(output_dtype, "int8")
    left_type = _logical_type(x1, x1_dtype)
    left = load(x1, left_type).astype(np.float64)
    right = _load_right(x2, _logical_type(x2, x2_dtype), depth=left.shape[-1]).astype(np.float64)
    if left.size == 0 or right.size == 0:
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        return np.zeros((*batch, left.shape[-2], right.shape[-1]), numpy_dtype(result_dtype))
    if result_dtype == "int8" or offset is not None:
        raise NotImplementedError("The oracle covers neither int8 results nor `offset`.")

    if left_type in ("int8", "int4"):
        y = _integer_product(left, right, scale, pertoken_scale, bias, result_dtype, soc)
    elif pertoken_scale is None:
        raise NotImplementedError("The oracle needs `pertoken_scale` for float operands.")
    elif scale.itemsize == 1:  # E8M0, whether or not it is stored as uint8.
        y = _mx_product(left, right, scale, pertoken_scale, bias)
    else:
        y = _float_product(left, right, scale, pertoken_scale, bias)
    return round_to(y, result_dtype)


def _logical_type(tensor: Array, declared: DtypeArgument) -> str:
    return "int4" if tensor.dtype.name == "int32" else dtype_name(declared, tensor.dtype.name)


def _load_right(x2: Array, name: str, depth: int) -> Array:
    is_packed_along_depth = name in ELEMENTS_PER_WORD and x2.shape[-2] != depth
    if is_packed_along_depth:
        return load(x2.swapaxes(-1, -2), name).swapaxes(-1, -2)
    return load(x2, name)


def _integer_product(
    left: Array,
    right: Array,
    scale: Array,
    pertoken_scale: Array | None,
    bias: Array | None,
    result_dtype: str,
    soc: str,
) -> Array:
    # float64 holds these sums exactly, and NumPy multiplies it far faster than integers.
    accumulator: Array = (left @ right).astype(np.int64).astype(np.int32)
    if bias is not None and bias.dtype.name == "int32":
        accumulator, bias = accumulator + bias, None
    if result_dtype == "int32":
        return accumulator
    if pertoken_scale is not None:
        return _plus((f32(accumulator) * f32(scale)) * f32(pertoken_scale)[:, None], bias)

    scale_is_bits = scale.dtype.name in ("int64", "uint64")
    factors = scale.astype(np.uint32).view(np.float32) if scale_is_bits else f32(scale)
    is_plain_scalar = generation(soc) == "950" and scale.size == 1 and bias is None
    if scale_is_bits or result_dtype == "float16" or is_plain_scalar:
        factors = _as_matrix_unit_holds(factors)
    return _plus(f32(accumulator) * factors, bias)


def _float_product(
    left: Array, right: Array, scale: Array, pertoken_scale: Array, bias: Array | None
) -> Array:
    accumulator = f32(left @ right)
    if scale.size == 1 and pertoken_scale.size == 1 and bias is None:
        return accumulator * _as_matrix_unit_holds(f32(scale) * f32(pertoken_scale))
    return _plus((accumulator * f32(scale)) * f32(pertoken_scale)[:, None], bias)


def _mx_product(
    left: Array, right: Array, scale: Array, pertoken_scale: Array, bias: Array | None
) -> Array:
    depth = left.shape[-1]
    left = left * scale_per_element(pertoken_scale, depth)
    right = right * scale_per_element(scale.swapaxes(0, 1), depth).T
    return _plus(f32(left @ right), bias)


def _as_matrix_unit_holds(scale: Array) -> Array:
    """Keeps 10 of the 23 fraction bits."""
    return (scale.view(np.uint32) >> 13 << 13).view(np.float32)


def _plus(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + f32(bias)
