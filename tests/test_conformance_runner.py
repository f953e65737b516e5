"""The case runner must be able to fail: each test breaks one thing in a folder it writes."""

import dataclasses
import json
import types

import jax
import ml_dtypes
import numpy as np
import pytest

from validation import conformance
from validation.harness import runner
from validation.harness.matching import mismatch

X = np.float32([1, 2, 3, 4])
ROLLED = np.float32([4, 1, 2, 3])
INF, NAN = np.inf, np.nan


def nudged(values, ulps):
    return (values.view(np.int32) + np.int32(ulps)).view(np.float32)


def write_roll_case(folder, want=ROLLED, rule="bits", *, view=None, with_data=True, **overrides):
    x = {"dtype": "float32", "shape": [4], **(view or {})}
    y = {"dtype": want.dtype.name, "shape": list(want.shape)}
    if with_data:
        x["data"] = "x"
        y |= {"data": "y", "match": rule}
        np.savez(folder / "roll.npz", x=X.view("u4"), y=want.view(f"u{want.itemsize}"))
    case = {"id": "by-one", "soc": "ascend950", "args": [x, 1], "kwargs": {}, "outputs": [y]}
    (folder / "roll.json").write_text(json.dumps({"op": "roll", "cases": [case | overrides]}))


@pytest.fixture
def run(tmp_path, capsys):
    def run_folder(*options):
        exit_code = conformance.main([str(tmp_path), *options])
        return exit_code, capsys.readouterr().out

    return run_folder


@pytest.fixture
def package(monkeypatch):
    """A stand-in for jax_ascend, so that these tests judge the runner alone."""

    class AclnnError(ValueError):
        status = 161002

    def roll(x, shifts, *, soc):
        if soc == "ascend910":
            raise AclnnError("not on this chip")
        if soc == "ascend310p":
            raise NotImplementedError("not yet")
        stand_in.calls.append((isinstance(x, jax.core.Tracer), jax.config.jax_enable_x64))
        return jax.numpy.roll(x, shifts)

    def plan(op, x, *args, **kwargs):
        return types.SimpleNamespace(outputs=jax.eval_shape(lambda x: op(x, *args, **kwargs), x))

    stand_in = types.SimpleNamespace(
        AclnnError=AclnnError, Tensor=type("Tensor", (), {}), roll=roll, plan=plan, calls=[]
    )
    monkeypatch.setattr(runner, "ja", stand_in)
    return stand_in


@pytest.mark.parametrize(
    ("rule", "near", "far"),
    [
        ("bits", ROLLED, nudged(ROLLED, [0, 0, 0, 1])),
        ({"ulp": 2}, nudged(ROLLED, -2), nudged(ROLLED, [0, 3, 0, 0])),
        ({"rtol": 0.01, "atol": 0}, ROLLED * 1.005, ROLLED * 1.02),
        ({"rtol": 0, "atol": 0.5}, ROLLED + 0.5, ROLLED + 0.75),
        ({"codes": 0.25, "as": "float32"}, nudged(ROLLED, [1, 0, 0, 0]), nudged(ROLLED, 1)),
        ({"codes": 1, "as": "float32"}, nudged(ROLLED, 1), nudged(ROLLED, [2, 0, 0, 0])),
    ],
)
def test_each_rule_passes_inside_its_limit_and_fails_outside(tmp_path, run, rule, near, far):
    write_roll_case(tmp_path, near, rule)
    exit_code, report = run("--mode", "oracle")
    assert (exit_code, report.splitlines()[-1]) == (0, "1 passed, 0 failed")
    write_roll_case(tmp_path, far, rule)
    exit_code, report = run("--mode", "oracle")
    assert (exit_code, report.splitlines()[-1]) == (1, "0 passed, 1 failed")
    assert "FAILED roll/by-one [ascend950, oracle]: output 0" in report


@pytest.mark.parametrize(
    "rule", ["bits", {"ulp": 4}, {"rtol": 1, "atol": 1}, {"codes": 1, "as": "bfloat16"}]
)
def test_nan_and_infinity_match_only_their_like(rule):
    def matches(got, want):
        got, want = np.array([[got], [want]], ml_dtypes.bfloat16)
        return mismatch(got, want, rule) is None

    largest = float(ml_dtypes.finfo(ml_dtypes.bfloat16).max)
    assert matches(NAN, -NAN)
    assert matches(INF, INF)
    for a, b in [(NAN, 1), (NAN, INF), (INF, -INF), (INF, largest)]:
        assert not matches(a, b)
        assert not matches(b, a)


