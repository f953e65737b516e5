"""Calibration sees what transformers' hooks do, and smoothing changes nothing that it computes."""

import collections

import numpy as np
import pytest
from outlier_model import STORY, TOKENS, WINDOW
from tiny_checkpoints import write_tokenizer

from jax_ascend import llm
from validation.suites.checkpoints import relative_error

pytestmark = pytest.mark.slow

SIZES = {"vocab_size": 5000, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
EXPERTS = {"moe_intermediate_size": 32, "num_experts_per_tok": 2}
LATENT = {"q_lora_rank": 48, "kv_lora_rank": 32, "qk_nope_head_dim": 24, "qk_rope_head_dim": 16}
LATENT |= {"v_head_dim": 32, "num_key_value_heads": 4, "n_group": 1, "topk_group": 1}
MODELS = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "qwen3_moe": EXPERTS | {"num_experts": 4, "head_dim": 32, "mlp_only_layers": [0]},
    "deepseek_v3": EXPERTS | LATENT | {"n_routed_experts": 4, "first_k_dense_replace": 1},
}
TEXT = {"text": STORY[:WINDOW], "window": WINDOW}


def run_in_transformers(folder):
    """The logits, and each linear layer's inputs."""
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    inputs = collections.defaultdict(list)

    def note(name, module, x, *routing):
        if not name.endswith(".experts"):
            inputs[name] = x.flatten(0, -2)
        for expert, weight in enumerate(module.gate_up_proj if routing else ()):
            rows = x[(routing[0] == expert).any(1)]
            gate, up = (rows @ weight.T).chunk(2, 1)
            inputs[f"{name}.{expert}.up_proj"] = rows
            inputs[f"{name}.{expert}.down_proj"] = torch.nn.functional.silu(gate) * up

    for name, module in peer.named_modules():
        if isinstance(module, torch.nn.Linear) or name.endswith((".experts", ".gate")):
            module.register_forward_pre_hook(lambda m, args, name=name: note(name, m, *args))
    with torch.no_grad():
        logits = peer(torch.tensor(TOKENS)[None]).logits[0].numpy()
    return logits, {name: rows.numpy() for name, rows in inputs.items()}


@pytest.mark.parametrize("kind", MODELS)
def test_calibration_capture_and_folding(kind, tmp_path):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | MODELS[kind])
    made = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in made.named_parameters():
        if name.endswith(".bias"):
            torch.nn.init.normal_(parameter, std=0.3)
    made.half().save_pretrained(tmp_path / "float")
    write_tokenizer(tmp_path / "float")
    logits, inputs = run_in_transformers(tmp_path / "float")

    # With three more bits than bfloat16, float16 leaves the routers' choices as they are.
    model = llm.load_model(tmp_path / "float", llm.Scheme("f16", dtype="float16"))
    calibration = llm.calibrate(model, **TEXT)
    assert len(inputs) >= 15
    for name, rows in inputs.items():
        assert calibration[name].tokens == len(rows), name
        assert relative_error(calibration[name].peak, abs(rows).max(0)) < 0.01, name
        assert relative_error(calibration[name].rms, np.sqrt((rows**2).mean(0))) < 0.01, name
    for name in ("lm_head", *[name for name in inputs if ".3." in name or "1.mlp.d" in name][-1:]):
        assert relative_error(llm.capture(model, name, **TEXT), inputs[name]) < 0.01, name

    smoothing = llm.smooth(model, calibration, "w8a8", 1)
    llm.save_model(llm.apply_scheme(model, "float", smoothing=smoothing), tmp_path / "smooth")
    new_logits, new_inputs = run_in_transformers(tmp_path / "smooth")
    assert relative_error(new_logits, logits) < 0.005
    for name in (name for name in inputs if not name.endswith(("lm_head", "kv_b_proj"))):
        assert relative_error(new_inputs[name], inputs[name]) > 0.05, name
