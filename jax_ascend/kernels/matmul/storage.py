"""How an operand's codes are stored, and reading some of them without touching the rest."""

import dataclasses
from typing import TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.checks import Shape
from jax_ascend.core.dtypes import E2M1
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.native.matrices import DEPTH, WIDTH, Layout
from jax_ascend.numerics import exact, packing
from jax_ascend.numerics.bits import FRACTION_BITS, from_bits, to_bits
from jax_ascend.numerics.codecs import CODECS, INTEGERS
from jax_ascend.numerics.guards import by_platform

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
    def bits(self) -> int:
        return (
            CODECS[self.dtype].bits if self.dtype in CODECS else 8 * jnp.dtype(self.dtype).itemsize
        )

    @property
    def rank(self) -> int:
        """How many axes of the array one matrix takes."""
        return 4 if self.tiled_shape else 2

    def shape(self, array: jax.Array) -> tuple[int, int]:
        """The rows and columns of the matrix, in elements."""
        words = self._oriented(*(self.tiled_shape or array.shape[-2:]))
        rows, columns = self._per_word(array)
        return words[0] * rows, words[1] * columns

    def layout(self, array: jax.Array) -> Layout:
        """Where the elements of one matrix lie, padding included."""
        outer, inner = self._oriented(DEPTH, WIDTH)
        owners = (inner, outer, outer, inner) if self.tiled_shape else (outer, inner)
        word = zip((DEPTH, WIDTH), self._per_word(array), strict=True)
        return Layout.of(*zip(owners, array.shape[-self.rank :], strict=True), *word)

    def elements(self, array: jax.Array) -> jax.Array:
        """The int8 or float32 values of an untiled array, one per element, in the array's order."""
        if self.dtype == "int8":
            return array
        if self.dtype not in CODECS:
            return decode(array, self.dtype)
        # Eight FP4 codes lie in a 32-bit word as eight int4 do.
        packed_as = "int4" if array.itemsize == 4 else self.dtype
        codes = packing.unpack(array, packed_as, self._oriented(-2, -1)[self.packed_axis])
        return decode(codes, self.dtype).astype(jnp.int8 if self.is_integer else jnp.float32)

    def rows(self, array: jax.Array, matrix: Index | None, rows: Span) -> jax.Array:
        """The untiled words of some rows. They must start where a word, and a tile's row, does.

        `matrix` picks one of a stack, in the same slice, so that nothing else is copied.
        """
        spans = [
            (divided(start, count), length // count)
            for (start, length), count in zip(
                (rows, (0, self.shape(array)[1])), self._per_word(array), strict=True
            )
        ]
        outer, (start, length) = self._oriented(*spans)
        if not self.tiled_shape:
            return _cut(array, matrix, [outer, (start, length)])
        width = array.shape[-1]
        strips = lax.collapse(array, array.ndim - 3, array.ndim - 1)
        run = divided(start, width), ceil_div(length, width)
        tiles = _cut(strips, matrix, [run, outer, (0, width)])
        return tiles.swapaxes(0, 1).reshape(outer[1], -1)[:, :length]

    def _per_word(self, array: jax.Array) -> tuple[int, int]:
        """How many rows and columns of the matrix a word covers."""
        count = 8 * array.dtype.itemsize // self.bits
        return (1, count) if self.packed_axis == -1 else (count, 1)

    def _oriented(self, rows: T, columns: T) -> tuple[T, T]:
        """From the order of the matrix's axes to the array's, or back."""
        return (columns, rows) if self.is_transposed else (rows, columns)


def decode(codes: jax.Array, dtype: str) -> jax.Array:
    """The int16 or float32 values of the codes in the low bits of `codes`."""
    if dtype in INTEGERS:
        return INTEGERS[dtype].extend(codes.astype(jnp.int16))
    if dtype in CODECS:
        return CODECS[dtype].decode(codes)
    return exact.widen(lax.bitcast_convert_type(codes, dtype))


def take(array: jax.Array, span: Span, axis: int) -> jax.Array:
    return lax.dynamic_slice_in_dim(array, *span, axis, allow_negative_indices=False)


def pack_weight(values: jax.Array) -> jax.Array:
    """Eight codes to a word of the same dtype: int4 from int32, or FP4 from float32.

    A float is cut to one fraction bit. If that leaves no FP4 value, its code is 0.
    """
    chex.assert_is_divisible(values.shape[-1], 8)
    if values.dtype == jnp.int32:
        return packing.pack(values, "int4")
    kept = to_bits(values) >> FRACTION_BITS - 1 << FRACTION_BITS - 1
    codes = CODECS[E2M1].encode(from_bits(kept))
    is_exact = to_bits(CODECS[E2M1].decode(codes)) == kept
    return from_bits(packing.pack(jnp.where(is_exact, codes, 0), "int4"))


def divided(start: Index, size: int) -> Index:
    """`start // size`. The test for a sign in JAX's `//` keeps a loop from being vectorised."""
    return start // size if isinstance(start, int) else lax.div(start, start.dtype.type(size))


def unstacked(stack: jax.Array, index: Index) -> jax.Array:
    """`stack[index]`, which reads nothing else even of a narrow float."""
    return lax.bitcast_convert_type(
        _cut(stack, index, [(0, n) for n in stack.shape[1:]]), stack.dtype
    )


def _cut(array: jax.Array, matrix: Index | None, spans: list[Span]) -> jax.Array:
    """A slice, as integers: XLA's CPU back end would first widen all of a narrow float array."""
    starts, lengths = zip(*(spans if matrix is None else [(matrix, 1), *spans]), strict=True)
    indices = [jnp.asarray(start, jnp.int32) for start in starts]
    if jnp.issubdtype(array.dtype, jnp.floating):
        if lengths != array.shape:  # Or XLA hoists the bitcast out of a loop, as a whole copy.
            array, indices = by_platform(
                lax.optimization_barrier, lambda same: same, (array, indices)
            )
        array = to_bits(array)
    block = lax.dynamic_slice(array, indices, lengths, allow_negative_indices=False)
    return block if matrix is None else block[0]
