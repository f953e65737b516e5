"""What the code is written for, and how it lays out its scratch."""

import math
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jax_ascend.core.tiling.rows import ceil_div

LANES = 16
KEYS = 32  # In a tile. It is a multiple of every number of keys that are handled at once.
_FEW_QUERIES = 8


class Weighing(Protocol):
    """Element-wise JAX functions of float32."""

    def __hash__(self) -> int: ...

    @property
    def masked_score(self) -> float:
        """Of a key that the mask hides."""

    def score(
        self, dot: jax.Array, scale: jax.Array, bias: jax.Array | None = None
    ) -> jax.Array: ...

    def weight(self, score: jax.Array, largest: jax.Array) -> jax.Array: ...

    def factor(self, weight: jax.Array) -> jax.Array:
        """What multiplies a value."""

    def fading(self, earlier: jax.Array, largest: jax.Array) -> jax.Array:
        """What multiplies the sums so far when their largest score grows."""


class Row(NamedTuple):
    """Which keys the queries of a row see.

    Attributes:
      sequence: its row of the table of pages.
      number: its index within that sequence.
      next_row: the first that belongs to another sequence.
      origin: where key 0 lies, counting through the slots of those pages.
    """

    sequence: Any
    number: Any
    next_row: Any
    origin: Any
    first_key: Any
    end_key: Any


class Cache(NamedTuple):
    dtype: np.dtype
    groups: int
    width: int
    head_size: int
    is_scaled: bool


class Plan(NamedTuple):
    """Lengths and the numbers of rows, pages and slots are left to the running code.

    Attributes:
      dtype: of the queries.
      caches: the parts of the keys, and last the values.
      mask: its dtype, if there is one.
      bias: likewise.
      group: the query heads of each key head.
      tile: how many queries of a key head are in a unit.
      together: how many key heads are.
    """

    dtype: np.dtype
    caches: tuple[Cache, ...]
    mask: np.dtype | None
    bias: np.dtype | None
    weighing: Weighing
    key_heads: int
    group: int
    tile: int
    together: int

    @property
    def head_size(self) -> int:
        return sum(cache.head_size for cache in self.caches[:-1])

    @property
    def value_size(self) -> int:
        return self.caches[-1].head_size

    @property
    def has_few_queries(self) -> bool:
        """They multiply tokens as those are read. For more, tokens are decoded into the scratch."""
        return self.tile <= _FEW_QUERIES

    @property
    def run(self) -> int:
        """How many elements of a head are read at once."""
        return math.gcd(LANES, *(math.gcd(cache.head_size, cache.width) for cache in self.caches))

    @property
    def depth(self) -> int:
        """The lanes of one query, for neighbouring elements of its head."""
        return self.run if self.has_few_queries else 1

    @property
    def lanes(self) -> int:
        """Of all the queries, in whole vectors."""
        return ceil_div(self.tile * self.depth, LANES) * LANES

    @property
    def token_stride(self) -> int:
        """An odd number of lines, so that a column of decoded tokens spreads over the cache."""
        return (ceil_div(max(self.head_size, self.value_size), LANES) | 1) * LANES


class Head(NamedTuple):
    """The scratch of one key head. `query` and `out` have a row of lanes for each `depth`."""

    query: Any
    out: Any
    maxima: Any
    sums: Any

    @classmethod
    def sizes(cls, plan: Plan) -> "Head":
        """In words of four bytes."""
        rows = plan.head_size // plan.depth, plan.value_size // plan.depth, 1, 1
        return cls(*(count * plan.lanes for count in rows))


class Shared(NamedTuple):
    """The scratch that key heads use in turn. `scores` to `bias` have a row for each key."""

    first_keys: Any
    end_keys: Any
    scale: Any
    fading: Any
    scores: Any
    mask: Any
    bias: Any
    decoded: Any
    addresses: Any

    @classmethod
    def sizes(cls, plan: Plan) -> "Shared":
        decoded = 0 if plan.has_few_queries else KEYS * plan.token_stride
        rows = 1, 1, 1, 1, KEYS, KEYS * (plan.mask is not None), KEYS * (plan.bias is not None)
        return cls._make([*(n * plan.lanes for n in rows), decoded, 4 * KEYS * len(plan.caches)])
