"""Multiplying by a weight whole, or piece by piece.

With few rows, unpacking the weight costs more than the products do. A CPU then walks through it
in the order of its memory, in pieces that stay in the cache: panels of columns, cut into bands of
rows. With many rows, and on other platforms, there is one piece.
"""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.sharding import may_be_sharded
from jax_ascend.kernels.matmul.storage import Index, Span, Storage
from jax_ascend.numerics.variation import PRODUCT_SUM

FEW_ROWS = 64
_PIECE_ELEMENTS = 1 << 19
_ALIGNMENT = 128  # Words, tiles and MX blocks all start at multiples of this.
_EXACT_DEPTH = 1024  # float32 holds every sum of this many products of int8 values.
_FEW_INT8_ROWS = 4  # With more, XLA's own int8 product is faster, and it expands nothing.

# Turns the elements of some rows of a panel into the values to multiply by.
Expansion = Callable[["Panel", jax.Array, Span], jax.Array]


@dataclasses.dataclass(frozen=True)
class Panel:
    """Some columns of a weight, not read yet.

    Attributes:
      array: the whole weight, or with `expert` a stack of weights.
      columns: the ones that belong to the panel.
      band: how many rows to read at a time, or `None` for all.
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
    def depth_axis(self) -> int:
        """The axis of a block that runs along K."""
        return int(self.storage.is_transposed)

    def part_of(self, table: jax.Array, rows: Span) -> jax.Array:
        """Some rows of a `[J, N]` table, in this panel's columns."""
        return take(take(table, rows, 0), self.columns, 1)

    def times(
        self, x: jax.Array, rows: Span | None = None, expand: Expansion | None = None
    ) -> jax.Array:
        """The product of `x` and this panel over `rows` of K: exact int32, or float32."""
        rows = rows or (0, x.shape[-1])

        def term(band: Span) -> jax.Array:
            block = self.storage.block(self.array, self.expert, band, self.columns)
            return self._dot(take(x, band, -1), expand(self, block, band) if expand else block)

        return fold(term, rows, self.band or rows[1])

    def _dot(self, a: jax.Array, b: jax.Array) -> jax.Array:
        def dot(a: jax.Array, b: jax.Array) -> jax.Array:
            axes = (([a.ndim - 1], [self.depth_axis]), ((), ()))
            total = jnp.int32 if a.dtype == jnp.int8 else jnp.float32
            return lax.dot_general(a, b, axes, "highest", preferred_element_type=total)

        if a.dtype != jnp.int8:
            return PRODUCT_SUM.vary_sum(dot(a, b), lambda: dot(abs(a), abs(b)))
        if self.band is None:
            return dot(a, b)
        return dot(a.astype(jnp.float32), b.astype(jnp.float32)).astype(jnp.int32)


def by_panels(
    x: jax.Array, weight: Panel, sums: Callable[[Panel], jax.Array], group_size: int = 1
) -> jax.Array:
    """`sums(weight)`, where no column depends on another. No band splits a group of rows."""
    storage, (depth, width) = weight.storage, weight.storage.shape(weight.array)
    is_plain_int8 = x.dtype == jnp.int8 and storage == Storage("int8")
    is_few = math.prod(x.shape[:-1]) <= (_FEW_INT8_ROWS if is_plain_int8 else FEW_ROWS)
    if not is_few or depth * width <= _PIECE_ELEMENTS or may_be_sharded(weight.array):
        return sums(weight)

    longest = min(depth, _EXACT_DEPTH) if x.dtype == jnp.int8 else depth
    if storage.is_by_columns:
        band, step = longest, _aligned(_PIECE_ELEMENTS // longest, _ALIGNMENT)
    else:
        band = _aligned(min(_PIECE_ELEMENTS // width, longest), math.lcm(_ALIGNMENT, group_size))
        step = width

    def panel_sums(columns: Span) -> jax.Array:
        return sums(dataclasses.replace(weight, columns=columns, band=band))

    return lax.platform_dependent(
        cpu=lambda: _side_by_side(panel_sums, width, step), default=lambda: sums(weight)
    )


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


def _aligned(size: int, multiple: int) -> int:
    return max(size - size % multiple, multiple)
