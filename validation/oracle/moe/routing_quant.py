"""The quantisers inside `moe_init_routing_v2`, by its `quant_mode`."""

import math

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.codecs import encode, largest_value, pack, round_to_integers, store
from validation.oracle.dtypes import Array, numpy_dtype
from validation.oracle.floats import ONE, f32
from validation.oracle.quant.mx import dynamic_mx_quant
from validation.oracle.steps import block_peaks, divide, per_element, plus, row_peaks, times

_E5M2_MODES = (2, 4, 11, 14, 16)
_MX_BLOCK, _FP8_BLOCK = 32, 128


def quantised_rows(
    rows: Array, mode: int, scale: Array | None, offset: Array | None, soc: str
) -> tuple[Array, Array | None]:
    """The codes, and the scales if the mode has any."""
    v = f32(rows)
    fp8 = "float8_e5m2" if mode in _E5M2_MODES else "float8_e4m3fn"
    match mode:
        case 0:
            return store(plus(times(v, scale), offset), "int8"), None
        case 1:
            return _int8(times(v, scale), soc)
        case 2 | 3:
            return _mxfp8(v, fp8, least_peak_bits=0)
        case 16 | 17:
            return _mxfp8(v, fp8, least_peak_bits=0x38D2)
        case 4 | 5:
            return _fp8_with_power_of_two_scales(v, fp8, 0, soc)
        case 14 | 15:
            return _fp8_with_power_of_two_scales(v, fp8, 1e-4, soc)
        case 6:
            return store(v, "hifloat8"), None
        case 7:
            return store(times(v, scale), "hifloat8"), None
        case 8:
            s = divide(row_peaks(v), largest_value("hifloat8"), soc)
            return store(divide(v, s, soc), "hifloat8"), s[:, 0]
        case 9:
            return dynamic_mx_quant(rows)
        case 11 | 12:
            return _fp8_with_paired_scales(v, fp8, soc)
        case 13:
            return _int4(times(v, scale), soc)
    raise ValueError(f"The oracle knows no `quant_mode` {mode}.")


def _int8(v: Array, soc: str) -> tuple[Array, Array]:
    top = largest_value("int8")
    is_950 = generation(soc) == "950"
    s = row_peaks(v) * (ONE / top) if is_950 else divide(row_peaks(v), top, soc)
    ties = "round" if is_950 else "rint"
    return round_to_integers(divide(v, s, soc), -128, 127, ties).astype(np.int8), s[:, 0]


def _int4(v: Array, soc: str) -> tuple[Array, Array]:
    peak, top = row_peaks(v), largest_value("int4")
    codes = encode(v * divide(top, peak, soc), "int4")
    return codes[:, 0::2] | (codes[:, 1::2] << 4), peak[:, 0] * (ONE / top)


def _mxfp8(v: Array, name: str, least_peak_bits: int) -> tuple[Array, Array]:
    bfloat16_bits = (block_peaks(v, _MX_BLOCK).view(np.int32) >> 16) & 0x7FFF
    bfloat16_bits = np.maximum(bfloat16_bits, least_peak_bits)
    exponent, fraction = np.divmod(bfloat16_bits, 128)
    largest_exponent = math.floor(math.log2(largest_value(name)))
    scales = np.select(
        [exponent == 255, bfloat16_bits == 0, exponent <= largest_exponent],
        [255, 0, 1],
        exponent - largest_exponent + (1 + fraction / 128 > 1.75),
    )
    spread = per_element(scales, _MX_BLOCK, v.shape[-1])
    codes = encode(v * np.ldexp(ONE, 127 - spread), name)
    codes[spread == 255] = 0
    return pack(codes, name), _even_width(scales).astype("u1").view(numpy_dtype("float8_e8m0fnu"))


def _fp8_with_power_of_two_scales(
    v: Array, name: str, least_peak: float, soc: str
) -> tuple[Array, Array]:
    peak = np.maximum(block_peaks(v, _FP8_BLOCK), np.float32(least_peak))
    ratio = divide(peak, largest_value(name), soc)
    s = f32(2.0 ** np.ceil(np.log2(ratio.astype(np.float64))))
    return _fp8_codes(v, s, name, soc), s


def _fp8_with_paired_scales(v: Array, name: str, soc: str) -> tuple[Array, Array]:
    peak = block_peaks(v, _FP8_BLOCK)
    s = np.where(np.isfinite(peak), divide(peak, largest_value(name), soc), np.float32("nan"))
    paired = _even_width(s)
    return _fp8_codes(v, s, name, soc), paired.reshape(len(v), paired.shape[-1] // 2, 2)


def _fp8_codes(v: Array, scales: Array, name: str, soc: str) -> Array:
    return store(divide(v, per_element(scales, _FP8_BLOCK, v.shape[-1]), soc), name)


def _even_width(scales: Array) -> Array:
    return np.pad(scales, [(0, 0), (0, scales.shape[-1] % 2)])
