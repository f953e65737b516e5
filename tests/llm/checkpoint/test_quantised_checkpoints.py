"""Quantised checkpoints load as what their tensors mean, or are refused by name."""

import json

import numpy as np
import pytest
from ml_dtypes import bfloat16
from quantising_tool import (
    BLOCK_FP8,
    DESCRIPTION,
    PER_TENSOR,
    PER_TOKEN,
    WEIGHTS,
    compressed_tensors,
    quantise,
)
from tiny_checkpoints import MIXTURE, change_json, write_checkpoint, write_tensors

import jax_ascend as ja
from jax_ascend import llm
from validation.suites import checkpoints
from validation.suites.checkpoints import LAYER_TOLERANCE, relative_error

ONE_LAYER = {"num_hidden_layers": 1, "vocab_size": 64}
QKV = ("q_proj", "k_proj", "v_proj")
K_PROJ = "model.layers.0.self_attn.k_proj"
OTHERS = "re:.*(o_proj|mlp)"
FLOATS = {"type": "float"}
FP8_PER_TOKEN = compressed_tensors(PER_TOKEN | FLOATS, FLOATS, [OTHERS], format="float-quantized")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def assert_means(model, quantised, name):
    stored = quantised.layers[name]
    x = np.random.default_rng(1).uniform(-2, 2, (8, stored.weight.shape[1])).astype(np.float32)
    x[:, 0] = 129 / 32  # With this peak, no input below 2 is a tie between two integers.
    bias = quantised.tensors.get(f"{name}.bias", np.zeros(1)).astype(float)
    inputs = stored.on_inputs(x.astype(model.embedding.dtype).astype(float))
    actual = model.linear(name)(x.reshape(2, 4, -1))
    assert actual.dtype == model.embedding.dtype
    assert relative_error(actual.reshape(8, -1), inputs @ stored.weight.T + bias) < LAYER_TOLERANCE


@pytest.mark.parametrize(
    ("method", "dtype", "config"),
    [
        ("W8A8", bfloat16, None),
        ("W8A8:words", np.float16, None),
        slow("W8A8S", np.float16, None),
        ("W8A8:symmetric", bfloat16, compressed_tensors(PER_TENSOR, ignore=[OTHERS])),
        ("W8A8_DYNAMIC", bfloat16, compressed_tensors(PER_TOKEN, ignore=[OTHERS])),
        slow("W8A8_DYNAMIC", np.float16, None),
        slow("W8A8_MIX", bfloat16, None),
        ("W8A16", bfloat16, None),
        slow("W4A4_DYNAMIC", bfloat16, None),
        slow("W4A8_DYNAMIC", bfloat16, None),
        ("W4A8_DYNAMIC:groups", bfloat16, None),
        slow("WFP8AFP8_DYNAMIC", bfloat16, None),
        slow("WFP8AFP8_DYNAMIC", bfloat16, FP8_PER_TOKEN),
        slow("W8A8_MXFP8", bfloat16, None),
        slow("W4A4_MXFP4", bfloat16, None),
        ("W4A8_MXFP", bfloat16, None),
        ("block FP8", bfloat16, BLOCK_FP8),
    ],
)
def test_each_layout_gives_what_its_tensors_mean(method, dtype, config, tmp_path):
    floats = write_checkpoint(tmp_path, dtype, **ONE_LAYER)
    quantised = quantise(tmp_path, floats, dict.fromkeys(QKV, method), config)
    model = llm.load_model(tmp_path)
    assert_means(model, quantised, K_PROJ)
    assert model.weight_bytes < 1.01 * sum(tensor.nbytes for tensor in quantised.tensors.values())


