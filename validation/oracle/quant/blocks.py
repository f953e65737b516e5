"""The quantiser with one float scale for each rectangle of a matrix."""

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.codecs import largest_value, store
from validation.oracle.dtypes import Array, DtypeArgument, dtype_name
from validation.oracle.floats import ONE, f32, quiet
from validation.oracle.steps import block_peaks, divide, per_element


@quiet
def dynamic_block_quant(
    x: Array,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: DtypeArgument = "int8",
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    """Returns `(y, scale)`. Each type has one valid `round_mode`, which is that of its cast."""
    name = dtype_name(dst_type, "int8")
    top = np.float32(dst_type_max or largest_value(name))
    least_multiplier = np.float32(min_scale)
    values = f32(x)
    peak = block_peaks(block_peaks(values, col_block_size), row_block_size, axis=-2)

    def spread(per_block: Array) -> Array:
        per_row = per_element(per_block, row_block_size, x.shape[-2], axis=-2)
        return per_element(per_row, col_block_size, x.shape[-1])

    if generation(soc) == "950":
        scale = divide(peak, top, soc)
        if least_multiplier > 0:
            capped = np.minimum(scale, divide(ONE, least_multiplier, soc))
            scale = np.where(np.isfinite(scale), capped, scale)
        return store(divide(values, spread(scale), soc), name), scale

    scale, multiplier = peak * (ONE / top), (ONE / peak) * top
    if least_multiplier > 0:
        scale = np.minimum(scale, ONE / least_multiplier)
        multiplier = np.maximum(multiplier, least_multiplier)
    return store(values * spread(multiplier), name), scale
