"""Rows over cores."""

import dataclasses
import math


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@dataclasses.dataclass(frozen=True)
class RowSplit:
    """Consecutive rows for each core: first the head cores, then the tail cores."""

    cores: int
    head_cores: int
    head_rows: int
    tail_rows: int

    @classmethod
    def balanced(cls, rows: int, cores: int) -> "RowSplit":
        """The head cores take one row more than the others."""
        return cls(min(cores, rows), rows % cores, ceil_div(rows, cores), rows // cores)

    @classmethod
    def greedy(cls, rows: int, cores: int, granule: int = 1) -> "RowSplit":
        """Every core takes one multiple of `granule` rows, and the last what is left."""
        share = granule * ceil_div(ceil_div(rows, granule), cores)
        head_cores = ceil_div(rows, share) - 1
        return cls(head_cores + 1, head_cores, share, rows - head_cores * share)

    @property
    def rows(self) -> int:
        return self.rows_of(self.cores - 1).stop

    @property
    def rows_per_block(self) -> int:
        """The most rows that equal blocks can hold with no block on two cores."""
        has_tail = self.cores > self.head_cores
        return math.gcd(self.head_rows if self.head_cores else 0, self.tail_rows if has_tail else 0)

    def rows_of(self, core: int) -> range:
        """The rows that `core` owns."""
        if not 0 <= core < self.cores:
            raise IndexError(f"There is no core {core}: {self.cores} are in use.")
        heads_before = min(core, self.head_cores)
        first = heads_before * self.head_rows + (core - heads_before) * self.tail_rows
        return range(first, first + (self.head_rows if core < self.head_cores else self.tail_rows))

    def core_of(self, row: int) -> int:
        """The core that owns `row`."""
        if not 0 <= row < self.rows:
            raise IndexError(f"There is no row {row}: the tensor has {self.rows}.")
        on_heads = self.head_cores * self.head_rows
        if row < on_heads:
            return row // self.head_rows
        return self.head_cores + (row - on_heads) // self.tail_rows

    def vendor_fields(self) -> dict[str, int]:
        return {
            "coreNum": self.cores,
            "headCoreNum": self.head_cores,
            "rowPerHeadCore": self.head_rows,
            "rowPerTailCore": self.tail_rows,
        }

    def __str__(self) -> str:
        shares = [(self.head_cores, self.head_rows), (self.cores - self.head_cores, self.tail_rows)]
        if self.head_rows == self.tail_rows:
            shares = [(self.cores, self.head_rows)]
        return " + ".join(
            f"{cores} core{'s' * (cores > 1)} x {rows} row{'s' * (rows > 1)}"
            for cores, rows in shares
            if cores
        )
