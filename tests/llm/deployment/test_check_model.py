"""`check_model`: whether a server would start a model."""

import json

import numpy as np
import pytest
from quantising_tool import BLOCK_FP8, DESCRIPTION, WEIGHTS, quantise
from tiny_checkpoints import MIXTURE, change_json, write_checkpoint, write_config, write_tensors

from jax_ascend import cli, llm

A2, A5, P310 = "ascend910b", "ascend950", "ascend310p"
SMALL = {"num_hidden_layers": 2, "vocab_size": 64}
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "vocab_size": 129280,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "num_hidden_layers": 61,
    "num_attention_heads": 128,
    "tie_word_embeddings": False,
    "quantization_config": BLOCK_FP8,
}
QWEN3_235B = {
    "model_type": "qwen3_moe",
    "vocab_size": 151936,
    "hidden_size": 4096,
    "num_hidden_layers": 94,
    "num_attention_heads": 64,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "moe_intermediate_size": 1536,
    "tie_word_embeddings": False,
}


def verdict(folder, soc=A5, **options):
    return llm.check_model(folder, soc=soc, **options).chips[soc]


def assert_finds(found, *reasons):
    """Each problem has one of the reasons, in order."""
    assert len(found) == len(reasons), found
    for problem, reason in zip(found, reasons, strict=True):
        assert reason in problem.reason


@pytest.mark.parametrize(
    ("methods", "soc", "reason"),
    [
        ({"": "W8A8"}, A2, None),
        ({"": "W8A8"}, P310, "bfloat16, which ascend310p lacks"),
        ({"": "W8A8"}, "ascend910", "lacks operators that every model needs"),
        ({"": "W8A8_MXFP8"}, A5, None),
        ({"": "W8A8_MXFP8"}, A2, "no method for W8A8_MXFP8 in dense layers on ascend910b"),
        ({"": "WFP8AFP8_DYNAMIC"}, A5, "no method for WFP8AFP8_DYNAMIC in dense layers."),
        ({"": "W4A8_DYNAMIC"}, A2, "in dense layers. That depends on the release: 0.18 to 0.26"),
        ({"": "W8A16"}, A5, "`bias`"),
        ({"mlp": "W8A16"}, A5, None),
        ({"": "W8A16"}, A2, "`bias`"),
        ({"mlp": "W8A16"}, A2, None),
        ({"self_attn": "W4A8_MXFP"}, A5, "`bias`"),
        ({"down": "W4A8_MXFP"}, A5, "96 inputs on each card, but W4A8_MXFP needs a multiple of 64"),
        ({"k_proj": "W8A8"}, A5, "they mix FLOAT and W8A8"),
    ],
)
def test_labels_and_operators_on_each_chip(methods, soc, reason, tmp_path):
    quantise(tmp_path, write_checkpoint(tmp_path, **SMALL), methods)
    assert_finds(verdict(tmp_path, soc).problems, *[reason] if reason else [])


def test_a_float16_scale_is_refused_except_on_ascend310p(tmp_path):
    quantise(tmp_path, write_checkpoint(tmp_path, np.float16, **SMALL), {"mlp": "W8A8_DYNAMIC"})
    assert verdict(tmp_path, P310).starts
    (problem,) = verdict(tmp_path, A2).problems
    assert "`scale` is float16" in problem.reason
    assert "bfloat16 copy" in problem.way_out
    assert len(problem.layers) == 2 * 3
    assert verdict(tmp_path, A2, dtype="bfloat16").starts


@pytest.mark.parametrize(
    ("methods", "reason"),
    [
        ({"experts": "W4A8_DYNAMIC", "": "W8A8"}, None),
        ({"experts": "W8A8"}, "no method for W8A8 in routed experts"),
        ({"experts": "W4A8_DYNAMIC:groups"}, "W4A8_DYNAMIC in groups of 32 in routed experts"),
        ({"experts.2.up": "W8A8_DYNAMIC"}, "expert 0 of its layer has FLOAT"),
        ({"down": "W8A8_DYNAMIC"}, "they mix FLOAT and W8A8_DYNAMIC"),
    ],
)
def test_routed_experts(methods, reason, tmp_path):
    quantise(tmp_path, write_checkpoint(tmp_path, **MIXTURE), methods)
    assert_finds(verdict(tmp_path, A2).problems, *[reason] if reason else [])


