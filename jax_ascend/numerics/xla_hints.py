"""Identities that steer XLA's optimiser. None of them changes a value."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jax_ascend.numerics.bits import to_bits

Tree = TypeVar("Tree")


@jax.jit
def opaque(value: ArrayLike, anchor: jax.Array | None = None) -> jax.Array:
    """`value`, broadcast against `anchor` and, as far as XLA can tell, dependent on it.

    XLA rewrites float expressions as if they were exact, and stores any large result that two
    loops share. It does neither across this function, which ORs in a zero that it cannot see
    through. The code generator does see through it, so it costs nothing at run time.
    """
    value = jnp.asarray(value)
    bits = to_bits(value)
    zero = ((bits if anchor is None else to_bits(anchor)) & 1) >> 1
    return lax.bitcast_convert_type(bits | zero.astype(bits.dtype), value.dtype)


def fresh_copies(arrays: Tree) -> Iterator[Tree]:
    """Equal arrays that XLA cannot tell are equal, one set for each pass over them.

    Each pass then recomputes what it needs, which is cheaper than storing it.
    """
    while True:
        arrays = jax.tree.map(opaque, arrays)
        yield arrays


def materialised(value: jax.Array) -> jax.Array:
    """`value`, computed once and kept in memory by any loop that broadcasts it.

    XLA would repeat the arithmetic behind a scale in the loop over that scale's elements, but it
    never repeats a division. This one is by 1, which the code generator removes.
    """
    bits = to_bits(value)
    return lax.bitcast_convert_type(lax.div(bits, opaque(bits.dtype.type(1), bits)), value.dtype)


def branch_per_row(is_rare: jax.Array, formula: Callable[[bool], jax.Array]) -> jax.Array:
    """The rows of `formula(True)` where `is_rare`, `[rows]`, is set, else of `formula(False)`.

    A `where` would compute both. Indexing a stack becomes a branch inside the fused loop, and
    unlike `lax.cond` it needs no agreement between devices and survives `vmap`. The loop is
    vectorised only if little follows the branch, so `formula` should be the whole of a pass.
    """
    usual, rare = formula(False), formula(True)

    def pick(both: jax.Array, index: jax.Array) -> jax.Array:
        return lax.dynamic_index_in_dim(both, index, keepdims=False, allow_negative_indices=False)

    stack = jnp.stack([to_bits(usual), to_bits(rare)], 1)
    picked = jax.vmap(pick)(stack, materialised(is_rare.astype(jnp.int32)))
    return lax.bitcast_convert_type(picked, usual.dtype)
