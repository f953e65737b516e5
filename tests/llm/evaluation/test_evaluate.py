"""`evaluate`, from Python and as a command."""

import dataclasses
import json
import math
import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from quantising_tool import WEIGHTS, quantise
from tiny_checkpoints import (
    IDS,
    MIXTURE,
    write_checkpoint,
    write_config,
    write_tensors,
    write_tokenizer,
)

from jax_ascend import cli, llm
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.evaluation import scheme_comparison
from jax_ascend.llm.evaluation.smoothing_detection import why_incomparable
from jax_ascend.llm.evaluation.text import read_text

TEXT = "".join(read_text(None))
WINDOW, TOKENS = 16, 87  # Five windows and a short one.
SKIP = "layers.1.mlp.down_proj"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_tokenizer(folder)
    tensors = write_checkpoint(folder)
    # One huge weight that meets only zeros leaves few codes for the rest of each row.
    tensors["model.layers.2.input_layernorm.weight"][0] = 0
    tensors["model.layers.2.self_attn.k_proj.weight"][:, 0] = 30
    write_tensors(folder, tensors)
    return folder


@pytest.fixture(scope="module")
def report(folder):
    return llm.evaluate(folder, schemes="w8a8", max_tokens=TOKENS, window=WINDOW, skip=[SKIP])


@pytest.mark.slow
def test_figures_follow_from_the_logits(folder, report):
    ids = np.array([IDS[character] for character in TEXT[:96]]).reshape(6, WINDOW)
    counts = (np.arange(96).reshape(6, WINDOW) < TOKENS)[:, 1:]
    models = {name: llm.load_model(folder, name, skip=SKIP) for name in ("bf16", "w8a8")}
    logs = {}
    for name, model in models.items():
        logits = np.asarray(model(ids), float)[:, :-1][counts]
        logs[name] = logits - np.log(np.exp(logits).sum(1, keepdims=True))

    assert (report.tokens, report.predictions) == (TOKENS, TOKENS - 6)
    assert list(report.schemes) == ["bf16", "w8a8"]
    for name, result in report.schemes.items():
        p, q = logs["bf16"], logs[name]
        loss = -q[np.arange(len(q)), ids[:, 1:][counts]].mean()
        assert result.perplexity == pytest.approx(np.exp(loss), rel=1e-4)
        assert result.kl_divergence == pytest.approx((np.exp(p) * (p - q)).sum(1).mean(), rel=1e-3)
        # Each window is shorter than a run, so it is one sample of a ratio's standard error.
        gaps = np.zeros(counts.shape)
        gaps[counts] = (np.exp(p) * (p - q)).sum(1) - result.kl_divergence
        error = np.sqrt((gaps.sum(1) ** 2).sum() * 6 / 5) / counts.sum()
        assert result.kl_error == pytest.approx(error, rel=0.01)
        assert result.top1_agreement == pytest.approx(np.mean(p.argmax(1) == q.argmax(1)))
        assert result.weight_bytes == models[name].weight_bytes
    assert 0 < report.schemes["w8a8"].kl_divergence < 0.1


def test_snr_finds_the_layer_that_quantises_badly(report):
    (worst, worst_snr), *others = report.schemes["w8a8"].layer_snr_db.items()
    assert worst == "model.layers.2.self_attn.k_proj"
    assert worst_snr < 15
    ratios = [snr for _, snr in others]
    assert ratios == sorted(ratios)
    assert 33 < ratios[0] < ratios[-1] < 45
    assert len(others) == 3 * 7 - 2
    assert report.skipped == (f"model.{SKIP}",)


def test_snr_is_that_of_int8_on_the_reference_input(folder, report):
    model = llm.load_model(folder)
    x = np.asarray(model.embedding, float)[[IDS[character] for character in TEXT[:TOKENS]]]
    x *= np.asarray(model.norms["input_layernorm"], float)[0] / np.sqrt((x**2).mean(1))[:, None]
    x = x.astype(ml_dtypes.bfloat16).astype(float)
    weight = np.asarray(model.projections["qkv"].of_layer(0).weight, float)[:64]

    def fake(rows):
        scale = np.abs(rows).max(1, keepdims=True) / 127
        return np.round(rows / scale) * scale

    signal = x @ weight.T
    expected = 10 * np.log10((signal**2).sum() / ((fake(x) @ fake(weight).T - signal) ** 2).sum())
    measured = report.schemes["w8a8"].layer_snr_db["model.layers.0.self_attn.q_proj"]
    assert expected - 1 < measured < expected  # Rounding to bfloat16 adds a little noise.


