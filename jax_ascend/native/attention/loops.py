"""The loop nest of attention.

Queries lie along the lanes, so both products multiply vectors of queries by repeated elements of a
token. The order of every sum follows from the shapes, and not from the processor, the threads or
the other sequences.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jax_ascend.native.attention import tokens, weights
from jax_ascend.native.attention.plan import KEYS, LANES, Head, Plan, Row, Shared
from jax_ascend.native.builder import INT32, WORD, Code, Index, Value, constant
from jax_ascend.native.handler import Buffer, Nest
from jax_ascend.native.instructions import inline
from jax_ascend.numerics import exact

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)

# Writes a loop. For each step it gives a row of the other operand, and a run for each row of sums.
_Steps = Callable[[], Iterator[tuple[Index, list[Value]]]]


@functools.lru_cache(maxsize=1024)
def nest_of(plan: Plan) -> Nest:
    """It takes the queries, a matrix of each `Row`, the table, the slots of a page, the scale,
    any mask and bias, and the words and any two tables of each cache."""

    def count_tiles(code: Code, query: Buffer) -> Value:
        return code.over(
            code.plus(code.times(query.sizes[0], plan.group), plan.tile - 1), plan.tile
        )

    def count_units(code: Code, buffers: Sequence[Buffer]) -> Value:
        return code.times(count_tiles(code, buffers[0]), plan.key_heads // plan.together)

    def write_units(code: Code, buffers: Sequence[Buffer], scratch: Value, *units: Value) -> None:
        tiles = count_tiles(code, buffers[0])
        with code.loop(*units) as unit:
            first_head = code.times(code.over(unit, tiles), plan.together)
            _Writer(code, plan, buffers, scratch, first_head).write(code.urem(unit, tiles))

    shared, head = Shared.sizes(plan), Head.sizes(plan)
    ranks = (1, 0, 2, 0, 0, *(4 for dtype in (plan.mask, plan.bias) if dtype is not None))
    ranks += (0,) * sum(1 + 2 * cache.is_scaled for cache in plan.caches)
    scratch_bytes = 4 * (sum(shared) + plan.together * sum(head))
    return Nest(ranks, (0, 0, 0), count_units, write_units, 1, scratch_bytes)


class _Writer:
    def __init__(
        self, code: Code, plan: Plan, buffers: Sequence[Buffer], scratch: Value, first_head: Value
    ) -> None:
        self.code, self.plan, self.first_head = code, plan, first_head
        self.query, self.rows, self.table, slots, self.scale, *rest = buffers
        self.slots = self._integer(slots.data, 0)
        self.shared = Shared(*self._areas(scratch, Shared.sizes(plan)))
        self.head_scratch = code.at(scratch, sum(Shared.sizes(plan)), 4)
        self.entries = [
            (rest.pop(0), dtype, area)
            for dtype, area in ((plan.mask, self.shared.mask), (plan.bias, self.shared.bias))
            if dtype is not None
        ]
        self.caches, arrays = [], (buffer.data for buffer in rest)
        for index, cache in enumerate(plan.caches):
            words, *tables = itertools.islice(arrays, 1 + 2 * cache.is_scaled)
            addresses = code.at(self.shared.addresses, index * 2 * KEYS, 8)
            self.caches.append(tokens.Paged(code, cache, words, tables, self.slots, addresses))
        self.results = list(arrays)

    def write(self, tile: Value) -> None:
        """Each sequence in the tile has a turn of its own, so that no NaN passes between them."""
        code, plan = self.code, self.plan
        first = code.times(tile, plan.tile)
        end = code.least(code.plus(first, plan.tile), code.times(self.query.sizes[0], plan.group))
        with code.loop(first, end, lambda: stop) as start:
            row = self._row(start)
            stop = code.least(code.times(row.next_row, plan.group), end)
            bounds = self._take_queries(start, stop)
            self._walk_keys(row, (start, stop), *bounds)
            self._put_results(start, stop)

    def _take_queries(self, start: Value, stop: Value) -> tuple[Value, Value]:
        """Spare lanes repeat the last query. Returns the first key and the end for them all."""
        code, plan, depth = self.code, self.plan, self.plan.depth
        lowest, highest = code.variable(WORD(2**31)), code.variable(WORD(0))
        with code.loop(0, plan.lanes, depth) as lane:
            number = code.least(code.plus(start, code.over(lane, depth)), code.plus(stop, -1))
            row = self._row(number)
            code.write(code.int32s(row.first_key, depth), self.shared.first_keys, lane, _INT32)
            code.write(code.int32s(row.end_key, depth), self.shared.end_keys, lane, _INT32)
            scale = code.splat(code.read(self.scale.data, 0, _FLOAT32, 1), depth)
            code.write(scale, self.shared.scale, lane, _FLOAT32)
            code.store(code.least(code.load(lowest), row.first_key), lowest)
            code.store(code.greatest(code.load(highest), row.end_key), highest)
            for head, own in self._heads():
                source = code.times(self._place(number, head), plan.head_size)
                for element, at in self._elements(plan.head_size, lane):
                    words = code.read(
                        self.query.data, code.plus(source, element), plan.dtype, depth
                    )
                    code.write(
                        inline(code, exact.widen, (words, plan.dtype)), own.query, at, _FLOAT32
                    )
                for _, at in self._elements(plan.value_size, lane):
                    code.write(constant(0, _FLOAT32, depth), own.out, at, _FLOAT32)
                code.write(constant(-np.inf, _FLOAT32, depth), own.maxima, lane, _FLOAT32)
                code.write(constant(0, _FLOAT32, depth), own.sums, lane, _FLOAT32)
        return code.load(lowest), code.load(highest)

    def _put_results(self, start: Value, stop: Value) -> None:
        code, plan, (out, *statistics) = self.code, self.plan, self.results
        with code.loop(start, stop) as number:
            lane = code.times(code.sub(number, start), plan.depth)
            for head, own in self._heads():
                place = self._place(number, head)
                for element, at in self._elements(plan.value_size, lane):
                    target = code.plus(code.times(place, plan.value_size), element)
                    code.write(code.read(own.out, at, _FLOAT32, plan.depth), out, target, _FLOAT32)
                for area, result in zip((own.maxima, own.sums), statistics, strict=True):
                    code.write(code.read(area, lane, _FLOAT32, 1), result, place, _FLOAT32)

    def _walk_keys(self, row: Row, queries: tuple[Value, Value], first: Value, end: Value) -> None:
        code, plan = self.code, self.plan
        with code.loop(code.times(code.over(first, KEYS), KEYS), end, KEYS) as corner:
            start = code.greatest(corner, first)
            count = code.sub(code.least(code.plus(corner, KEYS), end), start)
            self._locate(row, start, end)
            for head, own in self._heads():
                self._multiply_keys(self._readers(self.caches[:-1], head, count), own, count)
                for entries in self.entries:
                    self._take_entries(*entries, queries, head, (start, count))
                with code.loop(0, plan.lanes, LANES) as lane:
                    weights.weigh(code, plan, self.shared, own, lane, start, count)
                self._multiply_values(self._readers(self.caches[-1:], head, count)[0], own, count)

    def _locate(self, row: Row, start: Value, end: Value) -> None:
        """Finds two tiles of tokens. The last key stands in for those past the end."""
        code = self.code
        pages = code.at(self.table.data, code.times(row.sequence, self.table.sizes[1]), 4)
        with code.loop(0, 2 * KEYS) as key:
            position = code.plus(row.origin, code.least(code.plus(start, key), code.plus(end, -1)))
            page = self._integer(pages, code.over(position, self.slots))
            for cache in self.caches:
                cache.locate(key, page, code.urem(position, self.slots))

    def _take_entries(
        self,
        array: Buffer,
        dtype: np.dtype,
        area: Value,
        queries: tuple[Value, Value],
        head: Value,
        keys: tuple[Value, Value],
    ) -> None:
        """Lays out a mask or a bias as `weigh` does the scores. Sizes of 1 broadcast."""
        code, plan, (start, count) = self.code, self.plan, keys

        def within(before: Index, axis: int, index: Index) -> Index:
            size = array.sizes[axis]
            return code.plus(code.times(before, size), code.least(index, code.plus(size, -1)))

        with code.loop(*queries) as number:
            row, member = self._row(number), code.urem(number, WORD(plan.group))
            own_head = code.plus(code.times(head, plan.group), member)
            line = within(within(within(0, 0, row.sequence), 1, own_head), 2, row.number)
            lane = code.times(code.sub(number, queries[0]), plan.depth)
            with code.loop(0, count) as key:
                entry = code.read(array.data, within(line, 3, code.plus(start, key)), dtype, 1)
                offset = code.urem(key, WORD(plan.depth))
                at = self._cell(code.sub(key, offset), code.plus(lane, offset))
                code.write(inline(code, exact.widen, (entry, dtype)), area, at, _FLOAT32)

    def _readers(
        self, caches: Sequence[tokens.Paged], head: Value, count: Value
    ) -> Sequence[tokens.Reader]:
        parts = [cache._replace(head=head) for cache in caches]
        if self.plan.has_few_queries:
            return parts
        return [tokens.decoded(self.code, self.plan, parts, count, self.shared.decoded)]

    def _multiply_keys(self, parts: Sequence[tokens.Reader], own: Head, count: Value) -> None:
        """The last keys may be past `count`. Their sums are never used."""
        code, depth, rows = self.code, self.plan.depth, self._register_tile()[0]

        def steps() -> Iterator[tuple[Index, list[Value]]]:
            before = 0
            for part in parts:
                keys = [part.token(code.plus(first, row)) for row in range(rows)]
                with code.loop(0, part.size // depth) as step:
                    place = part.place(code.times(step, depth))
                    yield code.plus(before, step), [part.read(key, place, depth) for key in keys]
                before += part.size // depth

        with code.loop(0, count, rows) as first:
            for row, lane, total in self._products(rows, steps, own.query):
                at = self._cell(code.plus(first, row), lane)
                code.write(total, self.shared.scores, at, _FLOAT32)

    def _multiply_values(self, values: tokens.Reader, own: Head, count: Value) -> None:
        code, depth = self.code, self.plan.depth

        def steps(first: Index, rows: int) -> Iterator[tuple[Index, list[Value]]]:
            places = [values.place(code.times(code.plus(first, row), depth)) for row in range(rows)]
            with code.loop(0, count) as key:
                token = values.token(key)
                yield key, [values.read(token, place, depth) for place in places]

        for first, rows in code.pieces(0, values.size // depth, self._register_tile()[0]):
            of_piece = functools.partial(steps, first, rows)
            for row, lane, total in self._products(rows, of_piece, self.shared.scores):
                at = self._cell(code.plus(first, row), lane)
                faded = code.fmul(self._vector(own.out, at), self._vector(self.shared.fading, lane))
                code.write(code.fadd(faded, total), own.out, at, _FLOAT32)

    def _register_tile(self) -> tuple[int, int]:
        """The rows and the vectors of sums that take half the registers."""
        room = 16 if self.code.target.has("avx512f") else 4
        vectors = min(self.plan.lanes // LANES, 4) if room > 4 or self.plan.has_few_queries else 1
        return min(room >> (vectors - 1).bit_length(), 8), vectors

    def _products(
        self, rows: int, steps: _Steps, right: Value
    ) -> Iterator[tuple[int, Index, Value]]:
        """Iterate over this to write code for the row, the lane and the value of each sum."""
        code, depth = self.code, self.plan.depth
        for start, width in code.pieces(0, self.plan.lanes, self._register_tile()[1] * LANES):
            lanes = [code.plus(start, lane) for lane in range(0, width, LANES)]
            zero = constant(0, _FLOAT32, LANES)
            sums = [[code.variable(zero) for _ in lanes] for _ in range(rows)]
            for step, runs in steps():
                vectors = [self._vector(right, self._cell(step, lane)) for lane in lanes]
                for run, slots in zip(runs, sums, strict=True):
                    left = code.pick(list(range(depth)) * (LANES // depth), run)
                    for slot, vector in zip(slots, vectors, strict=True):
                        code.store(code.lanewise("fmuladd", left, vector, code.load(slot)), slot)
            for row, slots in enumerate(sums):
                for lane, slot in zip(lanes, slots, strict=True):
                    yield row, lane, code.load(slot)

    def _heads(self) -> Iterator[tuple[Value, Head]]:
        """Iterate over this to write code for each key head of the unit, with its scratch."""
        sizes = Head.sizes(self.plan)
        with self.code.loop(0, self.plan.together) as index:
            scratch = self.code.at(self.head_scratch, index, 4 * sum(sizes))
            yield (
                self.code.plus(self.first_head, index),
                Head(*self._areas(scratch, sizes)),
            )

    def _elements(self, size: int, lane: Value) -> Iterator[tuple[Value, Index]]:
        """Likewise for each run of a query's elements, with its place in the scratch."""
        with self.code.loop(0, size // self.plan.depth) as step:
            yield self.code.times(step, self.plan.depth), self._cell(step, lane)

    def _areas(self, scratch: Value, sizes: Sequence[int]) -> list[Value]:
        return [self.code.at(scratch, sum(sizes[:index]), 4) for index in range(len(sizes))]

    def _row(self, number: Value) -> Row:
        count = len(Row._fields)
        fields = self.code.at(self.rows.data, self.code.over(number, self.plan.group), 4 * count)
        return Row(*(self._integer(fields, index) for index in range(count)))

    def _place(self, number: Value, head: Value) -> Index:
        """Of a query among the heads of all rows."""
        code, group = self.code, self.plan.group
        key_head = code.plus(code.times(code.over(number, group), self.plan.key_heads), head)
        return code.plus(code.times(key_head, group), code.urem(number, WORD(group)))

    def _cell(self, row: Index, lane: Index) -> Index:
        return self.code.plus(self.code.times(row, self.plan.lanes), lane)

    def _vector(self, area: Value, start: Index) -> Value:
        return self.code.read(area, start, _FLOAT32, LANES)

    def _integer(self, array: Value, index: Index) -> Value:
        return self.code.sext(self.code.load(self.code.at(array, index, 4), typ=INT32), WORD)
