"""Qwen3: a norm on each head of the queries and keys."""

from jax_ascend.llm.architectures import common
from jax_ascend.llm.config import Config
from jax_ascend.llm.settings import Settings

CLASS = "Qwen3ForCausalLM"


def read(settings: Settings) -> Config:
    return Config(
        **common.grouped_query_fields(settings, default_kv_heads=32, default_head_width=128),
        **common.attention_biases(settings),
        spans=common.spans_by_layer_type(settings),
        qk_norm=True,
    )
