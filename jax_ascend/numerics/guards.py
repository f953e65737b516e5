"""Identities that keep XLA from rewriting arithmetic, or from merging loops."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jax_ascend.numerics.bits import to_bits
from jax_ascend.numerics.steps import step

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
        return program(inputs), _barriers(jax.tree.leaves(inputs))

    def as_a_call(inputs: Any) -> Any:
        # The CPU back end of JAX 0.10 drops barriers before it fuses, but it leaves a call whole.
        results, kept = set_xla_metadata(with_its_inputs(inputs), inlineable="false")
        return jax.tree.map(lambda result: _after(result, kept), results)

    return lambda inputs: _barriers(by_platform(as_a_call, program, _barriers(inputs)))


def _barriers(arrays: Tree) -> Tree:
    """One for each array, so that a result which nothing uses can still be dropped."""
    return jax.tree.map(lax.optimization_barrier, arrays)


def _after(result: jax.Array, operands: list[jax.Array]) -> jax.Array:
    """In a `shard_map`, an operand that varies more is no source of it, and would make it vary."""

    def varying(array: jax.Array) -> frozenset[Any]:
        return jax.typeof(array).manual_axis_type.varying

    sources = [operand for operand in operands if varying(operand) <= varying(result)]
    return lax.optimization_barrier((result, sources))[0]


@step(lambda value: value)
@jax.jit(static_argnames="variant")
def opaque(value: jax.Array, anchor: jax.Array | None = None, variant: int = 0) -> jax.Array:
    """`value`, broadcast against `anchor` and, as far as XLA can tell, dependent on it.

    XLA rewrites float expressions as if they were exact, and stores any large result that two
    loops share. It does neither across this function, which ORs in a zero that it cannot see
    through. The code generator does see through it, so it costs nothing at run time. XLA also
    takes the results of different `variant`s for different values.
    """
    bits = to_bits(value)
    zero = ((bits if anchor is None else to_bits(anchor)) & 1) >> 1 + variant
    return lax.bitcast_convert_type(bits | zero.astype(bits.dtype), value.dtype)


def settled(product: jax.Array) -> jax.Array:
    """A product that the code generator cannot fuse with the addition that follows."""
    return jnp.where(product == product, product, jnp.nan)


@jax.jit
def materialised(value: jax.Array) -> jax.Array:
    """`value`, which a CPU computes once and keeps in memory for any loop that broadcasts it.

    XLA would repeat the arithmetic behind a scale in the loop over that scale's elements, but it
    never repeats a division. This one is by 1, which the code generator removes. On other platforms
    it would add a kernel, so there it does nothing.
    """

    def divided_by_one(value: jax.Array) -> jax.Array:
        bits = to_bits(value)
        quotient = lax.div(bits, opaque(bits.dtype.type(1), bits))
        return lax.bitcast_convert_type(quotient, value.dtype)

    return by_platform(divided_by_one, lambda value: value, value)
