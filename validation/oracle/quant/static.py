"""The quantiser with given scales."""

from validation.oracle.codecs import store, stored_zeros
from validation.oracle.dtypes import Array, DtypeArgument, dtype_name
from validation.oracle.floats import f32, quiet
from validation.oracle.steps import divide


@quiet
def quantize(
    input: Array,
    scales: Array,
    zero_points: Array | None,
    dtype: DtypeArgument,
    axis: int = 1,
    div_mode: bool = True,
    *,
    soc: str = "ascend950",
) -> Array:
    name = dtype_name(dtype, "int8")
    if not div_mode:
        axis = min(axis, -1)
        name = "int4" if name == "int32" else name
    if input.size == 0:
        return stored_zeros(input.shape, name)

    channel_shape = [1] * input.ndim
    if scales.size > 1:
        channel_shape[axis] = scales.size
    factors = f32(scales).reshape(channel_shape)
    scaled = divide(input, factors, soc) if div_mode else f32(input) * factors
    if zero_points is not None:
        scaled = scaled + f32(zero_points).reshape(channel_shape)
    return store(scaled, name)
