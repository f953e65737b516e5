"""Rows, `[..., M, K]`, times a weight as it is stored: exact int32 for int8, and otherwise float32.

The definition unpacks the whole weight and calls XLA's `dot`. With few rows that unpacking costs
more than the products do, so a CPU runs machine code that decodes the weight where it lies.
"""

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jax_ascend.core.dtypes import HIFLOAT8
from jax_ascend.core.sharding import by_placement, run_compiled
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.matmul.expansion import Expansion, table_values
from jax_ascend.kernels.matmul.storage import Index, Span, Storage, decode, divided, take, unstacked
from jax_ascend.native import choice
from jax_ascend.native.matrices import Matrix
from jax_ascend.native.primitive import result_like
from jax_ascend.numerics.guards import by_platform, opaque
from jax_ascend.numerics.variation import PRODUCT_SUM

_FEW_ROWS = 64  # With more, the unpacking pays, and XLA's `dot` is as fast as machine code of ours.
_SMALL_WEIGHT = 1 << 16  # In elements. Any way to multiply by it is fast enough.


class Codes(NamedTuple):
    """A weight that is not read yet. With `expert`, `array` is a stack of weights."""

    storage: Storage
    array: jax.Array
    expert: Index | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.storage.shape(self.array)


def dot(
    x: jax.Array, weight: Codes, expansion: Expansion | None = None, *tables: jax.Array
) -> jax.Array:
    """The product of `x` and the weight, or what `expansion` makes of that and the `tables`."""
    total = _Dot.of(weight, expansion, x.shape[-1])(x, weight, tables)[0]
    return _varied(total, x, lambda: _values(weight, (0, x.shape[-1]), expansion, tables), weight)


def fold_slices(
    x: jax.Array,
    weight: Codes,
    size: int,
    term: Callable[[jax.Array, Span], jax.Array],
    add: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
) -> jax.Array:
    """Adds up, in order, `term(product, rows)` for the slices of `size` rows of the weight."""

    def folded(product: Callable[[Span], jax.Array]) -> jax.Array:
        def varied_term(rows: Span) -> jax.Array:
            values = functools.partial(_values, weight, rows)
            return term(_varied(product(rows), take(x, rows, -1), values, weight), rows)

        return _fold(varied_term, x.shape[-1], size, add)

    def in_turn() -> jax.Array:
        return folded(lambda rows: _xla_dot(take(x, rows, -1), _values(weight, rows), weight))

    def at_once() -> jax.Array:
        products = _Dot.of(weight, None, size)(x, weight, ())
        return folded(lambda rows: take(products, (divided(rows[0], size), 1), 0)[0])

    if size >= x.shape[-1]:
        return at_once()
    return by_placement(at_once, in_turn) if _has_few_rows(x) else in_turn()


def _fold(
    term: Callable[[Span], jax.Array],
    length: int,
    step: int,
    add: Callable[[jax.Array, jax.Array], jax.Array] | None,
) -> jax.Array:
    """Adds up, in order and from zero, a term for each `step` of `length` and for any rest."""
    if length <= step:
        only = term((0, length))
        return add(jnp.zeros_like(only), only) if add else only
    add, (count, rest) = add or lax.add, divmod(length, step)
    # `zeros_like` also copies how the terms vary across a `shard_map`. The term itself is unused.
    zero = jnp.zeros_like(term((0, step)))
    total = lax.fori_loop(0, count, lambda i, total: add(total, term((i * step, step))), zero)
    return add(total, term((count * step, rest))) if rest else total


def _values(
    weight: Codes, rows: Span, expansion: Expansion | None = None, tables: Sequence[jax.Array] = ()
) -> jax.Array:
    """What some rows of the weight stand for, with the axes in the order of the array's."""
    storage = weight.storage
    elements = storage.elements(storage.rows(weight.array, weight.expert, rows))
    if expansion is None:
        return elements
    if storage.is_transposed:
        return expansion.along(1, elements, [table.T for table in tables])
    return expansion.along(0, elements, tables)


