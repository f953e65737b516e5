"""What every architecture describes: its sizes, its linear layers and norms, and its attention."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.checks import Shape
from jax_ascend.llm.model.norms import Norm
from jax_ascend.llm.model.rope import Scaling
from jax_ascend.nn.routing import Router

EMBEDDING, HEAD, FINAL_NORM = "model.embed_tokens", "lm_head", "model.norm"
# The keys of the two projections of each kind of MLP.
DENSE_MLP = ("gate_up", "down")
SHARED_MLP = ("shared_gate_up", "shared_down")
EXPERT_MLP = ("expert_gate_up", "expert_down")
ROUTER = "router"
ROUTER_BIAS = "mlp.gate.e_score_correction_bias"
# The scale and the offset of an int8 cache, for its keys and for its values.
KEYS_AND_VALUES = tuple(
    (f"self_attn.{name}.kv_cache_scale", f"self_attn.{name}.kv_cache_offset")
    for name in ("k_proj", "v_proj")
)

Pair = tuple[jax.Array, jax.Array]
Rotation = Callable[[jax.Array, jax.Array], Pair]  # Gives queries and keys their positions.


def in_layer(layer: int, name: str) -> str:
    return f"model.layers.{layer}.{name}"


@dataclasses.dataclass(frozen=True)
class Projection:
    """Linear layers that share an input, and are joined along N into one matrix product.

    Attributes:
      inputs: K.
      parts: each layer's name within a decoder layer, and its N. `{}` stands for an expert.
      is_row: whether tensor parallelism splits K.
      is_fused: whether a server joins the parts too, so that they need one label.
      stays_float: whether a server needs it unquantised.
      experts: how many routed experts each have one, or 0.
    """

    inputs: int
    parts: tuple[tuple[str, int], ...]
    has_bias: bool = False
    _: dataclasses.KW_ONLY
    is_row: bool = False
    is_fused: bool = True
    stays_float: bool = False
    experts: int = 0

    @property
    def widths(self) -> list[int]:
        return [width for _, width in self.parts]

    @property
    def outputs(self) -> int:
        return sum(self.widths)

    @property
    def splits(self) -> list[int]:
        """The columns at which one part ends and the next begins."""
        return np.cumsum(self.widths[:-1], dtype=int).tolist()

    def names(self, layer: int, expert: int | str = "*") -> list[str]:
        return [in_layer(layer, part.format(expert)) for part, _ in self.parts]

    def groups(self, layer: int) -> list[list[str]]:
        """The parts' names for each expert, or just once."""
        return [self.names(layer, expert) for expert in range(self.experts or 1)]


@dataclasses.dataclass(frozen=True)
class Mixture:
    """The experts that replace the MLP in some layers, and how tokens choose among them.

    Attributes:
      width: that of one routed expert.
      shared_width: that of the MLP that every token also passes through, or 0.
      needs_expert_per_card: whether a server refuses more cards than experts.
      on_card: how many of them one card holds, if not all.
    """

    layers: tuple[int, ...]
    experts: int
    width: int
    router: Router
    shared_width: int = 0
    has_router_bias: bool = False
    needs_expert_per_card: bool = False
    on_card: int | None = None


class Channels(NamedTuple):
    """Some of a projection's outputs, by index, or else all of its inputs."""

    key: str
    outputs: np.ndarray | None = None


class Heads(NamedTuple):
    """Attention's inputs, each `[tokens, heads, width]`, and the factor on the scores."""

    queries: jax.Array
    keys: jax.Array
    values: jax.Array
    scale: float


