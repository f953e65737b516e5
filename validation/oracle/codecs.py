"""Narrow types as tables of their values, and the packing of the 4-bit ones.

A *code* is the bit pattern of one element, held in a uint8 of its own.
"""

import math

import numpy as np
import numpy.typing as npt

from validation.oracle.dtypes import FP4, Array, storage_dtype
from validation.oracle.floats import quiet

ELEMENTS_PER_WORD = {"int4": 8, "float4_e2m1fn": 2, "float4_e1m2": 2}


def _minifloat_magnitudes(count: int, fraction_bits: int, bias: int) -> list[float]:
    magnitudes = []
    for code in range(count):
        exponent, fraction = divmod(code, 2**fraction_bits)
        significand = (1 if exponent else 0) + fraction / 2**fraction_bits
        magnitudes.append(math.ldexp(significand, max(exponent, 1) - bias))
    return magnitudes


def _hifloat8_magnitude(code: int) -> float:
    if code == 0x6F:
        return math.inf
    bits = f"{code:07b}"
    for prefix, width in (("11", 4), ("10", 3), ("01", 2), ("001", 1), ("0001", 0)):
        if bits.startswith(prefix):
            rest = bits.removeprefix(prefix)
            exponent_bits, fraction_bits = rest[:width], rest[width:]
            # The exponent is a sign, then a magnitude whose leading one is implied.
            exponent = int("1" + exponent_bits[1:], 2) if width else 0
            if exponent_bits.startswith("1"):
                exponent = -exponent
            return math.ldexp(1 + int(fraction_bits, 2) / 2 ** len(fraction_bits), exponent)
    return math.ldexp(1, code - 23) if code else 0.0


def _with_negatives(magnitudes: list[float]) -> list[float]:
    return magnitudes + [-magnitude for magnitude in magnitudes]


_HIFLOAT8 = _with_negatives([_hifloat8_magnitude(code) for code in range(128)])
_HIFLOAT8[0x80] = math.nan

_VALUES_BY_CODE = {
    name: np.array(values, np.float32)
    for name, values in {
        "int4": [*range(8), *range(-8, 0)],
        "float4_e2m1fn": _with_negatives([0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]),
        "float4_e1m2": _with_negatives([code / 4 for code in range(8)]),
        "float8_e4m3fn": _with_negatives([*_minifloat_magnitudes(127, 3, 7), math.nan]),
        "float8_e5m2": _with_negatives(
            [*_minifloat_magnitudes(124, 2, 15), math.inf, math.nan, math.nan, math.nan]
        ),
        "float8_e8m0fnu": [*(math.ldexp(1, code - 127) for code in range(255)), math.nan],
        "hifloat8": _HIFLOAT8,
    }.items()
}
NARROW_TYPES = tuple(_VALUES_BY_CODE)
_SIGNED_FLOATS = (*FP4, "float8_e4m3fn", "float8_e5m2", "hifloat8")


def finite_values(name: str) -> Array:
    """Every finite value of a narrow type once, ascending."""
    table = _VALUES_BY_CODE[name]
    return np.unique(table[np.isfinite(table)])


def largest_value(name: str) -> np.float32:
    return np.float32(127 if name == "int8" else finite_values(name)[-1])


def decode(codes: npt.ArrayLike, name: str) -> Array:
    """The float32 value of each code. An array of a float8 dtype counts as its codes."""
    array = np.asarray(codes)
    return np.asarray(_VALUES_BY_CODE[name][array.view(np.uint8) if array.itemsize == 1 else array])


