import json

import numpy as np
import pytest
from comparison.planting import X, swap_nibbles

from jax_ascend.cli import main
from validation import oracle

INPUT = "x.bin:bf16[40,160]"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    y, scales = oracle.dynamic_mx_quant(X)
    for name, array in {"y": y, "s": scales, "y=bad": swap_nibbles(y)}.items():
        np.save(name, array)
    X.tofile("x.bin")
    y.tofile("y.bin")
    for name, size in [("s.bin", 256), ("long.bin", 288)]:
        (tmp_path / name).write_bytes(scales.tobytes().ljust(size, b"\xff"))
    (tmp_path / "dump.json").write_text('{"task": "statistics", "data": {}}')

    def run(options):
        status = main(["compare", "dynamic_mx_quant", INPUT, *options.split()])
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("options", "status", "text"),
    [
        ("--actual y.npy --actual s.npy", 0, "mxscale: float8_e8m0fnu[40,3,2], PASS"),
        ("--actual mxscale=s.npy", 0, "y: not compared"),
        ("--actual mxscale=s.npy --actual y.bin:u8[3200] --edition 1", 0, "edition 1"),
        ("--actual y=bad.npy", 1, "nibbles of each byte swapped"),
        ("--actual y.npy --set round_mode=floor", 1, "as with `round_mode` rint"),
        ("--actual s.npy", 2, "Check the order of the dumps"),
        ("--actual y.npy --actual y=y.npy", 2, "gives `y` twice"),
        ("--actual scale=s.npy", 2, "are y, mxscale"),
        ("--actual y.npy --actual s.npy --actual s.npy", 2, "one file too many"),
        ("--actual y.bin --actual s.bin --exact", 0, "16 bytes of padding"),
        ("--actual y.bin --actual s.bin:u8[256]", 2, "no known layout"),
        ("--actual mxscale=long.bin", 2, "no known layout"),
        ("--actual dump.json", 2, "only statistics"),
        ("--actual missing.npy", 2, "missing.npy"),
        ("--actual y.npy --soc ascend910b", 2, "ascend950"),
    ],
)
def test_exit_status(command, options, status, text):
    got, output = command(options)
    assert got == status
    assert text in output


def test_a_file_from_run_gives_every_result(command, capsys):
    main(["run", "dynamic_mx_quant", INPUT, "--set", "scale_alg=2", "-o", "all.safetensors"])
    capsys.readouterr()
    status, output = command("--actual all.safetensors --json")
    report = json.loads(output)
    assert (status, report["passed"], list(report["results"])) == (1, False, ["y", "mxscale"])
    assert report["explanations"][0]["faults"] == ["scale_alg=2"]
