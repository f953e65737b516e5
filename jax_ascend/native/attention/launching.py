"""Checks a call, plans it and launches it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.native import calls
from jax_ascend.native.attention.loops import nest_of
from jax_ascend.native.attention.plan import LANES, Cache, Plan, Row, Weighing
from jax_ascend.native.graph import Type

_MOST_QUERIES = 4 * LANES
_MOST_HEADS = 8  # Of keys, in one unit.
_FEWEST_UNITS = 8
_PRODUCTS_FOR_A_THREAD = 1 << 21  # With fewer, waking one takes longer than it saves.


class Tokens(NamedTuple):
    """Keys or values.

    Attributes:
      words: `[pages, groups, slots, W]`. Element c of a token is at `[page, c // W, slot, c % W]`.
      tables: nothing, or a float32 term and then a factor for each element of a token.
    """

    words: jax.Array
    tables: Sequence[jax.Array]


def weighted_sums(
    query: jax.Array,
    parts: Sequence[Tokens],
    table: jax.Array,
    rows: Row,
    weighing: Weighing,
    *,
    scale: float | jax.Array,
    mask: jax.Array | None,
    bias: jax.Array | None,
    usual_rows: int,
    processor: str,
) -> list[jax.Array]:
    """Each query's weighted sum of values, its largest score, and its sum of weights.

    Args:
      query: `[rows, heads, head size]`.
      parts: those of the keys, whose heads are joined end to end, and last the values.
      table: the pages of each sequence.
      rows: int32 `[rows]` in each field. They and the table are clamped to what the arrays hold.
      mask: booleans `[sequences, heads, rows, keys]`. Past its sizes, its last entries count.
      bias: floats, shaped likewise.
      usual_rows: how many a sequence has. It decides only the size of a tile.
    """
    count, heads, size = query.shape
    pages, _, slots, _ = parts[0].words.shape
    key_heads = sum(math.prod(part.words.shape[1::2]) for part in parts[:-1]) // size
    caches = tuple(_described(part, pages, slots, key_heads) for part in parts)
    chex.assert_equal(sum(cache.head_size for cache in caches[:-1]), size)
    chex.assert_is_divisible(heads, key_heads)
    chex.assert_shape(list(rows), (count,))
    chex.assert_type([table, *rows], jnp.int32)
    entries = [array for array in (mask, bias) if array is not None]
    chex.assert_rank([table, *entries], [2] + [4] * len(entries))

    group, capacity = heads // key_heads, min(table.shape[1] * slots, 2**31 - 1)
    tile = min(usual_rows * group, _MOST_QUERIES)
    tiles = ceil_div(count * group, tile)
    # A decode step is bound by memory, which is read fastest a whole token at a time.
    most = min(tiles * key_heads // _FEWEST_UNITS, _MOST_HEADS) if tile <= LANES else 1
    together = max(n for n in range(1, max(most, 1) + 1) if key_heads % n == 0)
    of_mask, of_bias = (None if array is None else array.dtype for array in (mask, bias))
    plan = Plan(query.dtype, caches, of_mask, of_bias, weighing, key_heads, group, tile, together)

    operands = [query, _clamped(rows, len(table), capacity), table.clip(0, pages - 1)]
    operands += [jnp.full(1, slots, jnp.int32), jnp.full(1, scale, jnp.float32), *entries]
    operands += [array.ravel() for part in parts for array in (part.words, *part.tables)]
    shapes = (count, heads, caches[-1].head_size), (count, heads), (count, heads)
    results = [Type(shape, np.dtype(np.float32)) for shape in shapes]
    products = count * heads * capacity * (size + caches[-1].head_size)
    threads = min(max(products // _PRODUCTS_FOR_A_THREAD, 1), tiles * key_heads // together)
    return calls.launch(nest_of(plan), processor, operands, results, threads)


def _described(part: Tokens, pages: int, slots: int, heads: int) -> Cache:
    chex.assert_shape(part.words, (pages, None, slots, None))
    _, groups, _, width = part.words.shape
    chex.assert_is_divisible(groups * width, heads)
    chex.assert_equal(
        [(table.shape, table.dtype) for table in part.tables],
        [((groups * width,), np.float32)] * 2 * bool(part.tables),
    )
    return Cache(part.words.dtype, groups, width, groups * width // heads, bool(part.tables))


def _clamped(rows: Row, sequences: int, capacity: int) -> jax.Array:
    """As one matrix. A row without keys has bounds that widen no range."""
    origin = rows.origin.clip(0, capacity)
    first, end = rows.first_key.clip(0), jnp.minimum(rows.end_key, capacity - origin)
    clamped = Row(
        sequence=rows.sequence.clip(0, sequences - 1),
        number=rows.number.clip(0),
        next_row=jnp.maximum(rows.next_row, jnp.arange(1, len(end) + 1, dtype=jnp.int32)),
        origin=origin,
        first_key=jnp.where(first < end, first, capacity),
        end_key=jnp.where(first < end, end, 0),
    )
    return jnp.stack(clamped, 1)
