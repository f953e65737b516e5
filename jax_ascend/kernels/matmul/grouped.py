"""Products in which each expert multiplies its own rows.

`lax.ragged_dot` multiplies every row by every expert on a CPU. Here a loop of traced length walks
over tiles of rows that each belong to one group. So a new routing compiles nothing, and an expert
with no rows is never read.
"""

import enum
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.kernels.groups import ends_in_order, ends_of_sizes
from jax_ascend.kernels.matmul.product import Product, Weight
from jax_ascend.kernels.matmul.storage import Span, divided, take
from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import from_bits, to_bits

# One `Weight` whose arrays have a leading axis of experts, or a list with one for each expert.
Experts = Weight | list[Weight]

_LARGE_EXPERT = 1 << 19  # Elements.
_LARGEST_USUAL_SIZE = 256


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

    @property
    def starts(self) -> jax.Array:
        return jnp.pad(self.ends[:-1], (1, 0))


class _State(NamedTuple):
    starts: jax.Array  # The first row of each group that is still to do.
    y: jax.Array  # As integers, since XLA's CPU back end would widen all of it for each update.


def by_rows(
    product: Product,
    groups: Groups,
    experts: Experts,
    x: jax.Array,
    row_scale: jax.Array | None,
    finish: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
) -> jax.Array:
    """The products of each group's rows and its expert. Rows past the last group are zero.

    `finish(unrounded product, expert)`, if given, takes the place of the product's own rounding.
    """

    def compute(expert: jax.Array, x: jax.Array, row_scale: jax.Array | None) -> jax.Array:
        weight, index = _picked(experts, expert)
        if finish is None:
            return product(x, weight, row_scale, index)
        return finish(product.unrounded(x, weight, row_scale, index), expert)

    first = experts if isinstance(experts, Weight) else experts[0]
    sizes = tile_sizes(len(x), len(groups.ends), math.prod(product.right.shape(first.codes)))
    return _over_tiles(compute, groups, sizes, (x, row_scale))


def along_depth(product: Product, groups: Groups, x: jax.Array, weight: jax.Array) -> jax.Array:
    """`[M, K]` by `[K, N]` to `[E, M, N]`, where the groups cut K. An empty one gives zeros."""
    chex.assert_rank([x, weight], 2)
    depth = len(weight)
    step = min(_usual_size(depth, len(groups.ends)), depth)

    def group(bounds: tuple[jax.Array, jax.Array]) -> jax.Array:
        start, end = bounds

        def term(number: jax.Array | int) -> jax.Array:
            first, is_own = _window(start + number * step, end, step, depth)
            # Both are cleared, since zero times another group's NaN would be NaN.
            left = jnp.where(is_own[None], take(to_bits(x), (first, step), 1), 0)
            right = jnp.where(is_own[:, None], take(to_bits(weight), (first, step), 0), 0)
            return product.unrounded(from_bits(left, x.dtype), Weight(from_bits(right, x.dtype)))

        count, zero = divided(end - start + step - 1, step), jnp.zeros_like(term(0))
        total = lax.fori_loop(0, count, lambda number, total: total + term(number), zero)
        return to_bits(exact.narrow(total, x.dtype))

    return from_bits(lax.map(group, (groups.starts, groups.ends)), x.dtype)


def _picked(experts: Experts, expert: jax.Array) -> tuple[Weight, jax.Array | None]:
    """The `weight` and `expert` to give a `Product`. Of a list, only that expert is copied."""
    if isinstance(experts, Weight):
        return experts, expert
    branches = [functools.partial(jax.tree.map, to_bits, weight) for weight in experts]
    chosen = lax.switch(expert, branches)
    return jax.tree.map(lambda bits, like: from_bits(bits, like.dtype), chosen, experts[0]), None


def tile_sizes(row_count: int, group_count: int, expert_size: int) -> list[int]:
    """How many rows a tile may have, from most to fewest.

    A tile pays for reading its expert, and for its rows whether or not they are used. So large
    experts get three sizes, which suit uneven groups. For small ones compiling those costs more.
    """
    usual = _usual_size(row_count, group_count)
    sizes = (4 * usual, usual, usual // 4) if expert_size >= _LARGE_EXPERT else (usual,)
    return sorted({min(size, row_count) for size in sizes}, reverse=True)


def _usual_size(total: int, group_count: int) -> int:
    """A multiple of 4 that holds about nine groups in ten under random routing."""
    mean = total / group_count
    return min(4 * math.ceil((mean + 1.3 * math.sqrt(mean)) / 4), _LARGEST_USUAL_SIZE)


def _over_tiles(
    compute: Callable[..., jax.Array], groups: Groups, sizes: list[int], arrays: tuple[Any, ...]
) -> jax.Array:
    """`compute(expert, *rows of arrays)` for all groups, in a loop for each size of tile.

    A tile can reach into other groups. Those results are dropped, so no row may affect another.
    """
    row_count = len(arrays[0])

    def computed(group: jax.Array, rows: Span) -> jax.Array:
        tiles = jax.tree.map(lambda a: from_bits(take(to_bits(a), rows, 0), a.dtype), arrays)
        return compute(groups.experts[group], *tiles)

    def walk(state: _State, size: int, left_over: int) -> _State:
        """Takes tiles of `size` until no group has more than `left_over` rows to go."""

        def is_due(state: _State) -> jax.Array:
            return groups.ends - state.starts > left_over

        def next_tile(state: _State) -> _State:
            group = lax.argmax(is_due(state), 0, jnp.int32)
            first, is_own = _window(state.starts[group], groups.ends[group], size, row_count)
            new, old = to_bits(computed(group, (first, size))), take(state.y, (first, size), 0)
            y = lax.dynamic_update_slice_in_dim(
                state.y, jnp.where(is_own[:, None], new, old), first, 0
            )
            return _State(state.starts.at[group].add(size), y)

        return lax.while_loop(lambda state: is_due(state).any(), next_tile, state)

    # `zeros_like` also copies how a value varies across a `shard_map`. The tile itself is unused.
    like = computed(groups.experts[0], (0, sizes[-1]))
    state = _State(groups.starts, jnp.zeros_like(to_bits(like), shape=(row_count, like.shape[1])))
    for size, smaller in itertools.pairwise([*sizes, 0]):
        state = walk(state, size, left_over=min(2 * smaller, size - 1))
    return from_bits(state.y, like.dtype)


def _window(start: jax.Array, end: jax.Array, size: int, total: int) -> tuple[jax.Array, jax.Array]:
    """Where to cut `size` of `total` positions so as to hold `start`, and which are in the span."""
    first = jnp.minimum(start, total - size)
    positions = first + jnp.arange(size, dtype=jnp.int32)
    return first, (positions >= start) & (positions < end)
