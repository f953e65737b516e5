"""Rows, `[..., M, K]`, times a block of a weight: exact int32 for int8, and otherwise float32.

A block has three axes. K runs along the first and N along the other two, or, if it is transposed,
the other way round.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.numerics.variation import PRODUCT_SUM
from jax_ascend.numerics.xla_hints import opaque

FUSED_ROWS = 2
_TERMS, _VECTOR = 8, 16


def dot(x: jax.Array, block: jax.Array, is_transposed: bool) -> jax.Array:
    matrix = lax.collapse(block, 1)
    if x.dtype != jnp.int8 or not is_transposed:
        return _free_sum(lambda a, b: _dot(a, b, is_transposed), x, matrix)

    def swapped() -> jax.Array:
        # The CPU's fast int8 product takes no transposed operand, so XLA must not fold these in.
        columns = opaque(lax.collapse(x, 0, -1).T)
        return opaque(_dot(matrix, columns, False)).T.reshape(*x.shape[:-1], -1)

    return lax.platform_dependent(cpu=swapped, default=lambda: _dot(x, matrix, True))


def piece_dot(x: jax.Array, block: jax.Array, is_transposed: bool) -> jax.Array:
    """`dot` on a CPU, for a block that fits the cache."""
    rows = lax.collapse(x, 0, -1)
    if len(rows) > FUSED_ROWS:
        # Merging the block's axes any earlier would keep its loop from being vectorised.
        return dot(x, lax.optimization_barrier(block), is_transposed)
    fused = _along_rows if is_transposed else _down_columns
    return _free_sum(fused, rows, block).reshape(*x.shape[:-1], -1)


def _down_columns(rows: jax.Array, block: jax.Array) -> jax.Array:
    """Sums a few rows of the block at a time, which keeps the reads in order."""
    terms = math.gcd(len(block), _TERMS)
    runs = block.reshape(1, -1, terms, *block.shape[1:])
    partial = _fused_sum(rows.reshape(len(rows), -1, terms, 1, 1), runs, [2])
    return partial.sum(1, partial.dtype)


def _along_rows(rows: jax.Array, block: jax.Array) -> jax.Array:
    rows = rows.reshape(len(rows), 1, *block.shape[1:])
    if rows.dtype == jnp.int8:
        return _fused_sum(rows, block[None], [2, 3])
    # A float sum is vectorised only across separate results.
    lanes, words = block.shape[1:]
    vector = math.gcd(words, _VECTOR)
    terms = math.gcd(words // vector, _TERMS // lanes)
    shape = (lanes, terms, words // (terms * vector), vector)
    partial = _fused_sum(rows.reshape(-1, 1, *shape), block.reshape(1, -1, *shape), [2, 3])
    return partial.sum([2, 3])


def _fused_sum(a: jax.Array, b: jax.Array, axes: list[int]) -> jax.Array:
    """`(a * b).sum(axes)` in the loop that unpacks `b`.

    XLA stores the operand of a sum first, unless the reduction has two results.
    """
    total = _total_dtype(a)
    products, zero = a.astype(total) * b.astype(total), jnp.zeros((), total)
    sums, zeros = lax.reduce(
        (products, jnp.zeros_like(products)),
        (zero, zero),
        lambda p, q: (p[0] + q[0], p[1] + q[1]),
        axes,
    )
    return sums + zeros


def _dot(a: jax.Array, b: jax.Array, is_transposed: bool) -> jax.Array:
    axes = ([a.ndim - 1], [int(is_transposed)]), ((), ())
    return lax.dot_general(a, b, axes, "highest", preferred_element_type=_total_dtype(a))


def _free_sum(product: Callable[..., jax.Array], a: jax.Array, b: jax.Array) -> jax.Array:
    if a.dtype == jnp.int8:
        return product(a, b)
    return PRODUCT_SUM.vary_sum(product(a, b), lambda: product(abs(a), abs(b)))


def _total_dtype(a: jax.Array) -> jax.typing.DTypeLike:
    return jnp.int32 if a.dtype == jnp.int8 else jnp.float32