@pytest.mark.parametrize(
    "method", ["W8A8_DYNAMIC", slow("W4A8_DYNAMIC"), slow("W4A4_MXFP4"), slow("block FP8")]
)
def test_one_expert_is_a_layer_too(method, tmp_path):
    floats = write_checkpoint(tmp_path, **MIXTURE)
    config = BLOCK_FP8 if method == "block FP8" else None
    quantised = quantise(tmp_path, floats, {"experts": method}, config)
    model = llm.load_model(tmp_path)
    for name in ("3.up_proj", "1.down_proj"):
        assert_means(model, quantised, f"model.layers.1.mlp.experts.{name}")
    with pytest.raises(ValueError, match=r"no linear layer .* Did you mean .*experts\.0\.up_proj"):
        model.linear("model.layers.1.mlp.experts.4.up_proj")
    with pytest.raises(ValueError, match=r"must be \[\.\.\., 64\]"):
        model.linear("lm_head")(np.ones(3))


@pytest.mark.slow
def test_mixed_labels_and_smoothing_biases_give_the_float_models_logits(tmp_path):
    floats = write_checkpoint(tmp_path, num_hidden_layers=2, vocab_size=64)
    floats = {k: v / 4 if k.endswith("proj.weight") else v for k, v in floats.items()}
    write_tensors(tmp_path, floats)
    tokens = np.arange(24)
    expected = llm.load_model(tmp_path)(tokens)
    # Asymmetric smoothing shifts a norm's output, and the next layers' biases shift it back.
    shift = np.linspace(-1, 1, 64).astype(bfloat16).astype(np.float32)
    floats["model.layers.1.post_attention_layernorm.bias"] = shift
    for name in ("model.layers.1.mlp.gate_proj", "model.layers.1.mlp.up_proj"):
        floats[f"{name}.bias"] = -floats[f"{name}.weight"].astype(np.float32) @ shift
    methods = {"0.self_attn.k": "W8A8:coarse", "0.self_attn.v": None, "0.self_attn.q": "W8A8"}
    quantise(tmp_path, floats, methods | {"1.mlp.gate": "W8A8", "1.mlp.up": "W8A8"})

    model = llm.load_model(tmp_path)

    assert model.projections["qkv"].is_quantised == (True, False)
    assert relative_error(model(tokens), expected) < 0.03


@pytest.fixture
def static(tmp_path):
    floats = write_checkpoint(tmp_path, **ONE_LAYER)
    return quantise(tmp_path, floats, dict.fromkeys(QKV, "W8A8"))


def test_static_parts_keep_their_own_input_scales(tmp_path):
    floats = write_checkpoint(tmp_path, **ONE_LAYER)
    quantised = quantise(tmp_path, floats, dict.fromkeys(QKV, "W8A8") | {"k_proj": "W8A8:coarse"})
    assert_means(llm.load_model(tmp_path), quantised, K_PROJ)


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("description", ["quant_model_description_w8a8.json", "pasted"])
def test_older_generations_and_shards(description, has_index, static, tmp_path):
    (tmp_path / WEIGHTS).unlink()
    copies = {"model.norm.module.weight": np.ones(64, bfloat16)}
    spare = {
        f"{K_PROJ}.{name}": np.zeros(32, bfloat16) for name in ("weight_offset", "kv_cache_scale")
    }
    tensors = static.tensors | copies | spare
    homes = {name: f"quant_model_weight_w8a8-{len(name) % 2}.safetensors" for name in tensors}
    for shard in set(homes.values()):
        write_tensors(tmp_path, {k: v for k, v in tensors.items() if homes[k] == shard}, shard)
    if has_index:
        index = tmp_path / "quant_model_weight_w8a8.safetensors.index.json"
        index.write_text(json.dumps({"weight_map": homes}))
    moved = (tmp_path / DESCRIPTION).rename(tmp_path / description)
    if description == "pasted":
        change_json(tmp_path / "config.json", quantization_config=json.loads(moved.read_text()))
    assert_means(llm.load_model(tmp_path), static, K_PROJ)


