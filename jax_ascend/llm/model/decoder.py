"""The decoder: a pytree of weights, and `forward`, the one pass through its layers."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

import jax_ascend as ja
from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.model.attention import Positions
from jax_ascend.llm.model.cache import Cache
from jax_ascend.llm.model.config import FINAL_NORM, Config
from jax_ascend.llm.model.layer import Layer, Norm, Pair
from jax_ascend.llm.model.scanned_layer import Probe, ScannedLayer
from jax_ascend.llm.model.single_layers import single_layer
from jax_ascend.llm.model.stacked_weights import Stack
from jax_ascend.nn.methods.float_inputs import float_product
from jax_ascend.nn.operands import ArrayOrWrapper
from jax_ascend.nn.quantized import STATIC, stored_bytes
from jax_ascend.nn.schemes import Scheme


class Origin(NamedTuple):
    """The checkpoint that has a model's config.json and tokenizer, and what was done to it since.

    Attributes:
      source: a Hub name, or an absolute path.
      recipe: a JSON object, if the weights were made by `llm.quantising`.
    """

    source: str
    revision: str | None = None
    recipe: str | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A decoder's weights in their quantised storage, as a pytree. `load_model` makes one.

    Calling it on token ids `[..., tokens]` gives float32 logits `[..., tokens, vocabulary]`. For a
    quantised checkpoint, `scheme` is the commonest among its layers.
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
    origin: Origin | None = dataclasses.field(default=None, metadata=STATIC, kw_only=True)

    @property
    def anonymous(self) -> "Model":
        """The model without its origin, so that checkpoints of one shape share compiled code."""
        return dataclasses.replace(self, origin=None)

    @property
    def head(self) -> jax.Array:
        return self.embedding if self.untied_head is None else self.untied_head

    @property
    def weight_bytes(self) -> int:
        """The size of all that it stores, scales and embeddings included."""
        return stored_bytes(self)

    def linear(self, name: str) -> Callable[[ArrayOrWrapper], jax.Array]:
        """One linear layer, such as "model.layers.0.mlp.up_proj", as a function of `[..., inputs]`.

        The function rounds its input to the model's type, and its result has that type.
        """
        return single_layer(self.anonymous, name)

    def __call__(self, tokens: ArrayLike) -> jax.Array:
        ids = jnp.asarray(tokens)
        if not (ids.ndim and ids.size and jnp.issubdtype(ids.dtype, jnp.integer)):
            raise UserValueError(
                f"`tokens` is {jax.typeof(ids)}, but must hold at least one integer id, as "
                "[..., T]. Pass the ids that the model's tokenizer gives."
            )
        return _logits(self.anonymous, ids)

    def __repr__(self) -> str:
        return f"Model({self.config.layers} layers, {self.scheme.name} on {self.soc})"


@jax.jit
def _logits(model: Model, tokens: jax.Array) -> jax.Array:
    def one_sequence(ids: jax.Array) -> jax.Array:
        positions = jnp.arange(len(ids), dtype=jnp.int32)
        return float_product(forward(model, ids, positions).hidden, model.head)

    logits = lax.map(one_sequence, tokens.astype(jnp.int32).reshape(-1, tokens.shape[-1]))
    return logits.reshape(*tokens.shape, -1)


State = tuple[Pair, Cache | None]  # What one layer hands to the next.
Step = Callable[[Layer, State], State]
Readings = dict[str, jax.Array]


class Decoder(Protocol):
    """Where `forward` gets its weights: from a `Model`, or from shapes alone."""

    @property
    def soc(self) -> str: ...

    def embed(self, tokens: jax.Array) -> jax.Array: ...

    def through_layers(self, step: Step, state: State) -> tuple[State, Readings]: ...

    def final_norm(self, hidden: jax.Array, residual: jax.Array) -> jax.Array: ...


class Pass(NamedTuple):
    """The head's input, the cache with the new tokens, and a probe's readings by layer."""

    hidden: jax.Array
    cache: Cache | None
    readings: Readings


def forward(
    model: Model | Decoder, tokens: jax.Array, positions: jax.Array, cache: Cache | None = None
) -> Pass:
    """Runs `[T]` tokens of one sequence, each of which sees those at or before its position.

    Positions may be traced. They lie below the cache's capacity, or below T without a cache; one
    outside that range gives NaN. The cache must hold every position before the first of these.
    """
    decoder = Scanned(model) if isinstance(model, Model) else model
    limit = len(tokens) if cache is None else cache.capacity
    is_inside = (positions >= 0) & (positions < limit)
    # A negative position would count from the end of the cache, and overwrite what is there.
    places = Positions(jnp.where(is_inside, positions, limit), limit)

    def step(layer: Layer, state: State) -> State:
        pair, cache = state
        pair, cache = layer.attention_block(*pair, places, cache)
        return layer.mlp_block(*pair), cache

    embedded = decoder.embed(tokens)
    with ja.use_soc(decoder.soc):
        (last, cache), readings = decoder.through_layers(step, ((embedded, embedded), cache))
        hidden = decoder.final_norm(*last)
    return Pass(jnp.where(is_inside[:, None], hidden, jnp.nan), cache, readings)


@dataclasses.dataclass(frozen=True)
class Scanned:
    """A `Model` as a `Decoder`, whose layers are one `lax.scan`. A probe may measure them."""

    model: Model
    probe: Probe | None = None

    @property
    def soc(self) -> str:
        return self.model.soc

    def embed(self, tokens: jax.Array) -> jax.Array:
        """An id outside the vocabulary gives NaN rather than another token's logits."""
        is_known = (tokens >= 0) & (tokens < self.model.config.vocabulary)
        return jnp.where(is_known[:, None], self.model.embedding[tokens], jnp.nan)

    def through_layers(self, step: Step, state: State) -> tuple[State, Readings]:
        def one_layer(state: State, index: jax.Array) -> tuple[State, Readings]:
            blank = self.probe.blank() if self.probe else {}
            layer = ScannedLayer(self.model, index, self.probe, blank)
            return step(layer, state), layer.readings

        return lax.scan(one_layer, state, jnp.arange(self.model.config.layers))

    def final_norm(self, hidden: jax.Array, residual: jax.Array) -> jax.Array:
        norm = Norm(self.model.final_norm, self.model.biases.get(FINAL_NORM))
        return norm.of_sum(hidden, residual, self.model.config.epsilon)[0]
