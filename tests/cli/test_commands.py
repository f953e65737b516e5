import io
import json
import os
import shlex
import signal
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import jax_ascend as ja
from jax_ascend import files
from jax_ascend.cli import demo, main

X = np.linspace(-3, 5, 128).reshape(2, 64).astype(ml_dtypes.bfloat16)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line beside `x.npy`, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


@pytest.mark.parametrize("dtype", ["e1m2", "e5m2"])
def test_results_remember_their_dtype(cli, dtype):
    assert cli(f"run dynamic_mx_quant x.npy --set dst_type={dtype} -o q.safetensors")[0] == 0
    assert cli("run anti_mx_quant q.safetensors:y q.safetensors:mxscale -o r.safetensors")[0] == 0
    expected = ja.anti_mx_quant(*ja.dynamic_mx_quant(X, dst_type=dtype), src_type=dtype)
    assert files.load("r.safetensors:y").storage.tobytes() == np.asarray(expected).tobytes()


def test_a_plain_file_is_judged_like_a_plain_array(cli):
    np.savez("q.npz", y=X.astype(ml_dtypes.float8_e5m2), s=np.zeros((2, 1, 2), np.uint8))
    status, _, errors = cli("run anti_mx_quant q.npz:y q.npz:s")
    assert (status, "Set `src_type`" in errors) == (2, True)


def test_a_saved_tensor_keeps_its_format_but_not_its_chip(cli):
    cli("run format_cast x.npy --soc a2 NZ -o nz.safetensors")
    status, output, errors = cli("run exp nz.safetensors")
    assert (status, output.splitlines()[0]) == (0, "exp on ascend950")
    assert errors == "jax-ascend: warning: exp: `x` is FRACTAL_NZ, but only ND is supported.\n"


@pytest.mark.parametrize(
    ("values", "summary"),
    [
        (np.float64([1e300, np.nan, -np.inf, 2]), "float64[4]  2 to 1e+300, 1 NaN, 1 infinite"),
        (np.int64([2**62 + 1, -1]), f"int64[2]  -1 to {2**62 + 1}"),
        (np.array([True, False]), "bool[2]  0 to 1"),
        (np.complex64([3 + 4j]), "complex64[1]  magnitudes 5 to 5"),
        (np.float32([]), "float32[0]  empty"),
    ],
)
def test_the_summary(cli, values, summary):
    np.save("v.npy", values)
    assert cli("run format_cast v.npy ND") == (0, f"format_cast on ascend950\n  y  {summary}\n", "")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run exp absent.npy", "absent.npy: No such file or directory."),
        ("run exp x.npy:y", "no tensor 'y'. The file holds x."),
        ("run expo x.npy", "must be one of jax_ascend's operators"),
        ("run roll x.npy", "missing a required argument: 'shifts'"),
        ("run exp x.npy x.npy", "too many positional arguments"),
        ("run exp x.npy --set x=x.npy", "multiple values for argument 'x'"),
        ("run exp x.npy --set y=1", "Its arguments are x, out, soc."),
        ("run exp x.npy --set out", "NAME=VALUE"),
        ("run exp x.npy --set soc=a2", "with --soc"),
        ("run roll x.npy --set shifts=1 --set shifts=2", "`shifts` twice"),
        ("run roll x.npy 1.5", "`shifts` is '1.5', but must be 64-bit integers"),
        ("run exp x.npy --soc 311p", "no chip that jax_ascend knows"),
        ("run exp x.npy --soc 310p", "status 161002"),
        ("run exp f32[2]", "has no data"),
        ("run format_cast x.npy ND -o y.npy", "end its name in .safetensors"),
        ("check exp f32", "needs its shape"),
        ("check exp f32[-1]", "integers from 0 up"),
    ],
)
def test_unusable_input_gets_one_line(cli, line, cause):
    status, output, errors = cli(line)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert cause in errors


def test_an_output_never_replaces_an_input(cli):
    os.symlink("x.npy", "link.safetensors")
    status, _, errors = cli("run format_cast --set x=x.npy --set format=ND -o link.safetensors")
    assert (status, "would replace the input x.npy" in errors) == (2, True)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: safetensors.numpy.save_file({"y": np.ones(3)}, path),
        lambda path: files.save(path, {"y": X}),
        lambda path: files.save(path, {"weight": ja.Tensor(X)}),
        lambda path: files.save(path, {"y": ja.Tensor(X), "weight": ja.Tensor(X)}),
        lambda path: path.write_text("a pointer to a large file"),
        lambda path: (files.save(path, {"y": ja.Tensor(X)}), path.chmod(0o444)),
    ],
)
def test_someone_elses_file_is_replaced_only_by_force(cli, make):
    make(path := Path("model.safetensors"))
    before, line = path.read_bytes(), f"run roll x.npy 1 -o {path}"
    status, _, errors = cli(line)
    assert (status, "--force" in errors, path.read_bytes()) == (2, True, before)
    assert cli(f"{line} --force")[0] == 0
    assert np.array_equal(files.load(path), np.roll(X, 1))