def test_only_the_bit_rule_tells_zeros_apart():
    assert mismatch(np.float32(0), np.float32(-0.0), "bits") is not None
    assert mismatch(np.float32(0), np.float32(-0.0), {"ulp": 0}) is None


def test_ulps_are_counted_across_zero_without_overflow():
    assert mismatch([5e-324], [-5e-324], {"ulp": 2}) is None
    assert mismatch([1e308], [-1e308], {"ulp": 2}) is not None


@pytest.mark.parametrize(
    ("name", "dtype", "want", "neighbour", "stranger"),
    [
        ("int8", np.int8, 127, 126, -128),
        ("int4", np.int32, 0x70, 0x7F, 0x80),
        ("hifloat8", np.uint8, 0x08, 0x1F, 0x07),
        ("float4_e2m1fn", np.uint8, 0x07, 0x96, 0x08),
    ],
)
def test_a_code_step_is_measured_on_the_number_line(name, dtype, want, neighbour, stranger):
    rule = {"codes": 1, "as": name}
    assert mismatch(dtype([neighbour]), dtype([want]), rule) is None
    assert "more than one" in mismatch(dtype([stranger]), dtype([want]), rule)


def test_an_unknown_rule_is_an_error():
    with pytest.raises(ValueError, match="Unknown match rule"):
        mismatch(X, X, "close")


@pytest.mark.parametrize("with_data", [True, False])
@pytest.mark.parametrize(
    ("want", "overrides", "reason"),
    [
        (ROLLED.reshape(1, 4), {}, "shape is (4,), expected (1, 4)"),
        (ROLLED.view(np.int32), {}, "dtype is float32, expected int32"),
        (ROLLED, {"outputs": [None, None]}, "1 outputs, expected 2"),
    ],
)
@pytest.mark.usefixtures("package")
def test_a_wrong_description_fails_in_every_mode(tmp_path, run, want, overrides, reason, with_data):
    write_roll_case(tmp_path, want, with_data=with_data, **overrides)
    exit_code, report = run("--mode", "bare,jit,oracle")
    assert exit_code == 1
    assert report.count(reason) == 3


@pytest.mark.parametrize(
    ("soc", "status", "reason"),
    [
        ("ascend910", 161002, None),
        ("ascend910", 161001, "status is 161002, expected 161001"),
        ("ascend910", 0, "status is 161002, expected 0"),
        ("ascend950", 161002, "status is 0, expected 161002"),
        ("ascend310p", 161002, "raised NotImplementedError"),
        ("ascend310p", 0, "raised NotImplementedError"),
    ],
)
@pytest.mark.usefixtures("package")
def test_the_status_must_be_the_expected_one(tmp_path, run, soc, status, reason):
    write_roll_case(tmp_path, with_data=False, soc=soc, status=status)
    exit_code, report = run()
    assert exit_code == (0 if reason is None else 1)
    assert report.count(reason or "FAILED") == (0 if reason is None else 2)


def test_jit_mode_traces_and_x64_is_on_only_meanwhile(tmp_path, run, package):
    was_on = jax.config.jax_enable_x64
    write_roll_case(tmp_path)
    assert run()[0] == 0
    assert package.calls == [(False, True), (True, True)]
    assert jax.config.jax_enable_x64 == was_on


def test_a_refusal_is_checked_without_computing(tmp_path, run, package, monkeypatch):
    monkeypatch.setattr(jax, "jit", None)
    write_roll_case(tmp_path, status=161002)
    assert run()[1].count("status is 0, expected 161002") == 2
    assert package.calls == [(True, True), (True, True)]


@pytest.mark.parametrize(("rows", "exit_code"), [(0, 0), (3, 0), (4, 1)])
def test_only_the_defined_rows_are_compared(tmp_path, run, rows, exit_code):
    y = {"dtype": "float32", "shape": [4], "data": "y", "match": "bits", "rows": rows}
    write_roll_case(tmp_path, np.float32([4, 1, 2, 9]), outputs=[y])
    assert run("--mode", "oracle")[0] == exit_code


