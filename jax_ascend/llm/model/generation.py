"""Continuing prompts: one prefill, and then one loop of decoding steps."""

import functools
import numbers
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

import jax_ascend as ja
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.llm.model import limits
from jax_ascend.llm.model.attention.cache import BLOCK_SIZE, PagedCache
from jax_ascend.llm.model.attention.routes import empty_cache
from jax_ascend.llm.model.decoder import Model, forward
from jax_ascend.nn.methods.float_inputs import stored_product
from jax_ascend.nn.quantized import ANY_FORMAT_SOC

Ids = ArrayLike | Sequence[int] | Sequence[Sequence[int]]

_NO_TOKEN = -1


class Sampling(NamedTuple):
    """How a token is chosen. Its numbers are data, so that other values compile nothing."""

    key: jax.Array | None
    temperature: np.float32
    top_k: np.int32 | None
    top_p: np.float32 | None

    @classmethod
    def checked(
        cls,
        key: jax.Array | None = None,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
    ) -> Self:
        if key is None and (temperature, top_k, top_p) != (1, None, None):
            raise UserValueError(
                "`temperature`, `top_k` and `top_p` are for sampling, but there is no `key`. Pass "
                "`key=jax.random.key(0)`, or leave them out to take the likeliest tokens."
            )
        if not (key is None or isinstance(key, jax.Array)):
            raise UserValueError(f"`key` is {key!r}. Pass a key, such as `jax.random.key(0)`.")
        _require("temperature", temperature, numbers.Real, 1e-6, 1e6)
        if top_k is not None:
            _require("top_k", top_k, numbers.Integral, 1, limits.largest("top_k"))
        if top_p is not None:
            _require("top_p", top_p, numbers.Real, 0, 1)
        return cls(
            key,
            np.float32(temperature),
            None if top_k is None else np.int32(top_k),
            None if top_p is None else np.float32(top_p),
        )

    def choose(self, logits: jax.Array, step: jax.Array | int) -> jax.Array:
        """A token for each row."""
        is_usable = ~jnp.isnan(logits).any(1)
        if self.key is not None:
            logits = self._filtered(logits / self.temperature)
            logits += jax.random.gumbel(jax.random.fold_in(self.key, step), logits.shape, "float32")
        return jnp.where(is_usable, lax.argmax(logits, 1, jnp.int32), _NO_TOKEN)

    def _filtered(self, logits: jax.Array) -> jax.Array:
        p, k = (None if x is None else jnp.full(len(logits), x) for x in (self.top_p, self.top_k))
        # A server does the same in torch on the chips that lack the operator.
        return logits if p is k is None else ja.top_k_top_p(logits, p, k, soc=ANY_FORMAT_SOC)


def generate(
    model: Model, ids: Ids, max_tokens: int, sampling: Sampling, stop: Sequence[int]
) -> jax.Array:
    prompts, ends = _token_ids("ids", ids, model), _token_ids("stop", stop, model).ravel()
    if prompts.ndim != 2 or not prompts.size:
        raise UserValueError(
            f"`ids` has shape {list(prompts.shape)}, but must be [B, S] and not empty. For one "
            "prompt, pass `[ids]`."
        )
    sequences, length = prompts.shape
    first, cache = _prefill(model, prompts, sampling, cache_capacity(sequences, length, max_tokens))
    tokens, _ = _decode(model, first, cache, sampling, ends, np.int32(length), np.int32(max_tokens))
    return tokens[:, :max_tokens]


def cache_capacity(sequences: int, length: int, max_tokens: int) -> int:
    """For each sequence, in whole blocks. It refuses what is past the limit."""
    _require("max_tokens", max_tokens, numbers.Integral, 1, limits.CACHED_TOKENS)
    capacity = BLOCK_SIZE * ceil_div(length + int(max_tokens), BLOCK_SIZE)
    if sequences * capacity > limits.CACHED_TOKENS:
        raise UserValueError(
            f"{sequences} sequence(s) of {length} + {max_tokens} tokens need a cache of "
            f"{sequences * capacity}, but the limit is {limits.CACHED_TOKENS}. Pass fewer prompts "
            "at a time, or lower `max_tokens`."
        )
    return capacity


@jax.jit(static_argnums=3)
def _prefill(
    model: Model, prompts: jax.Array, sampling: Sampling, capacity: int
) -> tuple[jax.Array, PagedCache]:
    cache = empty_cache(model.config, model.embedding.dtype, model.soc, len(prompts), capacity)
    positions = lax.broadcasted_iota(jnp.int32, prompts.shape, 1)
    return _next_tokens(model, prompts, positions, cache, sampling, 0)


class _Progress(NamedTuple):
    length: jax.Array
    tokens: jax.Array
    latest: jax.Array
    cache: PagedCache


@functools.partial(jax.jit, donate_argnames="cache")
def _decode(
    model: Model,
    first: jax.Array,
    cache: PagedCache,
    sampling: Sampling,
    stop: jax.Array,
    start: jax.Array,
    count: jax.Array,
) -> tuple[jax.Array, PagedCache]:
    """The cache is returned only so that it is updated in place."""

    def has_ended(tokens: jax.Array) -> jax.Array:
        return jnp.isin(tokens, stop) | (tokens == _NO_TOKEN)

    def step(done: _Progress) -> _Progress:
        positions = jnp.full((len(first), 1), start + done.length - 1)
        chosen, cache = _next_tokens(
            model, done.latest[:, None], positions, done.cache, sampling, done.length
        )
        latest = jnp.where(has_ended(done.latest), done.latest, chosen)
        return _Progress(done.length + 1, done.tokens.at[:, done.length].set(latest), latest, cache)

    tokens = jnp.broadcast_to(first[:, None], (len(first), cache.capacity))
    done = lax.while_loop(
        lambda done: (done.length < count) & ~has_ended(done.latest).all(),
        step,
        _Progress(jnp.int32(1), tokens, first, cache),
    )
    is_decoded = lax.broadcasted_iota(jnp.int32, tokens.shape, 1) < done.length
    return jnp.where(is_decoded, done.tokens, done.latest[:, None]), done.cache


def _next_tokens(
    model: Model,
    tokens: jax.Array,
    positions: jax.Array,
    cache: PagedCache,
    sampling: Sampling,
    step: jax.Array | int,
) -> tuple[jax.Array, PagedCache]:
    hidden, written, _ = forward(model, tokens, positions, cache)
    assert written is not None
    return sampling.choose(stored_product(hidden[:, -1], model.head), step), written


def _token_ids(name: str, ids: Ids, model: Model) -> jax.Array:
    """Values are checked where they are known, and before they are narrowed."""
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(ids))
    try:
        array = jnp.asarray(ids) if is_traced else np.asarray(ids)
    except ValueError:
        raise UserValueError(
            f"The rows of `{name}` differ in length. Make a call for each length."
        ) from None
    vocabulary = model.config.vocabulary
    are_known = array.dtype.kind in "iu" and (
        is_traced or np.all((array >= 0) & (array < vocabulary))
    )
    if array.size and not are_known:
        raise UserValueError(
            f"`{name}` must hold integers from 0 to {vocabulary - 1}. Pass the ids that the "
            "model's tokenizer gives."
        )
    return jnp.asarray(array.astype(np.int32))


def _require(name: str, value: float, kind: type, least: float, most: float) -> None:
    if isinstance(value, bool) or not (isinstance(value, kind) and least <= value <= most):
        noun = "an integer" if kind is numbers.Integral else "a number"
        raise UserValueError(f"`{name}` is {value!r}, but must be {noun} from {least} to {most}.")
