"""`check_model` on files, labels and configs that a server reads in a way of its own."""

import json

import numpy as np
import pytest
from ml_dtypes import bfloat16
from quantising_tool import (
    DESCRIPTION,
    PER_TENSOR,
    PER_TOKEN,
    WEIGHTS,
    compressed_tensors,
    quantise,
)
from tiny_checkpoints import MIXTURE, change_json, write_checkpoint, write_config, write_tensors

from jax_ascend import llm
from jax_ascend.llm.checkpoint.contents import Checkpoint

A2, A5, P310 = "ascend910b", "ascend950", "ascend310p"
SMALL = {"num_hidden_layers": 2, "vocab_size": 64}
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
LAYER, ROUTER = "model.layers.0", "model.layers.1.mlp.gate"
ONES = np.ones(32, bfloat16)
KV_SCALES = {
    f"model.layers.{layer}.self_attn.{name}_proj.kv_cache_{kind}": np.ones(256, bfloat16)
    for layer in range(2)
    for name in "kv"
    for kind in ("scale", "offset")
}
DEEPSEEK = SMALL | {
    "model_type": "deepseek_v3",
    "q_lora_rank": 32,
    "kv_lora_rank": 512,
    "first_k_dense_replace": 1,
    "n_routed_experts": 8,
    "n_group": 2,
    "topk_group": 1,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
}


def assert_verdict(folder, reason, soc=A2, warning=None, **options):
    """`reason` and `warning` are part of the only problem and warning, or `None` for none."""
    verdict = llm.check_model(folder, soc=soc, **options).chips[soc]
    for found, words in ((verdict.problems, reason), (verdict.warnings, warning)):
        assert [words in own.reason for own in found] == [True] if words else not found, found


def write_model(folder, **changes):
    """Any architecture, with ones in every tensor that its config implies."""
    write_config(folder, **changes)
    config = Checkpoint(folder).config
    shapes = {EMBEDDING: (config.vocabulary, config.width), "model.norm.weight": config.width}
    shapes |= {} if config.tied_head else {HEAD: shapes[EMBEDDING]}
    for layer in range(config.layers):
        shapes |= {f"model.layers.{layer}.{name}.weight": n for name, n in config.norms.items()}
        for projection in config.projections_of(layer).values():
            for names in projection.groups(layer):
                for name, width in zip(names, projection.widths, strict=True):
                    shapes[f"{name}.weight"] = width, projection.inputs
                    shapes |= {f"{name}.bias": width} if projection.has_bias else {}
    if config.mixture and config.mixture.has_router_bias:
        shapes[f"{ROUTER}.e_score_correction_bias"] = config.mixture.experts
    tensors = {name: np.ones(shape, bfloat16) for name, shape in shapes.items()}
    write_tensors(folder, tensors)
    return tensors


def test_files_that_the_float_model_left_behind(tmp_path):
    floats = write_checkpoint(tmp_path, **SMALL)
    tensors = quantise(tmp_path, floats, {"": "W8A8"}).tensors
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": dict.fromkeys(floats, "model.safetensors")}))
    assert_verdict(tmp_path, "names model.safetensors, which is missing")
    write_tensors(tmp_path, floats)
    assert_verdict(tmp_path, "names other files")
    assert llm.load_model(tmp_path).scheme.static
    index.write_text(json.dumps({"weight_map": dict.fromkeys(tensors, WEIGHTS)}))
    assert_verdict(tmp_path, None)
    index.unlink()
    assert_verdict(tmp_path, "loads model.safetensors too")
    write_tensors(tmp_path, {"global_rotation": ONES})
    assert_verdict(tmp_path, "no place for the tensor global_rotation")


