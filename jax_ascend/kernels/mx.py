"""MX quantisation: blocks of elements along one axis share a power-of-two scale."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.core.dtypes import DTYPES, FP4
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.mx_scales import NAN_CODE, ScaleRule, flatten_scales, pair_scales
from jax_ascend.numerics import exact, packing, subnormals
from jax_ascend.numerics.bits import (
    BIAS,
    float_of,
    fraction_bits_of,
    from_bits,
    to_bits,
    top_half,
    words_of,
)
from jax_ascend.numerics.codecs import MX_ELEMENTS, MX_SCALE
from jax_ascend.numerics.reductions import equal_runs, integer_extremes, peak
from jax_ascend.numerics.steering import by_row, fresh_copies, stored

BLOCK_SIZE = 32
_SMALL_SCALE = 64  # Under larger scales, subnormals play no part.


@dataclasses.dataclass(frozen=True)
class MxQuantizer:
    """Quantises a block of rows, `[rows, length, ...]`, along axis 1."""

    dtype: str
    rule: ScaleRule
    round_mode: str
    block_size: int = BLOCK_SIZE

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the packed elements and the paired scales."""
        return self.fused([x], lambda careful, x: x, x.dtype)

    def fused(
        self,
        operands: Sequence[Any],
        produce: Callable[..., jax.Array],
        dtype: np.dtype,
        is_delicate: jax.Array | None = None,
    ) -> tuple[jax.Array, jax.Array]:
        """Quantises `produce(careful, *operands)`, rounded to `dtype`, without ever storing it.

        `produce` works element by element, and `careful` is set for the rows that are delicate.
        """

        def rounded(x: jax.Array, may_be_nan: bool) -> jax.Array:
            return x if x.dtype == dtype else exact.narrow(x, dtype, may_be_nan)

        _, *row_shape = jax.tree.leaves(operands)[0].shape
        length = row_shape[0]

        def peaks(start: int, stop: int, size: int) -> jax.Array:
            part = jax.tree.map(lambda operand: operand[:, start:stop], operands)
            if is_delicate is None:
                values = produce(False, *part)
            else:
                values = by_row(is_delicate, lambda careful: produce(careful, *part))
            return peak(_grouped(values, size), 2)

        parts = [peaks(*run) for run in equal_runs(length, self.block_size)]
        # Rounding keeps magnitudes in order, so the first pass rounds only the peaks.
        scales = stored(self.rule.codes(exact.widen(rounded(jnp.concatenate(parts, 1), True))))
        again = next(fresh_copies(operands))

        def codes(careful: bool) -> jax.Array:
            run, run_scales = _runs(scales, length, self.block_size, careful)
            values = rounded(produce(careful, *again), may_be_nan=careful)
            return self._encode(_grouped(values, run), run_scales, careful)

        def packed(codes: jax.Array) -> jax.Array:
            return packing.pack(codes, self.dtype).reshape(len(codes), *row_shape[:-1], -1)

        needs_care = _is_unusual(scales) | (False if is_delicate is None else is_delicate)
        if len(row_shape) > 1:  # There may be one row, and then XLA fuses no packing into a branch.
            return packed(by_row(needs_care, codes)), pair_scales(scales, 1)
        return by_row(needs_care, lambda careful: packed(codes(careful))), pair_scales(scales, 1)

    def _encode(self, x: jax.Array, scales: jax.Array, careful: bool) -> jax.Array:
        """Only the `careful` way handles the scales that `_is_unusual` finds."""
        words = to_bits(x if x.dtype == jnp.bfloat16 else exact.widen(x))
        scales, places = scales.astype(words.dtype), fraction_bits_of(words)
        magnitude, sign = words & np.iinfo(words.dtype).max, words
        # Scaling is an addition to the exponent field, which flushes nothing.
        scaled = magnitude + (BIAS - scales << places)
        if careful:
            # A zero or a subnormal has just gained a leading 1. Taking it off lowers nothing else.
            one = float_of(jnp.where(scales < _SMALL_SCALE, BIAS + 1 - scales << places, 0))
            scaled = jnp.maximum(scaled, 0)
            scaled = jnp.minimum(scaled, words_of(2 * float_of(scaled) - one, words))
        if self.round_mode == "floor":
            scaled = jnp.where(magnitude > _largest_to_underflow(scales), jnp.maximum(scaled, 1), 0)
        if careful:
            is_valid = scales != NAN_CODE
            is_kept = is_valid & (scales > 0) if self.rule.zero_code_clears else is_valid
            scaled, sign = (
                scaled & -is_kept.astype(words.dtype),
                sign & -is_valid.astype(words.dtype),
            )
        sign = (sign >> 8 * words.dtype.itemsize - 16).astype(jnp.int16)
        return MX_ELEMENTS[self.dtype].encode_parts(top_half(scaled), sign, self.round_mode)


