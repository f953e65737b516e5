"""Qwen3: a norm on each head of the queries and keys."""

from jax_ascend.llm.model.architectures import common
from jax_ascend.llm.model.config import Config
from jax_ascend.llm.model.settings import Settings

CLASS = "Qwen3ForCausalLM"
DEFAULTS = common.defaults(
    vocabulary=151936, width=4096, mlp_width=22016, layers=32, heads=32, positions=32768
)
SERVER = common.ServerTraits(labels_tied_head=False, has_output_bias=False)


def read(settings: Settings) -> Config:
    return Config(
        **common.grouped_query_fields(settings, default_kv_heads=32, default_head_width=128),
        **common.attention_biases(settings),
        spans=common.spans_by_layer_type(settings),
        qk_norm=True,
    )
