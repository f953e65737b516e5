"""Each chip's way from a row's extremes to its scale, and from values to codes."""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.numerics import exact, packing, subnormals, variation
from jax_ascend.numerics.bits import INFINITY, MIN_NORMAL, choose, to_bits
from jax_ascend.numerics.codecs import INTEGERS, nearest_integer
from jax_ascend.numerics.reductions import larger_magnitude
from jax_ascend.numerics.xla_hints import branch_per_row, opaque

_SCALE_FLOOR = np.float32(1e-12)
_FLOAT16_MAX = 65504.0
_HUGE_MULTIPLIER = 2.0**100  # Under a smaller one, every subnormal gets the code of zero.


class Factors(NamedTuple):
    """What the statistics of one row, channel or tensor give."""

    scale: jax.Array
    offset: jax.Array | None
    step: jax.Array  # What each element is divided or multiplied by.


class Scaling(Protocol):
    def factors(self, high: jax.Array, low: jax.Array) -> Factors:
        """From the float32 maximum and minimum of the values that share a scale."""

    def encode(self, values: jax.Array, factors: Factors) -> jax.Array:
        """The stored codes of float32 `values`, under their own `factors`, which broadcast."""


@dataclasses.dataclass(frozen=True)
class Target:
    """The type to quantise to, and the value that the largest element maps to."""

    dtype: str
    top: float
    symmetric: bool = True

    @property
    def width(self) -> float:
        """The distance from the lowest code to the highest."""
        return 2 * self.top + (self.dtype in INTEGERS)


@dataclasses.dataclass(frozen=True)
class ChipScaling(abc.ABC):
    """The `Scaling` of one chip's `dynamic_quant`."""

    target: Target

    @abc.abstractmethod
    def factors(self, high: jax.Array, low: jax.Array) -> Factors: ...

    def encode(self, values: jax.Array, factors: Factors) -> jax.Array:
        return self.encode_fused(lambda keeps_subnormals: values, factors, may_underflow=None)

    def encode_fused(
        self,
        produce: Callable[[bool], jax.Array],
        factors: Factors,
        may_underflow: jax.Array | None,
    ) -> jax.Array:
        """Encodes `produce(keeps_subnormals)`, with the flag set in rows that `may_underflow`."""
        usual = produce(False)
        chex.assert_type([usual, factors.step], jnp.float32)
        general = usual if may_underflow is None else produce(True)
        has_one_step_per_row = usual.ndim == 2 and factors.step.shape[1:] == (1,)
        is_rare = self._needs_general_codes(factors)
        if may_underflow is not None:
            is_rare = may_underflow[:, None] | (False if is_rare is None else is_rare)
        if is_rare is None or not has_one_step_per_row or variation.skips_last_cast():
            return self._codes(general, factors, is_general=True)

        def codes(is_general: bool) -> jax.Array:
            # If the two sides shared a step, XLA would store its result.
            return self._codes(opaque(general) if is_general else usual, factors, is_general)

        return branch_per_row(jnp.broadcast_to(is_rare[:, 0], len(usual)), codes)

    def _needs_general_codes(self, factors: Factors) -> jax.Array | None:
        """Where `_codes` needs `is_general`, or None if that flag makes no difference."""
        return None

    @abc.abstractmethod
    def _codes(self, values: jax.Array, factors: Factors, is_general: bool) -> jax.Array: ...


