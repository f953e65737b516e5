"""Configurations, checkpoints, storage and refusals. Nothing here runs a decoder."""

import jax
import numpy as np
import pytest
from tiny_checkpoints import SETTINGS, write_checkpoint, write_config, write_tensors

import jax_ascend as ja
from jax_ascend import llm
from jax_ascend.llm import support
from jax_ascend.llm.config import parse_config
from jax_ascend.llm.selection import select, skipped_names


@pytest.mark.parametrize("key", ["rope_type", "type"])
def test_old_and_new_rope_spellings_agree(key):
    scaling = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    scaling["original_max_position_embeddings"] = 64
    old = parse_config(SETTINGS | {"rope_theta": 500, "rope_scaling": scaling | {key: "llama3"}})
    new = {"rope_parameters": scaling | {"rope_type": "llama3", "rope_theta": 500}}
    assert old == parse_config(SETTINGS | new)
    assert (old.rope_theta, old.rope_scaling.factor) == (500, 8)


@pytest.mark.parametrize(("is_on", "spans"), [(False, (None,) * 3), (True, (None, None, 7))])
def test_a_sliding_window_counts_only_when_switched_on(is_on, spans):
    window = {"use_sliding_window": is_on, "sliding_window": 7, "max_window_layers": 2}
    assert parse_config(SETTINGS | window).spans == spans


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "qwen3_moe"}, "qwen3_moe"),
        ({"architectures": ["Qwen2ForSequenceClassification"]}, "Qwen2ForSequenceClassification"),
        ({"rope_scaling": {"type": "yarn"}}, "yarn"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "dynamic"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"quantization_config": {}}, "already quantised"),
        ({"hidden_size": None}, "`hidden_size` in config.json is missing"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
    ],
)
def test_other_models_are_refused_by_name(changes, named, tmp_path):
    write_config(tmp_path, **changes)
    with pytest.raises((NotImplementedError, ValueError), match=named):
        llm.load_model(tmp_path)


@pytest.mark.parametrize(
    ("soc", "names"),
    [
        ("ascend950", list(llm.SCHEMES)),
        ("Ascend910B3", ["bf16", "w8a8", "w4a4"]),
        ("ascend310p", ["w8a8"]),
        ("ascend910", []),
    ],
)
def test_a_scheme_that_the_chip_lacks_is_refused_before_any_file(soc, names, tmp_path):
    for name in llm.SCHEMES:
        error, text = FileNotFoundError, "no folder"
        if name not in names:
            error, text = ja.AclnnError, f"{soc} lacks the scheme {name}"
        with pytest.raises(error, match=text):
            llm.load_model(tmp_path / "absent", name, soc=soc)
        with pytest.raises(error, match=text), ja.use_soc(soc):
            llm.evaluate(tmp_path / "absent", schemes=[name])


def test_norms_are_fused_where_an_operator_exists():
    unfused = [s.name for s in llm.SCHEMES.values() if not support.fit(s, "ascend950").fuse_norm]
    assert unfused == ["hif8"]
    assert support.fit(llm.SCHEMES["w8a8"], "ascend910b").fuse_norm
    assert not support.fit(llm.SCHEMES["w8a8"], "ascend310p").fuse_norm


def test_a_width_that_cannot_be_packed_is_refused_unless_skipped(tmp_path):
    write_config(tmp_path, intermediate_size=100)
    with pytest.raises(ja.AclnnError, match=r"w4a4 cannot quantise mlp\.down_proj, which has 100"):
        llm.load_model(tmp_path, "w4a4")
    with pytest.raises(FileNotFoundError, match=r"neither model\.safetensors"):
        llm.load_model(tmp_path, "w4a4", skip="mlp.down_proj")


def test_patterns_match_whole_components_and_take_joined_layers_together():
    config = parse_config(SETTINGS | {"num_hidden_layers": 12})

    def skipped(*patterns):
        names = skipped_names(config, select(config, patterns))
        return [name.removeprefix("model.layers.") for name in names]

    assert {name.split(".")[0] for name in skipped("layers.1")} == {"1"}
    assert skipped("model.layers.3.mlp.up_proj") == ["3.mlp.gate_proj", "3.mlp.up_proj"]
    assert skipped("layers.1?.*.o_proj", "lm_head") == [f"{i}.self_attn.o_proj" for i in (10, 11)]
    with pytest.raises(ValueError, match="'dwon_proj' matches no linear layer"):
        skipped("dwon_proj")


def test_weights_stay_in_their_quantised_storage(tmp_path):
    tensors = write_checkpoint(tmp_path)
    plain_bytes = sum(tensor.nbytes for tensor in tensors.values())
    assert llm.load_model(tmp_path).weight_bytes == plain_bytes

    model = llm.load_model(tmp_path, "mxfp4", skip="self_attn,gate_proj,layers.1")

    down = model.projections["down"]
    assert str(jax.typeof(down.quantised.weight)) == "uint8[2,48,64]"
    assert model.weight_bytes == plain_bytes + 2 * 64 * (48 + 4 - 2 * 96)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_other_float_checkpoints_load_as_bfloat16(dtype, tmp_path):
    tensors = write_checkpoint(tmp_path, dtype)
    model = llm.load_model(tmp_path)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(model)} == {"bfloat16"}
    np.testing.assert_array_equal(np.asarray(model.final_norm, dtype), tensors["model.norm.weight"])


def test_broken_checkpoints_name_the_cause(tmp_path):
    tensors = write_checkpoint(tmp_path)
    name, path = "model.layers.2.self_attn.k_proj.bias", tmp_path / "model.safetensors"

    def refused(text):
        with pytest.raises((ValueError, OSError), match=text):
            llm.load_model(tmp_path)

    path.write_bytes(path.read_bytes()[:-100])
    refused("model.safetensors: .* truncated")
    write_tensors(tmp_path, tensors | {name: np.zeros(3, np.float32)})
    refused(rf"{name} .* shape \[3\], but config.json implies \[32\]")
    write_tensors(tmp_path, tensors | {name: np.zeros(32, np.int8)})
    refused(f"{name} .* is int8")
    write_tensors(tmp_path, {key: value for key, value in tensors.items() if key != name})
    refused(f"lacks the tensor {name}")
    path.unlink()
    path.with_suffix(".safetensors.index.json").write_text('{"weight_map": {"a": "lost-shard"}}')
    refused("has no lost-shard")
    (tmp_path / "config.json").write_text("{")
    refused("config.json is not valid JSON")


def test_a_hub_name_downloads_only_what_is_needed(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    write_checkpoint(tmp_path)
    asked = []

    def download(name, filename):
        asked.append(filename)
        if name != "someone/tiny":
            raise OSError("404")
        return tmp_path / filename

    monkeypatch.setattr(hub, "hf_hub_download", download)
    assert llm.load_model("someone/tiny").config.layers == 3
    assert asked == ["config.json", "model.safetensors"]
    with pytest.raises(OSError, match=r"someone/else is no folder.*\(404\)"):
        llm.load_model("someone/else")