def test_lists_go_in_and_out(tmp_path, run, package):
    def roll(tensors, *, soc):
        package.calls.append([isinstance(x, jax.core.Tracer) for x in tensors])
        return tensors[::-1]

    package.roll = roll
    x, y = ({"dtype": "float32", "shape": [4], "data": name} for name in "xy")
    write_roll_case(tmp_path, args=[[x, y]], outputs=[y, x])
    assert run()[0] == 0
    assert package.calls == [[False, False], [True, True]]
    write_roll_case(tmp_path, args=[[x, y]], outputs=[y, y])
    assert run()[1].count("output 1: 4 of 4 elements differ") == 2


def test_an_operator_may_have_a_second_file(tmp_path, run):
    write_roll_case(tmp_path, with_data=False)
    (tmp_path / "roll_more.json").write_text((tmp_path / "roll.json").read_text())
    assert run("--mode", "oracle", "--op", "roll")[1].endswith("2 passed, 0 failed\n")


@pytest.mark.parametrize("mode", runner.MODES)
def test_an_absent_operator_is_named_and_does_not_fail(tmp_path, run, package, mode):
    del package.roll
    write_roll_case(tmp_path)
    exit_code, report = run("--mode", mode)
    assert exit_code == 0
    assert report.endswith("1 absent, since jax_ascend has no roll\n0 passed, 0 failed\n")


def test_an_operator_that_only_the_oracle_lacks_fails(tmp_path, run, monkeypatch):
    monkeypatch.setattr(runner.oracle, "_functions_of_families", list)
    write_roll_case(tmp_path)
    exit_code, report = run("--mode", "oracle")
    assert exit_code == 1
    assert report.endswith("0 passed, 1 failed\n")


def test_a_missing_folder_is_named(tmp_path, capsys):
    assert conformance.main([str(tmp_path / "cases")]) == 1
    assert f"There is no folder {tmp_path / 'cases'}" in capsys.readouterr().err


def test_a_view_is_gathered_for_the_oracle(tmp_path, run):
    view = {"shape": [2], "strides": [-2], "offset": 3, "storage_shape": [2, 2]}
    write_roll_case(tmp_path, np.float32([2, 4]), view=view)
    assert run("--mode", "oracle")[0] == 0


def test_running_nothing_is_a_failure(tmp_path, run):
    assert run("--mode", "oracle")[0] == 1
    write_roll_case(tmp_path)
    assert run("--mode", "oracle", "--op", "roll")[0] == 0
    assert run("--mode", "oracle", "--op", "roll", "rol")[0] == 1
    write_roll_case(tmp_path, status=161002)
    assert run("--mode", "oracle")[0] == 1


def test_tiling_fields_are_compared_for_the_plan_and_each_core(tmp_path, run, monkeypatch):
    def with_fields(**fields):
        return types.SimpleNamespace(vendor_fields=lambda: fields)

    def tile_dynamic_quant(soc, shape):
        tiling = with_fields(coreNum=soc.vector_cores, rowLen=shape[-1])
        tiling.core = lambda block: with_fields(loopCnt=block)
        return tiling

    soc = dataclasses.make_dataclass("Soc", ["vector_cores"])(64)
    monkeypatch.setattr(runner, "resolve_soc", lambda _: soc)
    monkeypatch.setattr(runner, "tile_dynamic_quant", tile_dynamic_quant)

    good = {
        "id": "good",
        "soc": "ascend950",
        "platform": {"vector_cores": 40},
        "input": {"shape": [2, 8]},
        "expect": {"coreNum": 40},
        "per_core": [{"core": 3, "loopCnt": 3}],
    }
    bad = good | {"id": "bad", "expect": {"rowLen": 9}, "per_core": [{"core": 3, "outLen": 1}]}
    (tmp_path / "tiling").mkdir()
    (tmp_path / "tiling" / "dynamic_quant.json").write_text(json.dumps({"cases": [good, bad]}))
    exit_code, report = run()
    assert (exit_code, report.splitlines()[-1]) == (1, "1 passed, 1 failed")
    assert "rowLen is 8, expected 9; core 3: outLen is missing, expected 1" in report