@pytest.mark.slow
def test_the_command_gives_the_same_figures_on_four_devices(folder, report, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT, "utf-16", newline="\r\n")
    code = """
import sys
from jax_ascend.cli import evaluate, main
assert "jax_ascend.llm" not in sys.modules
from jax_ascend.llm.evaluation import scoring

def spy(*arguments, original=scoring._score_batch):
    sums = original(*arguments)
    print("shards", len({str(s.index) for s in sums.loss.addressable_shards}), file=sys.stderr)
    return sums

scoring._score_batch = spy
sys.exit(main())
"""
    options = f"--scheme bf16,w8a8 --max-tokens {TOKENS} --window {WINDOW} --skip {SKIP} --json"
    done = subprocess.run(
        [sys.executable, "-c", code, "evaluate", folder, "--text", "text.txt", *options.split()],
        env=os.environ
        | {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": "4",
            "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        },
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("shards 4") == 2
    assert re.search("w8a8, windows: .* 0/6", done.stderr)
    schemes = json.loads(done.stdout)["schemes"]
    for name, expected in report.to_dict()["schemes"].items():
        assert schemes[name].pop("layer_snr_db") == pytest.approx(expected.pop("layer_snr_db"))
        assert schemes[name] == pytest.approx(expected)


@pytest.mark.slow
def test_by_default_a_scheme_that_cannot_take_the_widths_is_left_out(tmp_path):
    write_checkpoint(tmp_path, hidden_size=48)
    write_tokenizer(tmp_path)
    report = llm.evaluate(tmp_path, text="A short text", soc="ascend310p")
    assert (list(report.schemes), report.predictions) == (["bf16", "w8a16"], 11)
    assert "w8a8 cannot quantise self_attn.q_proj, which has 48 inputs" in str(report)
    assert "ascend310p has no bfloat16" in str(report)


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    """A float MoE model, a copy with W8A8 experts and o_proj, and the copy's tensors."""
    source, folder = tmp_path_factory.mktemp("float"), tmp_path_factory.mktemp("quantised")
    write_checkpoint(source, **MIXTURE)
    methods = dict.fromkeys(("experts", "o_proj"), "W8A8_DYNAMIC")
    tensors = quantise(folder, write_checkpoint(folder, **MIXTURE), methods).tensors
    for path in (source, folder):
        write_tokenizer(path)
    return source, folder, tensors


@pytest.mark.slow
def test_a_wrong_scale_in_a_stored_checkpoint_stands_out(mixture, capsys):
    source, folder, tensors = mixture
    faulty = ["model.layers.1.mlp.experts.2", "model.layers.0.self_attn.o_proj"]
    names = [f"{faulty[0]}.up_proj.weight_scale", f"{faulty[1]}.weight_scale"]
    wrong = {name: tensors[name] * factor for name, factor in zip(names, (2, 1.1), strict=True)}
    write_tensors(folder, tensors | wrong, WEIGHTS)

    options = f"--reference {source} --max-tokens 32 --json --quiet"
    assert cli.main(["evaluate", str(folder), *options.split()]) == 0

    schemes = json.loads(capsys.readouterr().out)["schemes"]
    assert list(schemes) == ["bf16", "stored"]
    names, ratios = zip(*schemes["stored"]["layer_snr_db"].items(), strict=True)
    assert list(names[:2]) == faulty
    assert ratios[:2] == pytest.approx([0, 20], abs=0.5)
    assert len(ratios) == 4 + 2
    assert min(ratios[2:]) > 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changed", "cause"),
    [("embed_tokens", "a rotation"), ("layers.1.input_layernorm", "smoothing")],
)
def test_layers_are_not_compared_after_smoothing_or_rotation(changed, cause, mixture):
    source, folder, tensors = mixture
    name = f"model.{changed}.weight"
    write_tensors(folder, tensors | {name: tensors[name][::-1]}, WEIGHTS)
    report = llm.evaluate(folder, reference=source, max_tokens=32, progress=False)
    assert cause in str(report)
    assert report.schemes["stored"].layer_snr_db == {}
    assert report.schemes["stored"].kl_divergence > 0


@pytest.mark.parametrize(
    ("first", "second", "method"),
    [
        ("mlp.up_proj", "mlp.down_proj", "W8A8_DYNAMIC"),
        ("self_attn.v_proj", "self_attn.o_proj", "W4A4_DYNAMIC"),
        ("self_attn.k_proj", "self_attn.q_proj", "W8A8"),
    ],
)
def test_smoothing_between_linear_layers_is_told_from_a_wrong_scale(
    first, second, method, tmp_path
):
    floats = write_checkpoint(tmp_path, num_hidden_layers=1, vocab_size=64)
    reference = llm.load_model(tmp_path)
    names = [f"model.layers.0.{name}.weight" for name in (first, second)]
    factors = np.random.default_rng(0).uniform(0.7, 1.4, (len(floats[names[0]]), 1))
    # Two query heads share each head of the keys and values.
    undone = factors if "mlp" in first else factors.reshape(2, 16).repeat(2, 0).reshape(-1, 1)
    scaled = {names[0]: floats[names[0]] * factors}
    partner = {names[1]: floats[names[1]] / (undone if "q_proj" in second else undone.T)}

    def obstacle(changes):
        quantise(tmp_path, floats | changes, {"": method})
        return why_incomparable(reference, llm.load_model(tmp_path))

    assert obstacle({}) is None
    assert obstacle(scaled) is None
    assert obstacle(scaled | {names[1]: 2 * partner[names[1]]}) is not None
    assert all(word in obstacle(scaled | partner) for word in ("smoothing", first, second))


def test_a_scheme_that_no_server_has_is_marked(tmp_path):
    write_config(tmp_path)
    schemes = scheme_comparison.named_schemes("hif8,fp8", "ascend950")
    comparison = scheme_comparison.among_schemes(
        Checkpoint(tmp_path), schemes, "ascend950", frozenset()
    )
    (note,) = scheme_comparison.unserved_notes(comparison, "ascend950")
    assert note.startswith("vllm-ascend cannot serve hif8")


@pytest.mark.slow
def test_a_stored_checkpoint_alone_and_the_scheme_that_made_it_agree(mixture):
    source, folder, tensors = mixture
    write_tensors(folder, tensors, WEIGHTS)
    alone = llm.evaluate(folder, max_tokens=32).to_dict()["schemes"]
    skip = ["q_proj", "layers.0.mlp"]
    made = llm.evaluate(source, schemes="w8a8", skip=skip, max_tokens=32).schemes["w8a8"]
    assert list(alone) == ["stored"]
    assert alone["stored"]["kl_divergence"] is None
    assert alone["stored"]["perplexity"] == pytest.approx(made.perplexity, rel=0.03)
    assert alone["stored"]["weight_bytes"] == made.weight_bytes


def test_a_stored_checkpoint_takes_only_its_own_float_source(mixture, folder):
    _, stored, _ = mixture
    for options, message in [
        ({"reference": folder}, "are different models: `spans`"),
        ({"reference": stored}, "reference .* is quantised"),
        ({"schemes": "w8a8"}, "already quantised"),
    ]:
        with pytest.raises(ValueError, match=message):
            llm.evaluate(stored, **options)


def test_text_html_and_json(report):
    result = report.schemes["w8a8"]
    for shown in (str(report), report._repr_html_()):
        assert f"{result.perplexity:.2f}" in shown
        assert f"{result.kl_divergence:.4f} +- {result.kl_error:.4f}" in shown
        assert "model.layers.2.self_attn.k_proj" in shown
    odd = dataclasses.replace(
        report, model="<b>\x1b", schemes={"w8a8": dataclasses.replace(result, perplexity=math.nan)}
    )
    assert "<b>" not in odd._repr_html_()
    assert "\x1b" not in str(odd)
    assert odd.to_dict()["schemes"]["w8a8"]["perplexity"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scheme w9a9", "no scheme 'w9a9'. Choose from bf16, w8a8"),
        ("--scheme ,", "No scheme is named"),
        ("--soc ascend910", "ascend910 lacks the scheme"),
        ("--max-tokens 1", "`max_tokens` is 1"),
        ("--window 0", "`window` is 0"),
        ("--text absent.txt", "no text file absent.txt"),
        ("--text empty.txt", "empty.txt is empty"),
        ("--text short.txt", "a prediction needs 2"),
        ("--reference .", "is not quantised, so it is its own reference"),
        ("--encoding gbk", "no text file is given"),
        ("", "the model has only 100 tokens"),
    ],
)
def test_bad_input_is_refused_before_the_weights(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path, vocab_size=100)
    write_tokenizer(tmp_path)
    (tmp_path / "empty.txt").touch()
    (tmp_path / "short.txt").write_text("1")
    assert cli.main(["evaluate", ".", *options.split()]) == 2
    assert message in capsys.readouterr().err
