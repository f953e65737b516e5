"""Random checkpoints, small enough to make on the spot."""

import json
import string

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

SETTINGS = {
    "model_type": "qwen2",
    "vocab_size": 5000,  # One block of logits and part of another.
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
# The sizes of Qwen3-MoE, with a dense first layer.
MIXTURE = {
    "model_type": "qwen3_moe",
    "vocab_size": 5000,
    "num_hidden_layers": 2,
    "head_dim": 16,
    "mlp_only_layers": [0],
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "norm_topk_prob": True,
}
# The sizes of DeepSeek-V3, with no experts.
LATENT = {
    "model_type": "deepseek_v3",
    "q_lora_rank": None,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
}
# One token for each character, with ids all over the vocabulary.
IDS = {character: 49 * index for index, character in enumerate(string.printable)}


def write_config(folder, **changes):
    settings = SETTINGS | changes
    (folder / "config.json").write_text(json.dumps(settings))
    return settings


def write_checkpoint(folder, dtype=ml_dtypes.bfloat16, **changes):
    """A Qwen2, Qwen3-MoE or `LATENT` model with no tokenizer. Returns its tensors."""
    settings = write_config(folder, **changes)
    width, is_qwen2 = settings["hidden_size"], settings["model_type"] == "qwen2"
    is_latent = settings["model_type"] == LATENT["model_type"]
    rng = np.random.default_rng(0)
    tensors = {
        "model.embed_tokens.weight": rng.normal(0, 0.3, (settings["vocab_size"], width)),
        "model.norm.weight": rng.normal(1, 0.1, width),
    }

    def add_linear(name, outputs, inputs):
        tensors[f"{name}.weight"] = rng.normal(0, 0.2, (outputs, inputs))

    def add_grouped_queries(prefix):
        for name, outputs in (("q", width), ("k", width // 2), ("v", width // 2)):
            add_linear(f"{prefix}.{name}_proj", outputs, width)
            if is_qwen2:
                tensors[f"{prefix}.{name}_proj.bias"] = rng.normal(0, 0.2, outputs)
            elif name != "v":
                tensors[f"{prefix}.{name}_norm.weight"] = rng.normal(1, 0.1, width // 4)

    def add_latent(prefix):
        add_linear(f"{prefix}.q_proj", 4 * (24 + 8), width)
        add_linear(f"{prefix}.kv_a_proj_with_mqa", 32 + 8, width)
        add_linear(f"{prefix}.kv_b_proj", 4 * (24 + 16), 32)
        tensors[f"{prefix}.kv_a_layernorm.weight"] = rng.normal(1, 0.1, 32)

    def add_mlp(name, inner):
        add_linear(f"{name}.gate_proj", inner, width)
        add_linear(f"{name}.up_proj", inner, width)
        add_linear(f"{name}.down_proj", width, inner)

    for layer in range(settings["num_hidden_layers"]):
        prefix = f"model.layers.{layer}"
        for norm in ("input_layernorm", "post_attention_layernorm"):
            tensors[f"{prefix}.{norm}.weight"] = rng.normal(1, 0.1, width)
        (add_latent if is_latent else add_grouped_queries)(f"{prefix}.self_attn")
        add_linear(f"{prefix}.self_attn.o_proj", width, width)
        if is_qwen2 or is_latent or layer in settings["mlp_only_layers"]:
            add_mlp(f"{prefix}.mlp", settings["intermediate_size"])
        else:
            add_linear(f"{prefix}.mlp.gate", settings["num_experts"], width)
            for expert in range(settings["num_experts"]):
                add_mlp(f"{prefix}.mlp.experts.{expert}", settings["moe_intermediate_size"])
    tensors = {name: v.astype(ml_dtypes.bfloat16).astype(dtype) for name, v in tensors.items()}
    write_tensors(folder, tensors)
    return tensors


def write_tensors(folder, tensors, filename="model.safetensors"):
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    safetensors.numpy.save_file(contiguous, folder / filename)


def change_json(path, **changes):
    """A value of `...` removes the key."""
    values = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in values.items() if value is not ...}))


def write_tokenizer(folder):
    """It would add a special token, truncate and pad, if it were allowed to."""
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(IDS | {"<s>": 1}, []))
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=300)
    tokenizer.save(str(folder / "tokenizer.json"))