@pytest.mark.parametrize(
    ("labels", "tensors", "reason"),
    [
        ({}, {"model.rotary_emb.cos_cached": ONES, f"{LAYER}.self_attn.k_scale": ONES}, None),
        ({}, {"model.norm.module.bias": ONES}, "copies of norms"),
        ({"model.norm.module.bias": "W8A8"}, {}, None),
        ({}, {f"{LAYER}.self_attn.o_proj.weight_offset": ONES}, "no place for the tensor"),
        ({"model.norm.bias": "FLOAT"}, {}, "model.norm.bias, which its description lists"),
        ({"model.layers.2.mlp.up_proj.weight": "W8A8"}, {}, None),
        ({"model.layers.2.mlp.up_proj.weight": "NF4"}, {}, "lists as NF4"),
        ({}, {"model.layers.2.enorm.weight": ONES}, "`num_hidden_layers` in config.json is 2"),
        ({}, {f"{LAYER}.mlp.up_proj.weight_offset": ...}, "adds the offsets of W8A16"),
        ({}, {EMBEDDING: ..., HEAD: np.ones((64, 64), bfloat16)}, "skips the lm_head.weight"),
        ({HEAD: "NF4"}, {HEAD: np.ones((64, 64), bfloat16)}, "no method for NF4"),
        ({EMBEDDING: "W8A8"}, {}, "reads their weights as floats"),
    ],
)
def test_spare_and_missing_tensors(labels, tensors, reason, tmp_path):
    stored = quantise(tmp_path, write_checkpoint(tmp_path, **SMALL), {"mlp": "W8A16"}).tensors
    change_json(tmp_path / DESCRIPTION, **labels)
    write_tensors(tmp_path, {k: v for k, v in (stored | tensors).items() if v is not ...}, WEIGHTS)
    assert_verdict(tmp_path, reason)


@pytest.mark.parametrize(
    ("key", "scales", "reason"),
    [
        ("kv_cache_type", KV_SCALES, None),
        ("kv_quant_type", KV_SCALES, "Without `kv_cache_type`"),
        ("kv_cache_type", {}, "`kv_cache_type` is C8, but there is no"),
        ("kv_cache_type", dict.fromkeys(KV_SCALES, ONES), "of 256 values"),
    ],
)
def test_an_int8_cache_and_its_scales_come_together(key, scales, reason, tmp_path):
    floats = write_checkpoint(tmp_path, **SMALL, hidden_size=512)  # For heads that a chip takes.
    stored = quantise(tmp_path, floats, {"mlp": "W8A16"}).tensors
    change_json(tmp_path / DESCRIPTION, **{key: "C8"})
    write_tensors(tmp_path, stored | scales, WEIGHTS)
    assert_verdict(tmp_path, reason)


def test_a_listed_bias_that_is_missing_stops_loading_too(tmp_path):
    quantise(tmp_path, write_checkpoint(tmp_path, **SMALL), {"": "W8A8"})
    change_json(tmp_path / DESCRIPTION, **{f"{LAYER}.input_layernorm.bias": "FLOAT"})
    with pytest.raises(ValueError, match=r"lacks the tensor .*input_layernorm\.bias"):
        llm.load_model(tmp_path)


def test_a_second_head_stops_a_server_but_speculative_layers_do_not(tmp_path):
    tensors = write_checkpoint(tmp_path, **SMALL, num_nextn_predict_layers=1)
    write_tensors(tmp_path, tensors | {"model.layers.2.enorm.weight": ONES})
    assert_verdict(tmp_path, None)
    write_tensors(tmp_path, tensors | {"v_head.weight": ONES})
    assert_verdict(tmp_path, "no place for the tensor v_head.weight")


