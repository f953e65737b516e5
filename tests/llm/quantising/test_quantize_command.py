"""`jax-ascend quantize`, from its options to a folder that loads back."""

import json
import weakref

import jax
import numpy as np
import pytest
from outlier_model import CALIBRATION, WINDOW, write_outlier_model
from tiny_checkpoints import LATENT, write_config

from jax_ascend import cli, llm
from jax_ascend.llm.checkpoint import loading
from jax_ascend.llm.quantising import applying

CHIP = ["--soc", "ascend910b"]


def quantize(*arguments):
    return cli.main(["quantize", *map(str, arguments), "--window", str(WINDOW)])


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text").write_text(CALIBRATION["text"] + "and more", "utf-16")
    return ["--text", tmp_path / "text", "--max-tokens", 300]


def test_the_command_writes_what_the_steps_make(folder, model, calibration, text, tmp_path, capsys):
    mix = ["--layers", "o_proj=w8a16,self_attn=w8a8-static,o_proj=w8a8", "--skip", "layers.0.mlp"]
    options = ["--smooth", "0.5", "--kv-cache", "int8", "--json", "-o", tmp_path / "out"]
    assert quantize(folder, *CHIP, *text, *mix, *options) == 0
    printed = capsys.readouterr()
    assert "calibrating" in printed.err

    mix = {"layers": {"[qkv]_proj": "w8a8-static"}, "skip": "layers.0.mlp"}
    smoothing = llm.smooth(model, calibration, "w8a8", 0.5, **mix)
    steps = {"calibration": calibration, "smoothing": smoothing, "kv_cache": "int8"}
    wanted = llm.apply_scheme(model, "w8a8", **mix, **steps)
    loaded = llm.load_model(tmp_path / "out", soc="ascend910b")
    jax.tree.map(np.testing.assert_array_equal, loaded.anonymous, wanted.anonymous)

    report = json.loads(printed.out)
    recipe = json.loads((tmp_path / "out" / "jax_ascend_recipe.json").read_text())
    assert report["strengths"] == recipe["smoothing"] == smoothing.by_layer()
    assert report["weight_bytes"] == wanted.weight_bytes
    assert recipe["calibration"]["sha256_of_ids"] == calibration.digest
    assert (recipe["source"], recipe["skip"]) == (folder.name, ["layers.0.mlp"])


def test_the_float_weights_are_gone_before_the_new_ones_are_made(folder, monkeypatch):
    floats, alive = [], []

    def read_model(*arguments, original=loading.read_model):
        model = original(*arguments)
        floats.extend(map(weakref.ref, jax.tree.leaves(model.projections)))
        return model

    def convert_model(*arguments, original=applying.convert_model):
        alive.extend(reference() is not None for reference in floats)
        return original(*arguments)

    monkeypatch.setattr(loading, "read_model", read_model)
    monkeypatch.setattr(applying, "convert_model", convert_model)
    llm.quantize(folder, soc="ascend910b", smooth=0.5, progress=False, **CALIBRATION)
    assert alive == [False] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scheme", "hif8"], "No server has a label for the scheme hif8"),
        (["--layers", "o_proj=hif8"], "No server has a label"),
        (["--max-kl", "1", "--fallback", "hif8"], "No server has a label"),
        (["--scheme", "w4a8", *CHIP], "no method for W4A8_DYNAMIC in dense layers"),
        (["--scheme", "mxfp8", *CHIP], "ascend910b lacks the scheme mxfp8"),
        (["--scheme", "bf16"], "nothing to quantise"),
        (["--smooth", "2"], "auto, none, or from 0 to 1"),
        (["--max-kl", "0"], "must be a number above 0"),
        (["--max-kl", "nan"], "must be a number above 0"),
        (["--fallback", "w8a16"], "Give a budget too"),
        (["--dtype", "float32"], "must be float16, bfloat16 or auto"),
        (["--rank-tokens", "1"], "an integer of 2 or more"),
    ],
)
def test_refusals_need_no_weights_and_leave_nothing(options, message, tmp_path, capsys):
    write_config(tmp_path, dtype="bfloat16")
    assert quantize(tmp_path, *options, "-o", tmp_path / "out") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_more_refusals(tmp_path, capsys):
    write_config(tmp_path, **LATENT)
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "notes.txt").touch()
    for options, message in [
        ([], "Name a folder to write with -o"),
        (["-o", tmp_path / "used"], "is not empty"),
        (["-o", tmp_path, "--force"], "would replace the model's source"),
        (["--kv-cache", "int8", "--sensitivity"], "caches a latent vector"),
    ]:
        assert quantize(tmp_path, *options) == 2
        assert message in capsys.readouterr().err


def test_what_would_stop_a_server_is_said_before_the_work(tmp_path, capsys):
    write_config(tmp_path, dtype="bfloat16")
    assert quantize(tmp_path, *CHIP, "--scheme", "w8a16", "-o", tmp_path / "out") == 2
    warning, error = capsys.readouterr().err.splitlines()[-2:]
    assert "A server would not start this on ascend910b" in warning
    assert "bias" in warning
    assert "tokenizer.json" in error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "scheme", "soc", "written"),
    [
        ("float16", "w8a8", "ascend910b", "bfloat16"),
        ("float16", "w8a8-static", "ascend910b", "float16"),
        ("bfloat16", "w8a8-static", "ascend310p", "float16"),
    ],
)
def test_the_type_is_one_that_the_server_takes(own, scheme, soc, written, text, tmp_path, capsys):
    write_outlier_model(tmp_path, dtype=np.dtype(own), hidden_size=256, intermediate_size=128)
    assert quantize(tmp_path, "--scheme", scheme, "--soc", soc, *text, "-o", tmp_path / "out") == 0
    printed = capsys.readouterr()
    assert (f"rounded to {written}" in printed.err) == (own != written)
    assert "Inputs smoothed" in printed.out
    assert llm.load_model(tmp_path / "out", soc=soc).embedding.dtype == written
    assert llm.check_model(tmp_path / "out", soc=soc).chips[soc].starts
