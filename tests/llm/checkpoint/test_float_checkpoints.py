"""Float checkpoints, their files and their refusals. Nothing here runs a decoder."""

import jax
import numpy as np
import pytest
from tiny_checkpoints import MIXTURE, write_checkpoint, write_config, write_tensors

import jax_ascend as ja
from jax_ascend import llm


@pytest.mark.parametrize(
    ("soc", "names"),
    [
        ("ascend950", list(llm.SCHEMES)),
        ("Ascend910B3", ["bf16", "w8a8", "w4a4", "w8a16", "w4a8"]),
        ("ascend310p", ["w8a8", "w8a16"]),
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


def test_a_width_that_cannot_be_packed_is_refused_unless_skipped(tmp_path):
    write_config(tmp_path, intermediate_size=100)
    with pytest.raises(ja.AclnnError, match=r"w4a4 cannot quantise mlp\.down_proj, which has 100"):
        llm.load_model(tmp_path, "w4a4")
    with pytest.raises(FileNotFoundError, match=r"neither model\.safetensors"):
        llm.load_model(tmp_path, "w4a4", skip="mlp.down_proj")


def test_a_scheme_with_no_method_for_experts_is_refused_unless_they_are_skipped(tmp_path):
    write_config(tmp_path, **MIXTURE)
    with pytest.raises(ValueError, match=r"w4a4 for routed experts\. .* skip 'experts'"):
        llm.load_model(tmp_path, "w4a4")
    with pytest.raises(FileNotFoundError, match=r"neither model\.safetensors"):
        llm.load_model(tmp_path, "w4a4", skip="experts")


def test_weights_stay_in_their_quantised_storage(tmp_path):
    tensors = write_checkpoint(tmp_path)
    plain_bytes = sum(tensor.nbytes for tensor in tensors.values())
    assert llm.load_model(tmp_path).weight_bytes == plain_bytes

    model = llm.load_model(tmp_path, "mxfp4", skip="self_attn,gate_proj,layers.1")

    down = model.projections["down"]
    assert str(jax.typeof(down.kinds[0].weight)) == "uint8[2,48,64]"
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
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    refused("model.safetensors is a Git LFS pointer.*git lfs pull")
    (tmp_path / "config.json").write_text("{")
    refused("config.json is not valid JSON")


def test_a_tied_model_uses_the_tables_that_it_stores(tmp_path):
    tensors = write_checkpoint(tmp_path)
    table = tensors.pop("model.embed_tokens.weight")

    def loaded(**tables):
        names = {"embedding": "model.embed_tokens.weight", "head": "lm_head.weight"}
        write_tensors(tmp_path, tensors | {names[key]: value for key, value in tables.items()})
        model = llm.load_model(tmp_path)
        np.testing.assert_array_equal(model.embedding, table)
        return model

    assert loaded(head=table).untied_head is None
    assert loaded(embedding=table, head=table).untied_head is None
    np.testing.assert_array_equal(loaded(embedding=table, head=table[::-1]).head, table[::-1])


def test_no_tensor_is_left_out_in_silence(tmp_path):
    tensors, extra = write_checkpoint(tmp_path), np.ones(4, np.float32)
    write_tensors(tmp_path, tensors | {"model.layers.0.mlp.up_proj.lora_A.weight": extra})
    with pytest.raises(ValueError, match=r"no place for the tensor .*lora_A"):
        llm.load_model(tmp_path)
    harmless = {"model.rotary_emb.inv_freq": extra, "model.layers.3.eh_proj.weight": extra}
    write_tensors(tmp_path, tensors | harmless | {"v_head.weight": extra})
    with pytest.raises(ValueError, match=r"stores 4 layers.* `num_hidden_layers` .* is 3"):
        llm.load_model(tmp_path)
    write_config(tmp_path, num_nextn_predict_layers=1)
    with pytest.warns(UserWarning, match=r"left out: eh_proj.weight in layer 3; v_head.weight\.$"):
        llm.load_model(tmp_path)


def test_a_static_scheme_gets_advice_that_can_be_followed(tmp_path):
    static = llm.Scheme("static", "int8", "int8", static=True)
    with pytest.raises(ValueError, match=r"needs calibration.* such as w8a8"):
        llm.load_model(tmp_path, static)
    with pytest.raises(ValueError, match=r"needs calibration.* such as w8a8"):
        llm.evaluate(tmp_path, schemes=static)
