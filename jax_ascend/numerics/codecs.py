"""Narrow number formats as data, each with an `encode` and a `decode` over int32 codes.

Encoding is Ascend's saturating cast: NaN gives code 0, and infinity gives the largest value.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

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
from jax_ascend.numerics.guards import opaque

ROUND_MODES = ("rint", "round", "floor")


def _without_nan(x: jax.Array) -> jax.Array:
    """The bits of `x`, or 0. They also keep a product in `x` apart from any addition."""
    return to_bits(x) & -(x == x).astype(jnp.int32)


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
        """Adds an anchor whose last place is one step of the type, so that the processor rounds."""
        bits = _without_nan(x)
        magnitude = jnp.minimum(bits & MAGNITUDE, bits_of(self.max_value))
        if round_mode == "round":
            magnitude |= 1  # Moves a tie away from zero, and changes no other result.
        lowest = self.min_exponent + BIAS << FRACTION_BITS
        binade = jnp.maximum(magnitude & INFINITY, lowest)
        spare = FRACTION_BITS - self.fraction_bits
        # The anchor's low bits count the codes of the binades below, and the sum adds the rest.
        anchor = binade + (binade >> spare) + ((spare << FRACTION_BITS) - (lowest >> spare))
        total = from_bits(magnitude) + from_bits(anchor)
        code = to_bits(total)
        if round_mode == "floor":
            growth = to_bits(opaque(total) - from_bits(anchor)) - magnitude
            code += jnp.where(bits < 0, (growth < 0).astype(jnp.int32), -growth >> 31)
        # Clipping keeps the sign, and lets a processor go on with four times as many lanes.
        sign = jnp.clip(bits, -128, 127).astype(jnp.int8) >> 8 - self.bits & -1 << self.bits - 1
        return (code.astype(jnp.int8) | sign).astype(jnp.int32)

    def decode(self, codes: jax.Array) -> jax.Array:
        """Moves the fields into a float16, subnormals included, and then corrects the bias."""
        codes = codes.astype(jnp.int16)
        sign_bit, spare = 1 << self.bits - 1, 10 - self.fraction_bits
        half = (codes & sign_bit - 1) << spare
        rebias = 2.0 ** (self.min_exponent + 14)
        if self.bits == 8 and not self.has_infinity:  # Its last code is NaN.
            half = jnp.where(half == sign_bit - 1 << spare, 0x7E00, half)
        half |= (codes & sign_bit) << 16 - self.bits
        # XLA would move this factor onto a scale that follows, which could then overflow.
        return opaque(from_bits(half, jnp.float16).astype(jnp.float32) * rebias)


@dataclasses.dataclass(frozen=True)
class HiFloat8:
    """Huawei's tapered float: the further the exponent is from 0, the shorter the fraction."""

    bits = 8
    max_value = 32768.0
    round_modes = ("round",)

    def encode(self, x: jax.Array, round_mode: str = "round") -> jax.Array:
        # With ties going outwards, the top 16 bits decide, and narrow lanes are faster.
        bits = to_bits(x)
        top = (jnp.where(bits & MAGNITUDE > INFINITY, 0, bits) >> 16).astype(jnp.int16)
        magnitude = jnp.minimum(top & 0x7FFF, bits_of(self.max_value) >> 16)
        # Float bits are a piecewise linear logarithm, with 128 to a binade. Each range of
        # exponents below doubles the values in a binade, so this counts the steps from 1.0.
        log = magnitude - (BIAS << 7)
        stretched = log
        for low, high, extra_steps in ((-15, 16, 1), (-7, 8, 2), (-3, 4, 4)):
            stretched += extra_steps * jnp.clip(log, low << 7, high << 7)
        steps = stretched + 64 >> 7
        # Codes come in runs of 16. Below 1.0 the exponent field counts down, so its bits flip.
        above_one = steps + jnp.maximum(steps & 0x30, 8)
        run = steps + 56 >> 4
        flipped = 14 - 2 * run - (run & 2)
        below_one = 0x70 - 32 * run + ((steps + 56 & 15) ^ jnp.maximum(flipped, 8))
        code = jnp.where(steps < 0, below_one, above_one)
        code = jnp.where(run < 0, jnp.maximum(steps + 64, 1), code)
        return jnp.where(magnitude < bits_of(2.0**-23) >> 16, 0, code | (top >> 8) & 0x80)

    def decode(self, codes: jax.Array) -> jax.Array:
        return jnp.asarray(_hifloat8_values()).at[codes & 0xFF].get(mode="promise_in_bounds")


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
        bits = _without_nan(x)
        if self.bits == 32:
            return jnp.rint(from_bits(bits)).astype(jnp.int32)  # XLA's conversion saturates.
        if round_mode == "round":
            bits |= 1  # Moves a tie away from zero, and changes no other result.
        anchor = 1.5 * MIN_NORMAL  # Floats of this size are 1 apart, so adding it rounds.
        nearest = jnp.maximum(to_bits(from_bits(bits) + anchor), 0) - bits_of(anchor)
        return jnp.clip(nearest, self.min_value, self.max_value)

    def decode(self, codes: jax.Array) -> jax.Array:
        return self.extend(codes).astype(jnp.float32)

    def extend(self, codes: jax.Array) -> jax.Array:
        """The values of codes, in their own dtype, whatever their higher bits hold."""
        spare = 8 * codes.dtype.itemsize - self.bits
        return codes << spare >> spare if self.signed else codes & self.max_value


@dataclasses.dataclass(frozen=True)
class PowerOfTwo:
    """E8M0, the type of MX scales: code `s` is `2**(s - 127)`, and 255 is NaN. It has no sign."""

    bits = 8
    max_value = 2.0**127
    round_modes = ("round", "floor")

    def encode(self, x: jax.Array, round_mode: str = "round") -> jax.Array:
        """NaN and negative values give code 255, where the element types would give 0."""
        bits = to_bits(x)
        half = jnp.where(bits < MIN_NORMAL, MIN_NORMAL >> 2, MIN_NORMAL >> 1)
        rounded = jnp.minimum(bits, bits_of(self.max_value)) + (
            half if round_mode == "round" else 0
        )
        invalid = ((bits < 0) & (bits & MAGNITUDE > 0)) | (bits > INFINITY)
        return jnp.where(invalid, 255, jnp.maximum(rounded >> FRACTION_BITS, 0))

    def decode(self, codes: jax.Array) -> jax.Array:
        codes = codes.astype(jnp.int32) & 0xFF
        bits = jnp.maximum(codes << FRACTION_BITS, MIN_NORMAL >> 1)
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