def _xla_dot(x: jax.Array, values: jax.Array, weight: Codes) -> jax.Array:
    def contracted(a: jax.Array, b: jax.Array, axis: int) -> jax.Array:
        axes = ([a.ndim - 1], [axis]), ((), ())
        return lax.dot_general(a, b, axes, "highest", preferred_element_type=_sum_dtype(a))

    def swapped() -> jax.Array:
        # The CPU's fast int8 product takes no transposed operand, so XLA must not fold these in.
        columns = opaque(lax.collapse(x, 0, -1).T)
        return opaque(contracted(values, columns, 0)).T.reshape(*x.shape[:-1], len(values))

    if x.dtype == jnp.int8 and weight.storage.is_transposed:
        return by_platform(swapped, lambda: contracted(x, values, 1))
    return contracted(x, values, int(weight.storage.is_transposed))


def _varied(
    total: jax.Array, x: jax.Array, values: Callable[[], jax.Array], weight: Codes
) -> jax.Array:
    if x.dtype == jnp.int8:
        return total
    return PRODUCT_SUM.vary_sum(total, lambda: _xla_dot(abs(x), abs(values()), weight))


def _sum_dtype(x: Any) -> Any:
    return jnp.dtype(jnp.int32 if x.dtype == jnp.int8 else jnp.float32)


def _has_few_rows(x: Any) -> bool:
    return math.prod(x.shape[:-1]) <= _FEW_ROWS


@dataclasses.dataclass(frozen=True)
class _Dot:
    """The products over each slice of K, `[J, ..., M, N]`, by a path that is chosen at lowering.

    The operands of its methods are the rows, a stack of weights, an index into it, and any tables.
    """

    storage: Storage
    expansion: Expansion | None
    slice_size: int
    processor: str

    @classmethod
    def of(cls, weight: Codes, expansion: Expansion | None, slice_size: int) -> "_Dot":
        return cls(weight.storage, expansion, slice_size, choice.processor())

    def __call__(self, x: jax.Array, weight: Codes, tables: Sequence[jax.Array]) -> jax.Array:
        index = jnp.asarray(0 if weight.expert is None else weight.expert, jnp.int32)
        return _dot_p.bind(x, weight.array, index, *tables, dot=self)

    def result_type(self, x: ShapedArray, stack: Any, *others: ShapedArray) -> ShapedArray:
        shape = self._slice_count(x), *x.shape[:-1], self.storage.shape(stack)[1]
        return result_like([x, stack, *others], shape, _sum_dtype(x))

    def in_xla(
        self, x: jax.Array, stack: jax.Array, index: jax.Array, *tables: jax.Array
    ) -> jax.Array:
        weight = Codes(self.storage, stack, index if stack.ndim > self.storage.rank else None)

        def product(rows: Span) -> jax.Array:
            values = _values(weight, rows, self.expansion, tables)
            return _xla_dot(take(x, rows, -1), values, weight)

        if self._slice_count(x) == 1:
            return product((0, x.shape[-1]))[None]
        size, (count, rest) = self.slice_size, divmod(x.shape[-1], self.slice_size)
        whole = lax.map(lambda i: product((i * size, size)), jnp.arange(count))
        return jnp.concatenate([whole, product((count * size, rest))[None]]) if rest else whole

    def suits_machine_code(self, x: Any, stack: Any) -> bool:
        depth, width = self.storage.shape(stack)
        sizes = self.slice_size, self._group_size(depth)
        splits_pairs = any(size < depth and size % 2 for size in sizes)
        if splits_pairs or not self.storage.layout(stack).has_even_strips:
            return False
        return depth * width > _SMALL_WEIGHT and _has_few_rows(x)

    def in_machine_code(
        self, x: jax.Array, stack: jax.Array, index: jax.Array, *tables: jax.Array
    ) -> jax.Array:
        storage = self.storage
        is_looked_up = storage.dtype == HIFLOAT8
        matrix = Matrix(
            shape=storage.shape(stack),
            layout=storage.layout(stack),
            bits=storage.bits,
            decode=None if is_looked_up else _decoder(storage.dtype),
            expand=self.expansion,
            read_table=table_values,
            group_size=self._group_size(x.shape[-1]),
            is_narrow=storage.bits < 32,
        )
        if is_looked_up:
            tables = (*tables, decode(jnp.arange(256, dtype=jnp.int32), storage.dtype))
        rows = lax.collapse(x, 0, -1).astype(jnp.int16 if x.dtype == jnp.int8 else x.dtype)
        sums = importlib.import_module("jax_ascend.native.products").multiply(
            matrix, rows, stack, index, tables, slice_size=self.slice_size, processor=self.processor
        )
        return sums.reshape(len(sums), *x.shape[:-1], -1)

    def _slice_count(self, x: Any) -> int:
        return ceil_div(x.shape[-1], self.slice_size) if x.shape[-1] else 1

    def _group_size(self, depth: int) -> int:
        return (self.expansion and self.expansion.group_size) or depth


