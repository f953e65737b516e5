"""The decoder: a pytree of weights, and `forward`, the one pass through its layers."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

import jax_ascend as ja
from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.model.attention.batch import Batch
from jax_ascend.llm.model.attention.cache import Blocks, PagedCache
from jax_ascend.llm.model.attention.routes import route_for
from jax_ascend.llm.model.config import FINAL_NORM, Config, Pair
from jax_ascend.llm.model.indexing import take
from jax_ascend.llm.model.layer import Layer
from jax_ascend.llm.model.norms import Norm
from jax_ascend.llm.model.scanned_layer import Probe, ScannedLayer
from jax_ascend.llm.model.single_layers import single_layer
from jax_ascend.llm.model.stacked_weights import Stack
from jax_ascend.nn.methods.float_inputs import stored_product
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
    # Those that `config.cache_vectors` names, as `[layers, width]`.
    cache_vectors: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    origin: Origin | None = dataclasses.field(default=None, metadata=STATIC, kw_only=True)

    @property
    def anonymous(self) -> "Model":
        """The model without its origin, so that checkpoints of one shape share compiled code."""
        return dataclasses.replace(self, origin=None)

    @property
    def head(self) -> jax.Array:
        return self.embedding if self.untied_head is None else self.untied_head

    @property
    def is_quantised(self) -> bool:
        """Whether any linear layer is, or the cache."""
        stacks = self.projections.values()
        return self.config.has_int8_cache or any(any(stack.is_quantised) for stack in stacks)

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

    def generate(
        self,
        ids: ArrayLike | Sequence[Sequence[int]],
        max_tokens: int,
        *,
        key: jax.Array | None = None,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: Sequence[int] = (),
    ) -> jax.Array:
        """The int32 `[B, max_tokens]` tokens that follow prompts `[B, S]`, through a paged cache.

        It takes the likeliest token each time, unless there is a `key` to sample with. From logits
        that hold a NaN it takes -1.

        Args:
          key: a JAX random key. The next three need one.
          temperature: divides the logits.
          top_k: how many of the likeliest tokens to sample from.
          top_p: how much of the probability those keep, from the top.
          stop: the ids that end a sequence, which then repeats its last token.
        """
        from jax_ascend.llm.model import generation  # It imports this module.

        sampling = generation.Sampling.checked(key, temperature, top_k, top_p)
        return generation.generate(self.anonymous, ids, max_tokens, sampling, stop)

    def __repr__(self) -> str:
        return f"Model({self.config.layers} layers, {self.scheme.name} on {self.soc})"


@jax.jit
def _logits(model: Model, tokens: jax.Array) -> jax.Array:
    def one_sequence(ids: jax.Array) -> jax.Array:
        positions = jnp.arange(len(ids), dtype=jnp.int32)
        return stored_product(forward(model, ids, positions).hidden, model.head)

    logits = lax.map(one_sequence, tokens.astype(jnp.int32).reshape(-1, tokens.shape[-1]))
    return logits.reshape(*tokens.shape, -1)


State = tuple[Pair, Blocks | None]  # What one layer hands to the next.
Step = Callable[[Layer, State], State]
Readings = dict[str, Any]


class Decoder(Protocol):
    """Where `forward` gets its weights: from a `Model`, or from shapes alone."""

    @property
    def config(self) -> Config: ...

    @property
    def soc(self) -> str: ...

    def embed(self, tokens: jax.Array) -> jax.Array: ...

    def through_layers(self, step: Step, state: State) -> tuple[State, Readings]: ...

    def final_norm(self, hidden: jax.Array, residual: jax.Array) -> jax.Array: ...


class Pass(NamedTuple):
    """The head's input, the cache with the new tokens, and a probe's readings by layer."""

    hidden: jax.Array
    cache: PagedCache | None
    readings: Readings


def forward(
    model: Model | Decoder, tokens: jax.Array, positions: jax.Array, cache: PagedCache | None = None
) -> Pass:
    """Runs `[T]` tokens of one sequence, or `[B, T]` of several. Each sees those before it.

    A cache that is not empty must hold every earlier position, and then T is 1. Positions may be
    traced. They lie below the cache's capacity, or below T without one; any other gives NaN.
    """
    decoder = Scanned(model) if isinstance(model, Model) else model
    config, embedded = decoder.config, decoder.embed(tokens.ravel())
    route = route_for(config, embedded.dtype, decoder.soc)
    batch = Batch.of(route, config, embedded.dtype, jnp.atleast_2d(positions), cache)

    def step(layer: Layer, state: State) -> State:
        pair, blocks = layer.attention_block(*state[0], batch, state[1])
        return layer.mlp_block(*pair), blocks

    with ja.use_soc(decoder.soc):
        first = (embedded, embedded), cache.blocks if cache else None
        (last, blocks), readings = decoder.through_layers(step, first)
        hidden = decoder.final_norm(*last)
    hidden = jnp.where((batch.positions == positions.ravel())[:, None], hidden, jnp.nan)
    written = cache.holding(blocks) if cache and blocks else None
    return Pass(hidden.reshape(*tokens.shape, -1), written, readings)


@dataclasses.dataclass(frozen=True)
class Scanned:
    """A `Model` as a `Decoder`, whose layers are one `lax.scan`. A probe may measure them."""

    model: Model
    probe: Probe | None = None

    @property
    def config(self) -> Config:
        return self.model.config

    @property
    def soc(self) -> str:
        return self.model.soc

    def embed(self, tokens: jax.Array) -> jax.Array:
        """An id outside the vocabulary gives NaN rather than another token's logits."""
        is_known = (tokens >= 0) & (tokens < self.model.config.vocabulary)
        return jnp.where(is_known[:, None], take(self.model.embedding, tokens), jnp.nan)

    def through_layers(self, step: Step, state: State) -> tuple[State, Readings]:
        def one_layer(state: State, index: jax.Array) -> tuple[State, Readings]:
            blank = self.probe.blank() if self.probe else {}
            layer = ScannedLayer(self.model, index, self.probe, blank)
            return step(layer, state), layer.readings

        return lax.scan(one_layer, state, jnp.arange(self.model.config.layers))

    def final_norm(self, hidden: jax.Array, residual: jax.Array) -> jax.Array:
        norm = Norm(self.model.final_norm, self.model.biases.get(FINAL_NORM))
        return norm.of_sum(hidden, residual, self.model.config.epsilon)[0]
