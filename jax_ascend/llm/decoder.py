"""The decoder: a pytree of weights, and a pure function that scans over its layers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

import jax_ascend as ja
from jax_ascend.llm import attention, linear
from jax_ascend.llm.config import Config
from jax_ascend.llm.indexing import take
from jax_ascend.llm.linear import Linear
from jax_ascend.llm.schemes import Scheme

# Given a projection's key, its layer's index, its input and its output.
Observer = Callable[[str, jax.Array, jax.Array, jax.Array], Any]

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stack:
    """One projection of every decoder layer, with the two kinds of storage stacked apart."""

    quantised: Linear | None
    plain: Linear | None
    is_quantised: tuple[bool, ...] = dataclasses.field(metadata=_STATIC)

    def at(self, layer: jax.Array, use: Callable[[Linear], Any]) -> Any:
        """Calls `use` on a layer's weights, so that one scan serves any mix of the two kinds."""
        flags = np.array(self.is_quantised)

        def branch(stack: Linear | None, members: np.ndarray) -> Any:
            slot = jnp.asarray(np.cumsum(members) - 1, jnp.int32)[layer]
            return use(jax.tree.map(lambda stacked: take(stacked, slot), stack))

        quantised = functools.partial(branch, self.quantised, flags)
        plain = functools.partial(branch, self.plain, ~flags)
        if flags.all() or not flags.any():
            return quantised() if flags.all() else plain()
        return lax.cond(jnp.asarray(flags)[layer], quantised, plain)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A decoder's weights in their quantised storage, as a pytree. `load_model` makes one.

    Calling it on token ids `[..., T]` gives float32 logits `[..., T, vocabulary]`.
    """

    embedding: jax.Array
    untied_head: jax.Array | None
    final_norm: jax.Array
    norms: dict[str, jax.Array]
    projections: dict[str, Stack]
    config: Config = dataclasses.field(metadata=_STATIC)
    scheme: Scheme = dataclasses.field(metadata=_STATIC)
    soc: str = dataclasses.field(metadata=_STATIC)

    @property
    def head(self) -> jax.Array:
        return self.embedding if self.untied_head is None else self.untied_head

    @property
    def weight_bytes(self) -> int:
        """The size of all that it stores, scales and embeddings included."""
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self))

    def __call__(self, tokens: ArrayLike) -> jax.Array:
        ids = jnp.asarray(tokens)
        if not (ids.ndim and ids.size and jnp.issubdtype(ids.dtype, jnp.integer)):
            raise ValueError(
                f"`tokens` is {jax.typeof(ids)}, but must hold at least one integer id, as "
                "[..., T]. Pass the ids that the model's tokenizer gives."
            )
        return _logits(self, ids)

    def __repr__(self) -> str:
        return f"Model({self.config.layers} layers, {self.scheme.name} on {self.soc})"


@jax.jit
def _logits(model: Model, tokens: jax.Array) -> jax.Array:
    def one_sequence(ids: jax.Array) -> jax.Array:
        return linear.float_product(hidden_states(model, ids)[0], model.head)

    logits = lax.map(one_sequence, tokens.astype(jnp.int32).reshape(-1, tokens.shape[-1]))
    return logits.reshape(*tokens.shape, -1)


def hidden_states(
    model: Model, tokens: jax.Array, observe: Observer | None = None
) -> tuple[jax.Array, dict[str, Any]]:
    """The head's input for one sequence, and what `observe` returned, stacked over the layers."""

    def step(carry: tuple[jax.Array, jax.Array], index: jax.Array) -> tuple[Any, dict[str, Any]]:
        layer = _Layer(model, index, observe)
        return layer(*carry), layer.observations

    # An id outside the vocabulary gives NaN rather than another token's logits.
    is_known = (tokens >= 0) & (tokens < model.config.vocabulary)
    embedded = jnp.where(is_known[:, None], model.embedding[tokens], jnp.nan)
    with ja.use_soc(model.soc):
        (hidden, residual), observations = lax.scan(
            step, (embedded, embedded), jnp.arange(model.config.layers)
        )
        normed: Any = ja.add_rms_norm(hidden, residual, model.final_norm, model.config.epsilon)[0]
    return normed, observations


@dataclasses.dataclass
class _Layer:
    """One step of the scan."""

    model: Model
    index: jax.Array
    observe: Observer | None
    observations: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __call__(self, hidden: jax.Array, residual: jax.Array) -> tuple[jax.Array, jax.Array]:
        qkv, residual = self._norm_and_project("input_layernorm", "qkv", hidden, residual)
        hidden = self._project("output", self._attend(qkv))
        gate_up, residual = self._norm_and_project(
            "post_attention_layernorm", "gate_up", hidden, residual
        )
        return self._project("down", ja.swiglu(gate_up)), residual

    def _attend(self, qkv: jax.Array) -> jax.Array:
        config, tokens = self.model.config, len(qkv)
        parts = jnp.split(qkv, config.projections["qkv"].splits, axis=1)
        queries, keys, values = (part.reshape(tokens, -1, config.head_width) for part in parts)
        if config.qk_norm:
            queries = self._norm("self_attn.q_norm", queries)
            keys = self._norm("self_attn.k_norm", keys)
        span = jnp.array([span or tokens for span in config.spans], jnp.int32)[self.index]
        queries, keys = (attention.rotate(config, heads) for heads in (queries, keys))
        return attention.attend(queries, keys, values, span)

    def _norm(self, name: str, x: jax.Array) -> Any:
        return ja.rms_norm(x, take(self.model.norms[name], self.index), self.model.config.epsilon)[
            0
        ]

    def _project(self, key: str, x: Any) -> jax.Array:
        use = functools.partial(linear.apply, self.model.scheme, x=x)
        y = self.model.projections[key].at(self.index, use)
        self._record(key, x, y)
        return y

    def _norm_and_project(
        self, norm: str, key: str, hidden: jax.Array, residual: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the projection's output and the next residual."""
        scheme, epsilon = self.model.scheme, self.model.config.epsilon
        gamma = take(self.model.norms[norm], self.index)

        def use(weights: Linear) -> tuple[jax.Array, jax.Array, Any]:
            is_quantised = weights.scale is not None

            def first() -> tuple[Any, Any]:
                x = self._norm(norm, hidden)
                return linear.quantise(scheme, x) if is_quantised else x, hidden

            def later() -> tuple[Any, Any]:
                if is_quantised:
                    return linear.add_norm_quantise(scheme, hidden, residual, gamma, epsilon)
                x, _, total = ja.add_rms_norm(hidden, residual, gamma, epsilon)
                return x, total

            # The model's first norm has no residual, and adding zeros would round differently.
            x, total = lax.cond(self.index == 0, first, later) if key == "qkv" else later()
            return linear.apply(scheme, weights, x), total, x if self.observe else None

        y, total, x = self.model.projections[key].at(self.index, use)
        self._record(key, x, y)
        return y, total

    def _record(self, key: str, x: jax.Array, y: jax.Array) -> None:
        if self.observe:
            self.observations[key] = self.observe(key, self.index, x, y)
