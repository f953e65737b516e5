"""Quantisation with one scale per token, per channel or per tensor."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.groups import ends_in_order, group_of_each_row
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.kernels.scaling import ChipScaling, Factors
from jax_ascend.numerics import exact, subnormals
from jax_ascend.numerics.bits import bits_of, choose, from_bits, magnitude_bits, to_bits
from jax_ascend.numerics.reductions import TINY, extremes, magnitude_range
from jax_ascend.numerics.xla_hints import branch_per_row, fresh_copies, materialised, opaque

Quantized = tuple[jax.Array, jax.Array, jax.Array | None]  # Codes, scale, and any offset.


class _Rows(NamedTuple):
    """A block of rows `[rows, width]`, and what smooths it."""

    x: jax.Array
    smooth: jax.Array | None  # `[width]`, or `[E, width]` with groups.
    groups: jax.Array | None  # `[rows]`

    def values(self, keeps_subnormals: bool) -> jax.Array:
        smooth = self.smooth
        if smooth is not None and self.groups is not None:
            picked = to_bits(smooth).at[self.groups].get(mode="promise_in_bounds")
            smooth = from_bits(picked, smooth.dtype)
        return _smoothed(keeps_subnormals, self.x, smooth)

    def measure(self) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        """Each row's maximum and minimum, and whether its smoothing may underflow."""
        if self.smooth is None or not _can_underflow(self.x):
            return *extremes(self.values(False)), None
        # A tiny element marks its row with a NaN. Only such rows are read a second time.
        high, low = extremes(jnp.where(_is_tiny(self.x), jnp.nan, self.values(False)))
        may_underflow = jnp.isnan(high) | (magnitude_range(self.smooth)[0] < TINY)
        again = next(fresh_copies(self)).values(True)
        unread = jnp.zeros_like(again)
        rare_rows = branch_per_row(may_underflow, lambda is_rare: again if is_rare else unread)
        # This choice changes no value, but gives the branch a single user. With two, XLA stores
        # both of its sides when a block has one row.
        rare_high, rare_low = extremes(choose(may_underflow[:, None], rare_rows, unread))
        high, low = choose(may_underflow, rare_high, high), choose(may_underflow, rare_low, low)
        return high, low, may_underflow

    def encode(
        self, scaling: ChipScaling, factors: Factors, may_underflow: jax.Array | None
    ) -> jax.Array:
        """Computes the values again, which is cheaper than storing them."""
        factors = jax.tree.map(lambda factor: materialised(factor)[:, None], factors)
        groups = None if self.groups is None else opaque(self.groups, factors.step[:, 0])
        copies = fresh_copies(_Rows(opaque(self.x, factors.step), self.smooth, groups))
        return scaling.encode_fused(
            lambda keeps_subnormals: exact.widen(next(copies).values(keeps_subnormals)),
            factors,
            may_underflow,
        )


def per_token_or_tensor(
    x: jax.Array,
    smooth: jax.Array | None,
    group_ends: jax.Array | None,
    *,
    scaling: ChipScaling,
    split: RowSplit,
    per_tensor: bool,
) -> Quantized:
    """`smooth` has a factor for each column, and with `group_ends` a row of them for each group."""
    chex.assert_type(jax.tree.leaves([x, smooth]), x.dtype)
    group_count = () if group_ends is None else group_ends.shape
    chex.assert_shape(jax.tree.leaves(smooth), (*group_count, x.shape[-1]))
    leading, groups = x.shape[:-1], None
    if group_ends is not None:
        groups = group_of_each_row(ends_in_order(group_ends, math.prod(leading)), leading)
        groups = jax.lax.optimization_barrier(groups)  # A GPU would search for every element.

    def map_rows(kernel: Callable[..., Any], *per_row: jax.Array | None) -> Any:
        def on_block(block: jax.Array, groups: jax.Array | None, *rest: jax.Array | None) -> Any:
            return kernel(_Rows(block, smooth, groups), *rest)

        return map_row_blocks(on_block, split, x, groups, *per_row)

    if per_tensor:
        *row_ends, may_underflow = map_rows(_Rows.measure)
        ends = extremes(jnp.stack(row_ends), range(x.ndim))
        shared = scaling.factors(*(end[None] for end in ends))
        y = map_rows(lambda rows, flags: rows.encode(scaling, shared, flags), may_underflow)
        return y, shared.scale, shared.offset

    def quantize(rows: _Rows) -> Quantized:
        high, low, may_underflow = rows.measure()
        factors = scaling.factors(high, low)
        return rows.encode(scaling, factors, may_underflow), factors.scale, factors.offset

    return map_rows(quantize)


def per_channel(
    x: jax.Array, smooth: jax.Array | None, *, scaling: ChipScaling, split: RowSplit
) -> Quantized:
    """Statistics run down the columns of each matrix, and `smooth` has a factor for each row."""
    chex.assert_type(jax.tree.leaves([x, smooth]), x.dtype)
    chex.assert_shape(jax.tree.leaves(smooth), x.shape[-2:-1])

    def values(block: jax.Array, factor: jax.Array | None) -> jax.Array:
        # A reduction down the columns cannot branch by row, so every row keeps subnormals.
        return _smoothed(_can_underflow(x), block, None if factor is None else factor[..., None])

    def encode(block: jax.Array, factor: jax.Array | None, factors: Factors) -> jax.Array:
        return scaling.encode(exact.widen(values(opaque(block, factors.step), factor)), factors)

    shared = scaling.factors(*extremes(values(x, smooth), [-2]))
    per_row = jax.tree.map(
        lambda f: jnp.broadcast_to(materialised(f)[..., None, :], x.shape), shared
    )
    factor = None if smooth is None else jnp.broadcast_to(smooth, x.shape[:-1])
    return map_row_blocks(encode, split, x, factor, per_row), shared.scale, shared.offset


def _smoothed(keeps_subnormals: bool, x: jax.Array, smooth: jax.Array | None) -> jax.Array:
    """The float32 product, or `x` as it is."""
    if smooth is None:
        return x
    return subnormals.arithmetic(keeps_subnormals).multiply(exact.widen(x), exact.widen(smooth))


def _can_underflow(x: jax.Array) -> bool:
    """A product of two float16 values is never subnormal in float32."""
    return x.dtype != jnp.float16


def _is_tiny(x: jax.Array) -> jax.Array:
    """A product of two values that are not tiny is zero or normal."""
    magnitude = magnitude_bits(exact.widen(x))
    return (magnitude > 0) & (magnitude < bits_of(TINY))
