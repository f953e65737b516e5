"""A config.json for each of the most deployed families, with a split that suits it.

They were written from transformers' classes and the published sizes, not copied from the Hub.
"""

from typing import Any, NamedTuple


class Family(NamedTuple):
    config: dict[str, Any]
    tp: int
    dp: int = 1
    expert_parallel: bool = False


def sizes(
    architecture: str,
    model_type: str,
    layers: int,
    width: int,
    mlp: int,
    vocabulary: int,
    context: int,
) -> dict[str, Any]:
    return {
        "architectures": [architecture],
        "model_type": model_type,
        "dtype": "bfloat16",
        "hidden_act": "silu",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": mlp,
        "vocab_size": vocabulary,
        "max_position_embeddings": context,
    }


def heads(queries: int, keys: int, width: int) -> dict[str, int]:
    return {"num_attention_heads": queries, "num_key_value_heads": keys, "head_dim": width}


def routed(experts: int, width: int, dense_layers: int, groups: int = 1) -> dict[str, Any]:
    return {
        "n_routed_experts": experts,
        "moe_intermediate_size": width,
        "first_k_dense_replace": dense_layers,
        "n_group": groups,
        "topk_group": max(groups // 2, 1),
        "n_shared_experts": 1,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "routed_scaling_factor": 2.5,
        "topk_method": "noaux_tc",
        "scoring_func": "sigmoid",
    }


def latent(heads: int, rank: int, key: int, value: int) -> dict[str, int]:
    return {
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "q_lora_rank": rank,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": key,
        "qk_rope_head_dim": 64,
        "v_head_dim": value,
    }


def _indexer(heads: int) -> dict[str, int]:
    return {"index_n_heads": heads, "index_head_dim": 128, "index_topk": 2048}


def _yarn(factor: int) -> dict[str, Any]:
    scaling = {"type": "yarn", "factor": factor, "mscale": 1.0, "mscale_all_dim": 1.0}
    return {"rope_scaling": scaling | {"original_max_position_embeddings": 4096}}


def _with_vision(text: dict[str, Any], text_type: str, **vision: Any) -> dict[str, Any]:
    outer = {key: text[key] for key in ("architectures", "model_type", "dtype")}
    inner = {key: value for key, value in text.items() if key != "architectures"}
    return outer | {"text_config": inner | {"model_type": text_type}, "vision_config": vision}


def _mrope(*sections: int, **others: float) -> dict[str, Any]:
    rope = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": sections}
    return {"rope_parameters": rope | others}


_QWEN3_5 = (
    sizes("Qwen3_5ForConditionalGeneration", "qwen3_5", 64, 5120, 17408, 248320, 262144)
    | heads(24, 4, 256)
    | _mrope(11, 11, 10, rope_theta=1e7, partial_rotary_factor=0.25)
    | {"linear_num_value_heads": 48, "mamba_ssm_dtype": "float32", "attn_output_gate": True}
)
_QWEN3_VL = (
    sizes("Qwen3VLForConditionalGeneration", "qwen3_vl", 36, 4096, 12288, 151936, 262144)
    | heads(32, 8, 128)
    | _mrope(24, 20, 20, rope_theta=5e6)
)
_GEMMA3 = (
    sizes("Gemma3ForConditionalGeneration", "gemma3", 62, 5376, 21504, 262208, 131072)
    | heads(32, 16, 128)
    | {"sliding_window": 1024, "query_pre_attn_scalar": 168}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
)
_SIGLIP = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27}
_SIGLIP |= {"num_attention_heads": 16, "image_size": 896, "patch_size": 14}

FAMILIES = {
    "Qwen3.5-27B": Family(_with_vision(_QWEN3_5, "qwen3_5_text", out_hidden_size=5120), 2),
    "Qwen3-VL-8B": Family(_with_vision(_QWEN3_VL, "qwen3_vl_text", out_hidden_size=4096), 1),
    "GLM-4.5": Family(
        sizes("Glm4MoeForCausalLM", "glm4_moe", 92, 5120, 12288, 151552, 131072)
        | heads(96, 8, 128)
        | routed(160, 1536, 3)
        | {"attention_bias": True, "use_qk_norm": True, "partial_rotary_factor": 0.5},
        8,
        2,
        True,
    ),
    "GLM-5": Family(
        sizes("GlmMoeDsaForCausalLM", "glm_moe_dsa", 78, 6144, 12288, 154880, 202752)
        | latent(64, 2048, 192, 256)
        | routed(256, 2048, 3)
        | _indexer(32)
        | {"rope_interleave": True, "indexer_rope_interleave": True},
        16,
        2,
        True,
    ),
    "DeepSeek-V3.2": Family(
        sizes("DeepseekV32ForCausalLM", "deepseek_v32", 61, 7168, 18432, 129280, 163840)
        | latent(128, 1536, 128, 128)
        | routed(256, 2048, 3, groups=8)
        | _indexer(64)
        | _yarn(40),
        16,
        2,
        True,
    ),
    "Kimi-K2": Family(
        sizes("DeepseekV3ForCausalLM", "kimi_k2", 61, 7168, 18432, 163840, 131072)
        | latent(64, 1536, 128, 128)
        | routed(384, 2048, 1)
        | _yarn(32)
        | {"auto_map": {"AutoConfig": "configuration_deepseek.DeepseekV3Config"}},
        8,
        4,
        True,
    ),
    "MiniMax-M2": Family(
        sizes("MiniMaxM2ForCausalLM", "minimax_m2", 62, 3072, 1536, 200064, 196608)
        | heads(48, 8, 128)
        | {"num_local_experts": 256, "num_experts_per_tok": 8, "rotary_dim": 64}
        | {"scoring_func": "sigmoid", "use_routing_bias": True, "use_qk_norm": True}
        | {"auto_map": {"AutoConfig": "configuration_minimax_m2.MiniMaxM2Config"}},
        8,
        1,
        True,
    ),
    "Mistral-7B": Family(
        sizes("MistralForCausalLM", "mistral", 32, 4096, 14336, 32768, 32768)
        | heads(32, 8, 128)
        | {"sliding_window": None},
        1,
    ),
    "Mixtral-8x7B": Family(
        sizes("MixtralForCausalLM", "mixtral", 32, 4096, 14336, 32000, 32768)
        | heads(32, 8, 128)
        | {"num_local_experts": 8, "num_experts_per_tok": 2},
        4,
    ),
    "Gemma-3-27B": Family(
        _with_vision(_GEMMA3, "gemma3_text", **_SIGLIP, vision_use_head=False), 2
    ),
}
