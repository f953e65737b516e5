"""The ways in which the products of two operands are summed, beyond a plain `dot`.

Each takes `x` as elements, `[..., M, K]`, and gives `[..., M, N]`. Scales and offsets come as
float32 tables `[J, N]`, with a row for each slice of K, except where they are MX codes.
"""

import jax
import jax.numpy as jnp

from jax_ascend.kernels.matmul.dots import Codes, dot, fold_slices
from jax_ascend.kernels.matmul.expansion import Expansion
from jax_ascend.kernels.matmul.storage import Span, divided, take
from jax_ascend.kernels.quant.mx import BLOCK_SIZE as MX_BLOCK
from jax_ascend.kernels.quant.mx_scales import flatten_scales
from jax_ascend.numerics import exact, flushing
from jax_ascend.numerics.bits import to_bits
from jax_ascend.numerics.guards import settled
from jax_ascend.numerics.variation import PRODUCT_SUM

SQUARE_BLOCK = 128


def mx(x: jax.Array, row_scale: jax.Array, weight: Codes, scale: jax.Array) -> jax.Array:
    """Each element takes its block's scale first. Both scales are E8M0, in the paired layout."""
    expansion = Expansion(MX_BLOCK)
    x = expansion.along(x.ndim - 1, x, [flatten_scales(to_bits(row_scale), row_scale.ndim - 2)])
    return dot(x, weight, expansion, flatten_scales(to_bits(scale), 0))


def square_blocks(x: jax.Array, row_scale: jax.Array, weight: Codes, scale: jax.Array) -> jax.Array:
    """Each 128 of K gives a product of its own, which takes the product of its two scales."""
    if row_scale.shape[-2] != x.shape[-2]:
        row_scale = jnp.repeat(row_scale, SQUARE_BLOCK, -2)[..., : x.shape[-2], :]
    scale = jnp.repeat(scale, SQUARE_BLOCK, 1)[:, : weight.shape[1]]

    def term(product: jax.Array, rows: Span) -> jax.Array:
        block = (divided(rows[0], SQUARE_BLOCK), 1)
        factor = flushing.multiply(take(scale, block, 0), take(row_scale, block, -1))
        return _free_term(flushing.multiply(product, factor))

    return fold_slices(x, weight, SQUARE_BLOCK, term)


def int4_groups(x: jax.Array, weight: Codes, scale: jax.Array, offset: jax.Array) -> jax.Array:
    """Each slice of K gives an exact product, less the share of its offset, times its scale."""
    size = x.shape[-1] // len(scale)

    def term(product: jax.Array, rows: Span) -> jax.Array:
        group = (divided(rows[0], size), 1)
        share = settled(flushing.multiply(row_totals(take(x, rows, -1)), take(offset, group, 0)))
        centred = flushing.subtract(product, share)
        return _free_term(flushing.multiply(centred, take(scale, group, 0)))

    return fold_slices(x, weight, size, term)


def running(x: jax.Array, weight: Codes, scale: jax.Array) -> jax.Array:
    """The matrix unit scales the exact product of each slice of K, and keeps a float16 sum."""
    size = x.shape[-1] // len(scale)

    def add(total: jax.Array, term: jax.Array) -> jax.Array:
        return exact.round_to(flushing.add(total, term), jnp.float16)

    def term(product: jax.Array, rows: Span) -> jax.Array:
        factor = take(scale, (divided(rows[0], size), 1), 0)
        return exact.round_to(flushing.multiply(product, factor), jnp.float16)

    return fold_slices(x, weight, size, term, add)


def split_running(x: jax.Array, weight: Codes, scale: jax.Array) -> jax.Array:
    """int8 as two int4 matrices, the low one less 8. The caller's bias makes up for that."""
    high, low = running(jnp.stack([x >> 4, (x & 15) - 8]), weight, scale)
    return flushing.multiply_add(high, 16, low)


def row_totals(x: jax.Array) -> jax.Array:
    """An offset on each weight of a column adds this multiple of itself to the column's product."""
    return x.sum(-1, jnp.int32, keepdims=True)


def _free_term(term: jax.Array) -> jax.Array:
    """A rounded product that goes into a sum whose order is free."""
    return PRODUCT_SUM.vary_sum(settled(term), lambda: abs(term))
