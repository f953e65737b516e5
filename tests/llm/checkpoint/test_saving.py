"""`save_model` writes what msModelSlim would, and never leaves half a checkpoint."""

import dataclasses
import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from ml_dtypes import bfloat16
from quantising_tool import DESCRIPTION, WEIGHTS, quantise
from tiny_checkpoints import MIXTURE, write_checkpoint, write_tokenizer

from jax_ascend import llm
from jax_ascend.llm.checkpoint.contents import Checkpoint
from validation.suites.written_checkpoints import has_same_weights

ONE_LAYER = {"num_hidden_layers": 1, "vocab_size": 64}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def assert_same_model(first, second):
    jax.tree.map(np.testing.assert_array_equal, first.anonymous, second.anonymous)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("float")
    write_checkpoint(folder, **ONE_LAYER)
    write_tokenizer(folder)
    return folder


@pytest.fixture(scope="module")
def model(source):
    return llm.load_model(source, "w8a8")


@pytest.mark.parametrize(
    ("method", "dtype", "layers"),
    [
        ("W8A8", bfloat16, "o_proj"),
        slow("W8A8:words", np.float16, "o_proj"),
        ("W8A8_DYNAMIC", bfloat16, "_proj"),
        slow("W8A16", bfloat16, "_proj"),
        slow("W4A4_DYNAMIC", bfloat16, "_proj"),
        slow("W8A8_MXFP8", bfloat16, "_proj"),
        slow("W4A4_MXFP4", bfloat16, "_proj"),
        slow("W4A8_MXFP", bfloat16, "_proj"),
        slow("W4A8_DYNAMIC", bfloat16, "experts"),
    ],
)
def test_another_tools_tensors_come_back(method, dtype, layers, tmp_path):
    sizes = MIXTURE if layers == "experts" else ONE_LAYER
    theirs = quantise(tmp_path, write_checkpoint(tmp_path, dtype, **sizes), {layers: method})
    model = llm.load_model(tmp_path)
    llm.save_model(model, tmp_path / "same")
    assert has_same_weights(tmp_path, tmp_path / "same")

    # A model that was changed can only be written from its own arrays.
    changed = dataclasses.replace(model, final_norm=model.final_norm * 2)
    llm.save_model(changed, tmp_path / "changed")
    assert not has_same_weights(tmp_path, tmp_path / "changed")
    assert_same_model(llm.load_model(tmp_path / "changed"), changed)
    written = Checkpoint(tmp_path / "changed")
    for layer, stored in theirs.layers.items():
        assert written.description.get(f"{layer}.weight") == method.partition(":")[0]
        for suffix, tensor in stored.tensors.items():
            ours = written.read(f"{layer}.{suffix}")
            assert ours.dtype == tensor.dtype
            if suffix == "scale_bias":  # Only a row layer needs its columns.
                tensor = tensor if "down" in layer else tensor.sum(1, keepdims=True)
                np.testing.assert_allclose(ours, tensor, atol=1e-4)
            else:
                assert (ours.shape, ours.tobytes()) == (tensor.shape, tensor.tobytes())


def test_the_folder_has_the_config_the_tokenizer_and_the_recipe(source, model, tmp_path):
    llm.save_model(model, tmp_path)
    found, recipe = files_in(tmp_path), "jax_ascend_recipe.json"
    assert found.keys() == {WEIGHTS, DESCRIPTION, "config.json", "tokenizer.json", recipe}
    assert found["tokenizer.json"] == (source / "tokenizer.json").read_bytes()
    config = json.loads((source / "config.json").read_text())
    assert json.loads(found["config.json"]) == config | {"dtype": "bfloat16"}
    assert json.loads(found[recipe]).items() >= {"source": source.name, "scheme": "w8a8"}.items()
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
    assert_same_model(llm.load_model(tmp_path), model)


def test_a_large_model_is_sharded(model, tmp_path):
    llm.save_model(model, tmp_path, shard_bytes=20_000)
    homes = json.loads((tmp_path / f"{WEIGHTS}.index.json").read_text())["weight_map"]
    shards = [f"quant_model_weights-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]
    assert sorted(set(homes.values())) == sorted(p.name for p in tmp_path.glob("*.safetensors"))
    assert sorted(set(homes.values())) == shards
    assert_same_model(llm.load_model(tmp_path), model)


def test_force_replaces_a_checkpoint_and_nothing_else(source, model, tmp_path):
    llm.save_model(model, tmp_path, shard_bytes=20_000)
    (tmp_path / "notes.txt").write_text("mine")
    floats, before = llm.load_model(source), files_in(tmp_path)
    with pytest.raises(FileExistsError, match="--force"):
        llm.save_model(floats, tmp_path)
    assert files_in(tmp_path) == before
    llm.save_model(floats, tmp_path, force=True)
    assert not list(tmp_path.glob("quant_*"))
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert has_same_weights(source, tmp_path)


def test_an_interrupt_at_any_move_leaves_the_folder_as_it_was(source, model, tmp_path, monkeypatch):
    llm.save_model(llm.load_model(source), tmp_path)
    before = files_in(tmp_path)
    for last in range(len(before) + 5):
        moves = iter(range(100))

        def replace(path, target, last=last, moves=moves):
            visible = {name for name in os.listdir(tmp_path) if not name.startswith(".")}
            assert visible == before.keys() or "config.json" not in visible  # Were it killed here.
            if next(moves) == last:
                raise KeyboardInterrupt
            os.replace(path, target)

        monkeypatch.setattr(Path, "replace", replace)
        with pytest.raises(KeyboardInterrupt):
            llm.save_model(model, tmp_path, force=True)
        assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        ("hif8", "No server has a label for the scheme hif8"),
        slow(dataclasses.replace(llm.SCHEMES["mxfp8"], scale_alg=1), "has `scale_alg` 1, but"),
        slow("w4a8", "no method for W4A8_DYNAMIC in dense layers"),
    ],
)
def test_a_scheme_without_a_label_is_refused(scheme, message, source, tmp_path):
    soc = "ascend910b" if scheme == "w4a8" else "ascend950"
    model = llm.load_model(source, scheme, soc=soc, skip="mlp,q_proj")
    with pytest.raises(ValueError, match=message):
        llm.save_model(model, tmp_path / "new" / "out")
    assert not list(tmp_path.iterdir())