@functools.cache
def _decoder(dtype: str) -> Callable[[jax.Array], jax.Array]:
    """Always the same object, so that its machine code is written once."""
    return functools.partial(decode, dtype=dtype)


def _batched(
    operands: Sequence[jax.Array], axes: Sequence[int | None], *, dot: _Dot
) -> tuple[jax.Array, int]:
    """Mapped rows are only more rows. Mapped weights are a stack, which a CPU walks through."""
    fronted = [
        a if i is None else jnp.moveaxis(a, i, 0) for a, i in zip(operands, axes, strict=True)
    ]
    if all(axis is None for axis in axes[1:]):
        return _dot_p.bind(*fronted, dot=dot), 1
    count = next(len(a) for a, axis in zip(fronted, axes, strict=True) if axis is not None)
    stack, is_mapped = fronted[1], [axis is not None for axis in axes]

    def one(number: jax.Array) -> jax.Array:
        pairs = zip(fronted, is_mapped, strict=True)
        x, own, index, *tables = (unstacked(a, number) if mapped else a for a, mapped in pairs)
        if not is_mapped[1]:
            return _dot_p.bind(x, stack, index, *tables, dot=dot)
        experts = math.prod(own.shape[: -dot.storage.rank])
        index = number * experts + index.clip(0, experts - 1)
        return _dot_p.bind(x, lax.collapse(stack, 0, -dot.storage.rank), index, *tables, dot=dot)

    def together() -> jax.Array:
        return jax.vmap(dot.in_xla, tuple(axes))(*operands)

    x = jax.ShapeDtypeStruct(fronted[0].shape[is_mapped[0] :], fronted[0].dtype)
    if not (count and dot.suits_machine_code(x, stack)):
        return together(), 0
    return by_placement(lambda: lax.map(one, jnp.arange(count, dtype=jnp.int32)), together), 0


def _lower(context: mlir.LoweringRuleContext, *operands: Any, dot: _Dot, is_cpu: bool) -> Any:
    is_wanted = is_cpu and dot.suits_machine_code(*context.avals_in[:2])
    is_native = is_wanted and choice.allows_machine_code(context, dot.processor)
    function = dot.in_machine_code if is_native else dot.in_xla
    return mlir.lower_fun(function, multiple_results=False)(context, *operands)


_dot_p = Primitive("stored_dot")
_dot_p.def_impl(functools.partial(run_compiled, _dot_p))
_dot_p.def_abstract_eval(lambda *operands, dot: dot.result_type(*operands))
batching.primitive_batchers[_dot_p] = _batched
mlir.register_lowering(_dot_p, functools.partial(_lower, is_cpu=False))
mlir.register_lowering(_dot_p, functools.partial(_lower, is_cpu=True), platform="cpu")
