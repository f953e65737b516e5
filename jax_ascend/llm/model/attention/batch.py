"""The tokens of one pass: their positions, and their places in the cache."""

import dataclasses
import functools
from typing import Protocol, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jax_ascend.llm.model.attention.cache import BLOCK_SIZE, Blocks, PagedCache
from jax_ascend.llm.model.config import Config, Steps

NO_SLOT = -1


class Route(Protocol):
    def __hash__(self) -> int: ...

    def block_types(self, config: Config, dtype: DTypeLike) -> list[jax.ShapeDtypeStruct]:
        """Those of one block of each of its two caches."""

    def __call__(
        self, layer: Steps, qkv: jax.Array, batch: "Batch", blocks: Blocks | None
    ) -> tuple[jax.Array, Blocks | None]:
        """`[tokens, heads, width]`, and any caches with the new tokens in them."""


@dataclasses.dataclass(frozen=True)
class Batch:
    """Sequences with equally many new tokens, end to end. A route reads nothing else.

    Attributes:
      is_fresh: whether no sequence has earlier tokens. If any has, each has just one new token.
      positions: `[tokens]`.
      rotations: `[limit, width]`, for each position its cosines and then its sines.
      slots: `[tokens]`, where each goes in the cache.
      table: `[sequences, columns]`, each sequence's blocks.
      lengths: `[sequences]`, the new tokens included.
    """

    route: Route
    is_fresh: bool
    positions: jax.Array
    rotations: np.ndarray
    slots: jax.Array
    table: jax.Array
    lengths: jax.Array

    @classmethod
    def of(
        cls,
        route: Route,
        config: Config,
        dtype: DTypeLike,
        positions: jax.Array,
        cache: PagedCache | None,
    ) -> Self:
        """`positions` is `[sequences, tokens]`. One outside the cache gets no slot."""
        is_fresh = cache is None or cache.is_empty
        chex.assert_shape(positions, (None, None if is_fresh else 1))
        if cache is None:
            limit, table = positions.shape[1], jnp.zeros((len(positions), 0), jnp.int32)
            slots = jnp.full_like(positions, NO_SLOT)
        else:
            limit, table = cache.capacity, cache.table
            blocks = jnp.take_along_axis(table, positions // BLOCK_SIZE, 1, mode="clip")
            is_inside = (positions >= 0) & (positions < limit)
            slots = jnp.where(is_inside, blocks * BLOCK_SIZE + positions % BLOCK_SIZE, NO_SLOT)
        inside = jnp.clip(positions, 0, limit - 1)
        rotations = config.rotations(limit).astype(dtype)
        lengths = inside[:, -1] + 1
        return cls(route, is_fresh, inside.ravel(), rotations, slots.ravel(), table, lengths)

    def in_layer(self, index: jax.Array) -> Self:
        """With the slots and blocks of that layer's part of the cache."""
        first = index.astype(jnp.int32) * self.table.size
        slots = jnp.where(self.slots == NO_SLOT, NO_SLOT, self.slots + first * BLOCK_SIZE)
        return dataclasses.replace(self, slots=slots, table=self.table + first)

    @property
    def new_tokens(self) -> list[int]:
        """How many each sequence has."""
        return [len(self.positions) // len(self.lengths)] * len(self.lengths)

    @property
    def ends(self) -> list[int]:
        return np.cumsum(self.new_tokens).tolist()

    def cos_and_sin(self) -> list[jax.Array]:
        """`[tokens, 1, 1, width]`, with each list laid out twice."""
        lists = jnp.split(jnp.asarray(self.rotations)[self.positions], 2, 1)
        return [jnp.tile(each, 2)[:, None, None] for each in lists]


@functools.cache
def causal_mask() -> np.ndarray:
    """The one that the fused operator takes for any lengths."""
    return np.triu(np.ones((2048, 2048), np.int8), 1)
