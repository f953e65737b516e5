"""A matrix as it lies in memory, and how its codes become the values that a product uses."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax

DEPTH, WIDTH = 0, 1  # The axes of a matrix, K and N.


class Layout(NamedTuple):
    """A dense array whose axes, slowest first, are each a part of one axis of a matrix.

    Each is the axis of the matrix and a size, in elements. Here columns lie in strips of 32:

    >>> layout = Layout.of((WIDTH, 4), (DEPTH, 100), (WIDTH, 32))
    >>> layout.offset(DEPTH, 2), layout.offset(WIDTH, 33)
    (64, 3201)
    """

    parts: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, *parts: tuple[int, int]) -> "Layout":
        """With as few parts as will do."""
        runs = itertools.groupby((part for part in parts if part[1] > 1), lambda part: part[0])
        return cls(tuple((axis, math.prod(size for _, size in run)) for axis, run in runs))

    @property
    def size(self) -> int:
        return math.prod(size for _, size in self.parts)

    @property
    def is_by_columns(self) -> bool:
        return bool(self.parts) and self.parts[0][0] == WIDTH

    @property
    def has_even_strips(self) -> bool:
        """Whether its strips are powers of two, so that aligned blocks of such sizes are alike."""
        inner = [size for axis in (DEPTH, WIDTH) for size, _ in self.digits(axis)[:-1]]
        return all(size.bit_count() == 1 for size in inner)

    def extent(self, axis: int) -> int:
        """With any padding."""
        return math.prod(size for size, _ in self.digits(axis))

    def digits(self, axis: int) -> list[tuple[int, int]]:
        """The size and the stride of each part of `axis`, fastest first."""
        return [(size, stride) for owner, size, stride in self._strided() if owner == axis]

    def offset(self, axis: int, index: int) -> int:
        """An element lies at the sum of its two offsets."""
        offset = 0
        for size, stride in self.digits(axis):
            index, digit = divmod(index, size)
            offset += digit * stride
        return offset

    def _strided(self) -> Iterator[tuple[int, int, int]]:
        stride = 1
        for axis, size in reversed(self.parts):
            yield axis, size, stride
            stride *= size


class Matrix(NamedTuple):
    """The right operand of a product. Its functions are element-wise JAX functions, and hashable.

    Attributes:
      shape: K and N, without padding.
      layout: of its codes.
      bits: of one code. Of two in a byte, the first is in the low bits.
      decode: from signed integers whose low bits are codes, to int16 or float32. If it is None,
        a table has the float32 value of each byte.
      expand: if given, from those values and an entry of each table to the float32 to multiply by.
      read_table: from what a table stores to its entries.
      group_size: how many rows share a row of the tables, which are `[J, N]`.
      is_narrow: whether the significant bits of a float product always fit in a float32.
    """

    shape: tuple[int, int]
    layout: Layout
    bits: int
    decode: Callable[[jax.Array], jax.Array] | None
    expand: Callable[..., jax.Array] | None
    read_table: Callable[[jax.Array], jax.Array]
    group_size: int
    is_narrow: bool
