"""The settings that several architectures read alike."""

from typing import Any

from jax_ascend.llm.rope import read_rope
from jax_ascend.llm.settings import Settings

_SLIDING, _FULL = "sliding_attention", "full_attention"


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
    fits = default_kv_heads and heads % default_kv_heads == 0
    uses_default = fits and not settings.is_null("num_key_value_heads")
    kv_heads = settings.size("num_key_value_heads", default_kv_heads if uses_default else heads)
    if heads % kv_heads:
        settings.refuse("num_key_value_heads", f"a divisor of the {heads} attention heads")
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
