"""Moving the elements of one row, bit for bit."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray

from jax_ascend.numerics.bits import from_bits, to_bits
from jax_ascend.numerics.steps import step


def parts(row: jax.Array, count: int) -> list[jax.Array]:
    """`count` consecutive parts of one length."""
    size = row.shape[0] // count
    return [cut(row, index * size, (index + 1) * size) for index in range(count)]


def alternate(row: jax.Array) -> list[jax.Array]:
    """The even elements and the odd ones."""
    return [cut(row, first, row.shape[0], 2) for first in (0, 1)]


def cut(row: jax.Array, start: int, stop: int, stride: int = 1) -> jax.Array:
    """XLA would slice bfloat16 itself by converting it to float32 and back."""
    return from_bits(lax.slice_in_dim(to_bits(row), start, stop, stride), row.dtype)


def padded_to_even(row: jax.Array) -> jax.Array:
    """With a 0 after an odd count. In a row kernel, this can only be a result."""
    return jnp.concatenate([row, jnp.zeros(1, row.dtype)]) if len(row) % 2 else row


@step(lambda *pieces: ShapedArray((sum(piece.size for piece in pieces),), pieces[0].dtype))
def concatenate(*pieces: jax.Array) -> jax.Array:
    """In a row kernel, this can only be a result."""
    return from_bits(jnp.concatenate(list(map(to_bits, pieces))), pieces[0].dtype)


@step(lambda even, odd: ShapedArray((2 * even.size,), even.dtype))
def interleave(even: jax.Array, odd: jax.Array) -> jax.Array:
    """Undoes `alternate`."""
    return from_bits(jnp.stack([to_bits(even), to_bits(odd)], -1).ravel(), even.dtype)


@step(lambda per_block, *, size, length: ShapedArray((length,), per_block.dtype))
def spread(per_block: jax.Array, *, size: int, length: int) -> jax.Array:
    """Gives each of `length` elements the entry of its block of `size`."""
    # Equal runs that each lie in one block spare a short last block its padding, and so a copy.
    run = math.gcd(length, size)
    per_run = jnp.repeat(to_bits(per_block), size // run)[: length // run]
    return from_bits(jnp.repeat(per_run, run), per_block.dtype)


@step(lambda table, index: ShapedArray(table.shape[1:], table.dtype))
def row_of(table: jax.Array, index: jax.Array) -> jax.Array:
    """A row of a matrix that a kernel was given. An index outside it picks the nearest row."""
    words = to_bits(table)
    row = lax.dynamic_index_in_dim(words, index, keepdims=False, allow_negative_indices=False)
    return from_bits(row, table.dtype)
