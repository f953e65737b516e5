"""A decoder's architecture, read from a Hugging Face `config.json`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
}


@dataclasses.dataclass(frozen=True)
class Llama3Scaling:
    """Slows the long wavelengths by `factor`, keeps the short ones, and blends those between."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: float

    def __call__(self, frequencies: np.ndarray) -> np.ndarray:
        turns = self.original_max_position_embeddings * frequencies / (2 * math.pi)
        kept = np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [0, 1])
        return frequencies * (kept + (1 - kept) / self.factor)


@dataclasses.dataclass(frozen=True)
class Projection:
    """Linear layers that share an input, and are joined along N into one matrix product.

    Attributes:
      inputs: K.
      parts: each layer's name within a decoder layer, and its N.
    """

    inputs: int
    parts: tuple[tuple[str, int], ...]
    has_bias: bool

    @property
    def outputs(self) -> int:
        return sum(width for _, width in self.parts)

    @property
    def splits(self) -> list[int]:
        """The columns at which one part ends and the next begins."""
        return np.cumsum([width for _, width in self.parts[:-1]], dtype=int).tolist()

    def names(self, layer: int) -> list[str]:
        return [f"model.layers.{layer}.{part}" for part, _ in self.parts]


@dataclasses.dataclass(frozen=True)
class Config:
    """The sizes and options of a decoder. `spans` has each layer's sliding window, if any."""

    vocabulary: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_width: int
    spans: tuple[int | None, ...]
    epsilon: float
    rope_theta: float
    rope_scaling: Llama3Scaling | None
    tied_head: bool
    qk_norm: bool
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool

    @property
    def layers(self) -> int:
        return len(self.spans)

    @property
    def projections(self) -> dict[str, Projection]:
        queries, keys = self.heads * self.head_width, self.kv_heads * self.head_width
        qkv = ("self_attn.q_proj", queries), ("self_attn.k_proj", keys), ("self_attn.v_proj", keys)
        gate_up = ("mlp.gate_proj", self.mlp_width), ("mlp.up_proj", self.mlp_width)
        return {
            "qkv": Projection(self.width, qkv, self.qkv_bias),
            "output": Projection(queries, (("self_attn.o_proj", self.width),), self.output_bias),
            "gate_up": Projection(self.width, gate_up, self.mlp_bias),
            "down": Projection(self.mlp_width, (("mlp.down_proj", self.width),), self.mlp_bias),
        }

    @property
    def norms(self) -> dict[str, int]:
        """The names of a decoder layer's norms, with their widths."""
        per_head = ("self_attn.q_norm", "self_attn.k_norm") if self.qk_norm else ()
        return {
            **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), self.width),
            **dict.fromkeys(per_head, self.head_width),
        }

    def rope_frequencies(self) -> np.ndarray:
        frequencies = self.rope_theta ** -(np.arange(0, self.head_width, 2) / self.head_width)
        return self.rope_scaling(frequencies) if self.rope_scaling else frequencies


def parse_config(settings: Mapping[str, Any]) -> Config:
    """Reads the settings, with transformers' defaults. Refuses what the decoder cannot run."""
    given = {key: value for key, value in settings.items() if value is not None}
    family = _family(given)
    rope = _rope_settings(given)
    width, heads = _size(given, "hidden_size"), _size(given, "num_attention_heads")
    kv_heads = _size(given, "num_key_value_heads", heads)
    if heads % kv_heads:
        raise ValueError(
            f"config.json has {heads} attention heads, which its {kv_heads} key-value heads do "
            "not divide. Correct `num_key_value_heads`."
        )
    attention_bias = family != "qwen2" and bool(given.get("attention_bias"))
    return Config(
        vocabulary=_size(given, "vocab_size"),
        width=width,
        mlp_width=_size(given, "intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_width=_size(given, "head_dim", 128 if family == "qwen3" else width // heads),
        spans=_spans(given, family),
        epsilon=float(given.get("rms_norm_eps", 1e-6)),
        rope_theta=float(rope["rope_theta"]),
        rope_scaling=_rope_scaling(rope),
        tied_head=bool(given.get("tie_word_embeddings")),
        qk_norm=family == "qwen3",
        qkv_bias=attention_bias or family == "qwen2",
        output_bias=attention_bias,
        mlp_bias=family == "llama" and bool(given.get("mlp_bias")),
    )


def _family(given: Mapping[str, Any]) -> str:
    family = given.get("model_type", "not given")
    classes = given.get("architectures") or [_ARCHITECTURES.get(family, "unnamed")]
    if _ARCHITECTURES.get(family) not in classes:
        raise NotImplementedError(
            f"The architecture {', '.join(classes)} (`model_type` {family}) is not supported. "
            f"Use a checkpoint of {', '.join(_ARCHITECTURES.values())}."
        )
    if (activation := given.get("hidden_act", "silu")) not in ("silu", "swish"):
        raise NotImplementedError(
            f"The activation {activation} is not supported. Use a model whose `hidden_act` is silu."
        )
    if "quantization_config" in given:
        raise NotImplementedError(
            "config.json has a `quantization_config`, so the weights are already quantised. "
            "Use the checkpoint that they were made from."
        )
    return family


def _size(given: Mapping[str, Any], key: str, default: int | None = None) -> int:
    value = given.get(key, default)
    if type(value) is not int or value < 1:
        found = "missing" if value is None else repr(value)
        raise ValueError(f"`{key}` in config.json is {found}. Set it to a positive integer.")
    return value


def _spans(given: Mapping[str, Any], family: str) -> tuple[int | None, ...]:
    layers = _size(given, "num_hidden_layers")
    if family == "llama" or not given.get("use_sliding_window") or "sliding_window" not in given:
        return (None,) * layers
    sliding, full = "sliding_attention", "full_attention"
    first = given.get("max_window_layers", 28)
    kinds = given.get("layer_types") or [full if i < first else sliding for i in range(layers)]
    if len(kinds) != layers or not set(kinds) <= {sliding, full}:
        raise ValueError(
            f"`layer_types` in config.json is {kinds}. Give {sliding} or {full} for each of the "
            f"{layers} layers."
        )
    return tuple(_size(given, "sliding_window") if kind == sliding else None for kind in kinds)


def _rope_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """transformers 5 writes `rope_parameters`; earlier releases `rope_theta` and `rope_scaling`."""
    nested = given.get("rope_scaling") or given.get("rope_parameters") or {}
    return {
        "rope_type": nested.get("type", "default"),
        "rope_theta": given.get("rope_theta", 10000.0),
        "partial_rotary_factor": given.get("partial_rotary_factor", 1),
        **{key: value for key, value in nested.items() if value is not None},
    }


def _rope_scaling(rope: Mapping[str, Any]) -> Llama3Scaling | None:
    if rope["rope_type"] not in ("default", "llama3"):
        raise NotImplementedError(
            f"The rope type {rope['rope_type']} is not supported. Use a model whose rope type is "
            "default or llama3."
        )
    if rope["partial_rotary_factor"] != 1:
        raise NotImplementedError(
            f"A `partial_rotary_factor` of {rope['partial_rotary_factor']} is not supported. Use "
            "a model that rotates whole heads."
        )
    if rope["rope_type"] == "default":
        return None
    keys = [field.name for field in dataclasses.fields(Llama3Scaling)]
    if missing := [key for key in keys if key not in rope]:
        raise ValueError(f"The llama3 rope in config.json lacks {', '.join(missing)}. Add them.")
    return Llama3Scaling(*(float(rope[key]) for key in keys))
