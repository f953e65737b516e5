"""The decoder: a pytree of weights, and a pure function that scans over its layers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

import jax_ascend as ja
from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.model import attention
from jax_ascend.llm.model.config import EXPERT_MLP, FINAL_NORM, ROUTER_BIAS, Config
from jax_ascend.llm.model.indexing import take
from jax_ascend.llm.model.layer import FIRST_NORM, Layer, Norm, Pair
from jax_ascend.llm.model.single_layers import single_layer
from jax_ascend.llm.model.stacked_weights import Apart, Stack, slot_of
from jax_ascend.nn.methods.float_inputs import float_product
from jax_ascend.nn.quantized import STATIC, stored_bytes
from jax_ascend.nn.routing import Routing
from jax_ascend.nn.schemes import Scheme


class Probe(Protocol):
    """Measures projections as a model runs. Routed experts go by the key of their last one."""

    def blank(self) -> dict[str, jax.Array]:
        """Zeros for each key that it measures."""

    def projection(self, key: str, layer: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array: ...

    def experts(self, layer: jax.Array, x: jax.Array, routing: Routing) -> jax.Array: ...


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A decoder's weights in their quantised storage, as a pytree. `load_model` makes one.

    Calling it on token ids `[..., T]` gives float32 logits `[..., T, vocabulary]`. For a quantised
    checkpoint, `scheme` is the commonest among its layers.
    """

    embedding: jax.Array
    untied_head: jax.Array | None
    final_norm: jax.Array
    norms: dict[str, jax.Array]
    projections: dict[str, Stack]
    config: Config = dataclasses.field(metadata=STATIC)
    scheme: Scheme = dataclasses.field(metadata=STATIC)
    soc: str = dataclasses.field(metadata=STATIC)
    # Those of the norms and routers that have one, by name, and stacked as their weights are.
    biases: dict[str, jax.Array] = dataclasses.field(default_factory=dict)

    @property
    def head(self) -> jax.Array:
        return self.embedding if self.untied_head is None else self.untied_head

    @property
    def weight_bytes(self) -> int:
        """The size of all that it stores, scales and embeddings included."""
        return stored_bytes(self)

    def linear(self, name: str) -> Callable[[ArrayLike], jax.Array]:
        """One linear layer, such as "model.layers.0.mlp.up_proj", as a function of `[..., K]`.

        The function rounds its input to the model's type, and its result has that type.
        """
        return single_layer(name, self.config, self.projections, self.head, self.soc)

    def __call__(self, tokens: ArrayLike) -> jax.Array:
        ids = jnp.asarray(tokens)
        if not (ids.ndim and ids.size and jnp.issubdtype(ids.dtype, jnp.integer)):
            raise UserValueError(
                f"`tokens` is {jax.typeof(ids)}, but must hold at least one integer id, as "
                "[..., T]. Pass the ids that the model's tokenizer gives."
            )
        return _logits(self, ids)

    def __repr__(self) -> str:
        return f"Model({self.config.layers} layers, {self.scheme.name} on {self.soc})"


@jax.jit
def _logits(model: Model, tokens: jax.Array) -> jax.Array:
    def one_sequence(ids: jax.Array) -> jax.Array:
        return float_product(hidden_states(model, ids)[0], model.head)

    logits = lax.map(one_sequence, tokens.astype(jnp.int32).reshape(-1, tokens.shape[-1]))
    return logits.reshape(*tokens.shape, -1)


def hidden_states(
    model: Model, tokens: jax.Array, probe: Probe | None = None
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The head's input for one sequence, and the probe's readings, stacked over the layers."""
    config = model.config
    has_experts = [config.has_experts(layer) for layer in range(config.layers)]

    def step(carry: Pair, index: jax.Array) -> tuple[Pair, dict[str, jax.Array]]:
        def run(block: Callable[..., Pair], pair: Pair, readings: dict[str, jax.Array]) -> Any:
            layer = ScannedLayer(model, index, probe, dict(readings))
            return block(layer, *pair), layer.readings

        state = run(Layer.attention_block, carry, probe.blank() if probe else {})
        dense, sparse = (functools.partial(run, b) for b in (Layer.dense_block, Layer.expert_block))
        if len(set(has_experts)) == 1:
            return sparse(*state) if has_experts[0] else dense(*state)
        return lax.cond(jnp.array(has_experts)[index], sparse, dense, *state)

    # An id outside the vocabulary gives NaN rather than another token's logits.
    is_known = (tokens >= 0) & (tokens < config.vocabulary)
    embedded = jnp.where(is_known[:, None], model.embedding[tokens], jnp.nan)
    final_norm = Norm(model.final_norm, model.biases.get(FINAL_NORM))
    with ja.use_soc(model.soc):
        last, readings = lax.scan(step, (embedded, embedded), jnp.arange(config.layers))
        return final_norm.of_sum(*last, config.epsilon)[0], readings


class ScannedLayer(Layer):
    """A model's layer at a traced index."""

    def __init__(
        self,
        model: Model,
        index: jax.Array,
        probe: Probe | None = None,
        readings: dict[str, jax.Array] | None = None,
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
        has_experts = [self.config.has_experts(layer) for layer in range(self.config.layers)]
        return None if biases is None else biases[slot_of(self._index, has_experts)]

    def attend(self, q: jax.Array, k: jax.Array, v: jax.Array, scale: float) -> jax.Array:
        spans = jnp.array([min(span or len(q), len(q)) for span in self.config.spans], jnp.int32)
        return attention.attend(q, k, v, spans[self._index], scale)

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

    def _measured(self, key: str, x: jax.Array, y: jax.Array) -> jax.Array:
        if self._probe and key in self.readings:
            self.readings[key] = self._probe.projection(key, self._index, x, y)
        return y