def test_experts_must_fill_the_tiles_of_nz(tmp_path):
    write_config(tmp_path, **MIXTURE, hidden_size=96)
    assert verdict(tmp_path, A2, scheme="w8a8").starts
    assert_finds(verdict(tmp_path, A2, scheme="w4a8").problems, "must be a multiple of 64")
    write_config(tmp_path, **MIXTURE, hidden_size=80)
    assert_finds(verdict(tmp_path, A2, scheme="w8a8").problems, "must be a multiple of 32")


def test_mistakes_in_the_files(tmp_path):
    tensors = quantise(tmp_path, write_checkpoint(tmp_path, **SMALL), {"": "W8A8"}).tensors
    config, description = tmp_path / "config.json", tmp_path / DESCRIPTION

    def finds(*reasons):
        assert_finds(verdict(tmp_path).problems, *reasons)

    change_json(config, dtype="float16")
    finds("quantised in bfloat16, but is served as float16")
    change_json(config, dtype="bfloat16", quantization_config={"quant_method": "fp8"})
    finds("still has a `quantization_config`")
    change_json(config, quantization_config=json.loads(description.read_text()))
    legacy = description.rename(tmp_path / "quant_model_description_w8a8.json")
    finds()
    change_json(config, quantization_config=...)
    finds("is named quant_model_description_w8a8.json")
    hidden = legacy.rename(tmp_path / "elsewhere.json")
    finds("nothing says how the model was quantised")
    hidden.rename(description)
    change_json(description, **{"model.layers.1.mlp.up_proj.weight": ...})
    scale = "model.layers.0.mlp.down_proj.deq_scale"
    write_tensors(tmp_path, tensors | {scale: np.ones(64, np.int64)}, WEIGHTS)
    finds("no label for model.layers.1.mlp.up_proj.weight", "bfloat16 model needs float32")


def test_the_advice_on_the_fp8_label_works(tmp_path):
    quantise(tmp_path, write_checkpoint(tmp_path, **SMALL), {"": "WFP8AFP8_DYNAMIC"})
    assert "rename it to W8A8FP8_DYNAMIC" in verdict(tmp_path).problems[0].way_out
    description = tmp_path / DESCRIPTION
    description.write_text(description.read_text().replace("WFP8AFP8", "W8A8FP8"))
    assert verdict(tmp_path).starts


def test_block_fp8_depends_on_the_release_and_awq_never_starts(tmp_path):
    floats = write_checkpoint(tmp_path, **SMALL)
    quantise(tmp_path, floats, {"": "block FP8"}, BLOCK_FP8)
    chips = llm.check_model(tmp_path).chips
    assert [name for name, own in chips.items() if own.starts] == [A2, "ascend910_93", A5]
    assert_finds(chips[A5].warnings, "release: vllm-ascend loads block FP8 since late August 2026")
    assert chips[A2].weight_bytes_per_card == sum(tensor.nbytes for tensor in floats.values())
    as_mx = verdict(tmp_path, scheme="mxfp8").weight_bytes_per_card
    assert chips[A5].weight_bytes_per_card == as_mx
    change_json(tmp_path / "config.json", quantization_config={"quant_method": "awq"})
    assert_finds(verdict(tmp_path).problems, "no method for awq")


@pytest.mark.parametrize(
    ("method", "warns"), [("W8A8_DYNAMIC", True), ("W8A16", True), (None, True), ("W8A8", False)]
)
def test_a_bias_that_the_server_would_drop(method, warns, tmp_path):
    floats = write_checkpoint(tmp_path, **SMALL)
    floats["model.layers.0.mlp.down_proj.bias"] = np.ones(64, np.float32)
    quantise(tmp_path, floats, {"mlp": method})
    found = verdict(tmp_path, A2)
    assert found.starts
    assert_finds(found.warnings, *["and drops it"] * warns)


