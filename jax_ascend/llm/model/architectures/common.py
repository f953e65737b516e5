"""The settings that several architectures read alike."""

from typing import Any, NamedTuple

from jax_ascend.llm.model.rope import read_rope
from jax_ascend.llm.model.settings import Settings
from jax_ascend.llm.problems import Unstartable

_SLIDING, _FULL = "sliding_attention", "full_attention"


class NeededKey(NamedTuple):
    """A key of config.json that transformers does without, and what a server does without it."""

    key: str
    value: str
    otherwise: str


class ServerTraits(NamedTuple):
    """Where vLLM's model of an architecture has a mind of its own.

    Attributes:
      labels_embedding: whether it looks up the embedding's label.
      labels_tied_head: whether it looks up the label of a head that is tied.
      router_is_linear: whether it labels and quantises the router like any linear layer.
      has_output_bias: whether `attention_bias` gives `o_proj` a bias too.
      reads_head_width: whether it takes `head_dim`, or else divides the width among the heads.
      keys_for_experts: what a model with experts needs in config.json.
    """

    labels_embedding: bool = True
    labels_tied_head: bool = True
    router_is_linear: bool = False
    has_output_bias: bool = True
    reads_head_width: bool = True
    keys_for_experts: tuple[NeededKey, ...] = ()


def defaults(
    *, vocabulary: int, width: int, mlp_width: int, layers: int, heads: int, positions: int
) -> dict[str, int]:
    """An architecture's default sizes, under their keys in config.json."""
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "max_position_embeddings": positions,
    }


def decoder_fields(settings: Settings, head_width: int) -> dict[str, Any]:
    """The fields of `Config` that do not depend on the kind of attention."""
    theta, scaling = read_rope(settings, head_width)
    return {
        "vocabulary": settings.size("vocab_size"),
        "width": settings.size("hidden_size"),
        "mlp_width": settings.size("intermediate_size"),
        "heads": settings.size("num_attention_heads"),
        "head_width": head_width,
        "epsilon": settings.number("rms_norm_eps", 1e-6, may_be_zero=True),
        "rope_theta": theta,
        "rope_scaling": scaling,
        "tied_head": settings.flag("tie_word_embeddings"),
    }


def grouped_query_fields(
    settings: Settings, *, default_kv_heads: int = 0, default_head_width: int = 0
) -> dict[str, Any]:
    """Those fields and `kv_heads`. A default of 0 is derived from the other sizes."""
    width, heads = settings.size("hidden_size"), settings.size("num_attention_heads")
    key = "num_key_value_heads"
    uses_default = default_kv_heads and key not in settings.values
    kv_heads = settings.size(key, default_kv_heads if uses_default else heads)
    if heads % kv_heads and uses_default:
        raise Unstartable(
            f"`{key}` is missing from {settings.file}, and its default of {kv_heads} does not "
            f"divide the {heads} attention heads.",
            "Set it to the model's number of key-value heads.",
        )
    if heads % kv_heads:
        settings.refuse(key, f"a divisor of the {heads} attention heads")
    head_width = settings.size("head_dim", default_head_width or width // heads)
    return decoder_fields(settings, head_width) | {"kv_heads": kv_heads}


def attention_biases(settings: Settings) -> dict[str, Any]:
    return dict.fromkeys(("qkv_bias", "output_bias"), settings.flag("attention_bias"))


def spans(settings: Settings, span: int | None = None) -> tuple[int | None, ...]:
    """The same sliding window, or none, in every layer."""
    return (span,) * settings.size("num_hidden_layers")


def sliding_window(settings: Settings) -> int | None:
    is_on = settings.flag("use_sliding_window") and not settings.is_null("sliding_window")
    return settings.size("sliding_window", 4096) if is_on else None


def spans_by_layer_type(settings: Settings) -> tuple[int | None, ...]:
    """The windows of Qwen2 and Qwen3, whose first layers see everything."""
    layers, window = settings.size("num_hidden_layers"), sliding_window(settings)
    if window is None:
        return spans(settings)
    first = settings.size("max_window_layers", 28, least=0)
    usual = [_FULL if layer < first else _SLIDING for layer in range(layers)]
    kinds = settings.items("layer_types", str) or usual
    if len(kinds) != layers or not set(kinds) <= {_SLIDING, _FULL}:
        settings.refuse("layer_types", f"{_SLIDING} or {_FULL} for each of the {layers} layers")
    return tuple(window if kind == _SLIDING else None for kind in kinds)


def experts_per_token(settings: Settings, candidates: int) -> int:
    top_k = settings.size("num_experts_per_tok", 8)
    if top_k > candidates:
        settings.refuse("num_experts_per_tok", f"at most the {candidates} that a token can choose")
    return top_k
