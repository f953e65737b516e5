"""The weighted sums of attention, by a path that is chosen when the program is lowered.

`softmax.weighted_sums` is the definition. A CPU runs machine code, whose tiles of keys are its own,
as a chip's are. So the two paths differ in how some weights round.
"""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jax_ascend.core.sharding import run_compiled
from jax_ascend.kernels.attention import softmax
from jax_ascend.kernels.attention.context import Pages
from jax_ascend.kernels.attention.scoring import LOWEST, Scoring, below
from jax_ascend.kernels.attention.softmax import Attended
from jax_ascend.kernels.attention.tiles import Problem
from jax_ascend.native import choice
from jax_ascend.native.primitive import result_like
from jax_ascend.numerics import exact, exponential

_Function = Callable[..., Sequence[jax.Array]]


def weighted_sums(problem: Problem) -> Attended:
    operands, structure = jax.tree.flatten(dataclasses.replace(problem, sink=None))
    walk = _Walk(structure, problem.value_size, choice.processor())
    return Attended(*_walk_p.bind(*operands, walk=walk))


@dataclasses.dataclass(frozen=True)
class _Weighing:
    """The scale of `scoring` is unused, since the machine code gets it as data."""

    scoring: Scoring
    dtype: np.dtype

    @property
    def masked_score(self) -> float:
        return LOWEST if self.scoring.masks_by_score else -np.inf

    def score(self, dot: jax.Array, scale: jax.Array, bias: jax.Array | None = None) -> jax.Array:
        return dataclasses.replace(self.scoring, scale=scale).score(dot, bias)

    def weight(self, score: jax.Array, largest: jax.Array) -> jax.Array:
        return exponential.exp(self.scoring.exponent(score, largest), flushes=True)

    def factor(self, weight: jax.Array) -> jax.Array:
        return exact.round_to(weight, self.dtype)

    def fading(self, earlier: jax.Array, largest: jax.Array) -> jax.Array:
        return exponential.exp(below(earlier, largest), flushes=True)


@dataclasses.dataclass(frozen=True)
class _Walk:
    """Its operands are the leaves of a problem, and the first is the query.

    Attributes:
      mapped: for each `vmap` from the innermost on, which operands have its axis in front.
    """

    structure: Any
    value_size: int
    processor: str
    mapped: tuple[tuple[bool, ...], ...] = ()

    def result_types(self, *operands: ShapedArray) -> list[ShapedArray]:
        heads = operands[0].shape[:-1]
        shapes = (*heads, self.value_size), heads, heads
        return [result_like(operands, shape, np.dtype(np.float32)) for shape in shapes]

    def in_xla(self, *operands: jax.Array) -> Sequence[jax.Array]:
        return softmax.weighted_sums(jax.tree.unflatten(self.structure, operands))

    def in_machine_code(self, *operands: jax.Array) -> Sequence[jax.Array]:
        native = importlib.import_module("jax_ascend.native.attention")
        problem: Problem = jax.tree.unflatten(self.structure, operands)
        count, queries, context = len(problem.query), problem.spans, problem.context
        sequence, index = queries.locate(count)
        lengths = queries.lengths[sequence], context.spans.lengths[sequence]
        rows = native.Row(
            sequence,
            index,
            jnp.append(queries.starts[1:], jnp.int32(count))[sequence],
            context.spans.starts[sequence],
            *problem.band.keys_of(index, *lengths),
        )
        return native.weighted_sums(
            problem.query,
            [native.Tokens(part.words, _tables(part)) for part in (*context.keys, context.values)],
            context.table,
            rows,
            _Weighing(dataclasses.replace(problem.scoring, scale=1.0), problem.query.dtype),
            scale=problem.scoring.scale,
            mask=None if problem.mask is None else problem.mask.astype(bool),
            bias=problem.bias,
            usual_rows=problem.mean_queries,
            processor=self.processor,
        )


def _tables(pages: Pages) -> list[jax.Array]:
    if pages.scale is None and pages.offset is None:
        return []
    return [
        jnp.broadcast_to(
            jnp.float32(usual) if given is None else exact.widen(given).ravel(), pages.token_size
        )
        for given, usual in ((pages.offset, 0), (pages.scale, 1))
    ]


def _batched(
    operands: Sequence[jax.Array], axes: Sequence[int | None], *, walk: _Walk
) -> tuple[list[jax.Array], list[int]]:
    pairs = list(zip(operands, axes, strict=True))
    query, *others = (x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs)
    if axes[0] is None:
        query = jax.lax.broadcast(query, [next(x.shape[i] for x, i in pairs if i is not None)])
    mapped = (*walk.mapped, (True, *(axis is not None for axis in axes[1:])))
    return _walk_p.bind(query, *others, walk=dataclasses.replace(walk, mapped=mapped)), [0] * 3


def _together(function: _Function, is_mapped: Sequence[bool]) -> _Function:
    return jax.vmap(function, tuple(0 if each else None for each in is_mapped))


def _in_turn(function: _Function, is_mapped: Sequence[bool]) -> _Function:
    def mapped(*operands: jax.Array) -> Sequence[jax.Array]:
        stacks = {index: x for index, x in enumerate(operands) if is_mapped[index]}
        return jax.lax.map(
            lambda own: function(*(dict(enumerate(operands)) | own).values()), stacks
        )

    return mapped


def _lower(context: mlir.LoweringRuleContext, *operands: Any, walk: _Walk, is_cpu: bool) -> Any:
    if is_cpu and choice.allows_machine_code(context, walk.processor):
        function = functools.reduce(_in_turn, walk.mapped, walk.in_machine_code)
    else:
        function = functools.reduce(_together, walk.mapped, walk.in_xla)
    return mlir.lower_fun(function)(context, *operands)


_walk_p = Primitive("attention_sums")
_walk_p.multiple_results = True
_walk_p.def_impl(functools.partial(run_compiled, _walk_p))
_walk_p.def_abstract_eval(lambda *operands, walk: walk.result_types(*operands))
batching.primitive_batchers[_walk_p] = _batched
mlir.register_lowering(_walk_p, functools.partial(_lower, is_cpu=False))
mlir.register_lowering(_walk_p, functools.partial(_lower, is_cpu=True), platform="cpu")
