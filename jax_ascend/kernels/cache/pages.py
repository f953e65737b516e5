"""Where a token lies in a paged cache."""

import dataclasses

import jax
import jax.numpy as jnp

from jax_ascend.core.checks import Shape
from jax_ascend.kernels.updates import Update


@dataclasses.dataclass(frozen=True)
class Pages:
    """A cache of `blocks` blocks, each with `block_size` slots for one token of `heads` heads.

    Attributes:
      tile: `None` if a token is one row. Otherwise tokens are cut into runs of this many elements,
        and a block holds the first run of all its tokens, then the second, and so on.
    """

    blocks: int
    block_size: int
    heads: int
    head_size: int
    tile: int | None = None

    @property
    def slots(self) -> int:
        return self.blocks * self.block_size

    @property
    def shape(self) -> Shape:
        """The shape whose row-major order is that of the cache's bytes."""
        if self.tile is None:
            return self.blocks, self.block_size, self.heads, self.head_size
        return self.blocks, self.heads * self.head_size // self.tile, self.block_size, self.tile

    def own_slots(self, places: jax.Array) -> jax.Array:
        """The slots of `places`, which come as an equal share for each block in turn."""
        places = places.reshape(self.blocks, -1)
        starts = self.block_size * jnp.arange(self.blocks, dtype=places.dtype)[:, None]
        return jnp.where((places >= 0) & (places < self.block_size), starts + places, -1).ravel()

    def store(self, tokens: jax.Array, slots: jax.Array) -> Update:
        """Token n goes to slot `slots[n]`. A slot outside the cache gives a block outside it."""
        block, place = jnp.divmod(slots, self.block_size)
        if self.tile is None:
            rows = tokens.reshape(len(slots), self.heads, self.head_size)
            return Update(jnp.stack([block, place], -1), rows, self.shape)
        run = jnp.arange(self.shape[1], dtype=slots.dtype)
        places = jnp.stack(jnp.broadcast_arrays(block[:, None], run[None], place[:, None]), -1)
        return Update(places.reshape(-1, 3), tokens.reshape(-1, self.tile), self.shape)
