"""Each chip's way from a row's statistics to its scale, and from its values to codes.

The ways are all the same in exact arithmetic, and differ in the last bit in float32.
"""

import abc
import dataclasses
import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.numerics import exact, mistakes, packing, reductions
from jax_ascend.numerics.bits import choose
from jax_ascend.numerics.codecs import CODECS, INTEGERS
from jax_ascend.numerics.variation import Alternative

ScaleFormula = Literal["a / Q", "a * (1 / Q)", "1 / (Q / a)"]
CodeFormula = Literal["x / scale", "x * (1 / scale)", "x * (Q / a)", "x * ((1 / a) * Q)"]
Quantized = tuple[jax.Array, jax.Array, jax.Array | None]  # Codes, scale, and any offset.

_SCALE_FLOOR = 1e-12
_FLOAT16_MAX = 65504.0


class Factors(NamedTuple):
    """What the statistics of one row, block, channel or tensor give."""

    scale: jax.Array
    step: jax.Array  # What each element is divided or multiplied by.
    offset: jax.Array | None = None

    def results(self) -> tuple[jax.Array, jax.Array | None]:
        return jax.tree.map(lambda x: exact.narrow(x, jnp.float32), (self.scale, self.offset))


@dataclasses.dataclass(frozen=True)
class Target:
    """The type to quantise to, and the value that the largest element maps to."""

    dtype: str
    top: float

    @classmethod
    def filling(cls, dtype: str) -> "Target":
        return cls(dtype, CODECS[dtype].max_value)

    @property
    def width(self) -> float:
        """The distance from the lowest code to the highest."""
        return 2 * self.top + (self.dtype in INTEGERS)


@dataclasses.dataclass(frozen=True)
class Scaling(abc.ABC):
    target: Target

    @property
    def is_symmetric(self) -> bool:
        return False

    def measure(self, x: jax.Array, axes: reductions.Axes = -1) -> tuple[jax.Array, ...]:
        """The largest magnitude, or else the maximum and the minimum."""
        return (reductions.peak(x, axes),) if self.is_symmetric else reductions.extremes(x, axes)

    @abc.abstractmethod
    def factors(self, *measured: jax.Array) -> Factors: ...

    @abc.abstractmethod
    def encode(self, x: jax.Array, factors: Factors) -> jax.Array:
        """The stored codes of floats, under their own `factors`."""

    def quantize(self, row: jax.Array) -> Quantized:
        factors = self.factors(*self.measure(row))
        return self.encode(row, factors), *factors.results()


@dataclasses.dataclass(frozen=True)
class PeakScaling(Scaling):
    """Symmetric. Below, `a` is the largest magnitude and `Q` the target's top.

    Attributes:
      scale: the formula of the scale.
      codes: the formula of what is cast to the target.
      flushes: whether divisions take subnormals for zero.
      through_float16: whether the value to cast is first rounded to float16.
      round_mode: of the cast. None is the usual one of the type.
      other_scales: by CANN release, the formula of the scale, where that is known to differ.
    """

    scale: ScaleFormula
    codes: CodeFormula
    _: dataclasses.KW_ONLY
    flushes: bool
    through_float16: bool = False
    round_mode: str | None = None
    other_scales: tuple[tuple[str, ScaleFormula], ...] = ()

    @property
    def is_symmetric(self) -> bool:
        return True

    def factors(self, *measured: jax.Array) -> Factors:
        (a,), top = measured, self.target.top
        scale = self._scale(self.scale, a)
        for release, formula in self.other_scales:
            spelled = formula.replace("Q", f"{top:g}").replace("a", "max")
            text = f"the scale computed as `{spelled}`, as by CANN {release}, which is no fault"
            earlier = Alternative(f"cann={release}", text)
            scale = earlier.choose(scale, functools.partial(self._scale, formula, a))
        match self.codes:
            case "x / scale":
                step = scale
            case "x * (1 / scale)":
                step = self._divide(1, scale)
            case "x * (Q / a)":
                step = self._divide(top, a)
            case "x * ((1 / a) * Q)":
                step = exact.multiply(self._divide(1, a), top)
        return Factors(scale, step)

    def encode(self, x: jax.Array, factors: Factors) -> jax.Array:
        if self.codes != "x / scale":
            scaled = exact.multiply(x, factors.step)
        elif self.flushes:  # A subnormal quotient has the code of zero, flushed or not.
            scaled = exact.divide(exact.flush(x), exact.flush(factors.step))
        else:
            scaled = exact.divide(x, factors.step)
        return self._cast(mistakes.SCALED(scaled, jnp.float16, self.through_float16))

    def _scale(self, formula: ScaleFormula, a: jax.Array) -> jax.Array:
        match formula:
            case "a / Q":
                return self._divide(a, self.target.top)
            case "a * (1 / Q)":
                return exact.multiply(a, _reciprocal(self.target.top))
            case "1 / (Q / a)":
                return self._divide(1, self._divide(self.target.top, a))

    def _divide(self, a: jax.Array | float, b: jax.Array | float) -> jax.Array:
        return exact.divide(a, b, self.flushes)

    def _cast(self, scaled: jax.Array) -> jax.Array:
        return packing.cast(scaled, self.target.dtype, self.round_mode)