WIDE = {"num_attention_heads": 64, "head_dim": 16, "num_key_value_heads": 4}
WIDE |= {"model_type": "qwen3", "intermediate_size": 2048}
EXPERTS = WIDE | MIXTURE | {"num_experts": 32, "moe_intermediate_size": 2048}


@pytest.mark.parametrize(
    ("changes", "scheme", "good", "bad", "reason"),
    [
        ({"intermediate_size": 128}, "w8a8", 4, 8, "the 4 attention heads"),
        (
            {**WIDE, "num_attention_heads": 12, "num_key_value_heads": 6},
            "bf16",
            2,
            4,
            "6 key-value",
        ),
        ({"intermediate_size": 90}, "bf16", 2, 4, "the MLP's width of 90"),
        ({**WIDE, "num_attention_heads": 128}, "bf16", 64, 128, "padded to 5056"),
        ({}, "w4a4", 4, None, None),
        ({"intermediate_size": 80}, "w4a4", 2, 4, "20 inputs on each card"),
        ({"intermediate_size": 80}, "mxfp8", 1, 2, "needs a multiple of 32"),
        ({**EXPERTS, "moe_intermediate_size": 6}, "bf16", 2, 4, "the experts' width of 6"),
        ({**EXPERTS, "moe_intermediate_size": 192}, "mxfp8", 1, 2, "needs a multiple of 64"),
        (EXPERTS, "bf16", 32, 64, "more than the 32 experts"),
        (EXPERTS, "w4a8", 16, 32, "16 columns of `scale_bias`"),
    ],
)
def test_both_sides_of_each_rule_for_splitting(changes, scheme, good, bad, reason, tmp_path):
    write_config(tmp_path, **changes)
    soc = A2 if scheme == "w4a8" else A5
    assert verdict(tmp_path, soc, scheme=scheme, tp=good).problems == ()
    if bad:
        (problem,) = verdict(tmp_path, soc, scheme=scheme, tp=bad).problems
        assert reason in problem.reason
        assert problem.way_out.endswith(f" {good}.")
        if "--expert-parallel" in problem.way_out:
            assert verdict(tmp_path, soc, scheme=scheme, tp=bad, expert_parallel=True).starts