@pytest.mark.parametrize(
    ("changes", "name", "is_needed"),
    [
        ({}, EMBEDDING, True),
        ({"model_type": "llama"}, EMBEDDING, False),
        ({}, HEAD, False),
        ({"model_type": "qwen3"}, HEAD, False),
        ({"tie_word_embeddings": False}, HEAD, True),
        ({"model_type": "llama"}, HEAD, True),
        (MIXTURE, HEAD, True),
        (MIXTURE, f"{ROUTER}.weight", True),
        (DEEPSEEK, f"{ROUTER}.weight", False),
    ],
)
def test_which_float_layers_need_a_label(changes, name, is_needed, tmp_path):
    quantise(tmp_path, write_model(tmp_path, **SMALL | changes), {"o_proj": "W8A8_DYNAMIC"})
    change_json(tmp_path / DESCRIPTION, **{name: ...})
    assert_verdict(tmp_path, f"no label for {name}" if is_needed else None)
    if name in (EMBEDDING, HEAD):
        assert_verdict(tmp_path, None, P310, dtype="float16")


@pytest.mark.parametrize(
    ("method", "soc", "size", "wanted"),
    [
        ("W8A8_MXFP8", A5, ..., None),
        ("W8A8_MXFP8", A5, 0, 32),
        ("W8A8_MXFP8", A5, 64, 32),
        ("W4A8_DYNAMIC", A2, ..., None),
        ("W4A8_DYNAMIC", A2, 32, 0),
    ],
)
def test_a_server_believes_the_group_size(method, soc, size, wanted, tmp_path):
    quantise(tmp_path, write_checkpoint(tmp_path, **MIXTURE), {"experts": method})
    change_json(tmp_path / DESCRIPTION, group_size=size)
    assert_verdict(tmp_path, None if wanted is None else f"here needs {wanted}", soc)


def test_w4a8_experts_need_a2_and_sixteen_columns(tmp_path):
    floats = write_checkpoint(tmp_path, **MIXTURE | {"moe_intermediate_size": 128})
    tensors = quantise(tmp_path, floats, {"experts": "W4A8_DYNAMIC"}).tensors
    assert_verdict(tmp_path, "no method for W4A8_DYNAMIC in routed experts on ascend950", A5)
    assert llm.load_model(tmp_path, soc=A5).scheme.name == "w4a8"
    assert_verdict(tmp_path, None, tp=2)
    name = "model.layers.1.mlp.experts.3.down_proj.scale_bias"
    write_tensors(tmp_path, tensors | {name: tensors[name].sum(1, keepdims=True)}, WEIGHTS)
    assert_verdict(tmp_path, "16 columns of `scale_bias`", tp=2)


def test_w4a8_experts_of_compressed_tensors_split_over_more_than_sixteen_cards(tmp_path):
    sizes = {"num_experts": 32, "moe_intermediate_size": 2048, "num_hidden_layers": 1}
    floats = write_model(tmp_path, **MIXTURE | sizes | {"mlp_only_layers": []})
    config = compressed_tensors(PER_TOKEN, {"num_bits": 4}, ignore=["re:(?!.*experts)"])
    change_json(tmp_path / "config.json", quantization_config=config)
    write_tensors(tmp_path, {k: np.int8(v) if "experts" in k else v for k, v in floats.items()})
    assert_verdict(tmp_path, None, dp=32)


@pytest.mark.parametrize("shared", ["W8A8_DYNAMIC", "W8A8_MIX", None, "W8A8", "W8A16"])
@pytest.mark.parametrize("routed", ["W8A8_DYNAMIC", None])
def test_shared_experts_beside_int8_ones(shared, routed, tmp_path):
    quantise(tmp_path, write_model(tmp_path, **DEEPSEEK), {"shared": shared, "experts": routed})
    fails = routed and shared in ("W8A8", "W8A16")
    assert_verdict(tmp_path, f"shared experts that are {shared}" if fails else None)


def test_the_router_under_compressed_tensors(tmp_path):
    floats, methods = write_checkpoint(tmp_path, **MIXTURE), {"": "W8A8_DYNAMIC"}
    quantise(tmp_path, floats, methods, compressed_tensors(PER_TOKEN))
    assert_verdict(tmp_path, "`ignore` does not name it")
    quantise(tmp_path, floats, methods, compressed_tensors(PER_TOKEN, ignore=["re:.*mlp.gate$"]))
    assert_verdict(tmp_path, None)
    floats = write_model(tmp_path, **DEEPSEEK)
    config = compressed_tensors(PER_TOKEN, ignore=["re:.*kv_b_proj"])
    quantise(tmp_path, floats, {"kv_b": None} | methods, config)
    assert_verdict(tmp_path, None)


