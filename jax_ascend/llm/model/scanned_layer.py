"""A model's layer at a traced index, so that one scan runs all of them."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.llm.model.attention.batch import Batch
from jax_ascend.llm.model.attention.cache import Blocks
from jax_ascend.llm.model.config import EXPERT_MLP, ROUTER_BIAS, Pair
from jax_ascend.llm.model.indexing import take
from jax_ascend.llm.model.layer import FIRST_NORM, Layer
from jax_ascend.llm.model.norms import Norm
from jax_ascend.llm.model.stacked_weights import Apart, slot_of
from jax_ascend.nn.routing import Routing

if TYPE_CHECKING:
    from jax_ascend.llm.model.decoder import Model


class Probe(Protocol):
    """Measures projections as a model runs. Routed experts go by the key of their last one."""

    def blank(self) -> dict[str, Any]:
        """For each key that it measures, a reading of zeros: an array, or any pytree."""

    def projection(self, key: str, layer: jax.Array, x: jax.Array, y: jax.Array) -> Any: ...

    def experts(self, layer: jax.Array, x: jax.Array, routing: Routing) -> Any: ...


class ScannedLayer(Layer):
    """`readings` has the probe's latest measure of each projection."""

    def __init__(
        self,
        model: "Model",
        index: jax.Array,
        probe: Probe | None = None,
        readings: dict[str, Any] | None = None,
    ) -> None:
        self.config, self.readings = model.config, readings or {}
        self._model, self._index, self._probe = model, index, probe

    def with_weights(self, key: str, use: Callable[[Any], Any]) -> Any:
        return self._model.projections[key].at(self._index, use)

    def with_experts(self, use: Callable[[Any], Any]) -> Any:
        gate_up, down = (self._model.projections[key] for key in EXPERT_MLP)
        return gate_up.beside(down).at(self._index, use)

    def norm_weights(self, name: str) -> Norm:
        stacked = Norm(self._model.norms[name], self._model.biases.get(name))
        return jax.tree.map(lambda leaf: take(leaf, self._index), stacked)

    def router_bias(self) -> jax.Array | None:
        biases = self._model.biases.get(ROUTER_BIAS)
        return None if biases is None else biases[slot_of(self._index, self._has_experts())]

    def cache_vector(self, name: str) -> jax.Array:
        return take(self._model.cache_vectors[name], self._index)

    def with_window(self, use: Callable[[int | None], jax.Array]) -> jax.Array:
        windows = list(dict.fromkeys(self.config.spans))
        choice = jnp.int32([windows.index(window) for window in self.config.spans])[self._index]
        return lax.switch(choice, [functools.partial(use, window) for window in windows])

    def attend(
        self, qkv: jax.Array, batch: Batch, blocks: Blocks | None
    ) -> tuple[jax.Array, Blocks | None]:
        return super().attend(qkv, batch.in_layer(self._index), blocks)

    def mlp_block(self, hidden: jax.Array, residual: jax.Array) -> Pair:
        def run(block: Callable[..., Pair]) -> tuple[Pair, dict[str, Any]]:
            # A branch may not change this layer's readings, so it works on a copy.
            layer = ScannedLayer(self._model, self._index, self._probe, dict(self.readings))
            return block(layer, hidden, residual), layer.readings

        dense, sparse = (functools.partial(run, b) for b in (Layer.dense_block, Layer.expert_block))
        has_experts = self._has_experts()
        if len(set(has_experts)) == 1:
            pair, self.readings = sparse() if has_experts[0] else dense()
        else:
            pair, self.readings = lax.cond(jnp.array(has_experts)[self._index], sparse, dense)
        return pair

    def project(self, key: str, x: jax.Array) -> jax.Array:
        return self._measured(key, x, super().project(key, x))

    def norm_and_project(self, name: str, key: str, hidden: jax.Array, residual: jax.Array) -> Pair:
        """Lets one operator add, normalise and quantise, where the weights' scheme has one."""
        norm, epsilon = self.norm_weights(name), self.config.epsilon

        def use(weights: Any) -> tuple[jax.Array, jax.Array, Any]:
            def first() -> tuple[Any, jax.Array]:
                return weights.quantize(norm(hidden, epsilon)), hidden

            def later() -> tuple[Any, jax.Array]:
                if norm.bias is None and not isinstance(weights, Apart):
                    return weights.add_norm(hidden, residual, norm.weight, epsilon)
                x, total = norm.of_sum(hidden, residual, epsilon)
                return weights.quantize(x), total

            # The model's first norm has no residual, and adding zeros would round differently.
            x, total = lax.cond(self._index == 0, first, later) if name == FIRST_NORM else later()
            # Only unquantised models are probed, so a measured `x` is the float input.
            seen = jax.tree.leaves(x)[0] if key in self.readings else None
            return weights.product(x), total, seen

        y, total, x = self.with_weights(key, use)
        return self._measured(key, x, y), total

    def run_experts(self, x: jax.Array, routing: Routing) -> jax.Array:
        if self._probe and EXPERT_MLP[1] in self.readings:
            self.readings[EXPERT_MLP[1]] = self._probe.experts(self._index, x, routing)
        return super().run_experts(x, routing)

    def _has_experts(self) -> list[bool]:
        return [self.config.has_experts(layer) for layer in range(self.config.layers)]

    def _measured(self, key: str, x: jax.Array, y: jax.Array) -> jax.Array:
        if self._probe and key in self.readings:
            self.readings[key] = self._probe.projection(key, self._index, x, y)
        return y
