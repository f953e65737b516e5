"""The SwiGLU gates, alone and before a quantiser. Rows past the last group are zero."""

import math
from typing import NamedTuple

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.codecs import largest_value, store
from validation.oracle.dtypes import Array, DtypeArgument, dtype_name
from validation.oracle.floats import ONE, f32, quiet, round_to
from validation.oracle.groups import group_of_each_row
from validation.oracle.quant.mx import dynamic_mx_quant
from validation.oracle.steps import divide, exponential, plus, row_peaks, times

_PLAIN, _CLIPPED_INTERLEAVED, _CLIPPED_HALVES = range(3)


class _Clipping(NamedTuple):
    limit: float
    alpha: float
    bias: float


def sigmoid(x: Array, soc: str) -> Array:
    return divide(ONE, ONE + exponential(-x, soc), soc)


def plain_gate(a: Array, b: Array, soc: str) -> Array:
    return divide(a, ONE + exponential(-a, soc), soc) * b


@quiet
def fast_gelu(input: Array, *, soc: str = "ascend950") -> Array:
    x = f32(input)
    gated = divide(x, ONE + exponential(x * np.float32(-1.702), soc), soc)
    return round_to(gated, input.dtype.name)


def _clipped_gate(a: Array, b: Array, clipping: _Clipping, soc: str) -> Array:
    limit, alpha, bias = f32(clipping)
    a = np.minimum(a, limit)
    b = np.maximum(np.minimum(b, limit), -limit)
    return divide(a, ONE + exponential(a * -alpha, soc), soc) * (b + bias)


def _gated(rows: Array, mode: int, activate_left: bool, clipping: _Clipping, soc: str) -> Array:
    if mode == _CLIPPED_INTERLEAVED:
        return _clipped_gate(rows[:, 0::2], rows[:, 1::2], clipping, soc)
    left, right = np.split(rows, 2, axis=-1)
    a, b = (left, right) if activate_left else (right, left)
    return plain_gate(a, b, soc) if mode == _PLAIN else _clipped_gate(a, b, clipping, soc)


def _as_rows(x: Array, first_axis: int = -1) -> Array:
    return x.reshape(math.prod(x.shape[:first_axis]), math.prod(x.shape[first_axis:]))


@quiet
def swiglu(input: Array, dim: int = -1, *, soc: str = "ascend950") -> Array:
    a, b = np.split(f32(input), 2, axis=dim)
    if input.dtype.name == "float32":
        return (sigmoid(a, soc) * a) * b
    return round_to(plain_gate(a, b, soc), input.dtype.name)


@quiet
def clipped_swiglu(
    x: Array,
    *,
    group_index: Array | None = None,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
    soc: str = "ascend950",
) -> Array:
    mode = _CLIPPED_INTERLEAVED if interleaved else _CLIPPED_HALVES
    z = _gated(_as_rows(f32(x), dim), mode, True, _Clipping(limit, alpha, bias), soc)
    z[group_of_each_row(group_index, len(z)) < 0] = 0
    shape = list(x.shape)
    shape[dim] //= 2
    return round_to(z, x.dtype.name).reshape(shape)


@quiet
def swiglu_mx_quant(
    x: Array,
    *,
    group_index: Array | None = None,
    activate_dim: int = -1,
    activate_left: bool = False,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
    group_mode: int = 0,
    axis: int = -1,
    dst_type: DtypeArgument = 296,
    round_mode: str = "rint",
    scale_alg: int = 0,
    max_dtype_value: float = 0,
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    """Returns `(y, mxscale)`."""
    if {activate_dim % x.ndim, axis % x.ndim} != {x.ndim - 1}:
        raise NotImplementedError("The oracle gates and quantises along the last axis only.")
    clipping = _Clipping(clamp_limit, glu_alpha, glu_bias)
    z = _gated(_as_rows(f32(x)), swiglu_mode, activate_left, clipping, soc)
    z[group_of_each_row(group_index, len(z)) < 0] = 0
    z = round_to(z, x.dtype.name).reshape(*x.shape[:-1], z.shape[-1])
    return dynamic_mx_quant(
        z, round_mode=round_mode, dst_type=dst_type, scale_alg=min(scale_alg, 1)
    )


@quiet
def dequant_swiglu_quant(
    x: Array,
    *,
    weight_scale: Array | None = None,
    activation_scale: Array | None = None,
    bias: Array | None = None,
    quant_scale: Array | None = None,
    quant_offset: Array | None = None,
    group_index: Array | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: DtypeArgument = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    """Returns `(y, scale)`. With `quant_mode` 0 the scale is zeros."""
    if generation(soc) == "950":
        name = dtype_name(dst_type, "int8")
        honours_mode = any(each is not None for each in (dst_type, round_mode, activate_dim))
    else:
        name, honours_mode = "int8", group_index is not None

    rows = _as_rows(x)
    groups = group_of_each_row(group_index, len(rows))
    group_count = 1 if group_index is None else len(group_index)

    def per_row(tensor: Array | None) -> Array | None:
        return None if tensor is None else tensor.reshape(group_count, -1)[groups]

    if x.dtype.name == "int32":
        rows = _dequantised(rows, per_row(weight_scale), activation_scale, per_row(bias))
    mode = swiglu_mode if honours_mode else _PLAIN
    z = _gated(f32(rows), mode, activate_left, _Clipping(clamp_limit, glu_alpha, glu_bias), soc)
    if quant_mode == 0:
        scaled = plus(_divided(z, per_row(quant_scale), soc), per_row(quant_offset))
        scale = np.zeros((len(z), 1), np.float32)
    else:
        smoothed = times(z, per_row(quant_scale))
        scaled, scale = _scaled_per_row(smoothed, name, group_index is not None, soc)

    scaled[groups < 0], scale[groups < 0] = 0, 0
    y = store(scaled, name)
    return y.reshape(*x.shape[:-1], y.shape[-1]), scale.reshape(x.shape[:-1])


def _dequantised(
    rows: Array, weight_scale: Array | None, activation_scale: Array | None, bias: Array | None
) -> Array:
    if bias is not None and bias.dtype.name == "int32":
        rows, bias = rows + bias, None
    per_row = None if activation_scale is None else activation_scale.reshape(len(rows), 1)
    return plus(times(times(f32(rows), weight_scale), per_row), bias)


def _divided(z: Array, scale: Array | None, soc: str) -> Array:
    if scale is None:
        return z
    if generation(soc) == "a2" and scale.shape[-1] == 1:
        return z * (ONE / scale)
    return divide(z, scale, soc)


def _scaled_per_row(u: Array, name: str, has_groups: bool, soc: str) -> tuple[Array, Array]:
    peak, top = row_peaks(u), largest_value(name)
    if generation(soc) == "a2" and not has_groups:
        scale = peak / top
        return u * (ONE / scale), scale
    scale = peak * (ONE / top) if generation(soc) == "a2" else divide(peak, top, soc)
    return divide(u, scale, soc), scale
