"""Multiplying by a weight whole, or piece by piece.

With few rows, unpacking the weight costs more than the products do. A CPU then walks through it
in the order of its memory, in pieces that stay in the cache: panels of columns, cut into bands of
rows. With many rows, and on other platforms, there is one piece.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.sharding import by_placement
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.matmul import dots
from jax_ascend.kernels.matmul.storage import Index, Span, Storage, divided
from jax_ascend.numerics.guards import materialised

FEW_ROWS = 64
_SMALL_WEIGHT = 1 << 16  # In elements. Any way to multiply by it is fast enough.
_PIECE_BYTES = 1 << 21
_SINGLE_ROW_BAND = 512  # A single row stores only an eighth of its band, as partial sums.
_ALIGNMENT = 128  # Words, tiles and MX blocks all start at multiples of this.


class Expansion(NamedTuple):
    """Makes the values to multiply by: `apply(elements, *tables)`.

    Each table is `[J, N]`, with a row for each `group_size` rows of the weight, or for all if 0.
    """

    apply: Callable[..., jax.Array]
    tables: list[jax.Array]
    group_size: int


@dataclasses.dataclass(frozen=True)
class Panel:
    """Some columns of a weight, not read yet.

    Attributes:
      array: the whole weight, or with `expert` a stack of weights.
      columns: the ones that belong to the panel.
      band: how many rows a CPU reads at a time. `None` means one plain product.
    """

    storage: Storage
    array: jax.Array
    expert: Index | None
    columns: Span
    band: int | None = None

    @classmethod
    def whole(cls, storage: Storage, array: jax.Array, expert: Index | None) -> "Panel":
        return cls(storage, array, expert, (0, storage.shape(array)[1]))

    @property
    def _lanes(self) -> int:
        """How many planes a block has."""
        return self.storage.lanes(self.array) if self.band else 1

    def part_of(self, table: jax.Array, rows: Span) -> jax.Array:
        """Some rows of a `[J, N]` table, in this panel's columns."""
        return take(take(table, rows, 0), self.columns, 1)

    def times(
        self, x: jax.Array, rows: Span | None = None, expansion: Expansion | None = None
    ) -> jax.Array:
        """The product of `x` and this panel over `rows` of K: exact int32, or float32."""
        rows, lanes = rows or (0, x.shape[-1]), self._lanes
        is_transposed = self.storage.is_transposed

        def term(band: Span) -> jax.Array:
            words = self.storage.block(self.array, self.expert, band, self.columns)
            block = self.storage.planes(words, lanes)
            if expansion:
                block = self._expanded(block, band, expansion)
            part = take(x, band, -1)
            if is_transposed:
                part = lax.collapse(_in_planes(part, lanes), -2)
            return (dots.piece_dot if self.band else dots.dot)(part, block, is_transposed)

        total = fold(term, rows, self.band or rows[1])
        if is_transposed:
            return total
        return lax.collapse(total.reshape(*total.shape[:-1], lanes, -1).mT, -2)

    def _expanded(self, block: jax.Array, band: Span, expansion: Expansion) -> jax.Array:
        apply, tables, size = expansion
        start, length = band
        groups = (divided(start, size), ceil_div(length, size)) if size else (0, 1)
        parts, size = [self.part_of(table, groups) for table in tables], size or length
        if self.storage.is_transposed:
            parts, axis, size = [part.T[:, None] for part in parts], 2, size // self._lanes
        else:
            parts, axis = [_in_planes(part, self._lanes) for part in parts], 0
        if self.band:  # Rearranging them inside the block's loop would slow it down.
            parts = list(map(materialised, parts))
        return by_groups(apply, block, parts, axis, size)


def by_panels(
    x: jax.Array, weight: Panel, sums: Callable[[Panel], jax.Array], group_size: int = 0
) -> jax.Array:
    """`sums(weight)`, where no column depends on another. No band splits a group of rows."""
    (depth, width), rows = weight.storage.shape(weight.array), math.prod(x.shape[:-1])
    splits_words = group_size % weight.storage.lanes(weight.array)
    is_worthwhile = rows <= FEW_ROWS and depth * width > _SMALL_WEIGHT
    if not is_worthwhile or splits_words:
        return sums(weight)

    size = _PIECE_BYTES // (1 if rows == 1 else x.itemsize)
    if weight.storage.is_by_columns:
        band, step = depth, _aligned(size // depth, _ALIGNMENT)
    else:
        height = _SINGLE_ROW_BAND if rows == 1 else size // width
        band, step = _aligned(height, math.lcm(_ALIGNMENT, group_size or 1)), width

    def panel_sums(columns: Span) -> jax.Array:
        return sums(dataclasses.replace(weight, columns=columns, band=band))

    return by_placement(lambda: _side_by_side(panel_sums, width, step), lambda: sums(weight))


def by_groups(
    apply: Callable[..., jax.Array],
    values: jax.Array,
    tables: list[jax.Array],
    axis: int,
    size: int,
) -> jax.Array:
    """`apply(values, *tables)`, where a table has one entry for each `size` values along `axis`.

    The axis is split into equal runs that each lie in one group. A short last group thus needs no
    padding, which would cost a copy.
    """
    length = values.shape[axis]
    run = math.gcd(length, size)
    runs = values.reshape(*values.shape[:axis], length // run, run, *values.shape[axis + 1 :])
    repeated = [jnp.repeat(table, size // run, axis) for table in tables]
    per_run = [lax.slice_in_dim(table, 0, length // run, axis=axis) for table in repeated]
    return apply(runs, *(jnp.expand_dims(t, axis + 1) for t in per_run)).reshape(values.shape)


def fold(
    term: Callable[[Span], jax.Array],
    span: Span,
    step: int,
    add: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
) -> jax.Array:
    """Adds up, in order and from zero, a term for each `step` of `span`. The last may be short."""
    start, length = span
    if length <= step:
        only = term(span)
        return add(jnp.zeros_like(only), only) if add else only
    add, (count, rest) = add or lax.add, divmod(length, step)
    # `zeros_like` also copies how the terms vary across a `shard_map`. The term itself is unused.
    zero = jnp.zeros_like(term((start, step)))
    total = lax.fori_loop(0, count, lambda i, t: add(t, term((start + i * step, step))), zero)
    return add(total, term((start + count * step, rest))) if rest else total


def take(array: jax.Array, span: Span, axis: int) -> jax.Array:
    return lax.dynamic_slice_in_dim(array, *span, axis, allow_negative_indices=False)


def _side_by_side(sums: Callable[[Span], jax.Array], width: int, step: int) -> jax.Array:
    if width <= step:
        return sums((0, width))
    count, rest = divmod(width, step)
    stacked = lax.map(lambda start: sums((start, step)), step * jnp.arange(count))
    joined = lax.collapse(jnp.moveaxis(stacked, 0, -2), stacked.ndim - 2)
    return jnp.concatenate([joined, sums((count * step, rest))], -1) if rest else joined


def _in_planes(values: jax.Array, lanes: int) -> jax.Array:
    """Splits the last axis as `Storage.planes` does."""
    return values.reshape(*values.shape[:-1], -1, lanes).mT


def _aligned(size: int, multiple: int) -> int:
    return max(size - size % multiple, multiple)
