"""One decoder layer, as the operator calls that a serving stack makes."""

import abc
from collections.abc import Callable
from typing import Any

import jax

import jax_ascend as ja
from jax_ascend.llm.model.attention.batch import Batch
from jax_ascend.llm.model.attention.cache import Blocks
from jax_ascend.llm.model.config import DENSE_MLP, ROUTER, SHARED_MLP, Config, Pair
from jax_ascend.llm.model.norms import Norm, plus
from jax_ascend.nn.experts import run_experts
from jax_ascend.nn.routing import Routing, route

FIRST_NORM, SECOND_NORM = "input_layernorm", "post_attention_layernorm"


class Layer(abc.ABC):
    """The steps of a layer. A subclass supplies the weights: a model's, or mere shapes."""

    config: Config

    @abc.abstractmethod
    def with_weights(self, key: str, use: Callable[[Any], Any]) -> Any:
        """Calls `use` on a projection's weights."""

    @abc.abstractmethod
    def with_experts(self, use: Callable[[Any], Any]) -> Any:
        """Calls `use` on the pair of the routed experts' weights."""

    @abc.abstractmethod
    def norm_weights(self, name: str) -> Norm: ...

    @abc.abstractmethod
    def router_bias(self) -> jax.Array | None: ...

    @abc.abstractmethod
    def cache_vector(self, name: str) -> jax.Array: ...

    @abc.abstractmethod
    def with_window(self, use: Callable[[int | None], jax.Array]) -> jax.Array: ...

    @abc.abstractmethod
    def mlp_block(self, hidden: jax.Array, residual: jax.Array) -> Pair:
        """`dense_block` or `expert_block`, whichever this layer has."""

    def attention_block(
        self, hidden: jax.Array, residual: jax.Array, batch: Batch, blocks: Blocks | None
    ) -> tuple[Pair, Blocks | None]:
        """Like the other blocks, it gives the pair of its output and the next residual."""
        qkv, residual = self.norm_and_project(FIRST_NORM, "qkv", hidden, residual)
        mixed, blocks = self.attend(qkv, batch, blocks)
        return (self.project("output", mixed), residual), blocks

    def dense_block(self, hidden: jax.Array, residual: jax.Array) -> Pair:
        gate_up, residual = self.norm_and_project(SECOND_NORM, DENSE_MLP[0], hidden, residual)
        return self.project(DENSE_MLP[1], self.activate(gate_up)), residual

    def expert_block(self, hidden: jax.Array, residual: jax.Array) -> Pair:
        x, residual = self.add_norm(SECOND_NORM, hidden, residual)
        y = self.run_experts(x, self.route(x))
        if SHARED_MLP[0] in self.config.projections:
            y = plus(y, self.project(SHARED_MLP[1], self.activate(self.project(SHARED_MLP[0], x))))
        return y, residual

    def norm(self, name: str, x: jax.Array, epsilon: float) -> jax.Array:
        return self.norm_weights(name)(x, epsilon)

    def add_norm(self, name: str, hidden: jax.Array, residual: jax.Array) -> Pair:
        return self.norm_weights(name).of_sum(hidden, residual, self.config.epsilon)

    def project(self, key: str, x: jax.Array) -> jax.Array:
        return self.with_weights(key, lambda weights: weights(x))

    def norm_and_project(self, name: str, key: str, hidden: jax.Array, residual: jax.Array) -> Pair:
        x, residual = self.add_norm(name, hidden, residual)
        return self.project(key, x), residual

    def float_weight(self, key: str) -> jax.Array:
        inputs = self.config.projections[key].inputs
        return self.with_weights(key, lambda weights: weights.dequantize()[:inputs])

    def attend(
        self, qkv: jax.Array, batch: Batch, blocks: Blocks | None
    ) -> tuple[jax.Array, Blocks | None]:
        heads, blocks = batch.route(self, qkv, batch, blocks)
        return heads.reshape(len(qkv), -1), blocks

    def activate(self, gate_up: jax.Array) -> jax.Array:
        return ja.swiglu(gate_up)

    def route(self, x: jax.Array) -> Routing:
        assert self.config.mixture is not None
        router, bias = self.config.mixture.router, self.router_bias()
        return self.with_weights(ROUTER, lambda gate: route(x, gate.weight.T, router, bias=bias))

    def run_experts(self, x: jax.Array, routing: Routing) -> jax.Array:
        return self.with_experts(lambda halves: run_experts(x, routing, *halves))
