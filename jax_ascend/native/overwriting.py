"""Replaces parts of an array, bit for bit, in the array's own buffer if nothing else needs it.

XLA's CPU back end updates bfloat16 and FP8 by way of a wider float, which rewrites NaNs and copies
the whole array. A bitcast to integers keeps the NaNs, but is such a copy too. So on a CPU the parts
are copied by a foreign call whose result is its first operand.
"""

import functools
import importlib
import math
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jax_ascend.core.checks import Shape
from jax_ascend.core.movement import bit_for_bit
from jax_ascend.core.sharding import run_compiled
from jax_ascend.native import choice
from jax_ascend.native.primitive import result_like

_SKIPPED = np.int32(-1)  # On every axis of a place.


def overwrite(
    array: jax.Array, places: jax.Array, parts: jax.Array, shape: Shape | None = None
) -> jax.Array:
    """`array`, with `parts[n]` in place of `array[*places[n]]` for each `n` in turn.

    `places` is `[N, K]` and indexes the first K axes. A place outside the array, which includes
    any negative one, is skipped. With a `shape`, the array counts as reshaped to it. A real reshape
    would cost a copy, since XLA gives one that makes an axis of size 1 another layout.
    """
    (count, depth), shape = places.shape, shape or array.shape
    chex.assert_equal(math.prod(shape), array.size)
    chex.assert_equal((parts.shape, parts.dtype), ((count, *shape[depth:]), array.dtype))
    if array.size == 0 or count == 0:
        return array
    # A wider index is judged before it is narrowed. An unsigned one that turns negative is too big.
    narrow = places.astype(jnp.int32)
    is_inside = (narrow.astype(places.dtype) == places) & (narrow >= 0)
    is_inside &= narrow < np.array([shape[:depth]], np.int32)
    checked = jnp.where(is_inside.all(1, keepdims=True), narrow, _SKIPPED)
    return _overwrite_p.bind(array, checked, parts, shape=shape, processor=choice.processor())


def _result_type(array: ShapedArray, *others: ShapedArray, **_: object) -> ShapedArray:
    return result_like([array, *others], array.shape, array.dtype)


def _batched(
    operands: Sequence[jax.Array], axes: Sequence[int | None], *, shape: Shape, processor: str
) -> tuple[jax.Array, int]:
    """A mapped axis is one more axis of each place."""
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)

    def in_front(x: jax.Array, axis: int | None) -> jax.Array:
        if axis is None:
            return bit_for_bit(lambda x: jax.lax.broadcast(x, [size]), x)
        return bit_for_bit(lambda x: jnp.moveaxis(x, axis, 0), x) if axis else x

    array, places, parts = (in_front(*pair) for pair in pairs)
    member = jax.lax.broadcasted_iota(jnp.int32, (*places.shape[:2], 1), 0)
    places = jax.lax.collapse(jnp.concatenate([member, places], -1), 0, 2)
    parts = bit_for_bit(lambda x: jax.lax.collapse(x, 0, 2), parts)
    return overwrite(array, places, parts, (size, *shape)), 0


def _in_xla(array: jax.Array, places: jax.Array, parts: jax.Array, *, shape: Shape) -> jax.Array:
    """A scatter leaves open which of two parts for one place wins, so only the last is kept."""
    *columns, order = jax.lax.sort(
        [*places.T, jnp.arange(len(places), dtype=jnp.int32)], num_keys=places.shape[1] + 1
    )
    ordered = jnp.stack(columns, 1)
    is_last = jnp.append((ordered[1:] != ordered[:-1]).any(1), True)
    kept = jnp.where((is_last & (columns[0] != _SKIPPED))[:, None], ordered, shape[0])

    def scatter(array: jax.Array, parts: jax.Array) -> jax.Array:
        viewed = array.reshape(shape)
        return viewed.at[tuple(kept.T)].set(parts[order], mode="drop").reshape(array.shape)

    return bit_for_bit(scatter, array, parts)


def _lower(context: mlir.LoweringRuleContext, *operands: Any, shape: Shape, processor: str) -> Any:
    return mlir.lower_fun(_in_xla, multiple_results=False)(context, *operands, shape=shape)


def _lower_for_cpu(
    context: mlir.LoweringRuleContext, *operands: Any, shape: Shape, processor: str
) -> Any:
    if not choice.allows_machine_code(context, processor):
        return _lower(context, *operands, shape=shape, processor=processor)
    copying = importlib.import_module("jax_ascend.native.copying")
    function = functools.partial(copying.copy_parts, shape=shape, processor=processor)
    return mlir.lower_fun(function, multiple_results=False)(context, *operands)


_overwrite_p = Primitive("overwrite")
_overwrite_p.def_impl(functools.partial(run_compiled, _overwrite_p))
_overwrite_p.def_abstract_eval(_result_type)
batching.primitive_batchers[_overwrite_p] = _batched
mlir.register_lowering(_overwrite_p, _lower)
mlir.register_lowering(_overwrite_p, _lower_for_cpu, platform="cpu")
