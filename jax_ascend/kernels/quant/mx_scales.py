"""The rules that give an MX block its power-of-two scale.

Each rule is written once, for one number, in NumPy. All are step functions of the block's largest
magnitude that rise once per binade. So a search finds their thresholds while tracing, and the
kernel needs only an integer addition and a shift, which is exact for subnormals as well.
"""

import bisect
import dataclasses
import functools
from collections.abc import Callable
from typing import Literal

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.numerics.bits import (
    BIAS,
    FRACTION_BITS,
    INFINITY,
    MIN_NORMAL,
    bits_of,
    from_bits,
    to_bits,
)
from jax_ascend.numerics.codecs import MX_SCALE

NAN_CODE = 255
Cut = Literal["none", "nearest", "truncate"]


@dataclasses.dataclass(frozen=True)
class ScaleRule:
    """Thresholds on the float32 bits of a block's largest magnitude."""

    rebias: int  # Adding it puts the scale's code in the exponent field.
    first_above_zero: int  # The smallest magnitude whose code is not 0.
    first_invalid: int  # The smallest magnitude whose code is NaN.
    zero_code_clears: bool  # Whether code 0 turns the block's elements into zeros.
    lower_bound: int = 0  # Smaller magnitudes, other than 0, count as this one.

    def codes(self, peak: jax.Array) -> jax.Array:
        """The uint8 E8M0 code for each block's largest magnitude."""
        chex.assert_type(peak, jnp.float32)
        bits = to_bits(peak)
        bounded = jnp.maximum(bits, self.lower_bound)
        code = jnp.maximum((bounded + self.rebias) >> FRACTION_BITS, 1)
        code = jnp.where((bits == 0) | (bounded < self.first_above_zero), 0, code)
        return jnp.where(bits >= self.first_invalid, NAN_CODE, code).astype(jnp.uint8)

    def multipliers(self, codes: jax.Array) -> jax.Array:
        """What the elements under each scale are multiplied by. NaN then gives element code 0."""
        inverse = to_bits(MX_SCALE.decode(2 * BIAS - codes.astype(jnp.int32)))
        return from_bits(jnp.where(self.zero_code_clears & (codes == 0), 0, inverse))


@functools.cache
def floor_rule(max_exponent: int) -> ScaleRule:
    """`scale_alg` 0, as in the OCP specification: the largest element may saturate."""
    return _search(lambda bits: max((bits >> FRACTION_BITS) - max_exponent, 0), True)


def ceiling_rule(max_value: float, lower_bound: float) -> ScaleRule:
    """`scale_alg` 1: the scale is rounded up, so nothing saturates."""
    rule = _ratio_rule(max_value, rounds_subnormals_up=True)
    return dataclasses.replace(rule, lower_bound=bits_of(abs(lower_bound)))


def ratio_rule(max_value: float) -> ScaleRule:
    """`scale_alg` 2 with a `dst_type_max` other than 0, 6 and 7."""
    return _ratio_rule(max_value, rounds_subnormals_up=False)


@functools.cache
def step_rule(max_value: float, cut: Cut) -> ScaleRule:
    """`scale_alg` 2 with 6 or 7, which the chip applies to the maximum as `cut` to bfloat16."""

    def code(bits: int) -> int:
        if cut == "nearest":
            bits += 0x7FFF + (bits >> 16 & 1)
        exponent, fraction = divmod(bits if cut == "none" else bits & ~0xFFFF, MIN_NORMAL)
        if exponent == NAN_CODE:
            return NAN_CODE
        return 0 if exponent < 2 else exponent - 2 + (1 + fraction / MIN_NORMAL > max_value / 4)

    return _search(code, True)


@functools.cache
def _ratio_rule(max_value: float, rounds_subnormals_up: bool) -> ScaleRule:
    reciprocal = float(np.float32(1) / np.float32(max_value))

    def code(bits: int) -> int:
        # The float64 product is exact. Subnormals are rounded by hand, in case this thread flushes.
        exponent, fraction = divmod(bits, MIN_NORMAL)
        peak = (fraction + MIN_NORMAL * (exponent > 0)) * 2.0 ** (max(exponent, 1) - 150)
        ratio = peak * reciprocal
        ratio_bits = bits_of(ratio) if ratio >= 2.0**-126 else round(ratio * 2.0**149)
        exponent, fraction = divmod(ratio_bits, MIN_NORMAL)
        if exponent == 0:
            return int(rounds_subnormals_up and fraction > MIN_NORMAL // 2)
        return exponent + (fraction > 0)

    return _search(code, False)


def _search(code: Callable[[int], int], zero_code_clears: bool) -> ScaleRule:
    def first_reaching(level: int) -> int:
        return bisect.bisect_left(range(INFINITY), level, key=code)

    rebias = (BIAS << FRACTION_BITS) - first_reaching(BIAS)
    return ScaleRule(rebias, first_reaching(1), first_reaching(NAN_CODE), zero_code_clears)


def pair_scales(flat: jax.Array, axis: int) -> jax.Array:
    """Halves `axis` into a new last axis of 2, with a 0 after an odd count."""
    count = flat.shape[axis]
    padded = jnp.pad(flat, [(0, count % 2 * (a == axis)) for a in range(flat.ndim)])
    pairs = padded.reshape(*flat.shape[:axis], (count + 1) // 2, 2, *flat.shape[axis + 1 :])
    return jnp.moveaxis(pairs, axis + 1, -1)


def flatten_scales(paired: jax.Array, axis: int) -> jax.Array:
    """Undoes `pair_scales`, but keeps the spare slot."""
    shape = paired.shape
    merged = (*shape[:axis], 2 * shape[axis], *shape[axis + 1 : -1])
    return jnp.moveaxis(paired, -1, axis + 1).reshape(merged)
