"""Each chip's way from a row's extremes to its scale, and from values to codes."""

import dataclasses
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.numerics import exact, packing, variation
from jax_ascend.numerics.codecs import INTEGERS, nearest_integer
from jax_ascend.numerics.reductions import larger_magnitude
from jax_ascend.numerics.xla_hints import branch_per_row, opaque

_TINY = np.float32(1e-12)
_FLOAT16_MAX = 65504.0


class Factors(NamedTuple):
    """What the statistics of one row, channel or tensor give."""

    scale: jax.Array
    offset: jax.Array | None
    step: jax.Array  # What each element is divided or multiplied by.


class Scaling(Protocol):
    def factors(self, high: jax.Array, low: jax.Array) -> Factors: ...
    def encode(self, values: jax.Array, factors: Factors) -> jax.Array: ...


@dataclasses.dataclass(frozen=True)
class Target:
    """The type to quantise to, and the value that the largest element maps to."""

    dtype: str
    top: float
    symmetric: bool = True

    @property
    def width(self) -> float:
        return 2 * self.top + (self.dtype in INTEGERS)


def _reciprocal(constant: float) -> np.float32:
    return np.float32(1) / np.float32(constant)


@dataclasses.dataclass(frozen=True)
class Dividing:
    """ascend950: elements are divided by the scale, which has no floor."""

    target: Target

    def factors(self, high: jax.Array, low: jax.Array) -> Factors:
        if self.target.symmetric:
            scale = exact.multiply(larger_magnitude(high, low), _reciprocal(self.target.top))
            return Factors(scale, None, scale)
        scale = exact.multiply(exact.subtract(high, low), _reciprocal(self.target.width))
        return Factors(scale, exact.subtract(self.target.top, exact.divide(high, scale)), scale)

    def encode(self, values: jax.Array, factors: Factors) -> jax.Array:
        dtype, step = self.target.dtype, factors.step
        if factors.offset is not None:
            return packing.cast(exact.add(exact.divide(values, step), factors.offset), dtype)
        if dtype not in INTEGERS or step.shape != (len(values), 1) or variation.skips_last_cast():
            return packing.cast(exact.divide(values, step), dtype)

        def codes(keeps_subnormals: bool) -> jax.Array:
            if keeps_subnormals:
                return packing.cast(exact.divide(opaque(values), step), dtype)
            return packing.pack(nearest_integer(exact.divide(values, step)), dtype)

        # Under its own finite, non-zero scale, a row has nothing to saturate and no NaN.
        return branch_per_row(~((step > 0) & (step < np.inf))[:, 0], codes)


@dataclasses.dataclass(frozen=True)
class Multiplying:
    """A2 and A3: elements are multiplied. Some kernels report the multiplier's inverse as scale."""

    target: Target
    inverts_multiplier: bool

    def factors(self, high: jax.Array, low: jax.Array) -> Factors:
        top = self.target.top
        if self.target.symmetric:
            peak = larger_magnitude(high, low)
            step = exact.divide(top, peak)
            if self.inverts_multiplier:
                return Factors(exact.divide(1, step), None, step)
            return Factors(exact.multiply(peak, _reciprocal(top)), None, step)
        spread = exact.divide(exact.subtract(high, low), self.target.width)
        scale = jnp.where(spread > _TINY, spread, _TINY)
        offset = exact.subtract(top, exact.divide(high, scale))
        return Factors(scale, offset, exact.divide(1, scale))

    def encode(self, values: jax.Array, factors: Factors) -> jax.Array:
        if factors.offset is None:
            scaled = exact.multiply(values, factors.step)
        else:
            scaled = exact.multiply_add(values, factors.step, factors.offset)
        return packing.cast(scaled, self.target.dtype)


@dataclasses.dataclass(frozen=True)
class HalfPrecision:
    """ascend310p and ascend910: elements are scaled in float16, and ties go away from zero."""

    target: Target

    def factors(self, high: jax.Array, low: jax.Array) -> Factors:
        def multiplier(span: jax.Array, codes: float) -> jax.Array:
            return jnp.where(span <= _TINY, 0, exact.divide(codes, span))

        top, width = self.target.top, self.target.width
        if self.target.symmetric:
            peak = larger_magnitude(high, low)
            return Factors(exact.multiply(peak, _reciprocal(top)), None, multiplier(peak, top))
        spread = exact.subtract(high, low)
        step = multiplier(spread, width)
        offset = exact.multiply(exact.multiply(-exact.add(high, low), step), 0.5)
        return Factors(exact.divide(spread, width), offset, step)

    def encode(self, values: jax.Array, factors: Factors) -> jax.Array:
        def half(x: jax.Array) -> jax.Array:
            return exact.round_to(jnp.clip(x, -_FLOAT16_MAX, _FLOAT16_MAX), jnp.float16)

        scaled = half(exact.multiply(values, half(factors.step)))
        if factors.offset is not None:
            scaled = half(exact.add(scaled, half(factors.offset)))
        return packing.cast(scaled, "int8", "round")