class DividingRange(Scaling):
    """Asymmetric on ascend950: elements are divided by the scale, which has no floor."""

    def factors(self, *measured: jax.Array) -> Factors:
        high, low = measured
        scale = exact.multiply(exact.subtract(high, low), _reciprocal(self.target.width))
        offset = exact.subtract(self.target.top, exact.divide(high, scale, flushes=True))
        return Factors(scale, scale, offset)

    def encode(self, x: jax.Array, factors: Factors) -> jax.Array:
        scaled = exact.divide(x, factors.step, flushes=True)
        return packing.cast(exact.scale_and_shift(scaled, None, factors.offset), self.target.dtype)


class MultiplyingRange(Scaling):
    """Asymmetric on A2 and A3: elements are multiplied by the reciprocal of the scale."""

    def factors(self, *measured: jax.Array) -> Factors:
        high, low = measured
        spread = exact.divide(exact.subtract(high, low), self.target.width)
        scale = jnp.where(spread > _SCALE_FLOOR, spread, _SCALE_FLOOR)
        offset = exact.subtract(self.target.top, exact.divide(high, scale))
        return Factors(scale, exact.divide(1, scale), offset)

    def encode(self, x: jax.Array, factors: Factors) -> jax.Array:
        scaled = exact.scale_and_shift(x, factors.step, factors.offset)
        return packing.cast(scaled, self.target.dtype)


@dataclasses.dataclass(frozen=True)
class HalfPrecision(Scaling):
    """ascend310p and ascend910: elements are scaled in float16, and ties go away from zero."""

    has_offset: bool

    @property
    def is_symmetric(self) -> bool:
        return not self.has_offset

    def factors(self, *measured: jax.Array) -> Factors:
        def multiplier(span: jax.Array, codes: float) -> jax.Array:
            return choose(span <= _SCALE_FLOOR, jnp.float32(0), exact.divide(codes, span))

        top, width = self.target.top, self.target.width
        if self.is_symmetric:
            (peak,) = measured
            return Factors(exact.multiply(peak, _reciprocal(top)), multiplier(peak, top))
        high, low = measured
        spread = exact.subtract(high, low)
        step = multiplier(spread, width)
        offset = exact.multiply(exact.multiply(-exact.add(high, low), step), 0.5)
        return Factors(exact.divide(spread, width), step, offset)

    def encode(self, x: jax.Array, factors: Factors) -> jax.Array:
        def half(x: jax.Array) -> jax.Array:
            return exact.round_to(exact.clip(x, -_FLOAT16_MAX, _FLOAT16_MAX), jnp.float16)

        scaled = half(exact.multiply(x, half(factors.step)))
        if factors.offset is not None:
            scaled = half(exact.add(scaled, half(factors.offset)))
        return packing.cast(scaled, "int8", "round")


def _reciprocal(constant: float) -> np.float32:
    return np.float32(1) / np.float32(constant)
