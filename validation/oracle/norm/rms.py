"""RMS normalisation: alone, after a residual sum, and before a per-row quantiser."""

import math
from collections.abc import Sequence

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.codecs import largest_value, store, stored_zeros
from validation.oracle.dtypes import Array, DtypeArgument, dtype_name, storage_dtype
from validation.oracle.floats import ONE, f32, flushed, quiet, round_to, through
from validation.oracle.steps import divide

# Known only roughly: it is where a float16 row outgrows the buffer of an ascend910 core.
_LONGEST_ROW_ROUNDED_TWICE = 21700
# A choice: ascend950 splits long rows, and this is the length from which its MX kernel does.
_LONGEST_UNSPLIT_ROW = 16384


@quiet
def rms_norm(
    input: Array,
    gamma: Array,
    epsilon: float = 1e-6,
    *,
    soc: str = "ascend950",
    rstd: Array | None = None,
) -> tuple[Array, Array]:
    """Returns `(y, rstd)`."""
    dtype = input.dtype.name
    x = f32(input)
    rstd = _rstd(x, gamma.ndim, epsilon, rstd, soc)
    if x.size == 0:
        return round_to(x, dtype), rstd
    normalised = x * rstd
    if soc == "ascend910" and gamma.size <= _LONGEST_ROW_ROUNDED_TWICE:
        normalised = through(normalised, dtype)
    return round_to(normalised * f32(gamma), dtype), rstd


@quiet
def gemma_rms_norm(
    input: Array,
    gamma: Array,
    epsilon: float = 1e-6,
    *,
    soc: str = "ascend950",
    rstd: Array | None = None,
) -> tuple[Array, Array]:
    return rms_norm(input, f32(gamma) + ONE, epsilon, soc=soc, rstd=rstd)


@quiet
def add_rms_norm(
    x1: Array,
    x2: Array,
    gamma: Array,
    epsilon: float = 1e-6,
    *,
    soc: str = "ascend950",
    vector_cores: int = 48,
    rstd: Array | None = None,
) -> tuple[Array, Array, Array]:
    """Returns `(y, rstd, x)`."""
    dtype = x1.dtype.name
    wide_sum = f32(x1) + f32(x2)
    x = round_to(wide_sum, dtype)
    if x.size == 0:
        return x.copy(), _rstd(wide_sum, gamma.ndim, epsilon, rstd, soc), x

    is_950 = generation(soc) == "950"
    is_a2_bfloat16 = generation(soc) == "a2" and dtype == "bfloat16"
    if is_950:
        measured, scaled = wide_sum, wide_sum
    elif is_a2_bfloat16 and gamma.size > 12288:
        measured, scaled = wide_sum, f32(x)
    elif is_a2_bfloat16 and gamma.size > 2000 and x.size // gamma.size > vector_cores:
        measured, scaled = wide_sum, wide_sum
    else:
        measured, scaled = f32(x), f32(x)

    rstd = _rstd(
        measured, gamma.ndim, epsilon, rstd, soc, is_950 and gamma.size <= _LONGEST_UNSPLIT_ROW
    )
    normalised = scaled * rstd if is_950 else through(scaled * rstd, dtype)
    return round_to(normalised * f32(gamma), dtype), rstd, x


@quiet
def add_rms_norm_dynamic_quant(
    x1: Array,
    x2: Array,
    gamma: Array,
    *,
    smooth_scale1: Array | None = None,
    smooth_scale2: Array | None = None,
    beta: Array | None = None,
    epsilon: float = 1e-6,
    output_mask: Sequence[bool] | None = None,
    y_dtype: DtypeArgument = None,
    soc: str = "ascend950",
    rstd: Array | None = None,
) -> tuple[Array, Array, Array, Array, Array]:
    """Returns `(y1, y2, x, scale1, scale2)`. A result that is switched off is a 0-d zero."""
    name = dtype_name(y_dtype, "int8")
    wide_sum = f32(x1) + f32(x2)
    if not output_mask:
        output_mask = (True, smooth_scale1 is not None and smooth_scale2 is not None)

    def result(is_on: bool, smooth_scale: Array | None) -> tuple[Array, Array]:
        if not is_on:
            return np.zeros((), storage_dtype(name)), np.zeros((), np.float32)
        if x1.size == 0:
            return stored_zeros(x1.shape, name), np.zeros(x1.shape[:-1], np.float32)
        u = (wide_sum * _rstd(wide_sum, 1, epsilon, rstd, soc, generation(soc) == "950")) * f32(
            gamma
        )
        if beta is not None:
            u = u + f32(beta)
        if smooth_scale is not None:
            u = u * f32(smooth_scale)
        return _quantise_rows(u, name, soc)

    y1, scale1 = result(output_mask[0], smooth_scale1)
    y2, scale2 = result(output_mask[1], smooth_scale2)
    return y1, y2, round_to(wide_sum, x1.dtype.name), scale1, scale2


def _quantise_rows(u: Array, name: str, soc: str) -> tuple[Array, Array]:
    peak = np.abs(u).max(axis=-1)
    if generation(soc) == "950":
        scale = peak * (ONE / largest_value(name))
        return store(divide(u, scale[..., None], soc), name), scale
    multiplier = largest_value(name) / peak
    return store(u * multiplier[..., None], name), ONE / multiplier


def padded_mean_square(x: Array, axis_count: int, epsilon: float) -> Array:
    """The mean square over the last `axis_count` axes, which keep size 1, plus `epsilon`."""
    leading, length = x.shape[:-axis_count], math.prod(x.shape[-axis_count:])
    total = (x * x).reshape(*leading, length).sum(axis=-1, keepdims=True)
    mean_square = total * (ONE / np.float32(length)) + np.float32(epsilon)
    return np.reshape(mean_square, leading + (1,) * axis_count)


def refined_root(mean_square: Array) -> Array:
    """In this order a zero row with epsilon 1e-6 gives exactly 1000, as the vendor's test wants."""
    return np.where(mean_square < 0, np.float32(np.nan), np.sqrt(ONE / mean_square))


def _rstd(
    x: Array, axis_count: int, epsilon: float, given: Array | None, soc: str, refines: bool = False
) -> Array:
    shape = x.shape[:-axis_count] + (1,) * axis_count
    if given is not None:
        return f32(given).reshape(shape)
    if x.size == 0:
        return np.zeros(shape, np.float32)  # No kernel runs, so nothing is written.
    mean_square = padded_mean_square(x, axis_count, epsilon)
    if generation(soc) == "950":
        mean_square = flushed(mean_square)
    return refined_root(mean_square) if refines else ONE / np.sqrt(mean_square)
