"""The primitive that maps a row kernel over arrays, and chooses its path when it is lowered."""

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.interpreters import partial_eval as pe
from jax.sharding import PartitionSpec

from jax_ascend.core.checks import Shape
from jax_ascend.core.sharding import is_on_one_device, run_compiled
from jax_ascend.native import choice, plain
from jax_ascend.native.graph import Graph, Type, trace
from jax_ascend.numerics.bits import from_bits, to_bits


@dataclasses.dataclass(frozen=True)
class RowMap:
    """A kernel and the way to map it.

    Attributes:
      kernel: a hashable function of one row of each operand.
      rows: the types of those rows. An operand's other axes come first, and broadcast.
      results: which of the kernel's flattened results to compute.
      rows_per_block: the plain path maps over blocks of so many rows, and within each block.
      has_condition: whether the last operand says which rows to compute. The others are zero.
      processor: what `choice.processor` said.
    """

    kernel: Callable[..., Any]
    rows: tuple[Type, ...]
    results: tuple[int, ...]
    rows_per_block: int
    has_condition: bool
    processor: str

    def graph(self, rows: tuple[Type, ...] | None = None) -> Graph:
        return trace(self.kernel, rows or self.rows).keeping(self.results)

    def leading_shapes(self, operands: Sequence[Any]) -> list[Shape]:
        """All have one rank."""
        pairs = zip(operands, self.rows, strict=True)
        shapes = [x.shape[: x.ndim - len(row.shape)] for x, row in pairs]
        rank = max(map(len, shapes))
        return [(1,) * (rank - len(shape)) + shape for shape in shapes]

    def reshaped(self, operands: Sequence[jax.Array], leadings: Sequence[Shape]) -> list[jax.Array]:
        triples = zip(operands, leadings, self.rows, strict=True)
        return [x.reshape(leading + row.shape) for x, leading, row in triples]

    def __repr__(self) -> str:
        return f"{self.kernel} in blocks of {self.rows_per_block}"


def by_rows(
    kernel: Callable[..., Any],
    operands: Sequence[jax.Array],
    row_ranks: Sequence[int],
    *,
    rows_per_block: int = 1,
    has_condition: bool = False,
) -> Any:
    """`kernel` of the last `row_ranks` axes of `operands`, at each place along the others."""
    pairs = zip(operands, row_ranks, strict=True)
    rows = tuple(Type(x.shape[x.ndim - rank :], x.dtype) for x, rank in pairs)
    graph = trace(kernel, rows)
    results = tuple(range(len(graph.results)))
    row_map = RowMap(kernel, rows, results, rows_per_block, has_condition, choice.processor())
    return graph.structure.unflatten(_by_rows_p.bind(*operands, row_map=row_map))


def _result_types(*operands: ShapedArray, row_map: RowMap) -> list[ShapedArray]:
    for x, row in zip(operands, row_map.rows, strict=True):
        if (x.shape[x.ndim - len(row.shape) :], x.dtype) != row:
            raise TypeError(f"{row_map} was traced for rows of {row}, but is given {x}.")
    leading = jnp.broadcast_shapes(*row_map.leading_shapes(operands))
    return [result_like(operands, leading + x.type.shape, x.dtype) for x in row_map.graph().results]


def result_like(operands: Sequence[ShapedArray], shape: Shape, dtype: Any) -> ShapedArray:
    """The type of a result that varies across a `shard_map` wherever any operand does."""
    first, varying = operands[0], frozenset().union(*(x.manual_axis_type.varying for x in operands))
    return first.update(
        shape=shape,
        dtype=dtype,
        weak_type=False,
        sharding=first.sharding.update(spec=PartitionSpec()),
        manual_axis_type=first.manual_axis_type.update(varying=varying),
    )


