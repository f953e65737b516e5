"""Scales and weights in the form that the matrix unit reads."""

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.codecs import decode, pack, round_to_integers
from validation.oracle.dtypes import Array
from validation.oracle.floats import f32

_DROPPED_BITS = 13
_ZERO_POINT_SHIFT = 37
_SIGNED_RESULT_FLAG = 1 << 46


def is_int64_scale(scale: Array) -> bool:
    return scale.dtype.name in ("int64", "uint64")


def cut(scale: Array) -> Array:
    """The float32 that the matrix unit holds of a float or int64 scale: 10 fraction bits."""
    bits = scale.astype(np.uint32) if is_int64_scale(scale) else f32(scale).view(np.uint32)
    return (bits >> _DROPPED_BITS << _DROPPED_BITS).view(np.float32)


def zero_point(scale: Array) -> Array:
    """The signed 9-bit number inside an int64 scale."""
    field = (scale.astype(np.int64) >> _ZERO_POINT_SHIFT) % 512
    return np.where(field < 256, field, field - 512)


def trans_quant_param(
    scale: Array, offset: Array | None = None, round_mode: int = 0, *, soc: str = "ascend950"
) -> Array:
    held = _rounded(scale) if round_mode == 1 else cut(scale)
    words = held.view(np.uint32).astype(np.int64) | _SIGNED_RESULT_FLAG
    if offset is None:
        return words
    takes_offsets_shape = scale.ndim == 1 and len(scale) <= len(offset)
    fields = round_to_integers(offset.reshape(-1), -256, 255) % 512
    combined = words.reshape(-1) | (fields << _ZERO_POINT_SHIFT)
    return combined.reshape(offset.shape if takes_offsets_shape else scale.shape)


def _rounded(scale: Array) -> Array:
    """Rounds to 10 fraction bits, ties to even, and a subnormal to zero. Inf and NaN are cut."""
    bits = f32(scale).view(np.uint32)
    nearest = np.rint(bits / 2**_DROPPED_BITS).astype(np.uint32) << _DROPPED_BITS
    exponent = (bits >> 23) % 256
    sign = bits >> 31 << 31
    chosen = np.select([exponent == 0, exponent == 255], [sign, bits], nearest)
    return cut(chosen.view(np.float32))


def convert_weight_to_int4pack(
    weight: Array, inner_k_tiles: int = 0, *, soc: str = "ascend950"
) -> Array:
    if weight.ndim == 3 and generation(soc) != "950":
        weight = weight[0]
    codes = _fp4_codes(weight) if weight.dtype.name == "float32" else weight % 16
    return pack(codes, "int4").view(weight.dtype)


def _fp4_codes(weight: Array) -> Array:
    """Looks the top 10 bits up among the E2M1 values. What is not found gives code 0."""
    top_bits = weight.view(np.uint32) >> 22
    every_code = np.arange(16, dtype=np.uint8)
    code_of = np.zeros(2**10, np.uint8)
    code_of[decode(every_code, "float4_e2m1fn").view(np.uint32) >> 22] = every_code
    return code_of[top_bits]
