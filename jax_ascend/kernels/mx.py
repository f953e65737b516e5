"""MX quantisation: blocks of elements along one axis share a power-of-two scale."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.core.dtypes import FP4
from jax_ascend.kernels.mx_scales import NAN_CODE, ScaleRule, flatten_scales, pair_scales
from jax_ascend.numerics import exact, packing, subnormals
from jax_ascend.numerics.bits import (
    BIAS,
    FRACTION_BITS,
    MAGNITUDE,
    MIN_NORMAL,
    bits_of,
    from_bits,
    tied,
    to_bits,
)
from jax_ascend.numerics.codecs import MX_ELEMENTS, MX_SCALE
from jax_ascend.numerics.reductions import peak

BLOCK_SIZE = 32


def _same(x: jax.Array) -> jax.Array:
    return x


@dataclasses.dataclass(frozen=True)
class MxQuantizer:
    """Quantises a block of rows, `[rows, length, ...]`, along axis 1."""

    dtype: str
    rule: ScaleRule
    round_mode: str
    block_size: int = BLOCK_SIZE

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the packed elements and the paired scales."""
        return self.fused([x], _same, _same)

    def fused(
        self,
        operands: Sequence[jax.Array],
        produce: Callable[..., jax.Array],
        finish: Callable[[jax.Array], jax.Array],
    ) -> tuple[jax.Array, jax.Array]:
        """Quantises `finish(produce(*operands))` without ever storing it.

        Both functions work element by element. `finish` must keep magnitudes in order, so that the
        pass that finds each block's peak can apply it to the peak alone.
        """
        length = operands[0].shape[1]
        whole = length - length % self.block_size
        peaks = []
        for start, stop in ((0, whole), (whole, length)):
            if start < stop:
                part = produce(*(operand[:, start:stop] for operand in operands))
                peaks.append(peak(_grouped(part, min(self.block_size, stop - start)), 2))
        scales = self.rule.codes(exact.widen(finish(jnp.concatenate(peaks, 1))))
        run, run_scales = _runs(scales, length, self.block_size)
        values = finish(produce(*(tied(operand) for operand in operands)))
        codes = self._encode(_grouped(values, run), run_scales).reshape(values.shape)
        return packing.pack(codes, self.dtype), pair_scales(scales, 1)

    def _encode(self, x: jax.Array, scales: jax.Array) -> jax.Array:
        element = MX_ELEMENTS[self.dtype]
        bits = to_bits(exact.widen(x))
        magnitude = bits & MAGNITUDE
        # Scaling is an addition to the exponent field, which flushes nothing.
        scaled = jnp.maximum(magnitude + ((BIAS - scales) << FRACTION_BITS), 0)
        # A zero or a subnormal has just gained a leading 1. Taking that off lowers nothing else.
        # Under larger scales they round to zero either way.
        one = from_bits(jnp.where(scales < 64, (BIAS + 1 - scales) << FRACTION_BITS, 0))
        scaled = jnp.minimum(scaled, to_bits(2 * from_bits(scaled) - one))
        if self.round_mode == "floor":
            vanishes = magnitude <= _largest_to_underflow(scales, x.dtype)
            scaled = jnp.where(vanishes, 0, jnp.maximum(scaled, MIN_NORMAL))
        invalid = scales == NAN_CODE
        cleared = invalid | (scales == 0) & self.rule.zero_code_clears
        limit = jnp.where(cleared, 0, np.int32(bits_of(element.max_value)))
        sign = bits & jnp.where(invalid, 0, np.int32(-1))
        return element.encode_in_range(jnp.minimum(scaled, limit), sign, self.round_mode)


def dequantize(x: jax.Array, paired_scales: jax.Array, source: str, target: str) -> jax.Array:
    """Dequantises a block of rows, with the chip's treatment of overflow, NaN and -0."""
    elements = packing.values(x, source)
    flat = flatten_scales(to_bits(paired_scales), 1)
    run, scales = _runs(flat, elements.shape[1], BLOCK_SIZE)
    lift = jnp.where(scales < 64, np.int32(subnormals.LIFT), 0)
    lifted = _grouped(elements, run) * MX_SCALE.decode(scales, lift)
    if target == "float16" or (target == "bfloat16" and source not in FP4):
        largest = float(jnp.finfo(target).max)
        # The FP8 kernel merges its lanes by an addition, which loses the sign of a zero.
        lifted = jnp.where(lifted == lifted, jnp.clip(lifted, -largest, largest), 0)
    y = subnormals.lower(lifted, lift, jnp.dtype(target))
    if target != "float32" and source not in FP4:
        y = from_bits(jnp.where(to_bits(y) << 1 == 0, 0, to_bits(y)), y.dtype)
    return y.reshape(elements.shape)


def scale_blocks(elements: jax.Array, paired_scales: jax.Array) -> jax.Array:
    """float32 `elements` times their scales, in plain arithmetic, which flushes subnormals."""
    run, scales = _runs(flatten_scales(to_bits(paired_scales), 1), elements.shape[1], BLOCK_SIZE)
    return (_grouped(elements, run) * MX_SCALE.decode(scales)).reshape(elements.shape)


def _grouped(x: jax.Array, size: int) -> jax.Array:
    return x.reshape(x.shape[0], x.shape[1] // size, size, *x.shape[2:])


def _runs(scales: jax.Array, length: int, block_size: int) -> tuple[int, jax.Array]:
    """Equal runs that each lie in one block, and their int32 scales. A short last block thus
    needs no padding, which would cost a copy."""
    run = math.gcd(length, block_size)
    repeated = jnp.repeat(scales, block_size // run, axis=1)[:, : length // run]
    return run, lax.expand_dims(repeated.astype(jnp.int32) & 0xFF, [2])


def _largest_to_underflow(scales: jax.Array, dtype: np.dtype) -> jax.Array:
    """The bits of the largest magnitude that the chip's multiplication rounds to zero."""
    field = scales - (134 if dtype == jnp.bfloat16 else 150)
    subnormal = (MIN_NORMAL >> 1) >> jnp.clip(-field, 0, 31)
    return jnp.where(field > 0, field << FRACTION_BITS, subnormal)