def test_an_empty_file_and_any_operators_results_are_replaced(cli):
    Path("y.safetensors").touch()
    np.save("w.npy", X.T)
    product = "grouped_matmul [x.npy,x.npy] [w.npy,w.npy] --set group_type=-1"
    for call in ("dynamic_quant x.npy", product, "roll x.npy 1"):
        assert cli(f"run {call} -o y.safetensors")[0] == 0
    assert files.names("y.safetensors") == ["y"]


@pytest.mark.parametrize("wrap", [np.asarray, ja.Tensor])
def test_scale_words_saved_with_x64_off(cli, wrap):
    codes, scale = np.int8(X * 2), np.float32([0.5, 0.25])
    words = ja.trans_quant_param(scale)
    assert (words.dtype, words.shape) == (np.uint32, (2, 2))
    files.save("in.safetensors", {"a": codes, "b": codes.T, "words": wrap(words), "scale": scale})
    call = "quant_matmul in.safetensors:a in.safetensors:b in.safetensors:words"
    assert cli(f"check {call} --soc a2")[0] == 0
    assert cli(f"run {call} --set output_dtype=f16 -o y.safetensors")[0] == 0
    expected = (codes.astype(int) @ codes.T * scale).astype(np.float16)
    assert np.array_equal(files.load("y.safetensors"), expected)
    assert (
        cli("compare trans_quant_param in.safetensors:scale --actual in.safetensors:words")[0] == 0
    )
    assert ja.compare("trans_quant_param", scale, actual=np.asarray(words).view("i8")[:, 0]).passed
    assert "uint32[2,2]" in cli("run roll in.safetensors:words 1")[1]


def test_a_terminal_that_lacks_a_character_gets_an_escape(cli, monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "latin-1"))
    assert cli("run roll x.npy 1 -o é模型.safetensors")[0] == 0
    assert b"wrote \xe9\\u6a21\\u578b.safetensors" in terminal.buffer.getvalue()


def test_termination_during_a_write_leaves_no_file(cli, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    assert cli("run format_cast x.npy ND -o y.safetensors")[0] == 130
    assert os.listdir() == ["x.npy"]


def test_check_asks_all_five_chips_and_allocates_nothing(cli):
    status, output, _ = cli("check dynamic_quant bf16[16777216,7168] --set dst_type=int4 --json")
    chips = json.loads(output)["chips"]
    assert (status, [chip["verdict"] for chip in chips]) == (0, ["refused"] * 2 + ["accepted"] * 3)
    assert (chips[0]["status"], chips[0]["stage"]) == (161002, "aclnn")
    assert chips[4]["outputs"]["y"] == {
        "dtype": "int4",
        "shape": [16777216, 7168],
        "format": "ND",
        "storage_dtype": "int32",
        "storage_shape": [16777216, 896],
    }
    assert chips[4]["tiling"]["fields"]["coreNum"] == 64


@pytest.mark.parametrize(
    ("call", "status", "start", "detail"),
    [
        ("dynamic_quant bf16[80,64] --soc 910b3", 0, "Ascend910B3: accepted", "40 cores x 2 rows"),
        ("exp bf16[4] --soc 310p", 1, "ascend310p: refused", "`x` has dtype bfloat16"),
        ("format_cast e2m1[4,64] NZ --soc a5", 3, "ascend950: not implemented", "not published"),
    ],
)
def test_check_exits_with_the_named_chips_verdict(cli, call, status, start, detail):
    actual, output, _ = cli(f"check {call}")
    assert (actual, output.splitlines()[0]) == (status, start)
    assert detail in output


def test_check_reads_only_a_files_header(cli):
    with Path("huge.bin").open("wb") as sparse:
        sparse.truncate(2**36)
    assert "y: uint8[68719476736]" in cli("check roll huge.bin:u8[68719476736] 1 --soc a2")[1]


def test_the_demo(cli, monkeypatch):
    monkeypatch.setattr(demo, "_SHAPE", (8, 1024))
    status, output, errors = cli("demo")
    assert (status, errors) == (0, "")
    assert "Stored as a1 43 0d f6" in output
    assert "status 161002" in output
    rows = {line.split()[0]: line for line in output.splitlines() if "%" in line}
    error = {name: float(row.partition("%")[0].split()[-1]) for name, row in rows.items()}
    assert 0 < error["MXFP8"] < error["MXFP4"] < error["INT4"] < 100


@pytest.mark.parametrize(
    "kind", [ValueError, TypeError, NotImplementedError, ModuleNotFoundError, KeyError]
)
@pytest.mark.parametrize("broken", ["cli.check.plan", "files.sources._select"])
def test_a_bug_shows_its_traceback_and_is_no_verdict(cli, monkeypatch, broken, kind):
    def fail(*arguments, **options):
        raise kind("a slip of ours")

    monkeypatch.setattr(f"jax_ascend.{broken}", fail)
    status, output, errors = cli("check exp x.npy --soc ascend950")
    assert (status, output) == (70, "")
    assert errors.startswith("Traceback")
    assert f"\n{kind.__name__}: " in errors
