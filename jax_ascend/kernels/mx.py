"""MX quantisation: blocks of elements along one axis share a power-of-two scale."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.kernels.mx_blocks import (
    BLOCK_SIZE,
    SMALL_SCALE,
    grouped,
    has_unusual_scale,
    scale_runs,
)
from jax_ascend.kernels.mx_scales import NAN_CODE, ScaleRule, pair_scales
from jax_ascend.numerics import exact, packing, variation
from jax_ascend.numerics.bits import (
    BIAS,
    float_of,
    fraction_bits_of,
    from_bits,
    to_bits,
    words_of,
)
from jax_ascend.numerics.codecs import MX_ELEMENTS
from jax_ascend.numerics.reductions import equal_runs, peak
from jax_ascend.numerics.xla_hints import (
    branch_per_row,
    by_platform,
    for_two_passes,
    fresh_copies,
    materialised,
)


@dataclasses.dataclass(frozen=True)
class MxQuantizer:
    """Quantises a block of rows, `[rows, length, ...]`, along axis 1."""

    dtype: str
    rule: ScaleRule
    round_mode: str
    block_size: int = BLOCK_SIZE

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the packed elements and the paired scales."""
        return self._of_copies(x, next(fresh_copies(x)))

    def of_costly(
        self, operands: Sequence[Any], produce: Callable[..., jax.Array], dtype: np.dtype
    ) -> tuple[jax.Array, jax.Array]:
        """Quantises the element-wise `produce(*operands)`, which a CPU stores once, in `dtype`."""

        def values(operands: Sequence[Any]) -> jax.Array:
            return materialised(exact.narrow(produce(*operands), dtype))

        return self._of_copies(*for_two_passes(values, operands))

    def fused(
        self,
        operands: Sequence[Any],
        produce: Callable[..., jax.Array],
        dtype: np.dtype,
        may_underflow: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """Quantises `produce(keeps_subnormals, *operands)`, rounded to `dtype`, without storing it.

        `produce` works element by element. `keeps_subnormals` is set in rows that `may_underflow`,
        and the other rows must have no NaN.
        """
        copies = fresh_copies(operands)
        first, again = next(copies), next(copies)

        def unrounded(columns: slice) -> jax.Array:
            part = jax.tree.map(lambda operand: _slice_bits(operand, columns), first)
            return branch_per_row(may_underflow, lambda keeps: produce(keeps, *part))

        def rounded(keeps_subnormals: bool) -> jax.Array:
            values = produce(keeps_subnormals, *again)
            return exact.widen(exact.narrow(values, dtype, may_be_nan=keeps_subnormals))

        # Rounding keeps magnitudes in order, so the first pass rounds only the peaks.
        peaks = self._peaks(unrounded, jax.tree.leaves(operands)[0].shape[1])
        return self._quantize(exact.round_to(peaks, dtype), rounded, may_underflow)

    def _of_copies(self, x: jax.Array, again: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Takes the scales from `x`, and the elements from the equal array `again`."""
        chex.assert_type(x, float)
        peaks = self._peaks(lambda columns: _slice_bits(x, columns), x.shape[1])
        return self._quantize(peaks, lambda is_general: again, may_underflow=False)

    def _peaks(self, values: Callable[[slice], jax.Array], length: int) -> jax.Array:
        runs = equal_runs(length, self.block_size)
        parts = [peak(grouped(values(slice(start, stop)), size), 2) for start, stop, size in runs]
        return jnp.concatenate(parts, 1)

    def _quantize(
        self, peaks: jax.Array, values: Callable[[bool], jax.Array], may_underflow: jax.Array | bool
    ) -> tuple[jax.Array, jax.Array]:
        scales = materialised(self.rule.codes(peaks))
        # Zeros get the same codes under any usual scale, so padding needs no special treatment.
        usual_scales = materialised(jnp.where(to_bits(peaks) == 0, np.uint8(BIAS), scales))

        def codes(is_general: bool) -> jax.Array:
            x, own_scales = values(is_general), scales if is_general else usual_scales
            run, run_scales = scale_runs(own_scales, x.shape[1], self.block_size)
            runs = grouped(x, run)

            def by_runs() -> jax.Array:
                return self._encode(runs, run_scales, is_general)

            def by_elements() -> jax.Array:
                """A GPU would store the values, if it had to reshape them on their way here."""
                spread = jnp.broadcast_to(run_scales, runs.shape).reshape(x.shape)
                return self._encode(x, spread, is_general).reshape(runs.shape)

            return by_platform(by_runs, by_elements) if is_general else by_runs()

        def merged(runs: jax.Array) -> jax.Array:
            return runs.reshape(len(runs), -1, *runs.shape[3:])

        is_rare = has_unusual_scale(usual_scales) | may_underflow
        if variation.skips_last_cast():
            y = merged(codes(True))
        elif peaks.ndim > 2:  # If there is a single row, XLA cannot fuse packing into the branch.
            y = merged(packing.pack(branch_per_row(is_rare, codes), self.dtype))
        else:
            y = branch_per_row(is_rare, lambda rare: merged(packing.pack(codes(rare), self.dtype)))
        return y, pair_scales(scales, 1)

    def _encode(self, x: jax.Array, scales: jax.Array, is_general: bool) -> jax.Array:
        """Handles the scales that `has_unusual_scale` finds only if `is_general` is set."""
        words = to_bits(x if x.dtype == jnp.bfloat16 else exact.widen(x))
        scales, places = scales.astype(words.dtype), fraction_bits_of(words)
        magnitude, sign = words & np.iinfo(words.dtype).max, words
        # Scaling adds to the exponent field, since a multiplication would flush subnormals.
        scaled = magnitude + (BIAS - scales << places)
        if is_general:
            # That addition gave zeros and subnormals a leading 1, worth `one`. The true value is
            # `2 * scaled - one`, which for a normal input is never the smaller of the two.
            one = float_of(jnp.where(scales < SMALL_SCALE, BIAS + 1 - scales << places, 0))
            scaled = jnp.maximum(scaled, 0)
            scaled = jnp.minimum(scaled, words_of(2 * float_of(scaled) - one, words))
        if self.round_mode == "floor" or variation.skips_last_cast():
            scaled = jnp.where(magnitude > _largest_to_underflow(scales), jnp.maximum(scaled, 1), 0)
        if is_general:
            is_valid = scales != NAN_CODE
            is_kept = is_valid & (scales > 0) if self.rule.zero_code_clears else is_valid
            scaled &= -is_kept.astype(words.dtype)
            sign &= -is_valid.astype(words.dtype)
        if variation.skips_last_cast():
            return float_of(scaled | sign & np.iinfo(words.dtype).min)
        return MX_ELEMENTS[self.dtype].encode_parts(scaled, sign, self.round_mode)


def _slice_bits(x: jax.Array, columns: slice) -> jax.Array:
    """XLA would slice bfloat16 itself by converting it to float32 and back."""
    return from_bits(to_bits(x)[:, columns], x.dtype)


def _largest_to_underflow(scales: jax.Array) -> jax.Array:
    """The bits of the largest magnitude that the chip's multiplication rounds to zero."""
    places = fraction_bits_of(scales)
    field = scales - BIAS - places
    subnormal = 1 << places - 1 >> jnp.clip(-field, 0, places)
    return jnp.where(field > 0, field << places, subnormal)
