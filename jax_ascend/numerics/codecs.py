"""Narrow number formats as data, each with an `encode` and a `decode` over int32 codes.

Encoding is Ascend's saturating cast: NaN gives code 0, and infinity gives the largest value.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_ascend.core.dtypes import E1M2, E2M1, E4M3, E5M2, E8M0, HIFLOAT8
from jax_ascend.numerics.bits import (
    BIAS,
    FRACTION_BITS,
    INFINITY,
    MAGNITUDE,
    MIN_NORMAL,
    QUIET_NAN,
    bits_of,
    from_bits,
    to_bits,
)

ROUND_MODES = ("rint", "round", "floor")


@dataclasses.dataclass(frozen=True)
class Minifloat:
    """A sign, an exponent and a fraction of fixed widths, with subnormals."""

    bits: int
    fraction_bits: int
    min_exponent: int  # Of the smallest normal number.
    max_value: float
    has_infinity: bool = False
    round_modes = ROUND_MODES

    @property
    def max_exponent(self) -> int:
        return (bits_of(self.max_value) >> FRACTION_BITS) - BIAS

    def encode(self, x: jax.Array, round_mode: str = "rint") -> jax.Array:
        bits = to_bits(x)
        magnitude = bits & MAGNITUDE
        saturated = jnp.minimum(magnitude, bits_of(self.max_value))
        return jnp.where(magnitude > INFINITY, 0, self.encode_in_range(saturated, bits, round_mode))

    def encode_in_range(self, magnitude: jax.Array, sign: jax.Array, round_mode: str) -> jax.Array:
        """Encodes the float32 bits of a `magnitude` up to `max_value`, negated if `sign` < 0."""
        if round_mode == "round":
            magnitude |= 1  # Moves a tie outwards, and nothing else across a boundary.
        spare = FRACTION_BITS - self.fraction_bits
        lowest_binade = (self.min_exponent + BIAS) << FRACTION_BITS
        binade = jnp.maximum(magnitude & INFINITY, lowest_binade)
        # The last place of `anchor` is the format's step in this binade, so one addition rounds.
        anchor = binade + (spare << FRACTION_BITS)
        total = from_bits(magnitude) + from_bits(anchor)
        code = (to_bits(total) & 0xFF) + ((binade - lowest_binade) >> spare)
        if round_mode == "floor":
            nearest = to_bits(total - from_bits(anchor))
            outwards, inwards = (
                (sign < 0) & (nearest < magnitude),
                (sign >= 0) & (nearest > magnitude),
            )
            code += outwards.astype(jnp.int32) - inwards.astype(jnp.int32)
        return code | (sign >> 32 - self.bits) & 1 << self.bits - 1

    def decode(self, codes: jax.Array) -> jax.Array:
        sign_bit = 1 << self.bits - 1
        ordinal = codes & sign_bit - 1
        spare = FRACTION_BITS - self.fraction_bits
        rebias = (self.min_exponent + BIAS - 1) << FRACTION_BITS
        step = 2.0 ** (self.min_exponent - self.fraction_bits)
        subnormal = to_bits(ordinal.astype(jnp.float32) * step)
        magnitude = jnp.where(
            ordinal < 1 << self.fraction_bits, subnormal, (ordinal << spare) + rebias
        )
        largest = (bits_of(self.max_value) - rebias) >> spare
        if largest < sign_bit - 1:
            infinite = (ordinal == largest + 1) & self.has_infinity
            special = jnp.where(infinite, np.int32(INFINITY), np.int32(QUIET_NAN))
            magnitude = jnp.where(ordinal > largest, special, magnitude)
        return from_bits(magnitude | (codes & sign_bit) << 32 - self.bits)


@dataclasses.dataclass(frozen=True)
class HiFloat8:
    """Huawei's tapered float: the further the exponent is from 0, the shorter the fraction."""

    bits = 8
    max_value = 32768.0
    round_modes = ("round",)

    def encode(self, x: jax.Array, round_mode: str = "round") -> jax.Array:
        bits = to_bits(x)
        magnitude = jnp.minimum(bits & MAGNITUDE, bits_of(self.max_value))
        kept = self._fraction_bits(magnitude)
        rounded = magnitude + (MIN_NORMAL >> 1 + kept)
        # A carry into the next binade leaves less than half a step, so no fraction bit.
        fraction = (rounded & MIN_NORMAL - 1) >> FRACTION_BITS - kept
        exponent = (rounded >> FRACTION_BITS) - BIAS
        distance = jnp.abs(exponent)
        # Each prefix has its own run of codes, with 8, 4 or 2 to a binade.
        first = 8 * distance + 0x08
        for start, code, per_binade in ((2, 0x20, 8), (4, 0x40, 4), (8, 0x60, 2)):
            first = jnp.where(distance >= start, code + per_binade * (distance - start), first)
        first += jnp.where(exponent < 0, jnp.minimum(8 * distance, 16), 0)
        code = jnp.where(exponent < -15, jnp.maximum(exponent + 23, 1), first + fraction)
        is_zero = (magnitude < bits_of(2.0**-23)) | (bits & MAGNITUDE > INFINITY)
        return jnp.where(is_zero, 0, code | (bits >> 24) & 0x80)

    def decode(self, codes: jax.Array) -> jax.Array:
        return jnp.asarray(_hifloat8_values()).at[codes & 0xFF].get(mode="promise_in_bounds")

    @staticmethod
    def _fraction_bits(magnitude: jax.Array) -> jax.Array:
        distance = jnp.abs((magnitude >> FRACTION_BITS) - BIAS)
        return 3 - sum((distance >= start).astype(jnp.int32) for start in (4, 8, 16))


