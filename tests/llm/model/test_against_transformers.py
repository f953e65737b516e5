"""Tiny random models give transformers' logits."""

import copy
import json
import shutil

import numpy as np
import pytest
from quantising_tool import BLOCK_FP8, quantise
from tiny_checkpoints import write_tensors

from jax_ascend import files, llm
from jax_ascend.llm.model.architectures import read_config
from jax_ascend.llm.model.settings import Settings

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
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0}
YARN |= {"original_max_position_embeddings": 256}
DEEPSEEK = {
    "num_key_value_heads": 4,
    "q_lora_rank": 48,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
    "v_head_dim": 32,
    "first_k_dense_replace": 1,
    "n_routed_experts": 16,
    "n_shared_experts": 2,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "max_position_embeddings": 1024,
    "rope_parameters": YARN | {"mscale": 0.5, "mscale_all_dim": 1.5},
}
MODELS = {
    "llama": {"rope_parameters": LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True},
    "qwen2": {
        "tie_word_embeddings": True,
        "use_sliding_window": True,
        "sliding_window": 5,
        "max_window_layers": 1,
    },
    "qwen3": {"head_dim": 32, "rms_norm_eps": 0.01, "rope_parameters": YARN},
    "qwen3_moe": {
        "num_experts": 6,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
        "mlp_only_layers": [1],
        "use_sliding_window": True,
        "sliding_window": 9,
    },
    "deepseek_v3": DEEPSEEK,
    "deepseek_v3:plain": DEEPSEEK
    # Without renormalising, a server ranks groups unlike transformers, so all of them take part.
    | {"q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False, "topk_group": 4},
}


def save_peer(name, folder, spread=0.2):
    """transformers' model, and tokens for it."""
    torch.manual_seed(0)
    settings = copy.deepcopy(SIZES | MODELS[name])
    config = transformers.AutoConfig.for_model(name.partition(":")[0], **settings)
    peer = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for key, tensor in peer.state_dict().items():  # Biases start at 0 and norms at 1.
        tensor.copy_(tensor.normal_(float("norm" in key), spread).bfloat16())
    peer.save_pretrained(folder, max_shard_size="100KB")
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) > 1
    return peer, torch.randint(101, (2, 24))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("name", [name if name == "deepseek_v3" else slow(name) for name in MODELS])
def test_logits_match(name, tmp_path):
    peer, tokens = save_peer(name, tmp_path)

    model = llm.load_model(tmp_path, llm.Scheme("float32", dtype="float32"))

    np.testing.assert_allclose(model(tokens.numpy()), peer(tokens).logits.numpy(), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "methods", "bound"),
    [
        ("qwen3_moe", {"experts": "W8A8_DYNAMIC"}, 0.03),
        slow("deepseek_v3", {"kv_b": None, "a_proj": "W8A8", "_proj": "W8A8_DYNAMIC"}, 0.04),
        slow("deepseek_v3", {"": "block FP8"}, 0.1),
        slow("qwen3_moe", {"experts": "W4A8_DYNAMIC"}, 0.03),
        slow("qwen3_moe", {"experts": "W8A8_MXFP8"}, 0.06),
    ],
)
def test_quantised_mixtures_match(name, methods, bound, tmp_path):
    """The peer has the weights that the codes stand for, and leaves its activations as floats."""
    _, tokens = save_peer(name, tmp_path, spread=0.1)
    shards = [files.load_all(path) for path in tmp_path.glob("*.safetensors")]
    floats = {key: tensor.storage for shard in shards for key, tensor in shard.items()}
    peer_folder = shutil.copytree(tmp_path, tmp_path / "peer", ignore=shutil.ignore_patterns("m*"))
    layers = quantise(tmp_path, floats, methods, BLOCK_FP8 if "" in methods else None).layers
    meant = {f"{key}.weight": np.float32(stored.weight) for key, stored in layers.items()}
    write_tensors(peer_folder, floats | meant)
    peer = transformers.AutoModelForCausalLM.from_pretrained(peer_folder).requires_grad_(False)

    actual = np.asarray(llm.load_model(tmp_path)(tokens.numpy()))

    expected = peer(tokens).logits.numpy()
    errors = np.linalg.norm(actual - expected, axis=2) / np.linalg.norm(expected, axis=2)
    # A token that is near a tie in the router may get another expert.
    assert np.quantile(errors, 0.8) < bound


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "qwen3_moe", "deepseek_v3"])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"use_sliding_window": True},
        {"num_attention_heads": 64},
        {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}},
    ],
)
def test_absent_keys_have_transformers_defaults(family, given):
    completed = transformers.AutoConfig.for_model(family, **copy.deepcopy(given)).to_dict()
    assert read_config(Settings(given | {"model_type": family})) == read_config(Settings(completed))
