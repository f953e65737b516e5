"""Llama: grouped-query attention, with optional biases."""

from jax_ascend.llm.model.architectures import common
from jax_ascend.llm.model.config import Config
from jax_ascend.llm.model.settings import Settings

CLASS = "LlamaForCausalLM"
DEFAULTS = common.defaults(
    vocabulary=32000, width=4096, mlp_width=11008, layers=32, heads=32, positions=2048
)
SERVER = common.ServerTraits(labels_embedding=False)


def read(settings: Settings) -> Config:
    return Config(
        **common.grouped_query_fields(settings),
        **common.attention_biases(settings),
        spans=common.spans(settings),
        mlp_bias=settings.flag("mlp_bias"),
    )