@functools.cache
def _hifloat8_values() -> np.ndarray:
    positive = [0.0, *(2.0 ** (code - 23) for code in range(1, 8))]
    for exponent_bits, fraction_bits in enumerate((3, 3, 3, 2, 1)):
        distances = range(2**exponent_bits // 2, 2**exponent_bits)
        exponents = [*distances, *(-distance for distance in distances if distance)]
        steps = 2**fraction_bits
        positive += [2.0**e * (1 + f / steps) for e in exponents for f in range(steps)]
    positive[0x6F] = np.inf
    return np.array([*positive, np.nan, *np.negative(positive[1:])], np.float32)


@dataclasses.dataclass(frozen=True)
class Integer:
    """Two's complement, or unsigned."""

    bits: int
    signed: bool = True
    round_modes = ("rint", "round")

    @property
    def max_value(self) -> int:
        return 2 ** (self.bits - self.signed) - 1

    @property
    def min_value(self) -> int:
        return -self.max_value - 1 if self.signed else 0

    def encode(self, x: jax.Array, round_mode: str = "rint") -> jax.Array:
        """The codes come sign-extended."""
        bits = to_bits(x)
        # Going through the bits also keeps a product in `x` apart from the addition below.
        bits = jnp.where(bits & MAGNITUDE > INFINITY, 0, bits)
        if self.bits == 32:
            return jnp.rint(from_bits(bits)).astype(jnp.int32)  # XLA's conversion saturates.
        anchor = 1.5 * MIN_NORMAL  # Its last place is 1.
        total = to_bits(from_bits(bits | (round_mode == "round")) + anchor)
        zero = bits_of(anchor)
        return jnp.clip(total, zero + self.min_value, zero + self.max_value) - zero

    def decode(self, codes: jax.Array) -> jax.Array:
        return self.extend(codes).astype(jnp.float32)

    def extend(self, codes: jax.Array) -> jax.Array:
        """The int32 values of codes, whatever their higher bits hold."""
        spare = 32 - self.bits
        return codes << spare >> spare if self.signed else codes & self.max_value


@dataclasses.dataclass(frozen=True)
class PowerOfTwo:
    """E8M0, the type of MX scales: code `s` is `2**(s - 127)`, and 255 is NaN. It has no sign."""

    bits = 8
    max_value = 2.0**127
    round_modes = ("round", "floor")

    def encode(self, x: jax.Array, round_mode: str = "round") -> jax.Array:
        """Unlike the element types, it has a code for what it cannot hold."""
        bits = to_bits(x)
        half = jnp.where(bits < MIN_NORMAL, MIN_NORMAL >> 2, MIN_NORMAL >> 1)
        rounded = jnp.minimum(bits, bits_of(self.max_value)) + half * (round_mode == "round")
        invalid = ((bits < 0) & (bits & MAGNITUDE > 0)) | (bits > INFINITY)
        return jnp.where(invalid, 255, jnp.maximum(rounded >> FRACTION_BITS, 0))

    def decode(self, codes: jax.Array, lift: ArrayLike = 0) -> jax.Array:
        """The values times `2**lift`."""
        codes &= 0xFF
        bits = jnp.maximum((codes + lift) << FRACTION_BITS, MIN_NORMAL >> 1)
        return from_bits(jnp.where(codes == 255, QUIET_NAN, bits))


Codec = Minifloat | HiFloat8 | Integer | PowerOfTwo

MX_ELEMENTS = {
    E2M1: Minifloat(bits=4, fraction_bits=1, min_exponent=0, max_value=6.0),
    E1M2: Minifloat(bits=4, fraction_bits=2, min_exponent=0, max_value=1.75),
    E4M3: Minifloat(bits=8, fraction_bits=3, min_exponent=-6, max_value=448.0),
    E5M2: Minifloat(
        bits=8, fraction_bits=2, min_exponent=-14, max_value=57344.0, has_infinity=True
    ),
}
MX_SCALE = PowerOfTwo()
INTEGERS = {
    "int4": Integer(4),
    "int8": Integer(8),
    "uint8": Integer(8, signed=False),
    "int32": Integer(32),
}
CODECS: dict[str, Codec] = {**MX_ELEMENTS, HIFLOAT8: HiFloat8(), E8M0: MX_SCALE, **INTEGERS}
