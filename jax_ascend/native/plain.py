"""A kernel's graph as ordinary JAX operations on one row. This is its definition."""

import functools

import jax
import jax.numpy as jnp

from jax_ascend.native.graph import REDUCTIONS, Graph, Node
from jax_ascend.numerics.guards import opaque
from jax_ascend.numerics.steps import DEFINITIONS


def evaluate(graph: Graph, *row: jax.Array) -> list[jax.Array]:
    """The results for one row.

    XLA stores any value that two loops share. So each pass over the row starts from its own copy of
    the inputs, which XLA cannot tell from different data, and computes again what it needs.
    """

    @functools.cache
    def follows_the_row(node: Node) -> bool:
        is_input_vector = node.op == "input" and node.size != 1
        return is_input_vector or (
            node.op not in REDUCTIONS and any(map(follows_the_row, node.operands))
        )

    def value(node: Node, copy: int) -> jax.Array:
        if node.op in REDUCTIONS:
            return computed(node, node.depth)
        return computed(node, copy if follows_the_row(node) else 0)

    @functools.cache
    def computed(node: Node, copy: int) -> jax.Array:
        if node.op == "constant":
            return jnp.asarray(node.params["value"])
        if node.op == "input":
            given = row[node.params["index"]]
            return opaque(given, variant=copy) if copy else given
        assert node.primitive is not None
        function = DEFINITIONS.get(node.primitive, node.primitive.bind)
        return function(*(value(operand, copy) for operand in node.operands), **node.params)

    return [value(result, 0) for result in graph.results]
