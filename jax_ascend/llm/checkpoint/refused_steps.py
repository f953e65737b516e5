"""Which steps of a model a chip refuses, found by tracing `forward` on shapes alone."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.calling.call import shapes_only
from jax_ascend.core.errors import UserError
from jax_ascend.llm.checkpoint.storage_plan import Part, Parts, StoragePlan
from jax_ascend.llm.model.attention.batch import Batch
from jax_ascend.llm.model.attention.cache import Blocks
from jax_ascend.llm.model.attention.routes import Weightless, empty_cache
from jax_ascend.llm.model.config import EXPERT_MLP, ROUTER, Config, Pair, Projection, in_layer
from jax_ascend.llm.model.decoder import Readings, State, Step, forward
from jax_ascend.llm.model.layer import Layer
from jax_ascend.llm.model.norms import Norm
from jax_ascend.llm.model.stacked_weights import Apart
from jax_ascend.nn.routing import Routing

ATTENTION = "self_attn"  # The step between a layer's first projection and its last.

# How the projections of a layer's attention, or of its MLP, are stored.
_Block = tuple[tuple[str, Parts], ...]
_Errors = dict[str, UserError]  # By step.


class Refused(NamedTuple):
    """A step that fails: a projection's key, a norm's name, `ATTENTION` or "mlp"."""

    step: str
    layers: list[str]
    error: UserError


def refused_steps(plan: StoragePlan, soc: str, token_counts: tuple[int, ...]) -> list[Refused]:
    """Each step is reported for the first count at which it fails. The schemes are settled.

    A count of 1 is a decoding step, and any other a prefill.
    """
    decoder = _ShapeDecoder(plan, soc)

    def one_pass(ids: jax.Array) -> None:
        cache = empty_cache(plan.config, jnp.dtype(plan.dtype), soc, 1, len(ids))
        forward(decoder, ids, ids, cache.holding(cache.blocks) if len(ids) == 1 else cache)

    with shapes_only(True):
        for count in token_counts:
            jax.eval_shape(one_pass, jax.ShapeDtypeStruct((count,), jnp.int32))
    found = []
    for block, depths in decoder.depths.items():
        for step, error in decoder.errors[block].items():
            names = [name for depth in depths for name in _names(plan.config, depth, step)]
            found.append(Refused(step, names, error))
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


class _ShapeDecoder:
    """A model without values. Of the blocks that are stored alike, one stands for all."""

    def __init__(self, plan: StoragePlan, soc: str) -> None:
        self.config, self.soc, self._plan = plan.config, soc, plan
        self.depths: dict[_Block, list[int]] = {}
        self._layers: list[tuple[_Block, _Block]] = []
        keys = plan.config.attention_projections()
        for depth, parts in enumerate(plan.parts):
            attention = tuple(item for item in parts.items() if item[0] in keys)
            mlp = tuple(item for item in parts.items() if item[0] not in keys)
            if not (attention in self.depths and mlp in self.depths):
                self._layers.append((attention, mlp))
            for block in (attention, mlp):
                self.depths.setdefault(block, []).append(depth)
        self.errors: dict[_Block, _Errors] = {block: {} for block in self.depths}

    def embed(self, tokens: jax.Array) -> jax.Array:
        return lax.empty((len(tokens), self._plan.config.width), self._plan.dtype)

    def through_layers(self, step: Step, state: State) -> tuple[State, Readings]:
        for attention, mlp in self._layers:
            errors = self.errors[attention], self.errors[mlp]
            step(_ShapeLayer(self._plan, dict(attention + mlp), *errors), state)
        return state, {}

    def final_norm(self, hidden: jax.Array, residual: jax.Array) -> jax.Array:
        """It is the same call as the layers' own norms, which have been tried."""
        return hidden


class _ShapeLayer(Layer):
    """It notes each step that fails among its block's errors, and goes on with a blank result."""

    def __init__(
        self, plan: StoragePlan, parts: Mapping[str, Parts], of_attention: _Errors, of_mlp: _Errors
    ) -> None:
        self.config, self._parts = plan.config, parts
        self._errors, self._errors_of_mlp = of_attention, of_mlp
        self._weightless = Weightless(plan.config, jnp.dtype(plan.dtype))

    def mlp_block(self, hidden: jax.Array, residual: jax.Array) -> Pair:
        self._errors = self._errors_of_mlp
        return (self.expert_block if ROUTER in self._parts else self.dense_block)(hidden, residual)

    def with_weights(self, key: str, use: Callable[[Any], Any]) -> Any:
        return use(self._weights(key))

    def with_experts(self, use: Callable[[Any], Any]) -> Any:
        return use(map(self._weights, EXPERT_MLP))

    def norm_weights(self, name: str) -> Norm:
        return self._weightless.norm_weights(name)

    def cache_vector(self, name: str) -> jax.Array:
        return self._weightless.cache_vector(name)

    def with_window(self, use: Callable[[int | None], jax.Array]) -> jax.Array:
        return self._weightless.with_window(use)

    def router_bias(self) -> jax.Array | None:
        assert self.config.mixture is not None
        experts = self.config.mixture.experts
        return lax.empty((experts,), jnp.float32) if self.config.mixture.has_router_bias else None

    def attend(
        self, qkv: jax.Array, batch: Batch, blocks: Blocks | None
    ) -> tuple[jax.Array, Blocks | None]:
        mixed = lax.empty((len(qkv), self.config.projections["output"].inputs), qkv.dtype)
        return self._attempt(ATTENTION, (mixed, blocks), super().attend, qkv, batch, blocks)

    def norm(self, name: str, x: jax.Array, epsilon: float) -> jax.Array:
        return self._attempt(name, x, super().norm, name, x, epsilon)

    def add_norm(self, name: str, hidden: jax.Array, residual: jax.Array) -> Pair:
        return self._attempt(name, (hidden, residual), super().add_norm, name, hidden, residual)

    def project(self, key: str, x: jax.Array) -> jax.Array:
        y = lax.empty((len(x), self.config.projections[key].outputs), x.dtype)
        return self._attempt(key, y, super().project, key, x)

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
        if step not in self._errors:
            try:
                return call(*arguments)
            except UserError as error:
                self._errors[step] = error
        return substitute
