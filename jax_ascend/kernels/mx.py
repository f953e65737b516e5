"""MX quantisation: blocks of elements along one axis share a power-of-two scale."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.kernels.mx_blocks import BLOCK_SIZE, SMALL_SCALE, grouped, is_unusual, scale_runs
from jax_ascend.kernels.mx_scales import NAN_CODE, ScaleRule, pair_scales
from jax_ascend.numerics import exact, packing, variation
from jax_ascend.numerics.bits import (
    BIAS,
    float_of,
    fraction_bits_of,
    to_bits,
    top_half,
    words_of,
)
from jax_ascend.numerics.codecs import MX_ELEMENTS
from jax_ascend.numerics.reductions import equal_runs, peak
from jax_ascend.numerics.xla_hints import branch_per_row, fresh_copies, materialised


@dataclasses.dataclass(frozen=True)
class MxQuantizer:
    """Quantises a block of rows, `[rows, length, ...]`, along axis 1."""

    dtype: str
    rule: ScaleRule
    round_mode: str
    block_size: int = BLOCK_SIZE

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the packed elements and the paired scales."""
        return self.fused([x], lambda keeps_subnormals, x: x, x.dtype)

    def fused(
        self,
        operands: Sequence[Any],
        produce: Callable[..., jax.Array],
        dtype: np.dtype,
        may_underflow: jax.Array | None = None,
    ) -> tuple[jax.Array, jax.Array]:
        """Quantises `produce(keeps_subnormals, *operands)`, rounded to `dtype`, without storing it.

        `produce` works element by element. `keeps_subnormals` is set in rows that may underflow.
        """

        def rounded(x: jax.Array, may_be_nan: bool) -> jax.Array:
            return x if x.dtype == dtype else exact.narrow(x, dtype, may_be_nan)

        _, *row_shape = jax.tree.leaves(operands)[0].shape
        length = row_shape[0]

        def peaks(start: int, stop: int, size: int) -> jax.Array:
            part = jax.tree.map(lambda operand: operand[:, start:stop], operands)
            if may_underflow is None:
                values = produce(False, *part)
            else:
                values = branch_per_row(
                    may_underflow, lambda keeps_subnormals: produce(keeps_subnormals, *part)
                )
            return peak(grouped(values, size), 2)

        parts = [peaks(*run) for run in equal_runs(length, self.block_size)]
        # Rounding keeps magnitudes in order, so the first pass rounds only the peaks.
        scales = materialised(
            self.rule.codes(exact.widen(rounded(jnp.concatenate(parts, 1), True)))
        )
        again = next(fresh_copies(operands))

        def codes(keeps_subnormals: bool) -> jax.Array:
            run, run_scales = scale_runs(scales, length, self.block_size, keeps_subnormals)
            values = rounded(produce(keeps_subnormals, *again), may_be_nan=keeps_subnormals)
            return self._encode(grouped(values, run), run_scales, keeps_subnormals)

        def packed(codes: jax.Array) -> jax.Array:
            return packing.pack(codes, self.dtype).reshape(len(codes), *row_shape[:-1], -1)

        if variation.skips_last_cast():
            return codes(True).reshape(-1, *row_shape), pair_scales(scales, 1)
        needs_care = is_unusual(scales) | (False if may_underflow is None else may_underflow)
        if len(row_shape) > 1:  # There may be one row, and then XLA fuses no packing into a branch.
            return packed(branch_per_row(needs_care, codes)), pair_scales(scales, 1)
        return branch_per_row(
            needs_care, lambda keeps_subnormals: packed(codes(keeps_subnormals))
        ), pair_scales(scales, 1)

    def _encode(self, x: jax.Array, scales: jax.Array, keeps_subnormals: bool) -> jax.Array:
        """Only the `keeps_subnormals` way handles the scales that `is_unusual` finds."""
        words = to_bits(x if x.dtype == jnp.bfloat16 else exact.widen(x))
        scales, places = scales.astype(words.dtype), fraction_bits_of(words)
        magnitude, sign = words & np.iinfo(words.dtype).max, words
        # Scaling is an addition to the exponent field, which flushes nothing.
        scaled = magnitude + (BIAS - scales << places)
        if keeps_subnormals:
            # A zero or a subnormal has just gained a leading 1. Taking it off lowers nothing else.
            one = float_of(jnp.where(scales < SMALL_SCALE, BIAS + 1 - scales << places, 0))
            scaled = jnp.maximum(scaled, 0)
            scaled = jnp.minimum(scaled, words_of(2 * float_of(scaled) - one, words))
        if self.round_mode == "floor" or variation.skips_last_cast():
            scaled = jnp.where(magnitude > _largest_to_underflow(scales), jnp.maximum(scaled, 1), 0)
        if keeps_subnormals:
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
