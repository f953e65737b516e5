"""DynamicQuant, whose arithmetic differs on each generation of chip.

Float32 subnormals are kept, except as operands and results of a division on ascend950.
"""

import math
from typing import NamedTuple

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.codecs import largest_value, round_to_integers, store, stored_zeros
from validation.oracle.dtypes import Array, DtypeArgument, dtype_name
from validation.oracle.floats import ONE, f32, quiet, through
from validation.oracle.steps import divide

_TINY = np.float32(1e-12)
_REDUCED_AXIS = {"pertoken": -1, "perchannel": -2, "pertensor": None}
_LONGEST_EARLY_ASYMMETRIC_ROW = 4096


class _Levels(NamedTuple):
    top: np.float32  # Where the largest input lands.
    span: np.float32  # From the lowest level to the highest.


class _Scaled(NamedTuple):
    values: Array  # Not yet cast to the narrow type.
    scale: Array
    offset: Array


def dynamic_quant(
    input: Array,
    *,
    smooth_scales: Array | None = None,
    group_index: Array | None = None,
    dst_type: DtypeArgument = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    """Returns `(y, scale)`."""
    y, scale, _ = _quantise(
        input, smooth_scales, group_index, dst_type, quant_mode, dst_type_max, soc, symmetric=True
    )
    return y, scale


def dynamic_quant_asymmetric(
    input: Array,
    *,
    smooth_scales: Array | None = None,
    group_index: Array | None = None,
    dst_type: DtypeArgument = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
    soc: str = "ascend950",
) -> tuple[Array, Array, Array]:
    """Returns `(y, scale, offset)`."""
    return _quantise(
        input, smooth_scales, group_index, dst_type, quant_mode, dst_type_max, soc, symmetric=False
    )


@quiet
def _quantise(
    x: Array,
    smooth_scales: Array | None,
    group_index: Array | None,
    dst_type: DtypeArgument,
    quant_mode: str,
    dst_type_max: float,
    soc: str,
    *,
    symmetric: bool,
) -> tuple[Array, Array, Array]:
    name = dtype_name(dst_type, "int8")
    axis = _REDUCED_AXIS[quant_mode]
    scale_shape = (1,) if axis is None else tuple(np.delete(x.shape, axis))
    if x.size == 0:
        zeros = np.zeros(scale_shape, np.float32)
        return stored_zeros(x.shape, name), zeros, zeros.copy()

    levels = _levels(name, dst_type_max)
    if generation(soc) == "early":
        scaled = _scale_on_early_chips(f32(x), symmetric)
    else:
        v = _smoothed(f32(x), smooth_scales, group_index, quant_mode)
        if generation(soc) == "950":
            scaled = _scale_on_950(v, axis, levels, symmetric)
        elif symmetric:
            inverts = _a2_inverts_multiplier(x.shape[-1], smooth_scales, group_index)
            scaled = _symmetric_on_a2(v, levels, inverts)
        else:
            scaled = _asymmetric_on_a2(v, levels)
    y = store(scaled.values, name)
    return y, scaled.scale.reshape(scale_shape), scaled.offset.reshape(scale_shape)


def _levels(name: str, dst_type_max: float) -> _Levels:
    top = largest_value(name)
    if name in ("int8", "int4"):
        return _Levels(top, top + top + ONE)
    if name == "hifloat8" and not np.float32(dst_type_max) < np.float32(1e-6):
        top = np.float32(dst_type_max)
    return _Levels(top, top + top)


def _smoothed(x: Array, smooth: Array | None, group_index: Array | None, quant_mode: str) -> Array:
    if smooth is None:
        return x
    if quant_mode == "perchannel":
        return x * f32(smooth)[:, None]
    if group_index is None or group_index.size == 0:
        return x * f32(smooth)
    rows = np.arange(math.prod(x.shape[:-1]))
    ends_later = group_index > rows[:, None]
    groups = np.where(ends_later.any(axis=1), ends_later.argmax(axis=1), group_index.size - 1)
    return x * f32(smooth)[groups].reshape(x.shape)


def _peak(v: Array, axis: int | None) -> Array:
    return np.asarray(np.abs(v).max(axis, keepdims=True))


def _maximum(v: Array, axis: int | None) -> Array:
    """NumPy's maximum, but with +0 above -0, where NumPy returns whichever it met last."""
    highest = v.max(axis, keepdims=True)
    all_negative = np.signbit(v).all(axis, keepdims=True)
    return np.where(all_negative, -np.abs(highest), np.abs(highest))


def _minimum(v: Array, axis: int | None) -> Array:
    return -_maximum(-v, axis)


def _scale_on_950(v: Array, axis: int | None, levels: _Levels, symmetric: bool) -> _Scaled:
    if symmetric:
        scale = _peak(v, axis) * (ONE / levels.top)
        return _Scaled(divide(v, scale, "ascend950"), scale, np.zeros_like(scale))
    highest = _maximum(v, axis)
    scale = (highest - _minimum(v, axis)) * (ONE / levels.span)
    offset = levels.top - divide(highest, scale, "ascend950")
    return _Scaled(divide(v, scale, "ascend950") + offset, scale, offset)


def _a2_inverts_multiplier(length: int, smooth: Array | None, group_index: Array | None) -> bool:
    """Whether the kernel that A2 picks for rows of this length reports `1 / multiplier`."""
    if smooth is not None and group_index is not None and group_index.size > 0:
        return True
    double_buffer_limit, aligned_limit = (15040, 16320) if smooth is None else (10288, 12800)
    takes_aligned_kernel = group_index is None and length % 8 == 0 and length <= aligned_limit
    return length > double_buffer_limit and not takes_aligned_kernel


def _symmetric_on_a2(v: Array, levels: _Levels, inverts_multiplier: bool) -> _Scaled:
    peak = _peak(v, -1)
    multiplier = levels.top / peak
    scale = ONE / multiplier if inverts_multiplier else peak * (ONE / levels.top)
    return _Scaled(v * multiplier, scale, np.zeros_like(scale))


def _asymmetric_on_a2(v: Array, levels: _Levels) -> _Scaled:
    highest = _maximum(v, -1)
    step = (highest - _minimum(v, -1)) / levels.span
    scale = np.where(step > _TINY, step, _TINY)
    offset = levels.top - highest / scale
    return _Scaled(v * (ONE / scale) + offset, scale, offset)


def _scale_on_early_chips(x: Array, symmetric: bool) -> _Scaled:
    """These chips work on the elements in float16, and never smooth."""
    if symmetric or x.shape[-1] > _LONGEST_EARLY_ASYMMETRIC_ROW:
        peak = _peak(x, -1)
        multiplier = np.where(peak <= _TINY, np.float32(0), np.float32(127) / peak)
        scale = peak * (ONE / np.float32(127))
        offset = np.zeros_like(scale)
        values = _half(x * _half(multiplier))
    else:
        highest, lowest = _maximum(x, -1), _minimum(x, -1)
        spread = highest - lowest
        multiplier = np.where(spread <= _TINY, np.float32(0), np.float32(255) / spread)
        scale = spread / np.float32(255)
        offset = (-(highest + lowest) * multiplier) * np.float32(0.5)
        values = _half(_half(x * _half(multiplier)) + _half(offset))
    return _Scaled(round_to_integers(values, -128, 127, "round"), scale, offset)


def _half(values: Array) -> Array:
    return through(np.clip(values, -65504, 65504), "float16")
