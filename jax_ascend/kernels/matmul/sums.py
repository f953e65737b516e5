"""The ways in which the products of two operands are summed.

Each takes `x` as elements, `[..., M, K]`, and gives `[..., M, N]`. Scales and offsets come as
float32 tables `[J, N]`, with a row for each slice of K, except where they are MX codes.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.matmul.panels import Panel, by_panels, fold, take
from jax_ascend.kernels.matmul.storage import Span
from jax_ascend.kernels.mx_blocks import BLOCK_SIZE as MX_BLOCK
from jax_ascend.kernels.mx_scales import flatten_scales
from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import to_bits
from jax_ascend.numerics.codecs import MX_SCALE
from jax_ascend.numerics.variation import PRODUCT_SUM

SQUARE_BLOCK = 128


def plain(x: jax.Array, weight: Panel) -> jax.Array:
    return by_panels(x, weight, lambda panel: panel.times(x))


def mx(x: jax.Array, row_scale: jax.Array, weight: Panel, scale: jax.Array) -> jax.Array:
    """Each element takes its block's scale first. Both scales are E8M0, in the paired layout."""
    row_codes = flatten_scales(to_bits(row_scale), row_scale.ndim - 2)
    codes = flatten_scales(to_bits(scale), 0)
    runs, (factors,) = _in_runs(x, [MX_SCALE.decode(row_codes)], x.ndim - 1, MX_BLOCK)
    scaled = (runs * factors).reshape(x.shape)

    def expand(panel: Panel, block: jax.Array, band: Span) -> jax.Array:
        table = MX_SCALE.decode(_beside_block(panel, codes, band, MX_BLOCK))
        runs, (factors,) = _in_runs(block, [table], panel.depth_axis, MX_BLOCK)
        return (runs * factors).reshape(block.shape)

    return by_panels(x, weight, lambda panel: panel.times(scaled, expand=expand))


def expanded(
    x: jax.Array,
    weight: Panel,
    scale: jax.Array,
    offset: jax.Array | None,
    *,
    group_size: int,
    dtype: str,
    rounds_twice: bool,
) -> jax.Array:
    """The weight becomes `(weight + offset) * scale` in `dtype`. A `group_size` of 0 is all K."""

    def expand(panel: Panel, block: jax.Array, band: Span) -> jax.Array:
        rows, size = (band, group_size) if group_size else ((0, band[1]), band[1])
        tables = [_beside_block(panel, t, rows, size) for t in (scale, offset) if t is not None]
        runs, (factors, *offsets) = _in_runs(block, tables, panel.depth_axis, size)
        values = runs.astype(jnp.float32)
        if offsets:
            values = exact.add(values, offsets[0])
            values = exact.round_to(values, jnp.dtype(dtype)) if rounds_twice else values
        values = exact.round_to(exact.multiply(values, factors), jnp.dtype(dtype))
        return values.reshape(block.shape)

    return by_panels(x, weight, lambda panel: panel.times(x, expand=expand), group_size or 1)


def square_blocks(x: jax.Array, row_scale: jax.Array, weight: Panel, scale: jax.Array) -> jax.Array:
    """Each 128 of K gives a product of its own, which takes the product of its two scales."""
    if row_scale.shape[-2] != x.shape[-2]:
        row_scale = jnp.repeat(row_scale, SQUARE_BLOCK, -2)[..., : x.shape[-2], :]
    scale = jnp.repeat(scale, SQUARE_BLOCK, 1)

    def sums(panel: Panel) -> jax.Array:
        def term(rows: Span) -> jax.Array:
            block = (rows[0] // SQUARE_BLOCK, 1)
            factor = exact.multiply(panel.part_of(scale, block), take(row_scale, block, -1))
            return _free_term(exact.multiply(panel.times(x, rows), factor))

        return fold(term, (0, x.shape[-1]), SQUARE_BLOCK)

    return by_panels(x, weight, sums)


def int4_groups(x: jax.Array, weight: Panel, scale: jax.Array, offset: jax.Array) -> jax.Array:
    """Each slice of K gives an exact product, less the share of its offset, times its scale."""
    size = x.shape[-1] // len(scale)

    def sums(panel: Panel) -> jax.Array:
        def term(rows: Span) -> jax.Array:
            group = (rows[0] // size, 1)
            share = offset_term(take(x, rows, -1), panel.part_of(offset, group))
            centred = exact.subtract(panel.times(x, rows), share)
            return _free_term(exact.multiply(centred, panel.part_of(scale, group)))

        return fold(term, (0, x.shape[-1]), size)

    return by_panels(x, weight, sums)


def running(x: jax.Array, weight: Panel, scale: jax.Array) -> jax.Array:
    """The matrix unit scales the exact product of each slice of K, and keeps a float16 sum."""
    size = x.shape[-1] // len(scale)

    def add(total: jax.Array, term: jax.Array) -> jax.Array:
        return exact.round_to(exact.add(total, term), jnp.float16)

    def sums(panel: Panel) -> jax.Array:
        def term(rows: Span) -> jax.Array:
            factor = panel.part_of(scale, (rows[0] // size, 1))
            return exact.round_to(exact.multiply(panel.times(x, rows), factor), jnp.float16)

        return fold(term, (0, x.shape[-1]), size, add)

    return by_panels(x, weight, sums)


def split_running(x: jax.Array, weight: Panel, scale: jax.Array) -> jax.Array:
    """int8 as two int4 matrices, the low one less 8. The caller's bias makes up for that."""
    high, low = running(jnp.stack([x >> 4, (x & 15) - 8]), weight, scale)
    return exact.multiply_add(high, 16, low)


def offset_term(x: jax.Array, offset: jax.Array) -> jax.Array:
    """What an `offset` on each weight of a column adds to that column's product."""
    return exact.settled(exact.multiply(x.sum(-1, jnp.int32, keepdims=True), offset))


def _free_term(term: jax.Array) -> jax.Array:
    """A rounded product that goes into a sum whose order is free."""
    return PRODUCT_SUM.vary_sum(exact.settled(term), lambda: abs(term))


def _beside_block(panel: Panel, table: jax.Array, band: Span, group_size: int) -> jax.Array:
    """The part of `table` that serves `band`, with its axes in the order of the block's."""
    part = panel.part_of(table, (band[0] // group_size, ceil_div(band[1], group_size)))
    return jnp.moveaxis(part, 0, panel.depth_axis)


def _in_runs(
    values: jax.Array, tables: list[jax.Array], axis: int, group_size: int
) -> tuple[jax.Array, list[jax.Array]]:
    """Splits `axis` into equal runs that each lie in one group, and lines `tables` up with them.

    A short last group thus needs no padding, which would cost a copy.
    """
    length = values.shape[axis]
    run = math.gcd(length, group_size)
    runs = values.reshape(*values.shape[:axis], length // run, run, *values.shape[axis + 1 :])
    repeated = [jnp.repeat(table, group_size // run, axis) for table in tables]
    per_run = [lax.slice_in_dim(table, 0, length // run, axis=axis) for table in repeated]
    return runs, [lax.expand_dims(table, [axis + 1]) for table in per_run]
