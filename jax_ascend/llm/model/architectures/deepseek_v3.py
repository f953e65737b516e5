"""DeepSeek-V3: latent attention, shared experts, and routed experts chosen in groups."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.checks import Shape
from jax_ascend.llm.model.architectures import common
from jax_ascend.llm.model.config import (
    Channels,
    Config,
    Heads,
    Mixture,
    Projection,
    Rotation,
    Steps,
)
from jax_ascend.llm.model.settings import Settings
from jax_ascend.nn.routing import Router

CLASS = "DeepseekV3ForCausalLM"
DEFAULTS = common.defaults(
    vocabulary=129280, width=7168, mlp_width=18432, layers=61, heads=128, positions=4096
)
SERVER = common.ServerTraits(
    keys_for_experts=(
        common.NeededKey(
            "topk_method", "noaux_tc", "has no place for the router's bias, and stops"
        ),
        common.NeededKey("scoring_func", "sigmoid", "routes by softmax, and gives wrong results"),
    )
)

_QUERY_NORM, KV_NORM = "self_attn.q_a_layernorm", "self_attn.kv_a_layernorm"
LATENT_EPSILON = 1e-6  # transformers does not pass `rms_norm_eps` to those two norms.


@dataclasses.dataclass(frozen=True, kw_only=True)
class LatentConfig(Config):
    """Queries, keys and values are expanded from low-rank vectors.

    A query or key has `plain_width` elements without a position, and then `head_width` with one.
    All heads share the rotated part of the key.

    Attributes:
      query_rank: the width of the queries' low-rank vector, or `None` if they have none.
      interleaved: whether a rotated pair is two neighbours, and not one element from each half.
    """

    query_rank: int | None
    kv_rank: int
    plain_width: int
    value_width: int
    interleaved: bool

    def attention_projections(self) -> dict[str, Projection]:
        queries = self.heads * (self.plain_width + self.head_width)
        latent = ("self_attn.kv_a_proj_with_mqa", self.kv_rank + self.head_width)
        if self.query_rank:
            parts = ("self_attn.q_a_proj", self.query_rank), latent
            first = {
                "qkv": Projection(self.width, parts, self.qkv_bias),
                "query_up": Projection(self.query_rank, (("self_attn.q_b_proj", queries),)),
            }
        else:
            parts = ("self_attn.q_proj", queries), latent
            first = {"qkv": Projection(self.width, parts, is_fused=False)}
        expanded = ("self_attn.kv_b_proj", self.heads * (self.plain_width + self.value_width))
        return first | {
            "kv_up": Projection(self.kv_rank, (expanded,), stays_float=True),
            "output": self._output(self.heads * self.value_width),
        }

    def attention_norms(self) -> dict[str, int]:
        return ({_QUERY_NORM: self.query_rank} if self.query_rank else {}) | {KV_NORM: self.kv_rank}

    def inner_norms(self) -> dict[str, str]:
        return {"query_up": _QUERY_NORM} if self.query_rank else {}

    def attention_pairs(self) -> list[tuple[Channels, Channels]]:
        expanded = np.arange(self.projections["kv_up"].outputs).reshape(self.heads, -1)
        values = expanded[:, self.plain_width :].ravel()
        return [(Channels("kv_up", values), Channels("output"))]

    def key_value_shapes(self) -> tuple[Shape, Shape]:
        return (self.heads, self.plain_width + self.head_width), (self.heads, self.value_width)

    def with_int8_cache(self) -> Self:
        """That is a cache of expanded keys and values, which a server never makes of these."""
        return self

    @property
    def score_scale(self) -> float:
        factor = self.rope_scaling.latent_score_factor if self.rope_scaling else 1
        return factor * (self.plain_width + self.head_width) ** -0.5

    def attention_heads(self, layer: Steps, qkv: jax.Array, rotate: Rotation) -> Heads:
        plain, rotary, latent, rotary_key = self.latent_parts(layer, qkv)
        keys, values = self.expanded(layer, layer.norm(KV_NORM, latent, LATENT_EPSILON))
        rotary, rotary_key = rotate(self._in_halves(rotary), self._in_halves(rotary_key[:, None]))
        keys = jnp.concatenate([keys, jnp.broadcast_to(rotary_key, rotary.shape)], 2)
        return Heads(jnp.concatenate([plain, rotary], 2), keys, values, self.score_scale)

    def latent_parts(self, layer: Steps, qkv: jax.Array) -> list[jax.Array]:
        """The two parts of the queries' heads, the low-rank vector, and the key's rotated part."""
        (start,) = self.projections["qkv"].splits
        queries, *others = jnp.split(qkv, [start, start + self.kv_rank], axis=1)
        if self.query_rank:
            queries = layer.project("query_up", layer.norm(_QUERY_NORM, queries, LATENT_EPSILON))
        return [*self.by_head(queries), *others]

    def expanded(self, layer: Steps, latent: jax.Array) -> list[jax.Array]:
        """The heads of the keys' plain part, and of the values."""
        return self.by_head(layer.project("kv_up", latent))

    def by_head(self, rows: jax.Array) -> list[jax.Array]:
        """The first `plain_width` elements of each head, and the rest."""
        return jnp.split(rows.reshape(len(rows), self.heads, -1), [self.plain_width], axis=2)

    def in_pairs(self, rotary: jax.Array) -> jax.Array:
        """With the two elements that rotate together as neighbours."""
        return rotary if self.interleaved else _regrouped(rotary, 2)

    def _in_halves(self, rotary: jax.Array) -> jax.Array:
        """The scores do not change if queries and keys are reordered alike."""
        return _regrouped(rotary, self.head_width // 2) if self.interleaved else rotary


def _regrouped(x: jax.Array, runs: int) -> jax.Array:
    """Cuts the last axis into runs, and takes the first element of each, then the second."""
    return x.reshape(*x.shape[:-1], runs, -1).mT.reshape(x.shape)


def read(settings: Settings) -> Config:
    rotary_width = settings.size("qk_rope_head_dim", 64)
    if rotary_width % 2:
        settings.refuse("qk_rope_head_dim", "an even number")
    return LatentConfig(
        **common.decoder_fields(settings, rotary_width),
        **common.attention_biases(settings),
        kv_heads=1,  # The one low-rank vector, which every card computes.
        spans=common.spans(settings),
        mixture=_mixture(settings),
        query_rank=None if settings.is_null("q_lora_rank") else settings.size("q_lora_rank", 1536),
        kv_rank=settings.size("kv_lora_rank", 512),
        plain_width=settings.size("qk_nope_head_dim", 128),
        value_width=settings.size("v_head_dim", 128),
        interleaved=settings.flag("rope_interleave", True),
    )


def _mixture(settings: Settings) -> Mixture | None:
    first = settings.size("first_k_dense_replace", 3, least=0)
    step = settings.size("moe_layer_freq", 1)
    layers = tuple(n for n in range(first, settings.size("num_hidden_layers")) if n % step == 0)
    if not layers:
        return None
    settings.require_supported("scoring_func", "sigmoid")
    settings.require_supported("topk_method", "noaux_tc")
    experts, groups = settings.size("n_routed_experts", 256), settings.size("n_group", 8)
    if experts % groups:
        settings.refuse("n_group", f"a divisor of the {experts} routed experts")
    top_groups = settings.size("topk_group", 4)
    if top_groups > groups:
        settings.refuse("topk_group", f"at most the {groups} groups")
    width = settings.size("moe_intermediate_size", 2048)
    shared = settings.size(
        "n_shared_experts", int(not settings.is_null("n_shared_experts")), least=0
    )
    router = Router(
        common.experts_per_token(settings, experts // groups * top_groups),
        scoring="sigmoid",
        renormalize=settings.flag("norm_topk_prob", True),
        groups=groups,
        top_groups=top_groups,
        scale=settings.number("routed_scaling_factor", 2.5),
    )
    return Mixture(layers, experts, width, router, shared * width, has_router_bias=True)
