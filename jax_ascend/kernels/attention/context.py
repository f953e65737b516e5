"""Where the tokens of each sequence lie. Lengths and tables are data, and are clamped here."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.numerics import exact


def clamped(counts: jax.Array, most: int) -> jax.Array:
    """Integers of any type as int32 from 0 to `most`. They are judged before they are narrowed."""
    counts = jnp.asarray(counts)
    return jnp.clip(counts, 0, min(most, np.iinfo(counts.dtype).max)).astype(jnp.int32)


class Spans(NamedTuple):
    """Each sequence's first row and its number of rows, as int32 `[B]`. None overlap."""

    starts: jax.Array
    lengths: jax.Array

    @classmethod
    def packed(cls, lengths: jax.Array, rows: int) -> "Spans":
        """Sequences that lie end to end, as far as there are `rows`."""
        lengths = clamped(lengths, rows)
        starts = jnp.clip(jnp.cumsum(lengths, dtype=jnp.int32) - lengths, 0, rows)
        return cls(starts, jnp.minimum(lengths, rows - starts))

    @classmethod
    def padded(cls, batch: int, size: int, lengths: jax.Array | None = None) -> "Spans":
        """Sequences that each have `size` rows, and use all of them unless `lengths` says less."""
        used = jnp.full(batch, size, jnp.int32) if lengths is None else clamped(lengths, size)
        return cls(jnp.arange(batch, dtype=jnp.int32) * size, used)

    def locate(self, rows: int) -> tuple[jax.Array, jax.Array]:
        """For each row, the last sequence that starts there or before, and its index in that."""
        numbers = jnp.arange(rows, dtype=jnp.int32)
        method = "compare_all" if len(self.starts) <= 64 else "scan"
        after = jnp.searchsorted(self.starts, numbers, "right", method=method)
        sequence = jnp.maximum(after.astype(jnp.int32) - 1, 0)
        return sequence, numbers - self.starts[sequence]


class Pages(NamedTuple):
    """Keys or values, in pages of tokens. Every layout of a cache is this one with other sizes.

    Attributes:
      words: `[pages, groups, slots, W]`. With a token's heads end to end, its element c lies at
        `[page, c // W, slot, c % W]`.
      scale: for int8 words, a factor for each element of a token.
      offset: likewise, what is added before that.
    """

    words: jax.Array
    scale: jax.Array | None = None
    offset: jax.Array | None = None

    @classmethod
    def of_rows(cls, array: jax.Array) -> "Pages":
        """From `[pages, slots, ...]`, where a token's elements lie together."""
        pages, slots, *token = array.shape
        return cls(array.reshape(pages, 1, slots, math.prod(token)))

    @classmethod
    def of_tiles(cls, array: jax.Array) -> "Pages":
        """From `[pages, ..., slots, W]`, where W is a head or a part of one."""
        pages, *groups, slots, width = array.shape
        return cls(array.reshape(pages, math.prod(groups), slots, width))

    @property
    def slots(self) -> int:
        return self.words.shape[2]

    @property
    def token_size(self) -> int:
        return self.words.shape[1] * self.words.shape[3]

    def read(self, pages: jax.Array, slots: jax.Array, heads: int) -> jax.Array:
        """Those tokens in float32, as `[heads, tokens, head size]`."""
        words = self.words.at[pages, :, slots].get(mode="promise_in_bounds")
        tokens = exact.widen(words).reshape(len(slots), -1)
        if self.offset is not None:
            tokens += exact.widen(self.offset).reshape(1, -1)
        if self.scale is not None:
            tokens *= exact.widen(self.scale).reshape(1, -1)
        return tokens.reshape(len(slots), heads, -1).swapaxes(0, 1)


class Context(NamedTuple):
    """The keys and values of B sequences.

    Attributes:
      keys: one part, or several whose heads are joined end to end, as latent attention's are.
      table: `[B, M]`, the pages of each sequence.
      spans: its tokens, counted through the slots of those pages.
    """

    keys: tuple[Pages, ...]
    values: Pages
    table: jax.Array
    spans: Spans

    @classmethod
    def paged(
        cls,
        keys: Pages,
        values: Pages,
        table: jax.Array,
        lengths: jax.Array,
        rope: Pages | None = None,
    ) -> "Context":
        """`rope` is a second part of each key."""
        lengths = clamped(lengths, table.shape[1] * keys.slots)
        table = clamped(table, max(len(keys.words) - 1, 0))
        parts = (keys,) if rope is None else (keys, rope)
        return cls(parts, values, table, Spans(jnp.zeros_like(lengths), lengths))

    @classmethod
    def padded(
        cls, keys: Pages, values: Pages, lengths: jax.Array | None = None, rope: Pages | None = None
    ) -> "Context":
        """Each sequence has a page of its own."""
        batch = len(keys.words)
        table = jnp.arange(batch, dtype=jnp.int32)[:, None]
        lengths = Spans.padded(batch, keys.slots, lengths).lengths
        return cls.paged(keys, values, table, lengths, rope)

    @classmethod
    def packed(
        cls, keys: Pages, values: Pages, lengths: jax.Array, rope: Pages | None = None
    ) -> "Context":
        """The sequences lie end to end in one page."""
        table = jnp.zeros((len(lengths), 1), jnp.int32)
        context = cls.paged(keys, values, table, lengths, rope)
        return context._replace(spans=Spans.packed(lengths, keys.slots))

    @property
    def capacity(self) -> int:
        """The most keys that a sequence can have."""
        return self.table.shape[1] * self.values.slots * bool(self.values.words.size)

    def places(self, sequence: jax.Array, indices: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The pages and slots of a sequence's keys. An index past its end gives its last key."""
        start, length = self.spans.starts[sequence], self.spans.lengths[sequence]
        positions = start + jnp.clip(indices, 0, jnp.maximum(length - 1, 0))
        size = jnp.int32(self.values.slots)
        columns, slots = jax.lax.div(positions, size), jax.lax.rem(positions, size)
        return self.table.at[sequence, columns].get(mode="clip"), slots
