"""Reading sequences out of a paged cache, one after another."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.numerics.arranging import row_of
from jax_ascend.numerics.bits import from_bits, to_bits


class Sources(NamedTuple):
    """For each row of the result, where its token lies. The block is -1 past the table's end."""

    block: jax.Array
    place: jax.Array
    is_written: jax.Array

    def is_within(self, blocks: int) -> jax.Array:
        return (self.block >= 0) & (self.block < blocks)


def sources(
    table: jax.Array, lengths: jax.Array, offsets: jax.Array | None, rows: int, block_size: int
) -> Sources:
    """Each sequence starts at the block that holds its offset. A negative length counts as 0."""
    lengths = jnp.clip(lengths, 0, rows).astype(jnp.int32)
    ends = jax.lax.associative_scan(lambda a, b: jnp.minimum(a + b, rows), lengths)
    row = jnp.arange(rows, dtype=jnp.int32)
    sequence = jnp.minimum(jnp.searchsorted(ends, row, side="right"), len(ends) - 1)
    starts = jnp.pad(ends[:-1], (1, 0))
    column, place = jnp.divmod(row - starts[sequence], block_size)
    width = table.shape[1]
    if offsets is not None:
        column += jnp.clip(offsets // block_size, -rows, width).astype(jnp.int32)[sequence]
    block = table[sequence, jnp.clip(column, 0, width - 1)]
    return Sources(jnp.where((column >= 0) & (column < width), block, -1), place, row < ends[-1])


def gathered(cache: jax.Array, old: jax.Array, at: Sources) -> jax.Array:
    """`old`, with each token that is written. One from outside the cache is zero."""
    blocks, block_size = cache.shape[:2]
    is_found = at.is_within(blocks)
    slot = jnp.where(is_found, at.block, 0).astype(jnp.int32) * block_size + at.place
    tokens = cache.reshape(blocks * block_size, -1)
    rows = old.reshape(len(old), -1)
    return map_rows(_token, None, rows, slot, is_found, at.is_written, tokens=tokens).reshape(
        old.shape
    )


def _token(
    old: jax.Array, slot: jax.Array, is_found: jax.Array, is_written: jax.Array, tokens: jax.Array
) -> jax.Array:
    new = jnp.where(is_found, to_bits(row_of(tokens, slot)), 0)
    return from_bits(jnp.where(is_written, new, to_bits(old)), old.dtype)
