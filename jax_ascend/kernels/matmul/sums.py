"""The ways in which the products of two operands are summed.

Each takes `x` as elements, `[..., M, K]`, and gives `[..., M, N]`. Scales and offsets come as
float32 tables `[J, N]`, with a row for each slice of K, except where they are MX codes.
"""

import operator

import jax
import jax.numpy as jnp

from jax_ascend.kernels.matmul.panels import Expansion, Panel, by_groups, by_panels, fold, take
from jax_ascend.kernels.matmul.storage import Span, divided
from jax_ascend.kernels.quant.mx import BLOCK_SIZE as MX_BLOCK
from jax_ascend.kernels.quant.mx_scales import flatten_scales
from jax_ascend.numerics import exact, flushing
from jax_ascend.numerics.bits import to_bits
from jax_ascend.numerics.codecs import MX_SCALE
from jax_ascend.numerics.guards import settled
from jax_ascend.numerics.variation import PRODUCT_SUM

SQUARE_BLOCK = 128


def plain(x: jax.Array, weight: Panel) -> jax.Array:
    return by_panels(x, weight, lambda panel: panel.times(x))


def mx(x: jax.Array, row_scale: jax.Array, weight: Panel, scale: jax.Array) -> jax.Array:
    """Each element takes its block's scale first. Both scales are E8M0, in the paired layout."""
    row_factors = MX_SCALE.decode(flatten_scales(to_bits(row_scale), row_scale.ndim - 2))
    factors = MX_SCALE.decode(flatten_scales(to_bits(scale), 0))
    x = by_groups(operator.mul, x, [row_factors], x.ndim - 1, MX_BLOCK)
    expansion = Expansion(operator.mul, [factors], MX_BLOCK)
    return by_panels(x, weight, lambda panel: panel.times(x, expansion=expansion))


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

    def expand(elements: jax.Array, scale: jax.Array, offset: jax.Array | None = None) -> jax.Array:
        values = elements.astype(jnp.float32)
        if offset is not None:
            values = flushing.add(values, offset)
            values = exact.round_to(values, jnp.dtype(dtype)) if rounds_twice else values
        return exact.round_to(flushing.multiply(values, scale), jnp.dtype(dtype))

    expansion = Expansion(expand, [scale] if offset is None else [scale, offset], group_size)
    return by_panels(x, weight, lambda panel: panel.times(x, expansion=expansion), group_size)


def square_blocks(x: jax.Array, row_scale: jax.Array, weight: Panel, scale: jax.Array) -> jax.Array:
    """Each 128 of K gives a product of its own, which takes the product of its two scales."""
    if row_scale.shape[-2] != x.shape[-2]:
        row_scale = jnp.repeat(row_scale, SQUARE_BLOCK, -2)[..., : x.shape[-2], :]
    scale = jnp.repeat(scale, SQUARE_BLOCK, 1)

    def sums(panel: Panel) -> jax.Array:
        def term(rows: Span) -> jax.Array:
            block = (divided(rows[0], SQUARE_BLOCK), 1)
            factor = flushing.multiply(panel.part_of(scale, block), take(row_scale, block, -1))
            return _free_term(flushing.multiply(panel.times(x, rows), factor))

        return fold(term, (0, x.shape[-1]), SQUARE_BLOCK)

    return by_panels(x, weight, sums)


def int4_groups(x: jax.Array, weight: Panel, scale: jax.Array, offset: jax.Array) -> jax.Array:
    """Each slice of K gives an exact product, less the share of its offset, times its scale."""
    size = x.shape[-1] // len(scale)

    def sums(panel: Panel) -> jax.Array:
        def term(rows: Span) -> jax.Array:
            group = (divided(rows[0], size), 1)
            share = offset_term(take(x, rows, -1), panel.part_of(offset, group))
            centred = flushing.subtract(panel.times(x, rows), share)
            return _free_term(flushing.multiply(centred, panel.part_of(scale, group)))

        return fold(term, (0, x.shape[-1]), size)

    return by_panels(x, weight, sums)


def running(x: jax.Array, weight: Panel, scale: jax.Array) -> jax.Array:
    """The matrix unit scales the exact product of each slice of K, and keeps a float16 sum."""
    size = x.shape[-1] // len(scale)

    def add(total: jax.Array, term: jax.Array) -> jax.Array:
        return exact.round_to(flushing.add(total, term), jnp.float16)

    def sums(panel: Panel) -> jax.Array:
        def term(rows: Span) -> jax.Array:
            factor = panel.part_of(scale, (divided(rows[0], size), 1))
            return exact.round_to(flushing.multiply(panel.times(x, rows), factor), jnp.float16)

        return fold(term, (0, x.shape[-1]), size, add)

    return by_panels(x, weight, sums)


def split_running(x: jax.Array, weight: Panel, scale: jax.Array) -> jax.Array:
    """int8 as two int4 matrices, the low one less 8. The caller's bias makes up for that."""
    high, low = running(jnp.stack([x >> 4, (x & 15) - 8]), weight, scale)
    return flushing.multiply_add(high, 16, low)


def offset_term(x: jax.Array, offset: jax.Array) -> jax.Array:
    """What an `offset` on each weight of a column adds to that column's product."""
    return settled(flushing.multiply(x.sum(-1, jnp.int32, keepdims=True), offset))


def _free_term(term: jax.Array) -> jax.Array:
    """A rounded product that goes into a sum whose order is free."""
    return PRODUCT_SUM.vary_sum(settled(term), lambda: abs(term))