def test_overlapping_targets_and_ascend310p_under_compressed_tensors(tmp_path):
    name, floats = f"{LAYER}.mlp.down_proj", write_checkpoint(tmp_path, **SMALL)
    config = compressed_tensors(PER_TOKEN)
    by_pattern = config["config_groups"]["group_0"] | {"targets": ["re:.*_proj"]}
    by_name = compressed_tensors(PER_TENSOR)["config_groups"]["group_0"] | {"targets": [name]}
    methods = {name: "W8A8:symmetric", "": "W8A8_DYNAMIC"}
    quantise(tmp_path, floats, methods, config | {"config_groups": {"a": by_name, "b": by_pattern}})
    assert_verdict(tmp_path, None)
    quantise(tmp_path, floats, methods, config | {"config_groups": {"a": by_pattern, "b": by_name}})
    assert_verdict(tmp_path, f"no place for the tensor {name}.input_scale", warning="Several")
    assert len(llm.load_model(tmp_path).projections["down"].kinds) == 2
    quantise(tmp_path, floats, {"mlp": "W8A8_DYNAMIC"}, config | {"ignore": ["re:.*self_attn"]})
    assert_verdict(tmp_path, "does not serve compressed-tensors", P310, dtype="float16")


def test_qwen3_has_no_output_bias_in_a_server(tmp_path):
    tensors = write_model(tmp_path, **SMALL, model_type="qwen3", attention_bias=True)
    assert_verdict(tmp_path, None, warning="o_proj.bias, and drops it")
    write_tensors(tmp_path, {k: v for k, v in tensors.items() if "o_proj.bias" not in k})
    assert_verdict(tmp_path, None)


@pytest.mark.parametrize("key", ["topk_method", "scoring_func"])
def test_deepseek_needs_keys_that_transformers_does_not(key, tmp_path):
    write_model(tmp_path, **DEEPSEEK)
    change_json(tmp_path / "config.json", **{key: ...})
    assert_verdict(tmp_path, f"no `{key}`")
    assert_verdict(tmp_path, None, warning=f"no `{key}`", scheme="bf16")


WINDOW = {"use_sliding_window": True}
ADDED_YARN = {"rope_parameters": {"rope_theta": 5e5}, "rope_scaling": {"type": "yarn", "factor": 4}}


@pytest.mark.parametrize(
    ("changes", "reason", "warning"),
    [
        (WINDOW | {"max_window_layers": 1}, "Only some of the layers", None),
        (WINDOW | {"max_window_layers": 0}, None, None),
        (WINDOW | {"max_window_layers": 3}, None, None),
        ({"num_key_value_heads": ...}, "its default of 32 does not divide", None),
        ({"num_key_value_heads": None}, None, None),
        ({"head_dim": 16}, None, None),
        ({"head_dim": 32}, "heads a width of 16", None),
        ({"head_dim": 32, "model_type": "qwen3"}, None, None),
        (ADDED_YARN, None, "a base of 10000, and not 500000"),
    ],
)
def test_configs_that_a_server_reads_otherwise(changes, reason, warning, tmp_path):
    write_config(tmp_path)
    change_json(tmp_path / "config.json", **changes)
    assert_verdict(tmp_path, reason, warning=warning, scheme="bf16")


def test_a_default_that_does_not_fit_the_tensors_is_named(tmp_path):
    write_checkpoint(tmp_path, **SMALL)
    change_json(tmp_path / "config.json", intermediate_size=...)
    with pytest.raises(ValueError, match="It lacks `intermediate_size`"):
        llm.load_model(tmp_path)
