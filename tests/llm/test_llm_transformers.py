"""Tiny random models give transformers' logits."""

import json

import numpy as np
import pytest

from jax_ascend import llm

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 101,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MODELS = {
    "llama": {"rope_parameters": LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True},
    "qwen2": {
        "tie_word_embeddings": True,
        "use_sliding_window": True,
        "sliding_window": 5,
        "max_window_layers": 1,
    },
    "qwen3": {"head_dim": 32, "rms_norm_eps": 0.01},
}


@pytest.mark.parametrize("family", MODELS)
def test_logits_match(family, tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **MODELS[family])
    peer = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, parameter in peer.named_parameters():  # Biases start at 0 and norms at 1.
        parameter.normal_(float("norm" in name), 0.2)
    peer.save_pretrained(tmp_path, max_shard_size="100KB")
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) > 1
    tokens = torch.randint(101, (2, 24))

    model = llm.load_model(tmp_path, llm.Scheme("float32", dtype="float32"))

    np.testing.assert_allclose(model(tokens.numpy()), peer(tokens).logits.numpy(), atol=1e-4)
