"""Tiny models with random weights and a chip's real head sizes, and the logits to expect of them.

The expected logits are transformers', in float32 and before any quantisation.
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers

_VOCABULARY = 320
_COMMON = {
    "vocab_size": _VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.05,
}
_LEFT_FLOAT = ("embed_tokens", "lm_head", "kv_b_proj", "mlp.gate.")


def dense(folder: Path) -> None:
    _save(_qwen3(), folder)


def int8_cache(folder: Path) -> None:
    """W8A8 with a C8 cache, whose scales are each channel's largest value in the sample."""
    model = _qwen3()
    tokens = _save(model, folder)
    scales: dict[str, torch.Tensor] = {}
    with torch.no_grad():
        for index, layer in enumerate(model(tokens).past_key_values.layers):
            for name, cached in (("k_proj", layer.keys), ("v_proj", layer.values)):
                scale = (cached.abs().amax((0, 2)).flatten() / 127).bfloat16()
                prefix = f"model.layers.{index}.self_attn.{name}.kv_cache"
                scales |= {f"{prefix}_scale": scale, f"{prefix}_offset": torch.zeros_like(scale)}
    _quantise(folder, scales)


def latent(folder: Path) -> None:
    """Every expert is chosen, so that no near tie in the router can move the logits."""
    config = transformers.DeepseekV3Config(
        **_COMMON,
        num_attention_heads=8,
        num_key_value_heads=8,
        q_lora_rank=64,
        first_k_dense_replace=1,
        moe_intermediate_size=64,
        n_routed_experts=4,
        num_experts_per_tok=4,
        n_group=1,
        topk_group=1,
        topk_method="noaux_tc",
        scoring_func="sigmoid",
        moe_layer_freq=1,
    )
    torch.manual_seed(0)
    _save(transformers.DeepseekV3ForCausalLM(config), folder)


def latent_w8a8(folder: Path) -> None:
    latent(folder)
    _quantise(folder, {})


MAKERS: dict[str, Callable[[Path], None]] = {
    "made-dense": dense,
    "made-c8": int8_cache,
    "made-mla": latent,
    "made-mla-w8a8": latent_w8a8,
}


def _qwen3() -> torch.nn.Module:
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128}
    torch.manual_seed(0)
    return transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**_COMMON, **heads))


def _save(model: transformers.PreTrainedModel, folder: Path) -> torch.Tensor:
    """Returns the sample's tokens, and leaves `model` in float32 with the saved values."""
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    model.bfloat16().save_pretrained(folder)
    for name, buffer in model.float().eval().named_buffers():
        buffer.copy_(buffers[name])
    tokens = torch.randint(3, _VOCABULARY, (2, 24))
    with torch.no_grad():
        np.savez(
            folder / "expected.npz", tokens=tokens, logits=model(tokens).logits, tolerance=0.06
        )
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(_VOCABULARY)}, unk_token="w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=template
    )
    wrapped.save_pretrained(folder)
    return tokens


def _quantise(folder: Path, cache_scales: dict[str, torch.Tensor]) -> None:
    """Rewrites the folder as msModelSlim writes W8A8_DYNAMIC."""
    tensors, labels = dict(cache_scales), dict.fromkeys(cache_scales, "C8")
    for name, weight in safetensors.torch.load_file(folder / "model.safetensors").items():
        stored, label = {name: weight}, "FLOAT"
        if weight.ndim == 2 and not any(part in name for part in _LEFT_FLOAT):
            scale = weight.float().abs().amax(1, keepdim=True) / 127
            codes, label = (weight / scale).round().to(torch.int8), "W8A8_DYNAMIC"
            stored = {name: codes, f"{name}_scale": scale, f"{name}_offset": scale * 0}
        tensors |= stored
        labels |= dict.fromkeys(stored, label)
    labels |= {"version": "1.0.0", "model_quant_type": "W8A8_DYNAMIC"}
    labels |= {"kv_cache_type": "C8", "kv_quant_type": "C8"} if cache_scales else {}
    (folder / "model.safetensors").unlink()
    safetensors.torch.save_file(tensors, folder / "quant_model_weights.safetensors")
    (folder / "quant_model_description.json").write_text(json.dumps(labels))
