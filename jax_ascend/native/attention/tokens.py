"""Writes the code that reads one head of a tile's keys or values, as float32."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from jax_ascend.native.attention.plan import KEYS, Cache, Plan
from jax_ascend.native.builder import POINTER, WORD, Code, Index, Value
from jax_ascend.native.instructions import inline
from jax_ascend.numerics import exact

_FLOAT32 = np.dtype(np.float32)


class Reader(Protocol):
    """What depends only on the key, or only on the element, can be found outside a loop."""

    @property
    def size(self) -> int: ...

    def token(self, key: Index) -> Value: ...

    def place(self, element: Index) -> Value: ...

    def read(self, token: Value, place: Value, lanes: int) -> Value: ...


class Paged(NamedTuple):
    """Reads the pages, and fetches the same elements of the next tile ahead.

    Attributes:
      addresses: scratch for those of the tokens of both tiles.
    """

    code: Code
    cache: Cache
    words: Value
    tables: Sequence[Value]
    slots: Value
    addresses: Value
    head: Index = 0

    @property
    def size(self) -> int:
        return self.cache.head_size

    def locate(self, key: Value, page: Value, slot: Value) -> None:
        code, cache = self.code, self.cache
        before = code.plus(code.times(page, code.times(self.slots, cache.groups)), slot)
        address = code.at(self.words, before, cache.width * cache.dtype.itemsize)
        code.store(address, code.at(self.addresses, key, 8))

    def token(self, key: Index) -> tuple[Value, Value]:
        own = self.code.at(self.addresses, key, 8)
        return self.code.field(own, 0, POINTER), self.code.field(own, 8 * KEYS, POINTER)

    def place(self, element: Index) -> tuple[Index, Index]:
        """Its number among the elements of a token, and its distance from the first."""
        code, width = self.code, self.cache.width
        number = code.word(code.plus(code.times(self.head, self.size), element))
        if self.cache.groups == 1:
            return number, number
        strips = code.times(code.over(number, width), code.times(self.slots, width))
        return number, code.plus(strips, code.urem(number, WORD(width)))

    def read(self, token: tuple[Value, Value], place: tuple[Index, Index], lanes: int) -> Value:
        code, dtype, (number, distance) = self.code, self.cache.dtype, place
        code.prefetch(code.at(token[1], distance, dtype.itemsize))
        values = inline(code, exact.widen, (code.read(token[0], distance, dtype, lanes), dtype))
        for step, table in zip((code.fadd, code.fmul), self.tables, strict=False):
            values = step(values, code.read(table, number, _FLOAT32, lanes))
        return values


class _Decoded(NamedTuple):
    code: Code
    scratch: Value
    stride: int
    size: int

    def token(self, key: Index) -> Value:
        return self.code.at(self.scratch, key, 4 * self.stride)

    def place(self, element: Index) -> Index:
        return element

    def read(self, token: Value, place: Index, lanes: int) -> Value:
        return self.code.read(token, place, _FLOAT32, lanes)


def decoded(code: Code, plan: Plan, parts: Sequence[Paged], count: Value, scratch: Value) -> Reader:
    """Puts `count` tokens into the scratch, with their parts end to end."""
    result, before = _Decoded(code, scratch, plan.token_stride, sum(p.size for p in parts)), 0
    for part in parts:
        with code.loop(0, count) as key:
            source, target = part.token(key), result.token(key)
            with code.loop(0, part.size, plan.run) as element:
                values = part.read(source, part.place(element), plan.run)
                code.write(values, target, code.plus(before, element), _FLOAT32)
        before += part.size
    return result
