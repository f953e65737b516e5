"""Qwen3-MoE: Qwen3's attention, and experts chosen by a softmax."""

from jax_ascend.llm.model.architectures import common
from jax_ascend.llm.model.config import Config, Mixture
from jax_ascend.llm.model.settings import Settings
from jax_ascend.nn.routing import Router

CLASS = "Qwen3MoeForCausalLM"
DEFAULTS = common.defaults(
    vocabulary=151936, width=2048, mlp_width=6144, layers=24, heads=32, positions=32768
)
SERVER = common.ServerTraits(router_is_linear=True, has_output_bias=False)


def read(settings: Settings) -> Config:
    return Config(
        **common.grouped_query_fields(settings, default_kv_heads=4),
        **common.attention_biases(settings),
        spans=common.spans(settings, common.sliding_window(settings)),
        qk_norm=True,
        mixture=_mixture(settings),
    )


def _mixture(settings: Settings) -> Mixture | None:
    # transformers 5 saves `num_experts` under another name.
    key = "num_local_experts" if settings.get("num_local_experts") else "num_experts"
    experts = settings.size(key, 128, least=0)
    step = settings.size("decoder_sparse_step", 1)
    dense = set(settings.items("mlp_only_layers", int))
    every_step = range(step - 1, settings.size("num_hidden_layers"), step)
    layers = tuple(layer for layer in every_step if layer not in dense)
    if not (layers and experts):
        return None
    top_k = common.experts_per_token(settings, experts)
    router = Router(top_k, scoring="softmax", renormalize=settings.flag("norm_topk_prob"))
    width = settings.size("moe_intermediate_size", 768)
    return Mixture(layers, experts, width, router, needs_expert_per_card=True)
