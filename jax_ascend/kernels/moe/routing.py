"""Sorting tokens by expert. With K picks for each token, pick j of token n has position n * K + j.

An index outside its array, such as -1, stands for nothing. It is never wrapped or clamped.
"""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.movement import bit_for_bit

NOWHERE = -1


class Sorting(NamedTuple):
    """The positions whose expert is in a range, which are called active.

    Attributes:
      order: the active positions, sorted stably by expert, and then `NOWHERE` for each other one.
      bounds: where each expert of the range starts in `order`, and where the last one ends.
      whole_order: `order`, but the other positions follow: first those of the experts past the
        range, sorted likewise, and then those of all experts before it.
    """

    order: jax.Array
    bounds: jax.Array
    whole_order: jax.Array

    @classmethod
    def of(cls, expert_ids: jax.Array, experts: range) -> "Sorting":
        keys = jnp.where(expert_ids < experts.start, jnp.iinfo(jnp.int32).max, expert_ids)
        keys, order = sort_positions(keys)
        firsts = jnp.arange(experts.start, experts.stop + 1, dtype=jnp.int32)
        bounds = jnp.searchsorted(keys, firsts, method="scan_unrolled").astype(jnp.int32)
        return cls(jnp.where(keys < experts.stop, order, NOWHERE), bounds, order)

    @property
    def counts(self) -> jax.Array:
        return jnp.diff(self.bounds)

    def slots(self, capacity: int) -> jax.Array:
        """The first `capacity` positions of each expert in turn, with `NOWHERE` in spare slots."""
        places = self.bounds[:-1, None] + jnp.arange(capacity, dtype=jnp.int32)[None]
        places = jnp.where(places < self.bounds[1:, None], places, NOWHERE)
        return take_rows(self.order, places.reshape(-1), fill=NOWHERE)

    def busy_experts(self, first: int, length: int) -> jax.Array:
        """`[length, 2]`: the number and the count of each expert that has tokens, then zeros."""
        (busy,) = jnp.nonzero(self.counts, size=length, fill_value=NOWHERE)
        numbers = first + jnp.arange(len(self.counts), dtype=jnp.int32)
        return take_rows(jnp.stack([numbers, self.counts], -1), busy)


def sort_positions(keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The flattened `keys` in stable ascending order, and the position that each came from.

    Both go in one word, since a CPU sorts one array up to five times as fast as two.
    """
    chex.assert_type(keys, jnp.int32)
    positions = jnp.arange(keys.size, dtype=jnp.int32)
    with jax.enable_x64(True):
        words = lax.sort(keys.reshape(-1).astype(jnp.int64) << 32 | positions.astype(jnp.int64))
        return (words >> 32).astype(jnp.int32), words.astype(jnp.int32)


def places_of(order: jax.Array, position_count: int) -> jax.Array:
    """The place of each position in `order`, or `NOWHERE` if it has none."""
    places = jnp.arange(len(order), dtype=jnp.int32)
    nowhere = jnp.full(position_count, NOWHERE, jnp.int32)
    return nowhere.at[order].set(places, mode="drop", wrap_negative_indices=False)


def take_rows(rows: jax.Array, indices: jax.Array, fill: int = 0) -> jax.Array:
    """The bits of `rows[indices]`, with `fill` where an index names no row."""
    if rows.size == 0:
        return jnp.full((*indices.shape, *rows.shape[1:]), fill, rows.dtype)
    return bit_for_bit(functools.partial(_take, indices=indices, fill=fill), rows)


def names_a_row(indices: jax.Array, rows: jax.Array) -> jax.Array:
    return (indices >= 0) & (indices < len(rows))


def _take(rows: jax.Array, indices: jax.Array, fill: int) -> jax.Array:
    return rows.at[indices].get(mode="fill", fill_value=fill, wrap_negative_indices=False)
