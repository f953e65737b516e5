"""The keys and values of earlier tokens, which `forward` carries from one call to the next."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp

from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.nn.quantized import STATIC

BLOCK_SIZE = 128  # In tokens, as servers have it.

Blocks = tuple[jax.Array, jax.Array]  # Two caches, whose first axis counts blocks.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PagedCache:
    """All layers share one pool of blocks, so that a scan over them never copies a layer's part.

    Attributes:
      blocks: those of the first layer, then those of the second, and so on.
      table: `[sequences, columns]`, each sequence's blocks within a layer's part.
      is_empty: whether no pass has written to it. Servers make other calls for such a prefill.
    """

    blocks: Blocks
    table: jax.Array
    is_empty: bool = dataclasses.field(metadata=STATIC)

    @classmethod
    def empty(
        cls, block_types: Sequence[jax.ShapeDtypeStruct], layers: int, sequences: int, tokens: int
    ) -> Self:
        """With room for at least `tokens` in each sequence."""
        count = sequences * ceil_div(tokens, BLOCK_SIZE)
        first, second = (jnp.zeros((layers * count, *t.shape), t.dtype) for t in block_types)
        return cls((first, second), jnp.arange(count, dtype=jnp.int32).reshape(sequences, -1), True)

    @property
    def capacity(self) -> int:
        """How many tokens of one sequence it holds."""
        return self.table.shape[1] * BLOCK_SIZE

    def holding(self, blocks: Blocks) -> Self:
        return dataclasses.replace(self, blocks=blocks, is_empty=False)
