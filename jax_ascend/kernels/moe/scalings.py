"""The scale rules that only the quantisers inside `moe_init_routing_v2` have."""

import dataclasses

import jax
import jax.numpy as jnp

from jax_ascend.core.dtypes import E2M1
from jax_ascend.kernels.quant.mx_scales import ScaleRule
from jax_ascend.kernels.quant.scaling import Factors, PeakScaling
from jax_ascend.numerics import packing
from jax_ascend.numerics.bits import (
    FRACTION_BITS,
    INFINITY,
    MIN_NORMAL,
    bits_of,
    from_bits,
    to_bits,
)
from jax_ascend.numerics.codecs import INTEGERS, MX_ELEMENTS

_BFLOAT16_STEP = 1 << 16  # In float32 bits.


@dataclasses.dataclass(frozen=True)
class RoundedUpRule(ScaleRule):
    """An MX rule whose `lower_bound` also holds for a block of zeros."""

    @classmethod
    def of(cls, dtype: str, lower_bound: int) -> "RoundedUpRule":
        """The maximum is truncated to bfloat16, and a significand above 1.75 raises the scale."""
        carry = bits_of(2) - (bits_of(1.75) + _BFLOAT16_STEP)
        rebias = carry - (MX_ELEMENTS[dtype].max_exponent << FRACTION_BITS)
        return cls(rebias, _BFLOAT16_STEP, INFINITY, zero_code_clears=True, lower_bound=lower_bound)

    def codes(self, peak: jax.Array) -> jax.Array:
        return super().codes(from_bits(jnp.maximum(to_bits(peak), self.lower_bound)))


@dataclasses.dataclass(frozen=True)
class PowerOfTwoScaling(PeakScaling):
    """The largest magnitude is at least `least_peak`, and the scale is raised to a power of two."""

    least_peak: float = dataclasses.field(kw_only=True)

    def factors(self, *measured: jax.Array) -> Factors:
        (peak,) = measured
        peak = from_bits(jnp.maximum(to_bits(peak), bits_of(self.least_peak)))
        ratio = super().factors(peak).scale
        raised = from_bits((to_bits(ratio) + (MIN_NORMAL - 1)) & INFINITY)
        scale = jnp.where(ratio != ratio, ratio, raised)
        return Factors(scale, scale)


class FiniteScaling(PeakScaling):
    """An infinite scale becomes NaN."""

    def factors(self, *measured: jax.Array) -> Factors:
        scale = super().factors(*measured).scale
        scale = jnp.where(scale == jnp.inf, jnp.nan, scale)
        return Factors(scale, scale)


class NibblePairScaling(PeakScaling):
    """int4 codes go two to a uint8, as FP4 does, and not eight to an int32."""

    def _cast(self, scaled: jax.Array) -> jax.Array:
        return packing.pack(INTEGERS["int4"].encode(scaled), E2M1)