@dataclasses.dataclass(frozen=True)
class Dividing(ChipScaling):
    """ascend950: elements are divided by the scale, which has no floor.

    Its products and sums keep subnormals, and its divisions treat them as zero.
    """

    def factors(self, high: jax.Array, low: jax.Array) -> Factors:
        if self.target.symmetric:
            scale = subnormals.multiply(larger_magnitude(high, low), _reciprocal(self.target.top))
            return Factors(scale, None, scale)
        scale = subnormals.multiply(subnormals.subtract(high, low), _reciprocal(self.target.width))
        return Factors(scale, exact.subtract(self.target.top, exact.divide(high, scale)), scale)

    @property
    def _has_shortcut(self) -> bool:
        """Under their own normal scale, symmetric integers have nothing to saturate and no NaN."""
        return self.target.symmetric and self.target.dtype in INTEGERS

    def _needs_general_codes(self, factors: Factors) -> jax.Array | None:
        bits = to_bits(factors.step)
        is_zero_or_normal = (bits == 0) | ((bits >= MIN_NORMAL) & (bits < INFINITY))
        return ~is_zero_or_normal if self._has_shortcut else None

    def _codes(self, values: jax.Array, factors: Factors, is_general: bool) -> jax.Array:
        if self._has_shortcut and not is_general:
            divisor = jnp.where(factors.step == 0, 1, factors.step)  # A zero row gives zeros.
            return packing.pack(nearest_integer(exact.divide(values, divisor)), self.target.dtype)
        scaled = exact.divide(values, factors.step)
        if factors.offset is not None:
            scaled = exact.add(scaled, factors.offset)
        return packing.cast(scaled, self.target.dtype)


@dataclasses.dataclass(frozen=True)
class Multiplying(ChipScaling):
    """A2 and A3: elements are multiplied, and every step keeps subnormals.

    Attributes:
      inverts_multiplier: whether a symmetric scale is `1 / multiplier`, and not `peak * (1 / top)`.
    """

    inverts_multiplier: bool

    def factors(self, high: jax.Array, low: jax.Array) -> Factors:
        top = self.target.top
        if self.target.symmetric:
            peak = larger_magnitude(high, low)
            step = exact.divide(top, peak)  # Infinite for a subnormal peak, flushed or not.
            if self.inverts_multiplier:
                scale = subnormals.reciprocal(step)
            else:
                scale = subnormals.multiply(peak, _reciprocal(top))
            # A zero row gets code 0 either way, and a step of 0 keeps it on the usual path.
            return Factors(scale, None, choose(to_bits(peak) == 0, peak, step))
        # The floor on the scale hides every subnormal.
        spread = exact.divide(exact.subtract(high, low), self.target.width)
        scale = jnp.where(spread > _SCALE_FLOOR, spread, _SCALE_FLOOR)
        offset = exact.subtract(top, exact.divide(high, scale))
        return Factors(scale, offset, exact.divide(1, scale))

    def _needs_general_codes(self, factors: Factors) -> jax.Array | None:
        return factors.step >= _HUGE_MULTIPLIER if self.target.symmetric else None

    def _codes(self, values: jax.Array, factors: Factors, is_general: bool) -> jax.Array:
        if factors.offset is None:
            scaled = subnormals.arithmetic(is_general).multiply(values, factors.step)
        else:
            scaled = exact.multiply_add(values, factors.step, factors.offset)
        return packing.cast(scaled, self.target.dtype)


@dataclasses.dataclass(frozen=True)
class HalfPrecision(ChipScaling):
    """ascend310p and ascend910: elements are scaled in float16, and ties go away from zero."""

    def factors(self, high: jax.Array, low: jax.Array) -> Factors:
        def multiplier(span: jax.Array, codes: float) -> jax.Array:
            return jnp.where(span <= _SCALE_FLOOR, 0, exact.divide(codes, span))

        top, width = self.target.top, self.target.width
        if self.target.symmetric:
            peak = larger_magnitude(high, low)
            return Factors(exact.multiply(peak, _reciprocal(top)), None, multiplier(peak, top))
        spread = exact.subtract(high, low)
        step = multiplier(spread, width)
        offset = exact.multiply(exact.multiply(-exact.add(high, low), step), 0.5)
        return Factors(exact.divide(spread, width), offset, step)

    def _codes(self, values: jax.Array, factors: Factors, is_general: bool) -> jax.Array:
        def half(x: jax.Array) -> jax.Array:
            return exact.round_to(jnp.clip(x, -_FLOAT16_MAX, _FLOAT16_MAX), jnp.float16)

        scaled = half(exact.multiply(values, half(factors.step)))
        if factors.offset is not None:
            scaled = half(exact.add(scaled, half(factors.offset)))
        return packing.cast(scaled, "int8", "round")


def _reciprocal(constant: float) -> np.float32:
    return np.float32(1) / np.float32(constant)
