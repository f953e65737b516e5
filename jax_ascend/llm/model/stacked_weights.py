"""One projection's weights for every decoder layer, stored so that a scan can index them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.core.checks import Shape
from jax_ascend.llm.model.indexing import take
from jax_ascend.nn.methods import Weights
from jax_ascend.nn.quantized import STATIC

_ALIGNMENT = 64  # On a CPU, JAX adopts a buffer that starts at such an address, with no copy.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Apart:
    """The parts of a projection that cannot be joined, because their labels or scales differ."""

    parts: tuple[Weights, ...]

    def quantize(self, x: jax.Array) -> list[Any]:
        return [part.quantize(x) for part in self.parts]

    def product(self, inputs: list[Any]) -> jax.Array:
        return jnp.hstack([part.product(x) for part, x in zip(self.parts, inputs, strict=True)])

    def dequantize(self) -> jax.Array:
        return jnp.hstack([part.dequantize() for part in self.parts])

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.product(self.quantize(x))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stack:
    """Layers that are stored alike are one kind, whose leaves are stacked along a first axis.

    Attributes:
      kinds: `nn.methods.Weights` or `Apart`. Routed experts have a second leading axis.
      kind_of: each layer's index into `kinds`, or `None` if it lacks the projection.
    """

    kinds: tuple[Any, ...]
    kind_of: tuple[int | None, ...] = dataclasses.field(metadata=STATIC)

    @property
    def is_quantised(self) -> tuple[bool, ...]:
        return tuple(kind is not None and _quantises(self.kinds[kind]) for kind in self.kind_of)

    def beside(self, other: "Stack") -> "Stack":
        """Pairs of both stacks' weights. Their layers fall into the same kinds."""
        assert self.kind_of == other.kind_of
        return Stack(tuple(zip(self.kinds, other.kinds, strict=True)), self.kind_of)

    def at(self, layer: jax.Array, use: Callable[[Any], Any]) -> Any:
        """Calls `use` on a layer's weights, so that one scan serves any mix of kinds."""

        def branch(kind: int) -> Any:
            slot = slot_of(layer, [own == kind for own in self.kind_of])
            return use(jax.tree.map(lambda stacked: take(stacked, slot), self.kinds[kind]))

        choice = jnp.array([kind or 0 for kind in self.kind_of], jnp.int32)[layer]
        return lax.switch(choice, [functools.partial(branch, k) for k in range(len(self.kinds))])

    def of_layer(self, layer: int, *expert: int) -> Any:
        kind = self.kind_of[layer]
        assert kind is not None
        index = (self.kind_of[:layer].count(kind), *expert)
        return jax.tree.map(lambda stacked: stacked[index], self.kinds[kind])


def slot_of(layer: jax.Array, is_member: Sequence[bool]) -> jax.Array:
    """A layer's place among those that are stacked together."""
    return jnp.asarray(np.cumsum(is_member) - 1, jnp.int32)[layer]


def stacked(trees: Iterable[Any], leading: Shape) -> Any:
    """Stacks pytrees in row-major order, holding only the result and one of them at a time."""
    result = None
    for index, tree in zip(np.ndindex(leading), trees, strict=True):
        if result is None:
            result = jax.tree.map(lambda leaf: _aligned((*leading, *leaf.shape), leaf.dtype), tree)
        for whole, leaf in zip(jax.tree.leaves(result), jax.tree.leaves(tree), strict=True):
            whole[index] = np.asarray(leaf)
    return jax.device_put(result, may_alias=True)


def _aligned(shape: Shape, dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def _quantises(weights: Weights | Apart) -> bool:
    parts = weights.parts if isinstance(weights, Apart) else [weights]
    return any(part.scheme.quantises for part in parts)
