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
# One token for each character, with ids all over the vocabulary.
IDS = {character: 49 * index for index, character in enumerate(string.printable)}


def write_config(folder, **changes):
    settings = SETTINGS | changes
    (folder / "config.json").write_text(json.dumps(settings))
    return settings


def write_checkpoint(folder, dtype=ml_dtypes.bfloat16, **changes):
    """A Qwen2 model with no tokenizer. Returns its tensors."""
    settings = write_config(folder, **changes)
    width, mlp = settings["hidden_size"], settings["intermediate_size"]
    rng = np.random.default_rng(0)
    tensors = {
        "model.embed_tokens.weight": rng.normal(0, 0.3, (settings["vocab_size"], width)),
        "model.norm.weight": rng.normal(1, 0.1, width),
    }
    for layer in range(settings["num_hidden_layers"]):
        prefix = f"model.layers.{layer}"
        for norm in ("input_layernorm", "post_attention_layernorm"):
            tensors[f"{prefix}.{norm}.weight"] = rng.normal(1, 0.1, width)
        for name, outputs in (("q", width), ("k", width // 2), ("v", width // 2)):
            tensors[f"{prefix}.self_attn.{name}_proj.weight"] = rng.normal(0, 0.2, (outputs, width))
            tensors[f"{prefix}.self_attn.{name}_proj.bias"] = rng.normal(0, 0.2, outputs)
        tensors[f"{prefix}.self_attn.o_proj.weight"] = rng.normal(0, 0.2, (width, width))
        for name, shape in (("gate", (mlp, width)), ("up", (mlp, width)), ("down", (width, mlp))):
            tensors[f"{prefix}.mlp.{name}_proj.weight"] = rng.normal(0, 0.2, shape)
    tensors = {name: v.astype(ml_dtypes.bfloat16).astype(dtype) for name, v in tensors.items()}
    write_tensors(folder, tensors)
    return tensors


def write_tensors(folder, tensors):
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")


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
