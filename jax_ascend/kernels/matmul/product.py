"""`Product`: the arithmetic of one matrix product, as a hashable record."""

import dataclasses
import enum
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.kernels.matmul import scale_words, sums
from jax_ascend.kernels.matmul.dots import Codes, dot
from jax_ascend.kernels.matmul.expansion import Expansion
from jax_ascend.kernels.matmul.scale_words import ZERO_POINT, cut_scale, scale_values
from jax_ascend.kernels.matmul.storage import Index, Storage, unstacked
from jax_ascend.numerics import exact, flushing, mistakes, packing
from jax_ascend.numerics.bits import from_bits, to_bits
from jax_ascend.numerics.guards import settled


class Sum(enum.Enum):
    """How the products are summed, with the shapes of the weight's scale s and the rows' p."""

    PLAIN = enum.auto()  # Exact int32 for integers, otherwise float32.
    MX = enum.auto()  # s is E8M0 [ceil(K/64), N, 2], and p [M, ceil(K/64), 2].
    # s is [ceil(K/128), ceil(N/128)], and p [M or ceil(M/128), ceil(K/128)].
    SQUARE_BLOCKS = enum.auto()
    INT4_GROUPS = enum.auto()  # s and the offset, which is subtracted, are [J, N].
    # A float16 sum over J slices of K. s is words, [N] or [J, N]. An offset is [N] or [1, N].
    RUNNING = enum.auto()
    SPLIT_RUNNING = enum.auto()  # The same, over the high and the low four bits of int8 rows.
    # Float rows by T(T(weight + offset) * s). s is float or E8M0: one value, [N] or [J, N].
    EXPANDED = enum.auto()
    EXPANDED_ROUNDING_ONCE = enum.auto()  # By T((weight + offset) * s).

    @property
    def is_running(self) -> bool:
        return self in (Sum.RUNNING, Sum.SPLIT_RUNNING)


class Epilogue(enum.Enum):
    """What the sums are multiplied by. s is `[N]` or `[1]`, and p, if given, `[M]` or `[M, 1]`."""

    NONE = enum.auto()
    SCALE = enum.auto()  # The vector unit multiplies by s, then by p.
    ROW_SCALE_FIRST = enum.auto()  # By p, then by s.
    ROW_SCALE = enum.auto()  # By p alone, because the sum has used s.
    CUT_SCALE = enum.auto()  # The matrix unit multiplies by s * p, cut to 10 fraction bits.


class Bias(enum.Enum):
    """Where a float bias is added. An int32 one always joins the exact sums."""

    BEFORE_EPILOGUE = enum.auto()
    LAST = enum.auto()


class Weight(NamedTuple):
    """A weight and all that goes with its columns, as stored. `Sum` and `Epilogue` give shapes."""

    codes: jax.Array
    scale: jax.Array | None = None
    offset: jax.Array | None = None
    bias: jax.Array | None = None


