"""Writes the code that reads a matrix where it lies, as vectors of values."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_ascend.native.builder import WORD, Code, Index, Value, constant, vector_type
from jax_ascend.native.instructions import inline
from jax_ascend.native.matrices import DEPTH, WIDTH, Matrix
from jax_ascend.native.schedule import CACHE_LINE

_INT8, _INT16, _FLOAT32 = map(np.dtype, ("int8", "int16", "float32"))


class Patch(NamedTuple):
    """The part of a matrix that one vector holds: `depth` elements of each column in turn."""

    depth: int
    columns: int

    @property
    def lanes(self) -> int:
        return self.depth * self.columns

    def cells(self, first_column: int) -> list[tuple[int, int]]:
        """The row and the column of each lane."""
        return [
            (lane % self.depth, first_column + lane // self.depth) for lane in range(self.lanes)
        ]


class MatrixReader:
    """Reads patches that lie side by side. It touches no byte outside the part it is asked for."""

    def __init__(
        self,
        code: Code,
        matrix: Matrix,
        patch: Patch,
        stack: Value,
        index: Value,
        tables: Sequence[tuple[Value, np.dtype]],
    ) -> None:
        """Without a `decode`, the last of `tables` has the value of each byte."""
        self.code, self.matrix, self.patch, self.tables = code, matrix, patch, list(tables)
        self.lookup = None if matrix.decode else self.tables.pop()[0]
        self.codes = code.at(stack, index, matrix.layout.size * matrix.bits // 8)
        self.dtype = np.dtype(f"int{max(matrix.bits, 8)}")

    def entries(self, row: Index, column: Index, width: int) -> list[list[Value]]:
        """For each patch, what each table has for its lanes in the group of `row`."""
        code, matrix = self.code, self.matrix
        group = code.over(row, matrix.group_size)
        start = code.plus(code.times(group, matrix.shape[WIDTH]), column)
        rows = [
            inline(code, matrix.read_table, (code.read(table, start, dtype, width), dtype))
            for table, dtype in self.tables
        ]
        return [
            [code.pick([min(n, width - 1) for _, n in cells], entries) for entries in rows]
            for cells in map(self.patch.cells, range(0, width, self.patch.columns))
        ]

    def patches(
        self, row: Index, column: Index, depth: int, width: int, entries: list[list[Value]]
    ) -> list[Value]:
        """The values of a block that is at most one patch deep. Lanes below it are zero."""
        code, matrix, corner, patches = self.code, self.matrix, self._address(row, column), []
        for first, of_patch in zip(range(0, width, self.patch.columns), entries, strict=True):
            cells = self.patch.cells(first)
            offsets = [self._offset(min(k, depth - 1), min(n, width - 1)) for k, n in cells]
            values = self._decoded(self._gathered(corner, offsets))
            if matrix.expand:
                dtype = _INT16 if values.type == vector_type(_INT16, len(cells)) else _FLOAT32
                operands = [(values, dtype), *((entry, _FLOAT32) for entry in of_patch)]
                values = inline(code, matrix.expand, *operands)
            if depth < self.patch.depth:
                kept = [i if k < depth else len(cells) for i, (k, _) in enumerate(cells)]
                values = code.pick(kept, values, values.type(None))
            patches.append(values)
        return patches

    def prefetch(self, row: Index, column: Index, width: int, ahead: tuple[int, int]) -> None:
        """Fetches the block that is `ahead` rows and columns on from the one of `patches`."""
        corner = self._address(self.code.plus(row, ahead[0]), self.code.plus(column, ahead[1]))
        cells = itertools.product(range(self.patch.depth), range(width))
        lines = {self._offset(*cell) * self.matrix.bits // 8 // CACHE_LINE for cell in cells}
        for line in sorted(lines):
            self.code.prefetch(self.code.at(corner, line, CACHE_LINE))

    def _offset(self, row: int, column: int) -> int:
        return self.matrix.layout.offset(DEPTH, row) + self.matrix.layout.offset(WIDTH, column)

    def _address(self, row: Index, column: Index) -> Value:
        """`Layout.offset`, for indices that are known only when the code runs."""
        code, offset = self.code, WORD(0)
        for axis, index in ((DEPTH, code.word(row)), (WIDTH, code.word(column))):
            digits = self.matrix.layout.digits(axis)
            for place, (size, stride) in enumerate(digits, 1):
                digit = index if place == len(digits) else code.urem(index, WORD(size))
                offset, index = code.add(offset, code.times(digit, stride)), code.over(index, size)
        if self.matrix.bits == 4:
            return code.at(self.codes, code.over(offset, 2))
        return code.at(self.codes, offset, self.dtype.itemsize)

    def _gathered(self, corner: Value, offsets: list[int]) -> Value:
        """The codes at `offsets`, with one load for each run of neighbours."""
        code, per_unit = self.code, 2 if self.matrix.bits == 4 else 1
        units = sorted({offset // per_unit for offset in offsets})
        runs = itertools.groupby(enumerate(units), lambda pair: pair[1] - pair[0])
        spans = [[unit for _, unit in run] for _, run in runs]
        loaded = code.joined([code.read(corner, s[0], self.dtype, len(s)) for s in spans])
        lanes = [units.index(at // per_unit) + at % per_unit * len(units) for at in offsets]
        high = code.lshr(loaded, constant(4, _INT8, len(units))) if per_unit == 2 else None
        return code.pick(lanes, loaded, high)

    def _decoded(self, codes: Value) -> Value:
        code = self.code
        if self.matrix.decode:
            return inline(code, self.matrix.decode, (codes, self.dtype))
        each = (code.extract_element(codes, WORD(lane)) for lane in range(codes.type.count))
        return code.joined([code.read(self.lookup, code.zext(c, WORD), _FLOAT32, 1) for c in each])
