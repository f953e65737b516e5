"""The keys and values of earlier tokens, which `forward` carries from one call to the next."""

import dataclasses
from typing import Protocol, Self

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jax_ascend.llm.model.attention import Heads, attend
from jax_ascend.llm.model.config import Config
from jax_ascend.llm.model.indexing import take


class Cache(Protocol):
    """A pytree. It does the attention itself, so only it knows where a position is stored."""

    @property
    def capacity(self) -> int:
        """How many positions it holds."""

    def attend(
        self, layer: jax.Array, heads: Heads, positions: jax.Array, span: jax.Array
    ) -> tuple[jax.Array, Self]:
        """Attention over the stored tokens and the new ones, and the cache that holds both."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DenseCache:
    """One sequence's keys and values, as `[layers, capacity, heads, width]`."""

    keys: jax.Array
    values: jax.Array

    @classmethod
    def empty(cls, config: Config, capacity: int, dtype: DTypeLike) -> Self:
        leading = (config.layers, capacity)
        return cls(*(jnp.zeros((*leading, *shape), dtype) for shape in config.key_value_shapes()))

    @property
    def capacity(self) -> int:
        return self.keys.shape[1]

    def attend(
        self, layer: jax.Array, heads: Heads, positions: jax.Array, span: jax.Array
    ) -> tuple[jax.Array, Self]:
        keys = self.keys.at[layer, positions].set(heads.keys, mode="drop")
        values = self.values.at[layer, positions].set(heads.values, mode="drop")
        slots = jnp.arange(self.capacity, dtype=positions.dtype)
        last = jnp.where(positions < self.capacity, positions, 0).max()
        # What an earlier sequence left may be NaN, which a weight of zero would not remove.
        is_written = (slots <= last)[:, None, None]
        seen = heads._replace(
            keys=take(keys, layer), values=jnp.where(is_written, take(values, layer), 0)
        )
        return attend(seen, positions, slots, span), type(self)(keys, values)
