"""Which steps of a model a chip refuses, found by tracing its layers on shapes alone."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

import jax_ascend as ja
from jax_ascend.calling.call import shapes_only
from jax_ascend.llm.checkpoint.storage_plan import Part, Parts, StoragePlan
from jax_ascend.llm.model.config import EXPERT_MLP, ROUTER, Config, Projection, in_layer
from jax_ascend.llm.model.layer import Layer, Norm, Pair
from jax_ascend.llm.model.stacked_weights import Apart
from jax_ascend.nn.routing import Routing


class Refused(NamedTuple):
    """A step that fails. `key` is its projection's, if it is one."""

    key: str | None
    layers: list[str]
    error: ValueError | NotImplementedError


def refused_steps(plan: StoragePlan, soc: str, token_counts: tuple[int, ...]) -> list[Refused]:
    """Each step is reported for the first count at which it fails. The schemes are settled."""
    alike: dict[tuple[tuple[str, Parts], ...], list[int]] = {}
    attention = plan.config.attention_projections()
    for depth, parts in enumerate(plan.parts):
        for is_attention in (True, False):
            block = tuple(item for item in parts.items() if (item[0] in attention) == is_attention)
            alike.setdefault(block, []).append(depth)
    found = []
    for kind, depths in alike.items():
        layer = _ShapeLayer(plan.config, plan.dtype, dict(kind))
        with ja.use_soc(soc), shapes_only(True):
            for tokens in token_counts:
                jax.eval_shape(functools.partial(layer.run, tokens))
        for step, error in layer.errors.items():
            key = step if step in plan.config.projections else None
            names = [name for depth in depths for name in _names(plan.config, depth, step)]
            found.append(Refused(key, names, error))
    return found


def abstract_weights(projection: Projection, parts: Parts) -> Any:
    """The shapes of a projection's weights, as the loader would arrange them."""
    if len(set(parts)) > 1 or not (projection.is_fused or len(parts) == 1):
        pairs = zip(parts, projection.widths, strict=True)
        return Apart(tuple(_arranged(part, projection.inputs, width) for part, width in pairs))
    weights = _arranged(parts[0], projection.inputs, projection.outputs)
    leading = (projection.experts,) if projection.experts else ()
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct((*leading, *a.shape), a.dtype), weights)


@functools.lru_cache(256)
def _arranged(part: Part, inputs: int, outputs: int) -> Any:
    stored = {
        name: jax.ShapeDtypeStruct([abs(size) for size in shape], dtypes[0])
        for name, (shape, dtypes) in part.tensors(inputs, outputs).items()
    }
    return jax.eval_shape(part.layout.arrange, stored)


def _names(config: Config, depth: int, step: str) -> list[str]:
    keys = EXPERT_MLP if step in EXPERT_MLP else [step] if step in config.projections else []
    names = [name for key in keys for name in config.projections[key].names(depth)]
    return names or [in_layer(depth, step)]


def _blanks(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: lax.empty(leaf.shape, leaf.dtype), shapes)


class _ShapeLayer(Layer):
    """One block of a layer. It notes each step that fails, and goes on with a blank result."""

    def __init__(self, config: Config, dtype: str, parts: Mapping[str, Parts]) -> None:
        self.config, self._dtype, self._parts = config, dtype, parts
        self.errors: dict[str, ValueError | NotImplementedError] = {}

    def run(self, tokens: int) -> None:
        x = lax.empty((tokens, self.config.width), self._dtype)
        if "qkv" in self._parts:
            self.attention_block(x, x)
        elif ROUTER in self._parts:
            self.expert_block(x, x)
        else:
            self.dense_block(x, x)

    def with_weights(self, key: str, use: Callable[[Any], Any]) -> Any:
        return use(self._weights(key))

    def with_experts(self, use: Callable[[Any], Any]) -> Any:
        return use(map(self._weights, EXPERT_MLP))

    def norm_weights(self, name: str) -> Norm:
        return Norm(lax.empty((self.config.norms[name],), self._dtype), None)

    def router_bias(self) -> jax.Array | None:
        assert self.config.mixture is not None
        experts = self.config.mixture.experts
        return lax.empty((experts,), jnp.float32) if self.config.mixture.has_router_bias else None

    def attend(self, q: jax.Array, k: jax.Array, v: jax.Array, scale: float) -> jax.Array:
        return lax.empty((len(q), q.shape[1] * v.shape[2]), q.dtype)

    def norm(self, name: str, x: jax.Array, epsilon: float) -> jax.Array:
        return self._attempt(name, x, super().norm, name, x, epsilon)

    def add_norm(self, name: str, hidden: jax.Array, residual: jax.Array) -> Pair:
        return self._attempt(name, (hidden, residual), super().add_norm, name, hidden, residual)

    def project(self, key: str, x: jax.Array) -> jax.Array:
        y = lax.empty((len(x), self.config.projections[key].outputs), x.dtype)
        return self._attempt(key, y, super().project, key, x)

    def rotate(self, heads: jax.Array) -> jax.Array:
        return self._attempt("self_attn", heads, super().rotate, heads)

    def activate(self, gate_up: jax.Array) -> jax.Array:
        return self._attempt("mlp", jnp.split(gate_up, 2, 1)[0], super().activate, gate_up)

    def route(self, x: jax.Array) -> Routing:
        assert self.config.mixture is not None
        shape = (len(x), self.config.mixture.router.top_k)
        blank = Routing(lax.empty(shape, x.dtype), lax.empty(shape, jnp.int32))
        return self._attempt(ROUTER, blank, super().route, x)

    def run_experts(self, x: jax.Array, routing: Routing) -> jax.Array:
        return self._attempt(EXPERT_MLP[0], x, super().run_experts, x, routing)

    def _weights(self, key: str) -> Any:
        return _blanks(abstract_weights(self.config.projections[key], self._parts[key]))

    def _attempt(
        self, step: str, substitute: Any, call: Callable[..., Any], *arguments: Any
    ) -> Any:
        if step not in self.errors:
            try:
                return call(*arguments)
            except (ValueError, NotImplementedError) as error:
                self.errors[step] = error
        return substitute
