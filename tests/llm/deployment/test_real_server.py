"""`check_model` with the real server as its judge. Only the trials themselves need vLLM."""

import importlib.util
import json

import pytest
from quantising_tool import BLOCK_FP8, DESCRIPTION, WEIGHTS, quantise
from tiny_checkpoints import change_json, write_checkpoint, write_config, write_tensors

from jax_ascend import cli, llm
from jax_ascend.llm.deployment import trials
from jax_ascend.llm.deployment.parallelism import Split
from jax_ascend.llm.deployment.trials import Labelling, Outcome, Stage

A2, A3, A5, P310 = "ascend910b", "ascend910_93", "ascend950", "ascend310p"
MIXTRAL = {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"]}
SIZED = {"weight_bytes": 30 * 10**9, "cache_bytes": 26 * 10**9, "cache_tokens": 1234567}
REFUSAL = llm.Problem(
    "quant_matmul: `x2` is too wide.", "Use another label.", ("model.layers.0.up",)
)
GAP = llm.Problem("npu_new is not implemented.", "Try the model on a card.")


class Server:
    """Answers in the trials' place, and keeps what they were given."""

    def __init__(self):
        self.outcomes, self.trials, self.files = {}, [], {}

    def run(self, wanted):
        self.trials = wanted
        self.files = {path.name: path.read_bytes() for path in wanted[0].folder.iterdir()}
        return [self.outcomes.get(each.soc, Outcome(Stage.DECODE, **SIZED)) for each in wanted]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(trials, "run", (made := Server()).run)
    return made


@pytest.mark.parametrize(
    ("changes", "asked", "is_used"),
    [
        ({}, False, False),
        ({}, True, True),
        (MIXTRAL, False, True),
        ({"rope_scaling": {"type": "longrope", "factor": 4}}, False, True),
        ({"model_type": "qwen3", "num_attention_heads": 3, "num_key_value_heads": 1}, False, False),
    ],
)
def test_who_judges(changes, asked, is_used, server, tmp_path):
    write_config(tmp_path, **changes)
    result = llm.check_model(tmp_path, soc=A2, scheme="bf16", server=asked)
    assert result.server == bool(server.trials) == is_used
    assert result.chips[A2].reached == ("decode" if is_used else None)


def test_the_report(server, tmp_path, capsys):
    write_config(tmp_path, **MIXTRAL)
    server.outcomes = {
        P310: Outcome(Stage.CONFIGURATION, refusal=REFUSAL),
        A2: Outcome(Stage.CACHE_SIZING, gap=GAP, unchecked=("rope", "gate"), **SIZED),
    }
    assert cli.main(["check-model", str(tmp_path)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {
        "ascend310p no 1 unknown unknown configuration",
        "ascend910 no 1 unknown unknown nothing",
        "ascend910b so far 0 30.0 GB 1,234,567 cache sizing",
        "ascend950 yes 0 30.0 GB 1,234,567 decode",
        "Layers: up in layer 0",
        "This was not checked: npu_new is not implemented.",
        "on ascend310p, the rest of the loading, and all that follows",
        "on ascend910b, the kernels that were skipped: gate, rope",
        "the stored tensors' names and shapes, since no weight file was read",
    } <= set(lines)
    assert [trial.soc for trial in server.trials] == [P310, A2, A3, A5]
    assert cli.main(["check-model", str(tmp_path), "--soc", P310]) == 1
    capsys.readouterr()
    assert cli.main(["check-model", str(tmp_path), "--soc", A2, "--json"]) == 0
    (chip,) = json.loads(capsys.readouterr().out)["chips"]
    assert (chip["starts"], chip["reached"], chip["cache_tokens"]) == (
        True,
        "cache sizing",
        1234567,
    )


@pytest.mark.parametrize(
    ("found", "problem", "warning"),
    [
        ({"cache_bytes": 10**6, "cache_tokens": 1}, None, None),
        ({"cache_bytes": -1, "cache_tokens": 0}, "leaves nothing of its 31.0 GB", None),
        ({"weight_bytes": 32 * 10**9, "gap": GAP}, "take 32.0 GB", "not checked"),
        ({"cache_tokens": 9, "context": 4096, "holds_context": False}, None, "4,096 tokens"),
    ],
)
def test_memory(found, problem, warning, server, tmp_path):
    write_config(tmp_path, **MIXTRAL)
    server.outcomes[A2] = Outcome(Stage.LOADING, **{"weight_bytes": 30 * 10**9} | found)
    verdict = llm.check_model(tmp_path, soc=A2, memory=31).chips[A2]
    assert server.trials[0].memory == verdict.memory_bytes_per_card == 31 * 10**9
    for listed, words in ((verdict.problems, problem), (verdict.warnings, warning)):
        assert [words in each.reason for each in listed] == [True] * bool(words)


def test_the_server_gets_headers_and_json_but_no_code_and_no_weights(server, tmp_path):
    tensors = quantise(tmp_path, write_checkpoint(tmp_path), {"mlp": "W8A8_MXFP8"}).tensors
    write_tensors(tmp_path, tensors, "consolidated.safetensors")
    for name in ("modeling.py", "pytorch_model.bin", "tokenizer_config.json"):
        (tmp_path / name).write_text("{}")
    result = llm.check_model(tmp_path, soc=A5, server=True, tp=2, dp=3, dtype="half")
    assert server.files.keys() == {"config.json", DESCRIPTION, WEIGHTS}
    header = json.loads(server.files[WEIGHTS][8:])
    assert header.keys() == tensors.keys()
    assert header["model.layers.0.mlp.up_proj.weight"] == {"dtype": "F8_E4M3", "shape": [96, 64]}
    (trial,) = server.trials
    assert (trial.split, trial.dtype, trial.labelling) == (Split(2, False, 3), "float16", None)
    assert not trial.folder.exists()
    assert not any("stored tensors" in line for line in result.not_checked)
    for path in tmp_path.glob("*.safetensors"):
        path.unlink()
    llm.check_model(tmp_path, soc=A5, server=True)
    assert server.files.keys() == {"config.json", DESCRIPTION}


@pytest.mark.parametrize(
    ("scheme", "labelling", "group_size"),
    [
        ("bf16", None, None),
        ("w4a8", Labelling("W4A8_DYNAMIC", "W8A8_DYNAMIC", ("a", "b")), 0),
        ("mxfp8", Labelling("W8A8_MXFP8", "W8A8_MXFP8", ("a", "b")), 32),
    ],
)
def test_a_scheme_replaces_how_the_model_is_stored(scheme, labelling, group_size, server, tmp_path):
    write_checkpoint(tmp_path, quantization_config=BLOCK_FP8)
    llm.check_model(tmp_path, soc=A5, server=True, scheme=scheme, skip="a,b")
    assert server.trials[0].labelling == labelling
    assert "quantization_config" not in json.loads(server.files.pop("config.json"))
    assert json.loads(server.files.pop(DESCRIPTION, "{}")).get("group_size") == group_size
    assert not server.files


def test_input_that_cannot_be_used(server, tmp_path):
    write_config(tmp_path, **MIXTRAL)
    server.outcomes[A2] = Outcome(Stage.DECODE, unused_patterns=("dwon",))
    with pytest.raises(ValueError, match="'dwon' matches no linear layer"):
        llm.check_model(tmp_path, soc=A2, scheme="w8a8", skip="dwon")
    server.outcomes[A2] = Outcome(refusal=REFUSAL, needs_own_code=True)
    with pytest.raises(NotImplementedError, match="no such code is run here"):
        llm.check_model(tmp_path, soc=A2)
    with pytest.raises(ValueError, match="scales are in blocks"):
        llm.check_model(tmp_path, scheme=llm.Scheme("own", "e4m3", "e4m3", block_size=128))
    change_json(tmp_path / "config.json", text_config={"num_hidden_layers": 1024})
    assert llm.check_model(tmp_path, soc=A5).starts
    change_json(tmp_path / "config.json", text_config={"num_hidden_layers": 1025})
    with pytest.raises(ValueError, match="at most 1024"):
        llm.check_model(tmp_path, soc=A5)


@pytest.mark.skipif(importlib.util.find_spec("vllm") is not None, reason="vLLM is installed")
def test_without_vllm_the_message_names_the_command_that_sets_it_up(tmp_path, capsys, monkeypatch):
    write_config(tmp_path, **MIXTRAL)
    (tmp_path / "jax.py").write_text("raise SystemExit('Code from the repository ran.')")
    monkeypatch.chdir(tmp_path)
    assert cli.main(["check-model", "."]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "MixtralForCausalLM" in line
    assert "`make vllm`" in line
