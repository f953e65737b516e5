"""The walk over a sequence's queries and keys in tiles, which skips those outside the band.

Within a tile, arrays are `[key heads, query heads of each, queries, ...]`, so no key is repeated.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.sharding import varying_like
from jax_ascend.kernels.attention.context import Context, Spans
from jax_ascend.kernels.attention.scoring import LOWEST, Band, Scoring
from jax_ascend.numerics import exact

State = TypeVar("State")

_KEYS = 256
_QUERY_HEADS = 2048  # In a tile, counting each head of each query.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """The arguments of `attend`."""

    query: jax.Array
    spans: Spans
    context: Context
    band: Band
    mask: jax.Array | None
    bias: jax.Array | None
    sink: jax.Array | None
    scoring: Scoring

    @property
    def key_heads(self) -> int:
        return sum(part.token_size for part in self.context.keys) // self.query.shape[2]

    @property
    def value_size(self) -> int:
        return self.context.values.token_size // self.key_heads

    @property
    def mean_queries(self) -> int:
        """The rows of a sequence, rounded up. It stands in for the lengths, which are data."""
        return -(-len(self.query) // max(len(self.spans.lengths), 1))


class QueryTile(NamedTuple):
    """Consecutive queries of one sequence. Those past its end have `rows` outside the array."""

    sequence: jax.Array
    indices: jax.Array
    rows: jax.Array
    first_keys: jax.Array
    end_keys: jax.Array
    key_heads: int

    def take(self, array: jax.Array) -> jax.Array:
        """Its part of `[rows, heads, ...]`, in float32."""
        part = exact.widen(array.at[self.rows].get(mode="fill", fill_value=0))
        return jnp.moveaxis(part.reshape(len(part), self.key_heads, -1, *part.shape[2:]), 0, 2)

    def put(self, array: jax.Array, part: jax.Array) -> jax.Array:
        rows = jnp.moveaxis(part, 2, 0).reshape(len(self.rows), *array.shape[1:])
        return array.at[self.rows].set(rows, mode="drop", unique_indices=True)


class KeyTile(NamedTuple):
    """Consecutive keys against a tile of queries. The hidden ones score -inf, or else `LOWEST`."""

    indices: jax.Array
    places: tuple[jax.Array, jax.Array]
    keys: jax.Array
    values: jax.Array
    dots: jax.Array
    bias: jax.Array | None
    is_seen: jax.Array
    scores: jax.Array


def over_queries(
    problem: Problem, visit: Callable[[QueryTile, State], State], state: State
) -> State:
    """Visits every query that is part of a sequence, once."""
    (rows, heads, _), spans = problem.query.shape, problem.spans
    if not (problem.context.capacity and rows and len(spans.lengths)):
        return state
    size = _tile_size(problem.mean_queries, max(_QUERY_HEADS // heads, 1))
    offsets = jnp.arange(size, dtype=jnp.int32)

    def of_sequence(sequence: jax.Array, state: State) -> State:
        length, keys = spans.lengths[sequence], problem.context.spans.lengths[sequence]

        def of_tile(number: jax.Array, state: State) -> State:
            indices = number * size + offsets
            own = jnp.where(indices < length, spans.starts[sequence] + indices, rows + offsets)
            seen = problem.band.keys_of(indices, length, keys)
            return visit(QueryTile(sequence, indices, own, *seen, problem.key_heads), state)

        return lax.fori_loop(jnp.int32(0), -(-length // size), of_tile, state)

    state = varying_like(problem, state)
    return lax.fori_loop(jnp.int32(0), jnp.int32(len(spans.lengths)), of_sequence, state)


def over_keys(
    problem: Problem, queries: QueryTile, visit: Callable[[KeyTile, State], State], state: State
) -> State:
    """Visits the tiles that hold a key in the band of any of `queries`."""
    context, heads = problem.context, problem.key_heads
    size, query = _tile_size(context.capacity, _KEYS), queries.take(problem.query)
    first_keys, end_keys = queries.first_keys[:, None], queries.end_keys[:, None]
    end = end_keys.max()
    first = jnp.where(first_keys < end_keys, first_keys, end).min()

    def of_tile(number: jax.Array, state: State) -> State:
        indices = number * size + jnp.arange(size, dtype=jnp.int32)
        places = context.places(queries.sequence, jnp.clip(indices, first, end - 1))
        keys = jnp.concatenate([part.read(*places, heads) for part in context.keys], -1)
        # A weight of 0 would not hide an infinity, of which the clipping makes copies.
        is_used = ((indices >= first) & (indices < end))[None, :, None]
        values = jnp.where(is_used, context.values.read(*places, heads), 0.0)

        def entries(array: jax.Array) -> jax.Array:
            part = array.at[entry_index(array, queries, indices)].get(mode="clip")
            return part.reshape(*((heads, -1) if len(part) > 1 else (1, 1)), *part.shape[1:])

        dots = product("hgqd,hkd->hgqk", query, keys)
        bias = None if problem.bias is None else exact.widen(entries(problem.bias))
        is_seen = ((indices[None] >= first_keys) & (indices[None] < end_keys))[None, None]
        hidden = jnp.where(is_seen & problem.scoring.masks_by_score, LOWEST, jnp.float32(-jnp.inf))
        if problem.mask is not None:
            is_seen &= ~entries(problem.mask).astype(bool)
        scores = jnp.where(is_seen, problem.scoring.score(dots, bias), hidden)
        return visit(KeyTile(indices, places, keys, values, dots, bias, is_seen, scores), state)

    return lax.fori_loop(first // size, -(-end // size), of_tile, varying_like(problem, state))


def entry_index(array: jax.Array, queries: QueryTile, keys: jax.Array) -> tuple[jax.Array, ...]:
    """Indexes a mask or a bias, to give `[its heads, queries, keys]`. Sizes of 1 broadcast."""
    batch, heads, rows, columns = array.shape
    return (
        jnp.minimum(queries.sequence, batch - 1),
        jnp.arange(heads, dtype=jnp.int32)[:, None, None],
        jnp.minimum(queries.indices, rows - 1)[None, :, None],
        jnp.minimum(keys, columns - 1)[None, None, :],
    )


def product(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.einsum(subscripts, a, b, precision="highest")


def _tile_size(count: int, most: int) -> int:
    """The least power of two that holds `count`, so that like calls have like tiles."""
    return min(1 << max(count - 1, 0).bit_length(), most)
