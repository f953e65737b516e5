"""Llama: grouped-query attention, with optional biases."""

from jax_ascend.llm.architectures import common
from jax_ascend.llm.config import Config
from jax_ascend.llm.settings import Settings

CLASS = "LlamaForCausalLM"


def read(settings: Settings) -> Config:
    return Config(
        **common.grouped_query_fields(settings),
        **common.attention_biases(settings),
        spans=common.spans(settings),
        mlp_bias=settings.flag("mlp_bias"),
    )