def dequantize(x: jax.Array, paired_scales: jax.Array, source: str, target: str) -> jax.Array:
    """Dequantises a block of rows, with the chip's treatment of overflow, NaN and -0."""
    length, dtype = x.shape[1] * DTYPES[source].per_word, jnp.dtype(target)
    flat = flatten_scales(paired_scales.view(jnp.uint8), 1)[:, : ceil_div(length, BLOCK_SIZE)]

    def values(careful: bool) -> jax.Array:
        run, scales = _runs(flat, length, BLOCK_SIZE, careful)
        elements = _grouped(packing.values(x, source), run)
        product = subnormals.arithmetic(careful).multiply(elements, MX_SCALE.decode(scales))
        if target == "bfloat16" and not careful:  # A normal product has bits to spare.
            y = from_bits(to_bits(product) >> 16, dtype)
        else:
            y = exact.narrow(product, dtype)
        if target == "float16" or (target == "bfloat16" and source not in FP4):
            # The FP8 kernel merges its lanes by an addition, which loses the sign of a zero.
            y = _saturate(y, keeps_negative_zero=source in FP4)
        return y.reshape(len(x), length)

    return by_row(_is_unusual(flat), values)


def scale_blocks(elements: jax.Array, paired_scales: jax.Array) -> jax.Array:
    """float32 `elements` times their scales, in plain arithmetic, which flushes subnormals."""
    run, scales = _runs(flatten_scales(to_bits(paired_scales), 1), elements.shape[1], BLOCK_SIZE)
    return (_grouped(elements, run) * MX_SCALE.decode(scales)).reshape(elements.shape)


def _saturate(x: jax.Array, keeps_negative_zero: bool) -> jax.Array:
    """In a 16-bit float, NaN becomes 0 and infinity the largest finite value."""
    words, infinity = to_bits(x), int(np.array(np.inf, x.dtype).view(np.int16))
    magnitude = words & 0x7FFF
    is_kept = (magnitude <= infinity) & (keeps_negative_zero | (magnitude > 0))
    return from_bits(
        jnp.where(is_kept, words - (magnitude == infinity).astype(words.dtype), 0), x.dtype
    )


def _grouped(x: jax.Array, size: int) -> jax.Array:
    return x.reshape(x.shape[0], x.shape[1] // size, size, *x.shape[2:])


def _runs(
    scales: jax.Array, length: int, block_size: int, own_copy: bool = False
) -> tuple[int, jax.Array]:
    """Equal runs that each lie in one block, and their int32 scales. A short last block thus
    needs no padding, which would cost a copy."""
    run = math.gcd(length, block_size)
    if own_copy:  # A load that both sides of `by_row` share keeps the loop from being vectorised.
        scales = stored(scales)
    repeated = jnp.repeat(scales, block_size // run, axis=1)[:, : length // run]
    return run, lax.expand_dims(repeated.astype(jnp.int32) & 0xFF, [2])


def _is_unusual(scales: jax.Array) -> jax.Array:
    """For each row, whether a scale is small or NaN."""
    # Not `(scales + 1).min()`: XLA hands that to a library whose byte addition saturates.
    high, low = integer_extremes(scales, range(1, scales.ndim))
    return (high == NAN_CODE) | (low < _SMALL_SCALE)


def _largest_to_underflow(scales: jax.Array) -> jax.Array:
    """The bits of the largest magnitude that the chip's multiplication rounds to zero."""
    places = fraction_bits_of(scales)
    field = scales - BIAS - places
    subnormal = 1 << places - 1 >> jnp.clip(-field, 0, places)
    return jnp.where(field > 0, field << places, subnormal)
