"""Rows, `[..., M, K]`, times a block of a weight: exact int32 for int8, and otherwise float32.

A block has three axes. K runs along the first and N along the other two, or, if it is transposed,
the other way round.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.numerics.guards import by_platform, fenced, materialised, opaque
from jax_ascend.numerics.variation import PRODUCT_SUM

_TERMS, _VECTOR = 8, 16  # A short sum is unrolled, and vectorised across its results.
_LONGEST_JOINED = 32  # XLA fuses a shorter sum with the one before it, even across a barrier.


def dot(x: jax.Array, block: jax.Array, is_transposed: bool) -> jax.Array:
    return _free_sum(lambda a, b: _matrix_dot(a, b, is_transposed), x, block)


def piece_dot(x: jax.Array, block: jax.Array, is_transposed: bool) -> jax.Array:
    """`dot` on a CPU, for a block that fits the cache. A single row stores none of it."""

    def of_rows(x: jax.Array, block: jax.Array) -> jax.Array:
        # Merging the block's axes any earlier would keep its loop from being vectorised.
        return fenced(lambda pair: _matrix_dot(pair[0], pair[1], is_transposed))((x, block))

    @jax.custom_batching.custom_vmap
    def of_one_row(x: jax.Array, block: jax.Array) -> jax.Array:
        fused = _along_rows if is_transposed else _down_columns
        return fused(materialised(x.ravel()), block).reshape(*x.shape[:-1], -1)

    @of_one_row.def_vmap
    def of_mapped_rows(_: int, mapped: list[bool], *operands: jax.Array) -> tuple[jax.Array, bool]:
        return jax.vmap(of_rows, tuple(0 if each else None for each in mapped))(*operands), True

    return _free_sum(of_one_row if x.size == x.shape[-1] else of_rows, x, block)


def _matrix_dot(x: jax.Array, block: jax.Array, is_transposed: bool) -> jax.Array:
    matrix = lax.collapse(block, 1)
    if x.dtype != jnp.int8 or not is_transposed:
        return _dot(x, matrix, is_transposed)

    def swapped() -> jax.Array:
        # The CPU's fast int8 product takes no transposed operand, so XLA must not fold these in.
        columns = opaque(lax.collapse(x, 0, -1).T)
        return opaque(_dot(matrix, columns, False)).T.reshape(*x.shape[:-1], -1)

    return by_platform(swapped, lambda: _dot(x, matrix, True))


def _down_columns(row: jax.Array, block: jax.Array) -> jax.Array:
    """Sums a few rows of the block at a time, which keeps the reads in order."""
    terms = math.gcd(len(block), _TERMS)
    row, runs = row.reshape(-1, terms, 1, 1), block.reshape(-1, terms, *block.shape[1:])
    if row.dtype == jnp.int8 and len(runs) > _LONGEST_JOINED:
        # A plain sum is faster, if the barrier keeps XLA from merging it with the next.
        products = row.astype(jnp.int32) * runs.astype(jnp.int32)
        partial = lax.optimization_barrier(products.sum(1, jnp.int32))
    else:
        partial = _fused_sum(row, runs, [1])
    return partial.sum(0, partial.dtype)


def _along_rows(row: jax.Array, block: jax.Array) -> jax.Array:
    _, lanes, words = block.shape
    if row.dtype == jnp.int8:  # Only a sum of integers is vectorised along its own axis.
        return _fused_sum(row.reshape(1, lanes, words), block, [1, 2])
    vector = math.gcd(words, _VECTOR)
    shape = (lanes, math.gcd(words // vector, _TERMS), -1, vector)
    return _fused_sum(row.reshape(1, *shape), block.reshape(len(block), *shape), [2]).sum([1, 2, 3])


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