class Steps(Protocol):
    """What one decoder layer offers to its attention."""

    config: "Config"

    def norm(self, name: str, x: jax.Array, epsilon: float) -> jax.Array: ...

    def project(self, key: str, x: jax.Array) -> jax.Array: ...

    def norm_weights(self, name: str) -> Norm: ...

    def float_weight(self, key: str) -> jax.Array:
        """A projection's float32 `[K, N]`."""

    def cache_vector(self, name: str) -> jax.Array:
        """One of `Config.cache_vectors`."""

    def with_window(self, use: Callable[[int | None], jax.Array]) -> jax.Array:
        """Calls `use` on the layer's sliding window, which operators need to be static."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """A decoder with grouped-query attention. An architecture with another kind subclasses it.

    `spans` has each layer's sliding window, if any, and `head_width` is what rotates in a head.
    """

    vocabulary: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_width: int
    spans: tuple[int | None, ...]
    epsilon: float
    rope_theta: float
    rope_scaling: Scaling | None
    tied_head: bool
    qk_norm: bool = False
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    mixture: Mixture | None = None
    has_int8_cache: bool = False

    @property
    def layers(self) -> int:
        return len(self.spans)

    @functools.cached_property
    def projections(self) -> dict[str, Projection]:
        """Those that some layer has, by key."""
        found = self.attention_projections()
        if not all(map(self.has_experts, range(self.layers))):
            found |= self._mlp(DENSE_MLP, "mlp", self.mlp_width)
        if mixture := self.mixture:
            router = (("mlp.gate", mixture.experts),)
            found[ROUTER] = Projection(self.width, router, stays_float=True)
            held = mixture.on_card or mixture.experts
            found |= self._mlp(EXPERT_MLP, "mlp.experts.{}", mixture.width, held)
            if mixture.shared_width:
                found |= self._mlp(SHARED_MLP, "mlp.shared_experts", mixture.shared_width)
        return found

    @property
    def norms(self) -> dict[str, int]:
        """The names of a decoder layer's norms, with their widths."""
        outer = dict.fromkeys(("input_layernorm", "post_attention_layernorm"), self.width)
        return outer | self.attention_norms()

    @property
    def cache_vectors(self) -> dict[str, int]:
        """The names of the scales and offsets of a layer's int8 cache, with their widths."""
        names = [name for pair in KEYS_AND_VALUES for name in pair] if self.has_int8_cache else []
        return dict.fromkeys(names, self.kv_heads * self.head_width)

    def with_int8_cache(self) -> Self:
        return dataclasses.replace(self, has_int8_cache=True)

    def has_experts(self, layer: int) -> bool:
        return self.mixture is not None and layer in self.mixture.layers

    def projections_of(self, layer: int) -> dict[str, Projection]:
        absent = DENSE_MLP if self.has_experts(layer) else (ROUTER, *EXPERT_MLP, *SHARED_MLP)
        return {key: value for key, value in self.projections.items() if key not in absent}

    def rope_frequencies(self) -> np.ndarray:
        frequencies = self.rope_theta ** -(np.arange(0, self.head_width, 2) / self.head_width)
        return self.rope_scaling(frequencies) if self.rope_scaling else frequencies

    def rotations(self, positions: int) -> np.ndarray:
        """For each position, the cosines and then the sines. Large angles need float64."""
        angles = np.outer(np.arange(positions), self.rope_frequencies())
        amplitude = self.rope_scaling.amplitude if self.rope_scaling else 1.0
        return amplitude * np.hstack([np.cos(angles), np.sin(angles)])

    def attention_projections(self) -> dict[str, Projection]:
        """They begin with "qkv", which follows the layer's first norm, and end with "output"."""
        queries, keys = self.heads * self.head_width, self.kv_heads * self.head_width
        qkv = ("self_attn.q_proj", queries), ("self_attn.k_proj", keys), ("self_attn.v_proj", keys)
        return {"qkv": Projection(self.width, qkv, self.qkv_bias), "output": self._output(queries)}

    def attention_norms(self) -> dict[str, int]:
        names = ("self_attn.q_norm", "self_attn.k_norm") if self.qk_norm else ()
        return dict.fromkeys(names, self.head_width)

    def inner_norms(self) -> dict[str, str]:
        """The norms within attention that feed a projection and nothing else, by its key."""
        return {}

    def attention_pairs(self) -> list[tuple[Channels, Channels]]:
        """Channels that meet in a product, so that a factor can move from one to the other."""
        qkv = self.projections["qkv"]
        queries, *shared = np.split(np.arange(qkv.outputs), qkv.splits)
        keys, values = (
            own.reshape(self.kv_heads, -1).repeat(self.heads // self.kv_heads, 0).ravel()
            for own in shared
        )
        return [
            (Channels("qkv", values), Channels("output")),
            (Channels("qkv", queries), Channels("qkv", keys)),
        ]

    def key_value_shapes(self) -> tuple[Shape, Shape]:
        """Those of one token's keys and values, as `attention_heads` gives them."""
        return (self.kv_heads, self.head_width), (self.kv_heads, self.head_width)

    def attention_heads(self, layer: Steps, qkv: jax.Array, rotate: Rotation) -> Heads:
        """From the result of "qkv" to the inputs of attention."""
        parts = jnp.split(qkv, self.projections["qkv"].splits, axis=1)
        queries, keys, values = (part.reshape(len(qkv), -1, self.head_width) for part in parts)
        if self.qk_norm:
            queries = layer.norm("self_attn.q_norm", queries, self.epsilon)
            keys = layer.norm("self_attn.k_norm", keys, self.epsilon)
        return Heads(*rotate(queries, keys), values, self.head_width**-0.5)

    def _output(self, inputs: int) -> Projection:
        return Projection(
            inputs, (("self_attn.o_proj", self.width),), self.output_bias, is_row=True
        )

    def _mlp(
        self, keys: tuple[str, str], name: str, width: int, experts: int = 0
    ) -> dict[str, Projection]:
        gate_up = (f"{name}.gate_proj", width), (f"{name}.up_proj", width)
        down = ((f"{name}.down_proj", self.width),)
        return {
            keys[0]: Projection(self.width, gate_up, self.mlp_bias, experts=experts),
            keys[1]: Projection(width, down, self.mlp_bias, is_row=True, experts=experts),
        }
