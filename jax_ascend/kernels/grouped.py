"""Products in which each expert multiplies its own rows.

`lax.ragged_dot` multiplies every row by every expert on a CPU. Here a loop of traced length walks
over tiles of rows that each belong to one group. So a new routing compiles nothing, and an expert
with no rows is never read.
"""

import enum
import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.groups import ends_in_order, ends_of_sizes
from jax_ascend.kernels.matmul import Product, Weight
from jax_ascend.kernels.matmul.panels import take
from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import from_bits, to_bits

# One `Weight` whose arrays have a leading axis of experts, or a list with one for each expert.
Experts = Weight | list[Weight]

_DEPTH_STEP = 128


class ListType(enum.IntEnum):
    """What an entry of a group list holds."""

    ENDS = 0
    SIZES = 1
    EXPERTS_AND_SIZES = 2


class Groups(NamedTuple):
    """The expert of each group, and the row at which it ends."""

    experts: jax.Array
    ends: jax.Array

    @classmethod
    def read(cls, entries: jax.Array, kind: int, row_count: int) -> "Groups":
        """Any list gives groups in order, within the rows, and with experts that exist."""
        experts = jnp.arange(len(entries), dtype=jnp.int32)
        if kind == ListType.EXPERTS_AND_SIZES:
            experts, entries = entries[:, 0].clip(0, len(entries) - 1), entries[:, 1]
        ends = (ends_in_order if kind == ListType.ENDS else ends_of_sizes)(entries, row_count)
        return cls(experts.astype(jnp.int32), ends)


def by_rows(
    product: Product, groups: Groups, experts: Experts, x: jax.Array, row_scale: jax.Array | None
) -> jax.Array:
    """`[M, K]` to `[M, N]`. Rows past the last group are zero."""

    def tile(expert: jax.Array, x: jax.Array, row_scale: jax.Array | None) -> jax.Array:
        weight, index = picked(experts, expert)
        return product(x, weight, row_scale, index)

    return over_groups(tile, groups, x, row_scale)


def along_depth(product: Product, groups: Groups, x: jax.Array, weight: jax.Array) -> jax.Array:
    """`[M, K]` by `[K, N]` to `[E, M, N]`, where the groups cut K. An empty one gives zeros."""
    chex.assert_rank([x, weight], 2)
    depth = len(weight)
    step = min(_DEPTH_STEP, depth)

    def group(bounds: jax.Array) -> jax.Array:
        start, end = bounds

        def term(number: jax.Array | int) -> jax.Array:
            first, is_own = _window(start + number * step, end, step, depth)
            # Both are cleared, since zero times another group's NaN would be NaN.
            left = jnp.where(is_own[None], take(to_bits(x), (first, step), 1), 0)
            right = jnp.where(is_own[:, None], take(to_bits(weight), (first, step), 0), 0)
            return product.unrounded(from_bits(left, x.dtype), Weight(from_bits(right, x.dtype)))

        count, zero = ceil_div(end - start, step), jnp.zeros_like(term(0))
        total = lax.fori_loop(0, count, lambda number, total: total + term(number), zero)
        return to_bits(exact.narrow(total, x.dtype))

    starts = jnp.pad(groups.ends[:-1], (1, 0))
    return from_bits(lax.map(group, jnp.stack([starts, groups.ends], 1)), x.dtype)


def picked(experts: Experts, expert: jax.Array) -> tuple[Weight, jax.Array | None]:
    """The `weight` and `expert` to give a `Product`. Of a list, only that expert is copied."""
    if isinstance(experts, Weight):
        return experts, expert
    branches = [functools.partial(jax.tree.map, to_bits, weight) for weight in experts]
    chosen = lax.switch(expert, branches)
    return jax.tree.map(lambda bits, like: from_bits(bits, like.dtype), chosen, experts[0]), None


def over_groups(
    compute: Callable[..., jax.Array], groups: Groups, *arrays: jax.Array | None
) -> jax.Array:
    """`compute(expert, *rows of arrays)` for every group, and zeros past the last.

    A tile can reach into other groups. Those results are dropped, so no row may affect another.
    """
    assert arrays[0] is not None
    row_count = len(arrays[0])
    size = _tile_rows(row_count, len(groups.ends))

    def computed(group: jax.Array, first: jax.Array) -> jax.Array:
        tiles = jax.tree.map(
            lambda a: from_bits(take(to_bits(a), (first, size), 0), a.dtype), arrays
        )
        return compute(groups.experts[group], *tiles)

    def next_tile(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        row, y = state
        group = jnp.sum(groups.ends <= row, dtype=jnp.int32)
        end = jnp.minimum(groups.ends[group], row + size)
        first, is_own = _window(row, end, size, row_count)
        tile = jnp.where(
            is_own[:, None], to_bits(computed(group, first)), take(y, (first, size), 0)
        )
        return end, lax.dynamic_update_slice_in_dim(y, tile, first, 0)

    # `zeros_like` also copies how a value varies across a `shard_map`. The tile itself is unused.
    row = jnp.zeros_like(groups.ends[0])
    like = computed(row, row)
    y = jnp.zeros_like(to_bits(like), shape=(row_count, like.shape[1]))
    _, y = lax.while_loop(lambda state: state[0] < groups.ends[-1], next_tile, (row, y))
    return from_bits(y, like.dtype)


def _tile_rows(row_count: int, group_count: int) -> int:
    return min(row_count, 256, ceil_div(3 * row_count, 2 * group_count))


def _window(start: jax.Array, end: jax.Array, size: int, total: int) -> tuple[jax.Array, jax.Array]:
    """Where to cut `size` of `total` positions so as to hold `start`, and which are in the span."""
    first = jnp.minimum(start, total - size)
    positions = first + jnp.arange(size, dtype=jnp.int32)
    return first, (positions >= start) & (positions < end)
