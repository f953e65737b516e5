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
    top_half,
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
        return self._from_copies(x, next(fresh_copies(x)))

    def fused(
        self,
        operands: Sequence[Any],
        produce: Callable[..., jax.Array],
        dtype: np.dtype,
        may_underflow: jax.Array | None = None,
    ) -> tuple[jax.Array, jax.Array]:
        """Quantises `produce(keeps_subnormals, *operands)`, rounded to `dtype`.

        `produce` works element by element. If `may_underflow` is given, `keeps_subnormals` is set
        in those rows, and the other rows must have no NaN. A CPU stores the rounded values once,
        and other platforms store nothing.
        """

        def values(operands: Sequence[Any]) -> jax.Array:
            def rounded(keeps_subnormals: bool) -> jax.Array:
                x = produce(keeps_subnormals, *operands)
                may_be_nan = keeps_subnormals or may_underflow is None
                return x if x.dtype == dtype else exact.narrow(x, dtype, may_be_nan)

            if may_underflow is None:
                return materialised(rounded(False))
            return branch_per_row(may_underflow, rounded)

        return self._from_copies(*for_two_passes(values, operands))

    def _from_copies(self, x: jax.Array, x_again: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Takes the scales from `x`, and the elements from the equal array `x_again`."""
        chex.assert_equal_shape([x, x_again])
        chex.assert_type([x, x_again], float)
        _, length, *inner = x.shape
        words = to_bits(x)  # Slicing bfloat16 itself would convert it to float32 and back.
        peaks = jnp.concatenate(
            [
                peak(grouped(from_bits(words[:, start:stop], x.dtype), size), 2)
                for start, stop, size in equal_runs(length, self.block_size)
            ],
            axis=1,
        )
        scales = materialised(self.rule.codes(peaks))
        # Zeros get the same codes under any usual scale, so padding needs no special treatment.
        usual_scales = materialised(jnp.where(to_bits(peaks) == 0, np.uint8(BIAS), scales))

        def codes(is_general: bool) -> jax.Array:
            run, run_scales = scale_runs(
                scales if is_general else usual_scales, length, self.block_size
            )
            runs = grouped(x_again, run)

            def by_runs() -> jax.Array:
                return self._encode(runs, run_scales, is_general)

            def by_elements() -> jax.Array:
                """A GPU would store the values, if it had to reshape them on their way here."""
                spread = jnp.broadcast_to(run_scales, runs.shape).reshape(x.shape)
                return self._encode(x_again, spread, is_general).reshape(runs.shape)

            return by_platform(by_runs, by_elements) if is_general else by_runs()

        def packed(codes: jax.Array) -> jax.Array:
            return packing.pack(codes, self.dtype).reshape(*x.shape[:-1], -1)

        is_rare = has_unusual_scale(usual_scales)
        if variation.skips_last_cast():
            y = codes(True).reshape(x.shape)
        elif inner:  # If there is a single row, XLA cannot fuse the packing into the branch.
            y = packed(branch_per_row(is_rare, codes))
        else:
            y = branch_per_row(is_rare, lambda is_general: packed(codes(is_general)))
        return y, pair_scales(scales, 1)

    def _encode(self, x: jax.Array, scales: jax.Array, is_general: bool) -> jax.Array:
        """Handles the scales that `has_unusual_scale` finds only if `is_general` is set."""
        words = to_bits(x if x.dtype == jnp.bfloat16 else exact.widen(x))
        scales, places = scales.astype(words.dtype), fraction_bits_of(words)
        magnitude, sign = words & np.iinfo(words.dtype).max, words
        # Scaling is an addition to the exponent field, which flushes nothing.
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
        sign = (sign >> 8 * words.dtype.itemsize - 16).astype(jnp.int16)
        return MX_ELEMENTS[self.dtype].encode_parts(top_half(scaled), sign, self.round_mode)


def _largest_to_underflow(scales: jax.Array) -> jax.Array:
    """The bits of the largest magnitude that the chip's multiplication rounds to zero."""
    places = fraction_bits_of(scales)
    field = scales - BIAS - places
    subnormal = 1 << places - 1 >> jnp.clip(-field, 0, places)
    return jnp.where(field > 0, field << places, subnormal)