@quiet
def encode(values: npt.ArrayLike, name: str, round_mode: str | None = None) -> Array:
    """Rounds each value once to a code. Overflow and Inf saturate, and NaN gives code 0.

    `round_mode` is "rint" (ties to even), "round" (ties away from zero) or "floor". The default
    is what the chip's cast does: "round" for HiFloat8 and "rint" for the rest.
    """
    round_mode = round_mode or ("round" if name == "hifloat8" else "rint")
    exact = np.asarray(values).astype(np.float64)
    if name == "int4":
        return np.asarray(round_to_integers(exact, -8, 7, round_mode) % 16, np.uint8)
    if name not in _SIGNED_FLOATS:
        raise ValueError(f"`name` is {name!r}, but must be int4, {', '.join(_SIGNED_FLOATS)}.")

    sign_bit = len(_VALUES_BY_CODE[name]) // 2
    positives = _VALUES_BY_CODE[name][:sign_bit].astype(np.float64)
    ladder_codes = np.argsort(positives)[: np.isfinite(positives).sum()].astype(np.uint8)
    ladder = positives[ladder_codes]

    is_negative = np.signbit(exact) & ~np.isnan(exact)
    magnitude = np.where(np.isnan(exact), 0, np.minimum(np.abs(exact), ladder[-1]))
    above = np.maximum(np.searchsorted(ladder, magnitude), 1)
    below = above - 1
    midpoint = (ladder[below] + ladder[above]) / 2
    if round_mode == "rint":
        is_even = ladder_codes[above] % 2 == 0
        goes_up = (magnitude > midpoint) | ((magnitude == midpoint) & is_even)
    elif round_mode == "round":
        goes_up = magnitude >= midpoint
    elif round_mode == "floor":
        goes_up = np.where(is_negative, magnitude > ladder[below], magnitude == ladder[above])
    else:
        raise ValueError(f"`round_mode` is {round_mode!r}, but must be rint, round or floor.")

    codes = ladder_codes[below + goes_up]
    if name == "hifloat8":
        is_negative = is_negative & (codes != 0)  # The code of -0 is taken by NaN.
    return np.where(is_negative, codes | np.uint8(sign_bit), codes)


def round_to_integers(values: Array, low: int, high: int, round_mode: str = "rint") -> Array:
    """Rounds to int64 within [low, high]. NaN gives 0."""
    exact = np.where(np.isnan(values), 0, np.clip(values.astype(np.float64), low, high))
    if round_mode == "rint":
        whole = np.rint(exact)
    elif round_mode == "round":
        whole = np.trunc(exact)
        whole = whole + np.sign(exact) * (np.abs(exact - whole) >= 0.5)
    elif round_mode == "floor":
        whole = np.floor(exact)
    else:
        raise ValueError(f"`round_mode` is {round_mode!r}, but must be rint, round or floor.")
    return np.asarray(whole, np.int64)


def pack(codes: npt.ArrayLike, name: str) -> Array:
    """Lays codes out as type `name` is stored: 4-bit ones share a word, the first lowest."""
    array = np.asarray(codes).astype(np.uint8, order="C")
    if name not in ELEMENTS_PER_WORD:
        return array.view(storage_dtype(name))
    count = ELEMENTS_PER_WORD[name]
    if array.shape[-1] % count:
        raise ValueError(f"A row of {array.shape[-1]} {name} codes is no multiple of {count}.")
    words = np.zeros((*array.shape[:-1], array.shape[-1] // count), f"u{count // 2}")
    for slot in range(count):
        words |= (array[..., slot::count] & 0xF).astype(words.dtype) << (4 * slot)
    return words.view(storage_dtype(name))


def unpack(storage: npt.ArrayLike, name: str) -> Array:
    """The inverse of `pack`: one code per element."""
    words = np.asarray(storage)
    if name not in ELEMENTS_PER_WORD:
        return words.view(np.uint8)
    count = ELEMENTS_PER_WORD[name]
    codes = np.zeros((*words.shape[:-1], words.shape[-1] * count), np.uint8)
    for slot in range(count):
        codes[..., slot::count] = (words >> (4 * slot)) & 0xF
    return codes


def store(values: Array, name: str) -> Array:
    """A quantiser's last step: the chip's saturating cast to `name`, in storage layout."""
    if name in ("int8", "uint8", "int32"):
        limits = np.iinfo(name)
        return round_to_integers(values, limits.min, limits.max).astype(name)
    return pack(encode(values, name), name)


def load(storage: Array, name: str) -> Array:
    """The float32 values of a stored tensor of type `name`."""
    if name == "int8":
        return storage.astype(np.float32)
    return decode(unpack(storage, name), name)


def stored_zeros(shape: tuple[int, ...], name: str) -> Array:
    """Zeroed storage for a tensor of this logical shape."""
    words = (*shape[:-1], shape[-1] // ELEMENTS_PER_WORD.get(name, 1))
    return np.zeros(words, storage_dtype(name))
