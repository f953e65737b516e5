"""Microscaling: blocks of narrow floats that share a power-of-two scale."""

import math

import ml_dtypes
import numpy as np

from validation.oracle.codecs import decode, encode, largest_value, load, pack
from validation.oracle.dtypes import FP4, Array, DtypeArgument, dtype_name, numpy_dtype
from validation.oracle.floats import ONE, f32, quiet, round_to, through

_NAN_SCALE = 255
_FRACTION_UNITS = 2**23


@quiet
def dynamic_mx_quant(
    input: Array,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: DtypeArgument = 296,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    """Returns `(y, mxscale)`."""
    name = dtype_name(dst_type, "float4_e2m1fn")
    axis %= input.ndim
    blocks = _paired_blocks(np.moveaxis(f32(input), axis, -1), block_size)
    peak = np.abs(blocks).max(axis=-1)

    target = np.float32(dst_type_max)
    if not scale_alg:
        scales, zero_scale_flushes = _floor_rule(peak, name), True
    elif scale_alg == 1:
        scales, zero_scale_flushes = _ceiling_rule(peak, name, max_low_bound), False
    elif target in (0, 6, 7):
        peak = _peak_seen_by_step_rule(peak, input, axis)
        scales, zero_scale_flushes = _step_rule(peak, 1.75 if target == 7 else 1.5), True
    else:
        scales, zero_scale_flushes = _ratio_rule(peak, target), False

    multiplier = np.ldexp(ONE, 127 - scales)
    if zero_scale_flushes:
        multiplier[scales == 0] = 0
    scaled = blocks * multiplier[..., None]
    if input.dtype.name == "bfloat16":
        scaled = through(scaled, "bfloat16")
    codes = encode(scaled, name, round_mode)
    codes[~np.isfinite(peak)] = 0
    scales[~np.isfinite(peak)] = _NAN_SCALE

    rows = codes.reshape(*codes.shape[:-3], math.prod(codes.shape[-3:]))[..., : input.shape[axis]]
    y = pack(np.moveaxis(rows, -1, axis), name)
    return y, np.moveaxis(scales, -2, axis).astype(np.uint8, order="C")


def _paired_blocks(rows: Array, block_size: int) -> Array:
    """Reshapes `[..., L]` to `[..., pairs, 2, block_size]`, filling up with zeros."""
    *leading, length = rows.shape
    pairs = math.ceil(length / (2 * block_size))
    padded = np.zeros((*leading, pairs * 2 * block_size), np.float32)
    padded[..., :length] = rows
    return padded.reshape(*leading, pairs, 2, block_size)


def _fields(magnitude: Array) -> tuple[Array, Array]:
    """The biased exponent and the fraction of a float32."""
    bits = magnitude.view(np.int32) & 0x7FFFFFFF
    return bits // _FRACTION_UNITS, bits % _FRACTION_UNITS


def _floor_rule(peak: Array, name: str) -> Array:
    exponent, _ = _fields(peak)
    largest_exponent = math.floor(math.log2(largest_value(name)))
    return np.maximum(exponent - largest_exponent, 0)


def _ceiling_rule(peak: Array, name: str, max_low_bound: float) -> Array:
    bounded = np.maximum(peak, np.float32(max_low_bound))
    exponent, fraction = _fields(bounded * (ONE / largest_value(name)))
    goes_up = np.where(
        exponent == 0, fraction > _FRACTION_UNITS // 2, (exponent < 254) & (fraction > 0)
    )
    return np.where(peak == 0, 0, exponent + goes_up)


def _step_rule(peak: Array, largest_significand: float) -> Array:
    exponent, fraction = _fields(peak)
    goes_up = 1 + fraction / _FRACTION_UNITS > largest_significand
    return np.where(exponent < 2, 0, exponent - 2 + goes_up)


def _ratio_rule(peak: Array, target: np.float32) -> Array:
    exponent, fraction = _fields(peak * (ONE / target))
    return np.asarray(exponent + ((exponent > 0) & (exponent < 254) & (fraction > 0)))


def _peak_seen_by_step_rule(peak: Array, x: Array, axis: int) -> Array:
    """Each kernel narrows the block maximum to bfloat16 in its own way, or not at all."""
    is_last = axis == x.ndim - 1
    is_small = x.shape[axis] < 32 and math.prod(x.shape[axis + 1 :]) <= 128
    if x.dtype.name == "float16" and not is_last and is_small:
        return peak
    if x.dtype.name == "float32" and is_last:
        return (peak.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
    return through(peak, "bfloat16")


@quiet
def anti_mx_quant(
    x: Array,
    mxscale: Array,
    *,
    axis: int | None = -1,
    dst_type: DtypeArgument = 15,
    src_type: DtypeArgument = 292,
    soc: str = "ascend950",
) -> Array:
    """Multiplies the scales back in. A valid `axis` is always the last."""
    source = dtype_name(src_type, "float4_e2m1fn")
    target = dtype_name(dst_type, "bfloat16")
    elements = load(x, source)
    if x.size == 0 or mxscale.size == 0:
        return np.zeros(elements.shape, numpy_dtype(target))

    # An FP4 product is formed in bfloat16, which holds it exactly wherever float32 does.
    product = elements * scale_per_element(mxscale, elements.shape[-1])
    if target == "float32" or (source in FP4 and target == "bfloat16"):
        return round_to(product, target)
    limit = np.float32(ml_dtypes.finfo(numpy_dtype(target)).max)
    y = round_to(np.where(np.isnan(product), 0, np.clip(product, -limit, limit)), target)
    if source not in FP4:
        y[y == 0] = 0  # The FP8 kernel ends with an addition, which -0 does not survive.
    return y


def scale_per_element(mxscale: Array, length: int) -> Array:
    """Spreads E8M0 codes `[..., pairs, 2]` over float32 `[..., length]`, 32 elements to each."""
    index = np.arange(length)
    return decode(mxscale, "float8_e8m0fnu")[..., index // 64, index // 32 % 2]
