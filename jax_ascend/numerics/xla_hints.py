"""Hints that change the code XLA generates and never a value.

All but `opaque` and `fenced` are for the CPU back end. They would add kernels and copies on a GPU,
so there they do nothing. The choice is made when a program is lowered, so one trace serves every
platform.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import ArrayLike

from jax_ascend.numerics.bits import to_bits

Tree = TypeVar("Tree")


def by_platform(on_cpu: Callable[..., Tree], elsewhere: Callable[..., Tree], *args: Any) -> Tree:
    """`on_cpu(*args)` in a program for a CPU, and `elsewhere(*args)` in any other."""
    return lax.platform_dependent(*args, cpu=on_cpu, default=elsewhere)


def fenced(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`function`, sharing no loop with the code around it, on any platform."""
    program = jax.jit(function)

    @jax.jit
    def with_its_inputs(inputs: Any) -> Any:
        # JAX 0.10 writes a result over a dying operand if the first parameter that holds it is read
        # in order, and overlooks any other. Equal operands can be merged after tracing, so every
        # one is returned, which keeps it alive. The barriers keep JAX from dropping them again.
        return program(inputs), lax.optimization_barrier(inputs)

    def as_a_call(inputs: Any) -> Any:
        # The CPU back end of JAX 0.10 drops barriers before it fuses, but it leaves a call whole.
        called = set_xla_metadata(with_its_inputs(inputs), inlineable="false")
        return lax.optimization_barrier(called)[0]

    def barriers(arrays: Any) -> Any:
        """One for each array, so that a result which nothing uses can still be dropped."""
        return jax.tree.map(lax.optimization_barrier, arrays)

    return lambda inputs: barriers(by_platform(as_a_call, program, barriers(inputs)))


@jax.jit(static_argnames="variant")
def opaque(value: ArrayLike, anchor: jax.Array | None = None, variant: int = 0) -> jax.Array:
    """`value`, broadcast against `anchor` and, as far as XLA can tell, dependent on it.

    XLA rewrites float expressions as if they were exact, and stores any large result that two
    loops share. It does neither across this function, which ORs in a zero that it cannot see
    through. The code generator does see through it, so it costs nothing at run time. XLA also
    takes the results of different `variant`s for different values.
    """
    value = jnp.asarray(value)
    bits = to_bits(value)
    zero = ((bits if anchor is None else to_bits(anchor)) & 1) >> 1 + variant
    return lax.bitcast_convert_type(bits | zero.astype(bits.dtype), value.dtype)


def fresh_copies(arrays: Tree) -> Iterator[Tree]:
    """Equal arrays that XLA cannot tell are equal, one set for each pass over them.

    Each pass then recomputes what it needs, which is cheaper than storing it.
    """
    for variant in itertools.count():
        yield jax.tree.map(functools.partial(opaque, variant=variant), arrays)


def for_two_passes(compute: Callable[[Any], Tree], operands: Any) -> tuple[Tree, Tree]:
    """`compute(operands)`, which is costly and element-wise, for each of two passes.

    A CPU stores the result, since it is short of arithmetic. A GPU computes it twice, since it is
    short of bandwidth.
    """
    # A new function, so that its trace serves both calls and is never reused after them.
    traced_once = jax.jit(lambda operands: compute(operands))
    copies = fresh_copies(operands)
    first, again = traced_once(next(copies)), next(copies)
    second = by_platform(lambda: first, lambda: traced_once(again))
    return first, second


@jax.jit
def materialised(value: jax.Array) -> jax.Array:
    """`value`, which a CPU computes once and keeps in memory for any loop that broadcasts it.

    XLA would repeat the arithmetic behind a scale in the loop over that scale's elements, but it
    never repeats a division. This one is by 1, which the code generator removes.
    """

    def divided_by_one(value: jax.Array) -> jax.Array:
        bits = to_bits(value)
        quotient = lax.div(bits, opaque(bits.dtype.type(1), bits))
        return lax.bitcast_convert_type(quotient, value.dtype)

    return by_platform(divided_by_one, lambda value: value, value)


@jax.jit
def not_unrolled(words: jax.Array) -> jax.Array:
    """Integer `words`, over whose short last axis a CPU will reduce with vector loads.

    LLVM would unroll that loop and load its elements one by one, which takes twice as long. So the
    loop is made to look too long, by arithmetic on its index that always gives zero. Once the loop
    is vectorised, the indices are constants and the arithmetic disappears.
    """

    def with_ballast(words: jax.Array) -> jax.Array:
        index = code = lax.broadcasted_iota(words.dtype, words.shape, words.ndim - 1)
        for _ in range(8):  # Eight rounds of Gray coding give back any number below 256.
            code ^= code >> 1
        return words | code ^ index

    return by_platform(with_ballast, lambda words: words, words)


def branch_per_row(is_rare: jax.Array, formula: Callable[[bool], jax.Array]) -> jax.Array:
    """`formula(True)`, for which a CPU uses the cheaper `formula(False)` in rows that are not rare.

    `formula(True)` must be right for every row, since other platforms use nothing else.

    A `where` would compute both. Indexing a stack becomes a branch inside the fused loop, and
    unlike `lax.cond` it needs no agreement between devices and survives `vmap`. The loop is
    vectorised only if little follows the branch, so `formula` should be the whole of a pass.

    Args:
      is_rare: bool `[rows]`.
      formula: returns an array `[rows, ...]`.
    """
    return _branch(is_rare, formula(False), formula(True))


@jax.jit
def _branch(is_rare: jax.Array, usual: jax.Array, rare: jax.Array) -> jax.Array:
    def pick(both: jax.Array, index: jax.Array) -> jax.Array:
        return lax.dynamic_index_in_dim(both, index, keepdims=False, allow_negative_indices=False)

    def on_cpu() -> jax.Array:
        stack = jnp.stack([to_bits(usual), to_bits(rare)], 1)
        picked = jax.vmap(pick)(stack, materialised(is_rare.astype(jnp.int32)))
        return lax.bitcast_convert_type(picked, rare.dtype)

    return by_platform(on_cpu, lambda: rare)
