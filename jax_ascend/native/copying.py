"""The machine code behind `overwriting`."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.checks import Shape
from jax_ascend.native import calls
from jax_ascend.native.builder import INT32, WORD, Code, Index, Value
from jax_ascend.native.graph import Type
from jax_ascend.native.handler import Buffer, Nest

_BYTE, _BYTES_AT_ONCE = np.dtype(np.uint8), 64


def copy_parts(
    array: jax.Array, places: jax.Array, parts: jax.Array, shape: Shape, processor: str
) -> jax.Array:
    """Each of the int32 `places` must lie inside `shape`, or else start with a negative number."""
    depth = places.shape[1]
    nest = _nest(depth, math.prod(shape[depth:]) * array.dtype.itemsize)
    result, sizes = Type(array.shape, array.dtype), jnp.array(shape[:depth], jnp.int32)
    operands = [array, places, parts, sizes]
    return calls.launch(nest, processor, operands, [result], 1, updates_first=True)[0]


@functools.lru_cache(maxsize=1024)
def _nest(depth: int, part_bytes: int) -> Nest:
    """All the parts are one unit of work, since a later one may replace an earlier."""

    def write(code: Code, buffers: Sequence[Buffer], *_: Value) -> None:
        def integers(address: Value) -> list[Value]:
            return [code.sext(code.field(address, 4 * k, INT32), WORD) for k in range(depth)]

        _, places, parts, shape, result = buffers
        sizes = integers(shape.data)
        with code.loop(0, places.sizes[0]) as number:
            indices = integers(code.at(places.data, number, 4 * depth))
            with code.if_then(code.icmp_signed(">=", indices[0], WORD(0))):
                flat: Index = 0
                for size, index in zip(sizes, indices, strict=True):
                    flat = code.plus(code.times(flat, size), index)
                source = code.at(parts.data, number, part_bytes)
                target = code.at(result.data, flat, part_bytes)
                for start, length in code.pieces(0, part_bytes, _BYTES_AT_ONCE):
                    code.write(code.read(source, start, _BYTE, length), target, start, _BYTE)

    return Nest((0, 1, 0, 0), (0,), lambda *_: WORD(1), write, claim=1, scratch_bytes=0)