@pytest.mark.parametrize(("scheme", "multiple"), [("w8a8", 32), ("w4a8", 64)])
def test_experts_in_nz_need_whole_tiles_on_a2(scheme, multiple, tmp_path):
    write_config(tmp_path, **MIXTURE, hidden_size=3 * multiple)
    assert verdict(tmp_path, A2, scheme=scheme).starts
    write_config(tmp_path, **MIXTURE, hidden_size=5 * multiple // 2)
    assert_finds(verdict(tmp_path, A2, scheme=scheme).problems, f"multiple of {multiple}")


def test_the_advice_on_a_bias_that_nz_refuses(tmp_path):
    write_config(tmp_path)
    (problem,) = verdict(tmp_path, scheme="w8a16").problems
    assert "passes the bias in this form" in problem.way_out
    assert verdict(tmp_path, scheme="w8a16", dtype="float16").starts


def test_operators_see_the_split_shapes(tmp_path):
    write_config(tmp_path, intermediate_size=2**16)
    (problem,) = verdict(tmp_path, A2, scheme="w8a16", skip="self_attn,up_proj").problems
    assert "65535" in problem.reason
    assert problem.layers == tuple(f"model.layers.{n}.mlp.down_proj" for n in range(3))
    assert verdict(tmp_path, A2, scheme="w8a16", skip="self_attn,up_proj", tp=2).starts


def test_the_bytes_on_a_card_are_those_of_the_loaded_model(tmp_path):
    floats = write_checkpoint(tmp_path, **MIXTURE | {"vocab_size": 64})
    quantise(tmp_path, floats, {"experts": "W8A8_DYNAMIC"})
    whole = llm.load_model(tmp_path).weight_bytes
    assert verdict(tmp_path).weight_bytes_per_card == whole
    copied = sum(v.nbytes for name, v in floats.items() if "norm" in name or "gate." in name)
    half = verdict(tmp_path, tp=2, expert_parallel=True).weight_bytes_per_card
    assert half == (whole - copied) // 2 + copied
    assert verdict(tmp_path, tp=3).weight_bytes_per_card is None


def test_deepseek_v3_from_its_config_alone(tmp_path):
    write_config(tmp_path, **DEEPSEEK_V3)
    assert verdict(tmp_path, scheme="bf16").weight_bytes_per_card == pytest.approx(2 * 671e9, 1e-3)
    result = llm.check_model(tmp_path, scheme="w8a8", tp=16, expert_parallel=True)
    assert [name for name, own in result.chips.items() if own.starts] == [A2, "ascend910_93"]
    assert result.chips[A2].weight_bytes_per_card == pytest.approx(43e9, 0.02)
    (fused,) = result.chips[A5].problems
    assert "`fusion_ops_gmmswigluquant` to false" in fused.way_out


def test_data_parallel_cards_share_the_experts_and_nothing_else(tmp_path):
    write_config(tmp_path, **DEEPSEEK_V3)
    options = {"scheme": "w8a8", "expert_parallel": True}
    assert verdict(tmp_path, A2, tp=2, dp=128, **options).starts
    (too_narrow,) = verdict(tmp_path, A2, tp=2, dp=128, scheme="w8a8").problems
    assert too_narrow.way_out == "Use --expert-parallel."
    size = verdict(tmp_path, A2, dp=32, **options).weight_bytes_per_card
    assert size == pytest.approx(40e9, 0.02)
    write_config(tmp_path, **EXPERTS)
    assert verdict(tmp_path, scheme="bf16", tp=2, dp=32).starts
    assert_finds(verdict(tmp_path, A2, scheme="w4a8", dp=32).problems, "32 cards do not divide")


@pytest.mark.parametrize(
    ("scheme", "dp", "reason"),
    [
        ("bf16", 32, None),
        ("bf16", 3, "3 cards do not divide the 32 experts"),
        ("bf16", 64, "64 cards do not divide the 32 experts"),
        ("fp8", 2, None),
        ("fp8", 4, "float32 scales"),
        ("fp8", 32, None),
    ],
)
def test_expert_parallelism(scheme, dp, reason, tmp_path):
    write_config(tmp_path, **EXPERTS)
    found = verdict(tmp_path, scheme=scheme, dp=dp, expert_parallel=True).problems
    assert_finds(found, *[reason] if reason else [])
    assert all("no --expert-parallel" in each.way_out or dp == 3 for each in found)


def test_expert_parallelism_needs_experts(tmp_path):
    write_config(tmp_path)
    assert_finds(verdict(tmp_path, scheme="bf16", expert_parallel=True).problems, "no experts")


def test_what_only_ascend310p_does(tmp_path):
    options = {"scheme": "bf16", "dtype": "float16"}
    write_config(tmp_path)
    sizes = [verdict(tmp_path, soc, **options).weight_bytes_per_card for soc in (P310, A2)]
    assert sizes[0] - sizes[1] == 5056 * 64 * 2
    for width, reasons in ((128, ["an empty KV cache"]), (256, [])):
        write_config(
            tmp_path,
            model_type="qwen3",
            head_dim=width,
            use_sliding_window=True,
            max_window_layers=0,
        )
        found = verdict(tmp_path, P310, **options).problems
        assert_finds([each for each in found if "window" in each.reason], *reasons)
    quantise(tmp_path, write_checkpoint(tmp_path, **SMALL), {"": "block FP8"}, BLOCK_FP8)
    assert verdict(tmp_path, P310, dtype="float16").starts


def test_the_weights_must_fit_a_card(tmp_path):
    write_config(tmp_path, **QWEN3_235B)
    (problem,) = verdict(tmp_path, A2, scheme="bf16", tp=8).problems
    assert "59.0 GB on a card, which is more than the 57.6 GB of memory" in problem.reason
    assert problem.way_out.startswith("Use --tp 16 --expert-parallel,")
    roomy = verdict(tmp_path, A2, scheme="bf16", tp=16)
    assert roomy.problems == roomy.warnings == ()
    assert not verdict(tmp_path, "Ascend910B3", scheme="bf16", tp=8).starts
    assert not llm.check_model(tmp_path, soc="910B4", scheme="bf16", tp=16).starts
    gigabytes = roomy.weight_bytes_per_card / 1e9
    assert not verdict(tmp_path, A2, scheme="bf16", tp=16, memory=gigabytes - 0.001).starts
    near = verdict(tmp_path, A2, scheme="bf16", tp=16, memory=gigabytes + 0.001)
    assert near.starts
    assert_finds(near.warnings, "Little is left for the KV cache")


def test_weights_of_an_unknown_layout_count_by_their_files(tmp_path):
    quantise(tmp_path, write_checkpoint(tmp_path, **SMALL), {"o_proj": "W4A4_DYNAMIC"})
    description = tmp_path / DESCRIPTION
    description.write_text(description.read_text().replace("W4A4_", "W4A4_FLATQUANT_"))
    assert verdict(tmp_path).starts
    assert_finds(verdict(tmp_path, memory=1e-5).problems, "of memory")


@pytest.mark.parametrize(("method", "is_cast"), [("W8A8_DYNAMIC", True), ("W8A8", False)])
def test_serving_a_bfloat16_checkpoint_as_float16(method, is_cast, tmp_path):
    quantise(tmp_path, write_checkpoint(tmp_path, **SMALL), {"mlp": method})
    (lacking,) = verdict(tmp_path, P310).problems
    assert ("--dtype float16" in lacking.way_out) == is_cast
    cast = verdict(tmp_path, P310, dtype="half")
    assert cast.starts == is_cast
    assert not any("bfloat16" in problem.way_out for problem in cast.problems)
    assert not verdict(tmp_path, A2, dtype="float16").starts
    change_json(tmp_path / "config.json", dtype="float16")
    assert verdict(tmp_path, A2, dtype="bfloat16").starts


@pytest.mark.parametrize(("key", "most"), [("tp", 4096), ("dp", 4096), ("memory", 10**6)])
def test_limits_on_the_options(key, most, tmp_path):
    write_config(tmp_path)
    assert verdict(tmp_path, scheme="bf16", **{key: most}).starts == (key != "tp")
    for value in (most + 1, 0, True, float("nan")):
        with pytest.raises(ValueError, match=f"`{key}` is {value}, .* {most}"):
            llm.check_model(tmp_path, scheme="bf16", **{key: value})


def test_the_command(tmp_path, capsys):
    def run(options):
        return cli.main(["check-model", str(tmp_path), *options.split()])

    write_config(tmp_path)
    assert run("--scheme mxfp8") == 0
    shown = capsys.readouterr().out
    assert "mlp.down_proj in layers 0-2" in " ".join(shown.split())
    assert "KV cache" in shown
    assert run(f"--scheme mxfp8 --soc {A2} --json") == 1
    (chip,) = json.loads(capsys.readouterr().out)["chips"]
    assert (chip["soc"], chip["starts"], len(chip["problems"][0]["layers"])) == (A2, False, 21)
    assert run(f"--scheme bf16 --soc {P310} --dtype float16 --dp 2 --memory 0.5 --json") == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["dp"], shown["chips"][0]["memory_bytes_per_card"]) == (2, 5e8)
    assert run("--dtype int8") == 2
    assert "`dtype` is 'int8'" in capsys.readouterr().err
    for options, message in [("", "name a scheme"), ("--tp 0", "`tp` is 0"), ("--skip a", "skip")]:
        assert run(options) == 2
        assert message in capsys.readouterr().err
