"""Qwen2: biases on the queries, keys and values, and optional sliding windows."""

from jax_ascend.llm.model.architectures import common
from jax_ascend.llm.model.config import Config
from jax_ascend.llm.model.settings import Settings

CLASS = "Qwen2ForCausalLM"
DEFAULTS = common.defaults(
    vocabulary=151936, width=4096, mlp_width=22016, layers=32, heads=32, positions=32768
)
SERVER = common.ServerTraits(labels_tied_head=False, reads_head_width=False)


def read(settings: Settings) -> Config:
    return Config(
        **common.grouped_query_fields(settings, default_kv_heads=32),
        spans=common.spans_by_layer_type(settings),
        qkv_bias=True,
    )
