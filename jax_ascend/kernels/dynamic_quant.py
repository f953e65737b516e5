"""Quantisation with one scale per token, per channel or per tensor."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.kernels.scaling import Factors, Scaling
from jax_ascend.numerics import exact
from jax_ascend.numerics.reductions import extremes
from jax_ascend.numerics.xla_hints import materialised, opaque


@dataclasses.dataclass(frozen=True)
class _Smoothing:
    """Factors for each column, chosen per row by `picks` where there are groups."""

    table: jax.Array | None

    def apply(self, block: jax.Array, picks: jax.Array | None) -> jax.Array:
        if self.table is None:
            return block
        factors = (
            self.table if picks is None else self.table.at[picks].get(mode="promise_in_bounds")
        )
        return exact.multiply(exact.widen(block), exact.widen(factors))

    def apply_again(self, block: jax.Array, picks: jax.Array | None, step: jax.Array) -> jax.Array:
        """Recomputes the values for the second pass, which is cheaper than storing them."""
        picks = None if picks is None else opaque(picks, step[:, 0])
        return exact.widen(self.apply(opaque(block, step), picks))


def per_token_or_tensor(
    x: jax.Array,
    smooth: jax.Array | None,
    group_ends: jax.Array | None,
    *,
    scaling: Scaling,
    split: RowSplit,
    per_tensor: bool,
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """Returns the codes, the scale and, if asymmetric, the offset."""
    smoothing = _Smoothing(smooth)
    picks = None if group_ends is None else _groups_of_rows(group_ends, x.shape[:-1])

    def measure(block: jax.Array, picks: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        return extremes(smoothing.apply(block, picks))

    def encode(block: jax.Array, picks: jax.Array | None, factors: Factors) -> jax.Array:
        factors = jax.tree.map(lambda f: f[:, None], factors)
        return scaling.encode(smoothing.apply_again(block, picks, factors.step), factors)

    if per_tensor:
        ends = jnp.stack(map_row_blocks(measure, split, x, picks))
        shared = scaling.factors(*(end[None] for end in extremes(ends, range(ends.ndim))))
        y = map_row_blocks(lambda block, picks: encode(block, picks, shared), split, x, picks)
        return y, shared.scale, shared.offset

    def quantize(block: jax.Array, picks: jax.Array | None) -> tuple[jax.Array | None, ...]:
        factors = scaling.factors(*measure(block, picks))
        return encode(block, picks, factors), factors.scale, factors.offset

    return map_row_blocks(quantize, split, x, picks)


def per_channel(
    x: jax.Array, smooth: jax.Array | None, *, scaling: Scaling, split: RowSplit
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """Statistics run down the columns of each matrix, and `smooth` has a factor for each row."""

    def smoothed(block: jax.Array, factor: jax.Array | None) -> jax.Array:
        return _Smoothing(None if factor is None else factor[..., None]).apply(block, None)

    def encode(block: jax.Array, factor: jax.Array | None, factors: Factors) -> jax.Array:
        return scaling.encode(exact.widen(smoothed(opaque(block, factors.step), factor)), factors)

    shared = scaling.factors(*extremes(smoothed(x, smooth), [-2]))
    per_row = jax.tree.map(
        lambda f: jnp.broadcast_to(materialised(f)[..., None, :], x.shape), shared
    )
    factor = None if smooth is None else jnp.broadcast_to(smooth, x.shape[:-1])
    return map_row_blocks(encode, split, x, factor, per_row), shared.scale, shared.offset


def _groups_of_rows(group_ends: jax.Array, leading: tuple[int, ...]) -> jax.Array:
    """The first group that ends after each row. Rows past every end take the last group."""
    rows = sum(
        lax.broadcasted_iota(jnp.int32, leading, axis) * math.prod(leading[axis + 1 :])
        for axis in range(len(leading))
    )
    ends = lax.cummax(group_ends)
    groups = jnp.searchsorted(ends, rows, side="right", method="scan_unrolled")
    return jnp.minimum(groups, len(ends) - 1)