@pytest.mark.parametrize(
    ("labels", "tensors", "message"),
    [
        ({f"{K_PROJ}.weight": "NF4"}, {}, "k_proj is stored as NF4, which is not implemented"),
        ({f"{K_PROJ}.weight": ...}, {}, "no label for .*k_proj.weight"),
        ({f"{K_PROJ}.weight": "FLOAT"}, {}, "is int8, which does not fit its label FLOAT"),
        ({f"{K_PROJ}.weight": "W8A8_DYNAMIC"}, {}, "lacks the tensor .*k_proj.weight_scale"),
        ({"lm_head.weight": "W8A8"}, {}, "lm_head stored as W8A8"),
        ({"fa_quant_type": "FAQuant"}, {}, "`fa_quant_type`, which is not implemented"),
        ({}, {"heads_rotation": np.eye(4, dtype="f4")}, "no place for the tensor .*heads_rotation"),
        ({}, {"weight_offset": np.ones((32, 1), "f4")}, "weight_offset .* is not zero"),
        ({}, {"quant_bias": np.ones(32, "f4")}, "quant_bias .* must be int32"),
        (
            {f"{K_PROJ}.weight": "W8A16", "group_size": 32},
            {"weight_scale": np.ones((32, 2), "f4")},
            "W8A16 in groups of 32, which is not implemented",
        ),
    ],
)
def test_the_rest_is_refused_by_name(labels, tensors, message, static, tmp_path):
    change_json(tmp_path / DESCRIPTION, **labels)
    added = {f"{K_PROJ}.{name}": tensor for name, tensor in tensors.items()}
    write_tensors(tmp_path, static.tensors | added, WEIGHTS)
    with pytest.raises((ValueError, NotImplementedError), match=message):
        llm.load_model(tmp_path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"quant_method": "gptq"}, "stored as gptq"),
        ({"quant_method": "fp8"}, "stored as fp8"),
        (compressed_tensors(PER_TOKEN | {"symmetric": False}), "dynamic asymmetric int8 per token"),
        (compressed_tensors(PER_TOKEN, format="pack-quantized"), "and float activations"),
        (compressed_tensors(PER_TOKEN, kv_cache_scheme={"num_bits": 8}), "`kv_cache_scheme`"),
        (compressed_tensors(PER_TOKEN, ignore=["re:("]), "no valid pattern"),
    ],
)
def test_other_quantization_configs_are_refused_by_name(config, message, tmp_path):
    quantise(tmp_path, write_checkpoint(tmp_path, **ONE_LAYER), {"": "W8A8_DYNAMIC"}, config)
    with pytest.raises((ValueError, NotImplementedError), match=message):
        llm.load_model(tmp_path)


def test_int8_codes_under_an_int4_label_are_refused(tmp_path):
    quantise(tmp_path, write_checkpoint(tmp_path, **ONE_LAYER), {"o_proj": "W8A8_DYNAMIC"})
    change_json(
        tmp_path / DESCRIPTION, **{"model.layers.0.self_attn.o_proj.weight": "W4A4_DYNAMIC"}
    )
    with pytest.raises(ValueError, match="runs from -127 to 127, but W4A4_DYNAMIC holds -8 to 7"):
        llm.load_model(tmp_path)


def test_a_stored_checkpoint_needs_a_chip_and_takes_no_scheme(static, tmp_path):
    with pytest.raises(ja.AclnnError, match="ascend310p cannot run this checkpoint"):
        llm.load_model(tmp_path, soc="ascend310p")
    for options in ({"scheme": "bf16"}, {"skip": "o_proj"}):
        with pytest.raises(ValueError, match="already quantised"):
            llm.load_model(tmp_path, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("logit_factor", "y_factor"), [(1, 1), (1.1, 1), (1, 1.01)])
def test_the_sample_runner_notices_a_miss(logit_factor, y_factor, static, tmp_path):
    model, x = llm.load_model(tmp_path), np.ones((2, 64), np.float32)
    pairs = {f"x.{K_PROJ}": x, f"y.{K_PROJ}": np.float32(model.linear(K_PROJ)(x)) * y_factor}
    logits = model([1, 2]) * logit_factor
    np.savez(tmp_path / "expected.npz", tokens=[1, 2], logits=logits, tolerance=0.06, **pairs)
    assert checkpoints.main([str(tmp_path.parent), tmp_path.name]) == (logit_factor != y_factor)
