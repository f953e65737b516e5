"""A row kernel, traced into nodes that are each a scalar or a vector."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, Primitive

from jax_ascend.core.checks import Shape
from jax_ascend.numerics import steps

ROW_REDUCTIONS = ("reduce_max", "reduce_min", "sum_of_squares")
REDUCTIONS = (*ROW_REDUCTIONS, "block_max")


class Type(NamedTuple):
    shape: Shape
    dtype: np.dtype

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """One value. `op` is a primitive's name, or else "input" or "constant"."""

    op: str
    type: Type
    operands: tuple["Node", ...] = dataclasses.field(default=(), repr=False)
    params: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    primitive: Primitive | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.type.shape)

    @functools.cached_property
    def depth(self) -> int:
        """The most reductions that must end, one after another, before this is known."""
        return max((x.depth for x in self.operands), default=0) + (self.op in REDUCTIONS)


class Graph(NamedTuple):
    inputs: tuple[Node, ...]
    results: tuple[Node, ...]
    structure: Any  # Of the results, as the kernel returns them.

    def keeping(self, results: Sequence[int]) -> "Graph":
        return self._replace(results=tuple(self.results[index] for index in results))


@functools.lru_cache(maxsize=1024)
def trace(kernel: Callable[..., Any], types: tuple[Type, ...]) -> Graph:
    """The graph of `kernel`, which does not depend on the caller's JAX settings."""
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("allow"),
        steps.as_primitives(),
    ):
        traced, returned = jax.make_jaxpr(lambda *row: kernel(*row), return_shape=True)(
            *(jax.ShapeDtypeStruct(*each) for each in types)
        )
    jaxpr: Any = traced.jaxpr
    if jaxpr.constvars:
        raise TypeError(f"{kernel} closes over an array. Pass it as an argument.")
    inputs = tuple(Node("input", each, params={"index": i}) for i, each in enumerate(types))
    nodes = dict(zip(jaxpr.invars, inputs, strict=True))

    def node_of(atom: Any) -> Node:
        dtype = atom.aval.dtype
        if isinstance(atom, Literal):
            return _constant(atom.val, dtype)
        return nodes[atom]

    for equation in jaxpr.eqns:
        (result,), primitive = equation.outvars, equation.primitive
        operands = tuple(map(node_of, equation.invars))
        type_ = Type(result.aval.shape, result.aval.dtype)
        if primitive.name == "convert_element_type" and operands[0].op == "constant":
            # Python numbers arrive in 64 bits, which a TPU lacks.
            nodes[result] = _constant(operands[0].params["value"], type_.dtype)
        else:
            nodes[result] = Node(primitive.name, type_, operands, equation.params, primitive)
    return Graph(inputs, tuple(map(node_of, jaxpr.outvars)), jax.tree.structure(returned))


def _constant(value: Any, dtype: np.dtype) -> Node:
    with np.errstate(over="ignore"):
        return Node("constant", Type((), dtype), params={"value": np.asarray(value).astype(dtype)})