@dataclasses.dataclass(frozen=True)
class Product:
    """`x @ weight`, scaled, biased and rounded as one kind of call on a chip does it.

    Attributes:
      left: how `x`, `[..., M, K]`, is packed. It is neither transposed nor tiled.
      right: how the weight, `[K, N]`, is stored.
      output: the result's dtype. int8 goes with `CUT_SCALE`, and takes a zero point from the
        scale's words, or beside a float scale from the offset.
      group_size: in the expanded sums, the rows of the weight that share a scale. 0 means all.

    >>> import numpy as np
    >>> product = Product(Storage("int8"), Storage("int8"), "float16", epilogue=Epilogue.SCALE)
    >>> experts = Weight(np.int8([[[3], [4]], [[5], [6]]]), scale=np.float32([[1], [0.5]]))
    >>> jax.jit(product)(np.int8([[1, 2]]), experts, expert=1).tolist()
    [[8.5]]
    """

    left: Storage
    right: Storage
    output: str
    sum: Sum = Sum.PLAIN
    epilogue: Epilogue = Epilogue.NONE
    bias: Bias = Bias.LAST
    group_size: int = 0

    @property
    def has_free_sum(self) -> bool:
        """Whether the result is behind `PRODUCT_SUM`, a float sum whose order a chip chooses."""
        return not self.left.is_integer or self.sum == Sum.INT4_GROUPS

    def __call__(
        self,
        x: jax.Array,
        weight: Weight,
        row_scale: jax.Array | None = None,
        expert: Index | None = None,
    ) -> jax.Array:
        """The result, `[..., M, N]`.

        With `expert`, which may be traced, each array of `weight` has a leading axis of experts.
        Pass the stack and not a slice of it: a few rows then read the expert in place.
        """
        y = self.unrounded(x, weight, row_scale, expert)
        if self.output == "int8":
            return _requantised(y, _picked(weight, expert))
        return y if self.output == "int32" else exact.narrow(y, jnp.dtype(self.output))

    def unrounded(
        self,
        x: jax.Array,
        weight: Weight,
        row_scale: jax.Array | None = None,
        expert: Index | None = None,
    ) -> jax.Array:
        """The float32 values that the result is rounded from, or the int32 result."""
        chex.assert_rank(weight.codes, self.right.rank + (expert is not None))
        x = self.left.elements(x)
        chex.assert_axis_dimension(x, -1, self.right.shape(weight.codes)[0])
        codes = Codes(self.right, weight.codes, expert)
        _, scale, offset, bias = _picked(weight, expert)

        y = self._sums(x, row_scale, codes, scale, offset)
        if bias is not None and bias.dtype == jnp.int32:
            y, bias = y + lax.broadcast_to_rank(bias, y.ndim), None
        if self.output == "int32":
            return y
        y = y.astype(jnp.float32)
        if bias is not None and self.bias == Bias.BEFORE_EPILOGUE:
            y, bias = flushing.add(y, exact.widen(bias)), None
        if offset is not None and self.sum.is_running:
            y = flushing.add(y, settled(flushing.multiply(sums.row_totals(x), offset)))
        for factor in self._factors(scale, row_scale):
            y = flushing.multiply(y, factor)
        if bias is None:
            return y
        return flushing.add(mistakes.BEFORE_BIAS.absent(settled(y), self.output), exact.widen(bias))

    def _sums(
        self,
        x: jax.Array,
        row_scale: jax.Array | None,
        codes: Codes,
        scale: jax.Array | None,
        offset: jax.Array | None,
    ) -> jax.Array:
        if self.sum == Sum.PLAIN:
            return dot(x, codes)
        assert scale is not None
        if self.sum in (Sum.MX, Sum.SQUARE_BLOCKS):
            assert row_scale is not None
            summed = sums.mx if self.sum == Sum.MX else sums.square_blocks
            return summed(x, row_scale, codes, scale)
        if self.sum.is_running:
            running = sums.running if self.sum == Sum.RUNNING else sums.split_running
            return running(x, codes, _table(scale_values(scale), codes))
        tables = [_table(each, codes) for each in (scale, offset) if each is not None]
        if self.sum == Sum.INT4_GROUPS:
            return sums.int4_groups(x, codes, *map(exact.widen, tables))
        expansion = Expansion(self.group_size, self.left.dtype, self.sum == Sum.EXPANDED)
        return dot(x, codes, expansion, *tables)

    def _factors(self, scale: jax.Array | None, row_scale: jax.Array | None) -> list[jax.Array]:
        """What the epilogue multiplies by, in order."""
        if self.epilogue == Epilogue.NONE:
            return []
        by_row = [] if row_scale is None else [row_scale.reshape(-1, 1)]
        if self.epilogue == Epilogue.ROW_SCALE:
            return by_row
        assert scale is not None
        by_column = scale_values(scale)
        if self.epilogue == Epilogue.CUT_SCALE:
            return [cut_scale(flushing.multiply(by_column, *by_row) if by_row else by_column)]
        return [by_column, *by_row] if self.epilogue == Epilogue.SCALE else [*by_row, by_column]


def _picked(weight: Weight, expert: Index | None) -> Weight:
    """One expert's scale, offset and bias. The codes stay stacked."""
    if expert is None:
        return weight
    small = jax.tree.map(lambda a: unstacked(a, expert), weight[1:])
    return Weight(weight.codes, *small)


def _table(stored: jax.Array, codes: Codes) -> jax.Array:
    """A scale or an offset as `[J, N]`. XLA would move a narrow float by way of float32."""
    bits = jnp.atleast_2d(to_bits(stored))
    table = jnp.broadcast_to(bits, (len(bits), codes.shape[1]))
    return table if table.itemsize == 1 else from_bits(table, stored.dtype)


def _requantised(y: jax.Array, weight: Weight) -> jax.Array:
    """The output stage rounds to 9 bits, adds the zero point, and saturates again."""
    assert weight.scale is not None
    codes = ZERO_POINT.encode(y)
    if scale_words.holds_words(weight.scale):
        codes += lax.broadcast_to_rank(scale_words.zero_points(weight.scale), y.ndim)
    elif weight.offset is not None:
        codes += lax.broadcast_to_rank(ZERO_POINT.encode(weight.offset), y.ndim)
    return packing.cast(codes.astype(jnp.float32), "int8")
