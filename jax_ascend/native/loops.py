"""Writes the loop nest of a row kernel: for each row, the passes of its schedule."""

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from jax_ascend.native import instructions
from jax_ascend.native.builder import BYTE, VOID, WORD, Code, Index, Value, constant, vector_type
from jax_ascend.native.graph import REDUCTIONS, Graph, Node
from jax_ascend.native.handler import Buffer, Nest
from jax_ascend.native.reducing import accumulator
from jax_ascend.native.schedule import (
    CACHE_LINE,
    LANES,
    Pass,
    Schedule,
    packed_length,
    schedule,
    upstream,
)

_ELEMENTS_IN_A_CLAIM = 1 << 15
_NEAREST_PREFETCH = 4096  # In bytes. A nearer line would not arrive in time.


@functools.lru_cache(maxsize=1024)
def nest_of(graph: Graph, rank: int, has_condition: bool) -> Nest:
    """The nest for buffers with `rank` leading axes, along which an input of size 1 is repeated.

    With `has_condition`, the last input says of each row whether to compute it or to write zeros.
    """
    plan, nodes = schedule(graph), [*graph.inputs, *graph.results]

    def count_rows(code: Code, buffers: Sequence[Buffer]) -> Value:
        return functools.reduce(code.mul, buffers[-1].sizes)

    def write_rows(code: Code, buffers: Sequence[Buffer], scratch: Value, *rows: Value) -> None:
        strides = [_strides(code, b, n.type.bytes) for b, n in zip(buffers, nodes, strict=True)]
        with code.loop(*rows) as row:
            place = _coordinates(code, row, buffers[-1].sizes)
            addresses = [
                code.at(buffer.data, functools.reduce(code.add, map(code.mul, place, steps)))
                for buffer, steps in zip(buffers, strides, strict=True)
            ]
            writer = _RowWriter(code, graph, plan, addresses, scratch)
            (writer.write_or_clear if has_condition else writer.write)()

    claim = max(_ELEMENTS_IN_A_CLAIM // max(each.length for each in plan.passes), 1)
    ranks = len(graph.inputs) * (rank,), len(graph.results) * (rank,)
    return Nest(*ranks, count_rows, write_rows, claim, plan.scratch_bytes)


def _strides(code: Code, buffer: Buffer, row_bytes: int) -> list[Value]:
    """In bytes, and 0 along an axis of size 1."""
    strides, extent = [], WORD(row_bytes)
    for size in reversed(buffer.sizes):
        strides.append(code.select(code.icmp_signed("==", size, WORD(1)), WORD(0), extent))
        extent = code.mul(extent, size)
    return strides[::-1]


def _coordinates(code: Code, row: Value, sizes: Sequence[Value]) -> list[Value]:
    inner = []
    for size in reversed(sizes[1:]):
        inner.append(code.urem(row, size))
        row = code.udiv(row, size)
    return [row, *reversed(inner)]


class _Window(NamedTuple):
    """The `lanes` elements of a vector from `scale * i + offset` on, where a loop is at `i`."""

    scale: Fraction
    offset: int
    lanes: int

    def stretched(self, ratio: Fraction | int) -> "_Window":
        """The same part of a vector that is `ratio` times as long."""
        offset, lanes = self.offset * ratio, self.lanes * ratio
        if offset % 1 or lanes % 1:
            raise NotImplementedError("A row kernel cannot cut a pair or a word in two.")
        return _Window(self.scale * ratio, int(offset), int(lanes))


_SINGLE = _Window(Fraction(0), 0, 1)


class _RowWriter:
    """Writes the code for one row. A node's code is written when a pass first asks for it."""

    def __init__(
        self, code: Code, graph: Graph, plan: Schedule, addresses: list[Value], scratch: Value
    ) -> None:
        self.code, self.graph, self.plan = code, graph, plan
        self.inputs = dict(zip(graph.inputs, addresses, strict=False))
        self.results = addresses[len(graph.inputs) :]
        self.scratch = {node: code.at(scratch, offset) for node, offset in plan.scratch.items()}
        self.in_memory = dict(self.inputs)  # The nodes that can be loaded by now.
        self.singles: dict[Node, Value] = {}  # The nodes of size 1, which every later pass sees.
        self.position: Index = 0
        self.vectors: dict[tuple[Node, _Window], Value] = {}  # Those of the current turn.

    def write_or_clear(self) -> None:
        condition = self.code.extract_element(self._single(self.graph.inputs[-1]), WORD(0))
        with self.code.if_else(condition) as (computing, clearing):
            with computing:
                self.write()
            with clearing:
                for address, node in zip(self.results, self.graph.results, strict=True):
                    arguments = address, BYTE(0), WORD(node.type.bytes), ir.IntType(1)(0)
                    self.code.intrinsic("memset.p0.i64", VOID, *arguments)

    def write(self) -> None:
        last_long_pass = max(reversed(self.plan.passes), key=lambda each: each.length)
        for each in self.plan.passes:
            for node in upstream(each.roots, stops=(*REDUCTIONS, "spread")):
                if node.op == "row_of" and node not in self.in_memory:
                    self.in_memory[node] = self._address_of_row(node)
                if node.size == 1:
                    self._single(node)
            self._write_pass(each, prefetches=each is last_long_pass and each.length >= LANES)

    def _write_pass(self, each: Pass, prefetches: bool) -> None:
        code = self.code
        of_blocks = [node for node in each.reductions if node.op == "block_max"]
        totals = {n: accumulator(code, n) for n in each.reductions if n not in of_blocks}
        for block_start, block_length in code.pieces(0, each.length, each.block):
            maxima = {node: accumulator(code, node) for node in of_blocks}
            for self.position, lanes in code.pieces(block_start, block_length, LANES):
                self.vectors, window = {}, _Window(Fraction(1), 0, lanes)
                if prefetches:
                    self._prefetch(each.length)
                for node, running in (totals | maxima).items():
                    running.add(self._value(node.operands[0], window))
                self._store(each, window)
            for node, running in maxima.items():
                index = code.over(block_start, each.block)
                code.write(running.total(), self.scratch[node], index, node.dtype)
        self.position, self.vectors = 0, {}
        self.singles |= {node: running.total() for node, running in totals.items()}
        for node in [*of_blocks, *(store.node for store in each.stores if store.result is None)]:
            self.in_memory[node] = self.scratch[node]

    def _store(self, each: Pass, window: _Window) -> None:
        windows = [window.stretched(Fraction(s.node.size, each.length)) for s in each.stores]
        # Every load comes first, since LLVM cannot move one past a store.
        vectors = [self._value(s.node, part) for s, part in zip(each.stores, windows, strict=True)]
        for (node, result, offset), part, vector in zip(each.stores, windows, vectors, strict=True):
            array = self.scratch[node] if result is None else self.results[result]
            self.code.write(vector, array, self.code.plus(self._start(part), offset), node.dtype)

    def _prefetch(self, length: int) -> None:
        """Fetches what follows each input's row, at the pace of the loop."""
        for node, address in self.inputs.items():
            if len(node.type.shape) == 1 and (pace := round(node.type.bytes / length)):
                ahead = self.code.at(address, self.position, pace)
                distance = max(node.type.bytes, _NEAREST_PREFETCH)
                for offset in range(0, pace * LANES, CACHE_LINE):
                    self.code.prefetch(self.code.at(ahead, distance + offset))

    def _single(self, node: Node) -> Value:
        if node not in self.singles:
            self.singles[node] = self._computed(node, _SINGLE)
        return self.singles[node]

    def _value(self, node: Node, window: _Window) -> Value:
        if node.op == "constant":
            return constant(node.params["value"], node.dtype, window.lanes)
        if node.size == 1:
            return self.code.splat(self._single(node), window.lanes)
        if (node, window) not in self.vectors:
            self.vectors[node, window] = self._computed(node, window)
        return self.vectors[node, window]

    def _start(self, window: _Window) -> Index:
        code, scale = self.code, window.scale
        scaled = code.over(code.times(self.position, scale.numerator), scale.denominator)
        return code.plus(scaled, window.offset)

    def _computed(self, node: Node, window: _Window) -> Value:
        code, lanes = self.code, window.lanes
        if node in self.in_memory:
            return code.read(self.in_memory[node], self._start(window), node.dtype, lanes)
        if len(node.type.shape) > 1:
            raise NotImplementedError(f"In a row kernel, `{node.op}` must give a vector.")
        match node.op:
            case "constant":
                return self._value(node, window)
            case "slice":
                return self._slice(node, window)
            case "interleave":
                halves = [self._value(x, window.stretched(Fraction(1, 2))) for x in node.operands]
                return code.pick([i // 2 + i % 2 * lanes // 2 for i in range(lanes)], *halves)
            case "spread":
                return self._spread(node, window)
            case "pack_nibbles":
                codes = window.stretched(packed_length(node) // node.size)
                return _pack(code, self._value(node.operands[0], codes), node.dtype)
            case "unpack_nibbles":
                words = window.stretched(Fraction(node.operands[0].size, node.size))
                return _unpack(code, self._value(node.operands[0], words), lanes)
        if any(x.size not in (1, node.size) for x in node.operands):
            raise NotImplementedError(f"A row kernel cannot hold `{node.op}` here.")
        return instructions.emit(code, node, *(self._value(x, window) for x in node.operands))

    def _slice(self, node: Node, window: _Window) -> Value:
        (source,), (start,) = node.operands, node.params["start_indices"]
        (stride,) = node.params["strides"] or (1,)
        if stride == 1:
            return self._value(source, window._replace(offset=window.offset + start))
        if source.size != stride * node.size:
            raise NotImplementedError("In a row kernel, a strided slice must span its operand.")
        spanned = window.stretched(stride)
        return self.code.pick(range(start, spanned.lanes, stride), self._value(source, spanned))

    def _spread(self, node: Node, window: _Window) -> Value:
        (source,), size = node.operands, node.params["size"]
        if window.scale not in (0, 1) or window.offset or size % LANES or window.lanes > LANES:
            raise NotImplementedError("In a row kernel, each turn must lie within one block.")
        block = self.code.over(self._start(window), size)
        entry = self.code.read(self.scratch[source], block, node.dtype, 1)
        return self.code.splat(entry, window.lanes)

    def _address_of_row(self, node: Node) -> Value:
        code, (table, index) = self.code, node.operands
        wanted = code.sext(code.extract_element(self._single(index), WORD(0)), WORD)
        row = code.intrinsic("smax.i64", WORD, wanted, WORD(0))
        row = code.least(row, table.type.shape[0] - 1)
        return code.at(self.inputs[table], row, node.type.bytes)


def _pack(code: Code, codes: Value, dtype: np.dtype) -> Value:
    """Neighbouring bytes are read as one number, whose two nibbles then move together."""
    lanes, pair = codes.type.count // 2, np.dtype(np.uint16)
    pairs = code.bitcast(
        code.trunc(codes, ir.VectorType(BYTE, 2 * lanes)), vector_type(pair, lanes)
    )
    packed = instructions.inline(code, _join_nibbles, (pairs, pair))
    return code.bitcast(packed, vector_type(dtype, lanes // dtype.itemsize))


def _unpack(code: Code, words: Value, lanes: int) -> Value:
    bytes_ = code.bitcast(words, ir.VectorType(BYTE, lanes // 2))
    pairs = instructions.inline(code, _part_nibbles, (bytes_, np.dtype(np.uint8)))
    codes = code.bitcast(pairs, ir.VectorType(BYTE, lanes))
    return code.zext(codes, vector_type(np.dtype(np.int32), lanes))


def _join_nibbles(pair: Value) -> Value:
    nibbles = pair & 0x0F0F
    return (nibbles | nibbles >> 4).astype(np.uint8)


def _part_nibbles(byte: Value) -> Value:
    return byte.astype(np.uint16) | byte.astype(np.uint16) << 4