def _batched(
    operands: Sequence[jax.Array], axes: Sequence[int | None], *, row_map: RowMap
) -> tuple[list[jax.Array], list[int]]:
    """A mapped axis is one more leading axis, so `vmap` makes a single call."""
    pairs = zip(operands, axes, strict=True)
    fronted = [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    inner = row_map.leading_shapes([jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in fronted])
    leadings = [x.shape[:1] + shape for x, shape in zip(fronted, inner, strict=True)]
    results = _by_rows_p.bind(*row_map.reshaped(fronted, leadings), row_map=row_map)
    return results, [0] * len(results)


def _without_unused(is_used: list[bool], *others: Any) -> tuple[list[bool], Any]:
    equation = others[-1]  # JAX 0.12 passes the live inputs before it.
    if not any(is_used):
        return [False] * len(equation.invars), None
    row_map = equation.params["row_map"]
    used = [index for index, flag in enumerate(is_used) if flag]
    fewer = dataclasses.replace(row_map, results=tuple(row_map.results[index] for index in used))
    results = [equation.outvars[index] for index in used]
    return [True] * len(equation.invars), equation.replace(
        outvars=results, params={"row_map": fewer}
    )


def _in_xla(*operands: jax.Array, row_map: RowMap, may_merge_rows: bool) -> list[jax.Array]:
    graph, leadings = row_map.graph(), row_map.leading_shapes(operands)
    leading, per_block = jnp.broadcast_shapes(*leadings), row_map.rows_per_block
    is_shared = [math.prod(shape) == 1 for shape in leadings]
    is_whole = [shape == leading for shape in leadings]
    if may_merge_rows and per_block > 1 and all(map(max, is_shared, is_whole)):
        blocks = (math.prod(leading) // per_block, per_block)
        leadings = [(1, 1) if shared else blocks for shared in is_shared]

    def mapped(*row: jax.Array) -> list[jax.Array]:
        results = plain.evaluate(graph, *row)
        if not row_map.has_condition:
            return results
        return [from_bits(jnp.where(row[-1], to_bits(x), 0), x.dtype) for x in results]

    function: Callable[..., list[jax.Array]] = mapped
    for sizes in reversed(list(zip(*leadings, strict=True))):
        (size,) = jnp.broadcast_shapes(*[(size,) for size in sizes])
        function = jax.vmap(function, tuple(None if n == 1 else 0 for n in sizes), axis_size=size)
    squeezed = [tuple(size for size in shape if size != 1) for shape in leadings]
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        results = function(*row_map.reshaped(operands, squeezed))
    pairs = zip(results, graph.results, strict=True)
    return [result.reshape(leading + node.type.shape) for result, node in pairs]


def _in_machine_code(*operands: jax.Array, row_map: RowMap) -> list[jax.Array]:
    calls = importlib.import_module("jax_ascend.native.calls")
    return calls.run_rows(
        row_map.graph,
        row_map.rows,
        row_map.reshaped(operands, row_map.leading_shapes(operands)),
        has_condition=row_map.has_condition,
        processor=row_map.processor,
    )


def _lower(context: mlir.LoweringRuleContext, *operands: Any, row_map: RowMap) -> Any:
    # Merging rows could move them between devices. A single row is on one device and one core.
    function = functools.partial(_in_xla, may_merge_rows=is_on_one_device(context))
    return mlir.lower_fun(function)(context, *operands, row_map=row_map)


def _lower_for_cpu(context: mlir.LoweringRuleContext, *operands: Any, row_map: RowMap) -> Any:
    if choice.allows_machine_code(context, row_map.processor):
        return mlir.lower_fun(_in_machine_code)(context, *operands, row_map=row_map)
    return _lower(context, *operands, row_map=row_map)


_by_rows_p = Primitive("by_rows")
_by_rows_p.multiple_results = True
_by_rows_p.def_impl(functools.partial(run_compiled, _by_rows_p))
_by_rows_p.def_abstract_eval(_result_types)
batching.primitive_batchers[_by_rows_p] = _batched
pe.dce_rules[_by_rows_p] = _without_unused
mlir.register_lowering(_by_rows_p, _lower)
mlir.register_lowering(_by_rows_p, _lower_for_cpu, platform="cpu")
