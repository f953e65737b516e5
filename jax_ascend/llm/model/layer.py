"""One decoder layer, as the operator calls that a serving stack makes."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jax_ascend as ja
from jax_ascend.llm.model import attention
from jax_ascend.llm.model.attention import Heads, Positions
from jax_ascend.llm.model.cache import Cache
from jax_ascend.llm.model.config import DENSE_MLP, ROUTER, SHARED_MLP, Config
from jax_ascend.nn.experts import run_experts
from jax_ascend.nn.operands import rounded
from jax_ascend.nn.routing import Routing, route
from jax_ascend.numerics import exact

FIRST_NORM, SECOND_NORM = "input_layernorm", "post_attention_layernorm"

Pair = tuple[jax.Array, jax.Array]


class Norm(NamedTuple):
    """An RMS norm. Smoothing may give it a bias, which is added after it."""

    weight: jax.Array
    bias: jax.Array | None

    def __call__(self, x: jax.Array, epsilon: float) -> jax.Array:
        return self._plus_bias(ja.rms_norm(x, self.weight, epsilon)[0])

    def of_sum(self, x: jax.Array, residual: jax.Array, epsilon: float) -> Pair:
        """The norm of `x + residual`, and that sum."""
        normed, _, total = ja.add_rms_norm(x, residual, self.weight, epsilon)
        return self._plus_bias(normed), total

    def _plus_bias(self, x: jax.Array) -> jax.Array:
        return x if self.bias is None else _add(x, jnp.broadcast_to(self.bias, x.shape))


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
    def attend(
        self, heads: Heads, positions: Positions, cache: Cache | None
    ) -> tuple[jax.Array, Cache | None]: ...

    @abc.abstractmethod
    def mlp_block(self, hidden: jax.Array, residual: jax.Array) -> Pair:
        """`dense_block` or `expert_block`, whichever this layer has."""

    def attention_block(
        self, hidden: jax.Array, residual: jax.Array, positions: Positions, cache: Cache | None
    ) -> tuple[Pair, Cache | None]:
        """Like the other blocks, it gives the pair of its output and the next residual."""
        qkv, residual = self.norm_and_project(FIRST_NORM, "qkv", hidden, residual)
        heads = self.config.attention_heads(self, qkv, positions)
        mixed, cache = self.attend(heads, positions, cache)
        return (self.project("output", mixed), residual), cache

    def dense_block(self, hidden: jax.Array, residual: jax.Array) -> Pair:
        gate_up, residual = self.norm_and_project(SECOND_NORM, DENSE_MLP[0], hidden, residual)
        return self.project(DENSE_MLP[1], self.activate(gate_up)), residual

    def expert_block(self, hidden: jax.Array, residual: jax.Array) -> Pair:
        x, residual = self.add_norm(SECOND_NORM, hidden, residual)
        y = self.run_experts(x, self.route(x))
        if SHARED_MLP[0] in self.config.projections:
            y = _add(y, self.project(SHARED_MLP[1], self.activate(self.project(SHARED_MLP[0], x))))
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

    def rotate(self, heads: jax.Array, positions: Positions) -> jax.Array:
        amplitude = self.config.rope_scaling.amplitude if self.config.rope_scaling else 1.0
        return attention.rotate(heads, positions, self.config.rope_frequencies(), amplitude)

    def activate(self, gate_up: jax.Array) -> jax.Array:
        return ja.swiglu(gate_up)

    def route(self, x: jax.Array) -> Routing:
        assert self.config.mixture is not None
        router, bias = self.config.mixture.router, self.router_bias()
        return self.with_weights(ROUTER, lambda gate: route(x, gate.weight.T, router, bias=bias))

    def run_experts(self, x: jax.Array, routing: Routing) -> jax.Array:
        return self.with_experts(lambda halves: run_experts(x, routing, *halves))


def _add(left: jax.Array, right: jax.Array) -> jax.Array:
    return rounded(exact.widen(left) + exact.widen(right), left.dtype)
