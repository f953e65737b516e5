"""Quantisation with one scale per token, per channel or per tensor."""

import functools

import chex
import jax
import jax.numpy as jnp

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.groups import ends_in_order, group_of_each_row
from jax_ascend.kernels.quant.scaling import Factors, Quantized, Scaling
from jax_ascend.kernels.row_blocks import map_elements, map_rows
from jax_ascend.numerics import exact, mistakes
from jax_ascend.numerics.arranging import row_of


def smoothed(x: jax.Array, smooth: jax.Array | None, group: jax.Array | None = None) -> jax.Array:
    """A row times its factors, which with a `group` are that row of `smooth`."""
    if smooth is None:
        return x
    product = exact.scale_and_shift(x, smooth if group is None else row_of(smooth, group), None)
    return mistakes.SMOOTHED.absent(product, smooth.dtype)


def per_token_or_tensor(
    x: jax.Array,
    smooth: jax.Array | None,
    group_ends: jax.Array | None,
    *,
    scaling: Scaling,
    split: RowSplit,
    per_tensor: bool,
) -> Quantized:
    """`smooth` has a factor for each column, and with `group_ends` a row of them for each group."""
    chex.assert_type(jax.tree.leaves([x, smooth]), x.dtype)
    group_count = () if group_ends is None else group_ends.shape
    chex.assert_shape(jax.tree.leaves(smooth), (*group_count, x.shape[-1]))
    groups = None
    if group_ends is not None:
        groups = group_of_each_row(ends_in_order(group_ends, split.rows), x.shape[:-1])
    each_row = functools.partial(map_rows, smooth=smooth, scaling=scaling)
    if not per_tensor:
        return each_row(_quantize, split, x, groups)
    measured = scaling.measure(jnp.stack(each_row(_measure, split, x, groups)), None)
    factors, (scale, offset) = map_elements(factors_of, *measured, scaling=scaling)
    y = each_row(_encode, split, x, groups, factors=factors)
    return y, scale[None], None if offset is None else offset[None]


def per_channel(
    x: jax.Array, smooth: jax.Array | None, *, scaling: Scaling, split: RowSplit
) -> Quantized:
    """Statistics run down the columns of each matrix, and `smooth` has a factor for each row."""
    chex.assert_type(jax.tree.leaves([x, smooth]), x.dtype)
    chex.assert_shape(jax.tree.leaves(smooth), x.shape[-2:-1])
    smooth = None if smooth is None else jax.lax.broadcast_to_rank(smooth[:, None], x.ndim)
    measured = scaling.measure(smoothed(x, smooth), -2)
    factors, (scale, offset) = map_elements(factors_of, *measured, scaling=scaling)
    per_row = jax.tree.map(lambda factor: factor[..., None, :], factors)
    return map_rows(_encode_channels, split, x, smooth, per_row, scaling=scaling), scale, offset


def factors_of(
    *measured: jax.Array, scaling: Scaling
) -> tuple[Factors, tuple[jax.Array, jax.Array | None]]:
    factors = scaling.factors(*measured)
    return factors, factors.results()


def _quantize(
    x: jax.Array, group: jax.Array | None, *, smooth: jax.Array | None, scaling: Scaling
) -> Quantized:
    return scaling.quantize(smoothed(x, smooth, group))


def _measure(
    x: jax.Array, group: jax.Array | None, *, smooth: jax.Array | None, scaling: Scaling
) -> tuple[jax.Array, ...]:
    return scaling.measure(smoothed(x, smooth, group))


def _encode(
    x: jax.Array,
    group: jax.Array | None,
    *,
    smooth: jax.Array | None,
    scaling: Scaling,
    factors: Factors,
) -> jax.Array:
    return scaling.encode(smoothed(x, smooth, group), factors)


def _encode_channels(
    x: jax.Array, smooth: jax.Array | None, factors: Factors, *, scaling: Scaling
) -> jax.Array:
    return _encode(x, None, smooth=smooth, scaling=scaling, factors=factors)
