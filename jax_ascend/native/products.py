"""The loop nest of a product of rows and a matrix, which is read once and where it lies.

Threads share out blocks of columns. A block is summed in bands of rows, in order, and within a band
each lane keeps its own sum. So the order of a float sum follows from the shapes and the layout.

One or two rows multiply the values as they are decoded. For more, each band of a block is first
decoded into the scratch, where all rows then find it.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.native import calls
from jax_ascend.native.builder import WORD, Code, Index, Value, constant, vector_type
from jax_ascend.native.graph import Type
from jax_ascend.native.handler import Buffer, Nest
from jax_ascend.native.matrices import DEPTH, WIDTH, Matrix
from jax_ascend.native.matrix_reader import MatrixReader, Patch
from jax_ascend.native.schedule import CACHE_LINE

_INT16, _INT32, _FLOAT32, _FLOAT64 = map(np.dtype, ("int16", "int32", "float32", "float64"))
_VECTOR_BYTES = 64
_SUMS = 4  # The vectors of sums in a tile, which take half the registers of AVX2.
_SCRATCH_BYTES = 1 << 14  # Half of the first cache.
_LONGEST_RUN = 4096  # The neighbours in memory that are read before the code turns elsewhere.
_STREAMS = 16  # The distant rows of patches that a processor can fetch ahead at once.
_FEWEST_CLAIMED = 128  # The columns that a thread takes at a time.
_PRODUCTS_FOR_A_THREAD = 1 << 20  # With fewer, waking one takes longer than it saves.


class _Plan(NamedTuple):
    """How a product is cut up.

    Attributes:
      dtype: of the values that are multiplied.
      slice_size: how much of K goes into each result.
      tile_rows: how many rows are multiplied at a time.
      block: the columns of a unit of work.
      band: the rows of the matrix whose products are summed in registers.
      panel: how many blocks go through the bands together, to read memory in its order.
    """

    matrix: Matrix
    dtype: np.dtype
    slice_size: int
    patch: Patch
    tile_rows: int
    block: int
    band: int
    panel: int

    @property
    def sum_dtype(self) -> np.dtype:
        return _INT32 if self.dtype == _INT16 else _FLOAT32

    @property
    def tile_columns(self) -> int:
        return _SUMS // self.tile_rows * self.patch.columns

    @property
    def uses_scratch(self) -> bool:
        return self.tile_rows == _SUMS


def _plan(matrix: Matrix, dtype: np.dtype, slice_size: int, rows: int) -> _Plan:
    layout, lanes = matrix.layout, _VECTOR_BYTES // dtype.itemsize
    # A patch follows K as far as memory does. Integers are multiplied in pairs.
    depth = 2 if dtype == _INT16 else 1
    inner_sizes = [size for size in (slice_size, matrix.group_size) if size < matrix.shape[DEPTH]]
    deepest = math.gcd(lanes if rows <= 2 else lanes // 2, *inner_sizes)
    while depth < deepest and layout.offset(DEPTH, 2 * depth - 1) == 2 * depth - 1:
        depth *= 2
    patch, tile_rows = Patch(depth, lanes // depth), rows if rows <= 2 else _SUMS
    if tile_rows < _SUMS:
        block = _SUMS // tile_rows * patch.columns
        band = _LONGEST_RUN if layout.is_by_columns else _STREAMS * depth
    else:
        block = 8 if depth > 2 else CACHE_LINE  # Either way, whole lines of memory are read.
        band = _SCRATCH_BYTES // dtype.itemsize // block
    blocks = ceil_div(matrix.shape[WIDTH], block)
    panels = 2 * ceil_div(blocks * block, _LONGEST_RUN)  # Two threads get equal shares.
    panel = 1 if layout.is_by_columns else ceil_div(blocks, panels)
    return _Plan(matrix, dtype, slice_size, patch, tile_rows, block, band, panel)


def multiply(
    matrix: Matrix,
    x: jax.Array,
    stack: jax.Array,
    index: jax.Array,
    tables: Sequence[jax.Array],
    *,
    slice_size: int,
    processor: str,
) -> jax.Array:
    """`[M, K]` by one of a stack of matrices, as `[J, M, N]` for the J slices of K.

    int16 rows give exact int32 sums. An `index` outside the stack picks the nearest matrix.
    """
    (depth, width), layout, rows = matrix.shape, matrix.layout, len(x)
    plan = _plan(matrix, x.dtype, slice_size, rows)
    _check(plan, x, stack, tables)
    count = stack.size * stack.itemsize * 8 // (layout.size * matrix.bits)
    index = jnp.clip(index, 0, count - 1).astype(jnp.int32).reshape(1)
    x = jnp.pad(x, ((0, 0), (0, -depth % plan.patch.depth)))
    result = Type((ceil_div(depth, slice_size), rows, width), plan.sum_dtype)
    nest = _nest(plan, tuple(table.dtype for table in tables))
    threads = max(max(rows // _SUMS, 1) * depth * width // _PRODUCTS_FOR_A_THREAD, 1)
    return calls.launch(nest, processor, [x, stack, index, *tables], [result], threads)[0]


def _check(plan: _Plan, x: jax.Array, stack: jax.Array, tables: Sequence[jax.Array]) -> None:
    """Everything that the code takes for granted."""
    matrix, (depth, width), layout = plan.matrix, plan.matrix.shape, plan.matrix.layout
    chex.assert_shape(x, (None, depth))
    chex.assert_type(x, _INT16 if x.dtype.kind == "i" else _FLOAT32)
    chex.assert_is_divisible(stack.size * stack.itemsize * 8, layout.size * matrix.bits)
    chex.assert_scalar_positive(x.size * stack.size)
    chex.assert_scalar_in(depth, 1, layout.extent(DEPTH))
    chex.assert_scalar_in(width, 1, layout.extent(WIDTH))
    chex.assert_equal(layout.has_even_strips, True)
    for size in (plan.slice_size, matrix.group_size):
        if size < depth:
            chex.assert_is_divisible(size, plan.patch.depth)
    if not matrix.decode:
        *tables, lookup = tables
        chex.assert_equal((matrix.bits, lookup.shape, lookup.dtype), (8, (256,), _FLOAT32))
    for table in tables:
        chex.assert_shape(table, (None, width))
        chex.assert_axis_dimension_gteq(table, 0, ceil_div(depth, matrix.group_size))


@functools.lru_cache(maxsize=1024)
def _nest(plan: _Plan, table_dtypes: tuple[np.dtype, ...]) -> Nest:
    def count_blocks(code: Code, buffers: Sequence[Buffer]) -> Value:
        return WORD(ceil_div(plan.matrix.shape[WIDTH], plan.block))

    def write_blocks(code: Code, buffers: Sequence[Buffer], scratch: Value, *blocks: Value) -> None:
        x, stack, index, *tables, y = buffers
        which = code.sext(code.extract_element(code.read(index.data, 0, _INT32, 1), WORD(0)), WORD)
        typed = [(table.data, dtype) for table, dtype in zip(tables, table_dtypes, strict=True)]
        reader = MatrixReader(code, plan.matrix, plan.patch, stack.data, which, typed)
        _Writer(code, plan, reader, x, y.data, scratch).write(*blocks)

    claim = plan.panel if plan.panel > 1 else ceil_div(_FEWEST_CLAIMED, plan.block)
    scratch_bytes = plan.uses_scratch * plan.band * plan.block * plan.dtype.itemsize
    ranks = (1, 0, 0) + (0,) * len(table_dtypes)
    return Nest(ranks, (0,), count_blocks, write_blocks, claim, scratch_bytes)


class _Band(NamedTuple):
    """Rows of the matrix, and the result that their sums go into."""

    start: Value
    stop: Value
    result: Value
    is_first: Value


class _Writer:
    def __init__(
        self, code: Code, plan: _Plan, reader: MatrixReader, x: Buffer, y: Value, scratch: Value
    ) -> None:
        self.code, self.plan, self.reader, self.y, self.scratch = code, plan, reader, y, scratch
        self.x, (self.rows,) = x
        self.depth, self.width = plan.matrix.shape

    def write(self, first: Value, end: Value) -> None:
        code, plan = self.code, self.plan
        whole, rest = divmod(self.width, plan.block)
        with self._spans(first, end, plan.panel) as (start, stop), self._bands() as band:
            if whole:
                with code.loop(start, code.least(stop, whole)) as block:
                    self._write_block(band, code.times(block, plan.block), plan.block)
            if rest:
                with code.if_then(code.icmp_signed(">", stop, WORD(whole))):
                    self._write_block(band, whole * plan.block, rest)

    @contextlib.contextmanager
    def _spans(self, start: Index, stop: Index, size: int) -> Iterator[tuple[Value, Value]]:
        with self.code.loop(start, stop, size) as first:
            yield first, self.code.least(self.code.plus(first, size), stop)

    @contextlib.contextmanager
    def _bands(self) -> Iterator[_Band]:
        code, plan = self.code, self.plan
        with self._spans(0, self.depth, plan.slice_size) as (first, end):
            rows_before = code.times(code.over(first, plan.slice_size), self.rows)
            result = code.at(self.y, rows_before, self.width * plan.sum_dtype.itemsize)
            with self._spans(first, end, plan.band) as (start, stop):
                yield _Band(start, stop, result, code.icmp_signed("==", start, first))

    def _write_block(self, band: _Band, column: Index, width: int) -> None:
        code, plan, patch = self.code, self.plan, self.plan.patch
        if not plan.uses_scratch:
            self._write_tile(band, 0, column, width, self._decoded(band, column, width))
            return

        def place(row: Value, offset: Index) -> Index:
            """In the scratch, the patches of the same columns follow each other."""
            down = code.times(code.sub(row, band.start), patch.columns)
            return code.plus(code.times(offset, plan.band), down)

        def from_scratch(offset: Index) -> Iterator[tuple[Value, list[Value]]]:
            with code.loop(band.start, band.stop, patch.depth) as row:
                yield row, [code.read(self.scratch, place(row, offset), plan.dtype, patch.lanes)]

        for row, patches in self._decoded(band, column, width):
            for number, values in enumerate(patches):
                code.write(values, self.scratch, place(row, number * patch.columns), plan.dtype)
        with code.loop(0, self.rows, plan.tile_rows) as first:
            for offset, count in code.pieces(0, width, patch.columns):
                self._write_tile(
                    band, first, code.plus(column, offset), count, from_scratch(offset)
                )

    def _decoded(
        self, band: _Band, column: Index, width: int
    ) -> Iterator[tuple[Value, list[Value]]]:
        """Iterate over this to write code for each row of patches in a band of a block."""
        code, plan, reader, step = self.code, self.plan, self.reader, self.plan.patch.depth
        group_size, rest = plan.matrix.group_size, self.depth % step
        run = math.gcd(group_size, plan.band) if group_size < self.depth else plan.band
        ahead = (0, plan.block) if plan.matrix.layout.is_by_columns else (plan.band, 0)
        with self._spans(band.start, band.stop, run) as (start, stop):
            entries = reader.entries(start, column, width)
            with code.loop(start, code.least(stop, self.depth - rest), step) as row:
                reader.prefetch(row, column, width, ahead)
                yield row, reader.patches(row, column, step, width, entries)
            if rest:
                with code.if_then(code.icmp_signed("==", stop, WORD(self.depth))):
                    row = WORD(self.depth - rest)
                    yield row, reader.patches(row, column, rest, width, entries)

    def _write_tile(
        self,
        band: _Band,
        first: Index,
        column: Index,
        width: int,
        steps: Iterator[tuple[Value, list[Value]]],
    ) -> None:
        """Adds a band's products for some rows and columns to the result."""
        code, plan, patch = self.code, self.plan, self.plan.patch
        zero = constant(0, plan.sum_dtype, _VECTOR_BYTES // plan.sum_dtype.itemsize)
        rows = [code.plus(first, i) for i in range(plan.tile_rows)]
        sums = [[code.variable(zero) for _ in range(0, width, patch.columns)] for _ in rows]
        # A last tile repeats the last row, and drops those sums.
        last = code.plus(self.rows, -1)
        row_bytes = (self.depth + -self.depth % patch.depth) * plan.dtype.itemsize
        starts = [code.at(self.x, code.least(row, last), row_bytes) for row in rows]
        for k, patches in steps:
            for start, slots in zip(starts, sums, strict=True):
                run = code.read(start, k, plan.dtype, patch.depth)
                left = code.pick(list(range(patch.depth)) * patch.columns, run)
                for slot, right in zip(slots, patches, strict=True):
                    code.store(self._multiply_add(left, right, code.load(slot)), slot)
        for row, slots in zip(rows, sums, strict=True):
            with code.if_then(code.icmp_signed("<", code.word(row), self.rows)):
                self._add_to_result(band, row, column, width, list(map(code.load, slots)))

    def _multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        code, lanes = self.code, a.type.count
        if self.plan.dtype == _INT16:  # x86 has one instruction for the sums of such pairs.
            products = code.mul(*(code.sext(each, vector_type(_INT32, lanes)) for each in (a, b)))
            return code.add(total, code.add(*_alternate(code, products)))
        if not self.plan.matrix.is_narrow:
            return code.fadd(total, code.fmul(a, b))
        if code.target.is_arm or code.target.has("fma"):
            return code.lanewise("fma", a, b, total)
        # With so few bits in the product, rounding first to float64 changes no sum.
        a, b, wide = (code.fpext(each, vector_type(_FLOAT64, lanes)) for each in (a, b, total))
        return code.fptrunc(code.fadd(wide, code.fmul(a, b)), total.type)

    def _add_to_result(
        self, band: _Band, row: Index, column: Index, width: int, sums: list[Value]
    ) -> None:
        code, dtype = self.code, self.plan.sum_dtype
        add: Callable[..., Value] = code.add if dtype == _INT32 else code.fadd
        total = code.joined(sums)
        while total.type.count > len(sums) * self.plan.patch.columns:
            total = add(*_alternate(code, total))
        total, at = code.pick(range(width), total), code.plus(code.times(row, self.width), column)
        earlier = code.read(band.result, at, dtype, width)
        earlier = code.select(band.is_first, constant(0, dtype, width), earlier)
        code.write(add(earlier, total), band.result, at, dtype)


def _alternate(code: Code, vector: Value) -> list[Value]:
    return [code.pick(range(first, vector.type.count, 2), vector) for first in (0, 1)]
