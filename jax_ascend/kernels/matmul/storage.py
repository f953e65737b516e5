"""How an operand's codes are stored, and reading a block of them without touching the rest."""

import dataclasses
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.checks import Shape
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.numerics import exact, packing
from jax_ascend.numerics.bits import to_bits
from jax_ascend.numerics.codecs import CODECS, INTEGERS

T = TypeVar("T")
Index = int | jax.Array
Span = tuple[Index, int]  # A start, which may be traced, and a length.


@dataclasses.dataclass(frozen=True)
class Storage:
    """How a matrix lies in its array. The defaults describe a plain row-major one.

    Attributes:
      dtype: of the elements. 4-bit ones fill the array's words, whatever their type and width.
      packed_axis: the axis of the matrix, -1 or -2, along which 4-bit elements share a word.
      is_transposed: whether the array holds the transpose of the matrix.
      tiled_shape: if the array is in NZ, the rows and words that it holds, without padding.
    """

    dtype: str
    packed_axis: int = -1
    is_transposed: bool = False
    tiled_shape: Shape | None = None

    @property
    def is_integer(self) -> bool:
        return self.dtype in INTEGERS

    @property
    def rank(self) -> int:
        """How many axes of the array one matrix takes."""
        return 4 if self.tiled_shape else 2

    @property
    def is_by_columns(self) -> bool:
        """Whether the columns of the matrix are the slowest axis in memory."""
        return self.is_transposed != bool(self.tiled_shape)

    def shape(self, array: jax.Array) -> tuple[int, int]:
        """The rows and columns of the matrix, in elements."""
        words = self._oriented(*(self.tiled_shape or array.shape[-2:]))
        rows, columns = self._per_word(array)
        return words[0] * rows, words[1] * columns

    def elements(self, array: jax.Array) -> jax.Array:
        """The int8 or float32 values of an untiled array, one per element, in the array's order."""
        if self.dtype == "int8":
            return array
        if self.dtype not in CODECS:
            return exact.widen(array)
        codec, axis = CODECS[self.dtype], self._oriented(-2, -1)[self.packed_axis]
        # Eight FP4 codes lie in a 32-bit word as eight int4 do.
        codes = packing.unpack(array, "int4" if array.dtype.itemsize == 4 else self.dtype, axis)
        if self.is_integer:
            return INTEGERS[self.dtype].extend(codes).astype(jnp.int8)
        return codec.decode(codes)

    def block(self, array: jax.Array, matrix: Index | None, rows: Span, columns: Span) -> jax.Array:
        """The `elements` of a block. It must start where a word, and a tile's row of words, does.

        `matrix` picks one of a stack, in the same slice, so that nothing else is copied.
        """
        spans = [
            (start // count, length // count)
            for (start, length), count in zip((rows, columns), self._per_word(array), strict=True)
        ]
        outer, (start, length) = self._oriented(*spans)
        if not self.tiled_shape:
            return self.elements(_cut(array, matrix, [outer, (start, length)]))
        width = array.shape[-1]
        strips = lax.collapse(array, array.ndim - 3, array.ndim - 1)
        tiles = _cut(strips, matrix, [(start // width, ceil_div(length, width)), outer, (0, width)])
        return self.elements(tiles.swapaxes(0, 1).reshape(outer[1], -1)[:, :length])

    def _per_word(self, array: jax.Array) -> tuple[int, int]:
        """How many rows and columns of the matrix a word covers."""
        count = 8 * array.dtype.itemsize // CODECS[self.dtype].bits if self.dtype in CODECS else 1
        return (1, count) if self.packed_axis == -1 else (count, 1)

    def _oriented(self, rows: T, columns: T) -> tuple[T, T]:
        """From the order of the matrix's axes to the array's, or back."""
        return (columns, rows) if self.is_transposed else (rows, columns)


def _cut(array: jax.Array, matrix: Index | None, spans: list[Span]) -> jax.Array:
    starts, lengths = zip(*(spans if matrix is None else [(matrix, 1), *spans]), strict=True)
    indices = [jnp.asarray(start, jnp.int32) for start in starts]
    # As integers, since XLA's CPU back end would move narrow floats by way of float32.
    block = lax.dynamic_slice(to_bits(array), indices, lengths, allow_negative_indices=False)
    return lax.bitcast_convert_type(block if matrix is None else block[0], array.dtype)
