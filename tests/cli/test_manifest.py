"""`compare FOLDER`, for a folder from `golden`."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from jax_ascend.cli import main

LINE = "golden dynamic_quant f16[4,64] -o case"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(shlex.split(line)), "".join(capsys.readouterr()))


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("dynamic_quant f16[4,64] --set dst_type=int4 --soc Ascend910B3", "y"),
        ("aclnnAscendQuantV3 f32[4,8] f32[8] None int8", "y"),
        ("addcdiv f16[4] f16[4] f16[4] --set value=2049 --set out=f32[4]", "y"),
        ("roll i8[3,4] [1,-2] [0,1]", "y"),
        ("anti_mx_quant e2m1[4,64] e8m0[4,1,2]", "y"),
        ("format_cast i8[17,40]@NZ ND --soc A2", "y"),
        ("grouped_matmul [f16[2,16],f16[3,16]] [f16[16,16],f16[16,16]] --set group_type=-1", "y1"),
    ],
)
def test_the_folder_gives_the_whole_call(cli, call, result):
    folder = "a case, [1]:x"
    assert cli(f"golden {call} -o '{folder}'")[0] == 0
    dump = bytearray(Path(folder, f"out_{result}.bin").read_bytes())
    for status in (0, 1):
        Path("dump.bin").write_bytes(dump)
        assert cli(f"compare '{folder}' --actual {result}=dump.bin --exact")[0] == status
        if "int4" not in call:  # Once is enough, since a difference starts a search.
            break
        dump[0] ^= 1


def test_an_input_from_run_keeps_its_label(cli):
    np.save("x.npy", np.ones((2, 64), np.float16))
    assert cli("run dynamic_mx_quant x.npy --set dst_type=e1m2 -o q.safetensors")[0] == 0
    assert cli("golden anti_mx_quant q.safetensors:y q.safetensors:mxscale -o case")[0] == 0
    assert cli("compare case --actual case/out_y.bin --exact")[0] == 0


def test_a_folder_may_have_its_operators_name_and_another_chip(cli):
    cli("golden dynamic_quant f16[4,64] --soc A2 -o dynamic_quant")
    dump = "--actual dynamic_quant/out_y.bin"
    assert "on ascend910b:" in cli(f"compare dynamic_quant {dump}")[1]
    assert "on Ascend910B4:" in cli(f"compare dynamic_quant {dump} --soc 910b4")[1]
    spelled = f"compare dynamic_quant dynamic_quant/in_input.bin:f16[4,64] {dump} --soc A3"
    assert "on ascend910_93:" in cli(spelled)[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2, but this release reads only version 1. Upgrade"),
        ({"format": "other"}, "did not write it"),
        ({"arguments": [1]}, "damaged"),
        ({"arguments": {"inputs": "1"}}, "damaged"),
        ({"arguments": {"input": {"file": "../x.bin", "type": "f16[1,1]"}}}, "beside it"),
        ({"arguments": {"input": {"file": "in_input.bin", "type": "f16[5,64]"}}}, "cut short"),
        ({"op": "nothing"}, "must be one of"),
    ],
)
def test_a_manifest_that_cannot_be_used(cli, change, message):
    cli(LINE)
    path = Path("case/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    status, output = cli("compare case --actual case/out_y.bin")
    assert (status, message in output, "manifest.json" in output) == (2, True, True)


def test_a_folder_takes_no_arguments_and_needs_its_manifest(cli):
    cli(LINE)
    assert "gives the whole call" in cli("compare case --set dst_type=int4 --actual y.bin")[1]
    Path("case/manifest.json").unlink()
    assert "Name a folder from `jax-ascend golden`" in cli("compare case --actual y.bin")[1]


def test_another_programs_manifest_is_never_replaced(cli):
    Path("case").mkdir()
    Path("case/manifest.json").write_text("{}")
    assert cli(f"{LINE} --force")[0] == 2
    assert Path("case/manifest.json").read_text() == "{}"
