"""One declaration is all that an operator needs to work everywhere."""

import jax
import numpy as np
import pytest
from calling.toy import declare
from support import finish, start_python

import jax_ascend as ja
from jax_ascend import files
from jax_ascend.calling import OPERATORS
from jax_ascend.cli import main

ONE, TWO, FIVE = (np.full((2, 3), value, np.int32) for value in (1, 2, 5))


@pytest.fixture
def toy():
    yield declare()
    del OPERATORS["subtract_each"]


def corners(results):
    return jax.tree.map(lambda array: int(array[0, 0]), results)


def test_bare_and_under_jit(toy):
    assert corners(toy([ONE, TWO], FIVE)) == ([4, 3], 3)
    assert corners(jax.jit(toy)(start=FIVE, terms=(TWO,))) == ([3], 3)
    steps, _ = toy([ONE, ja.Tensor(TWO.T.copy(), soc="A2").T], FIVE, times=2)
    assert [(step.soc, int(step.dense()[0, 0])) for step in steps] == [
        ("ascend910b", 3),
        ("ascend910b", 1),
    ]


def test_errors_name_the_item(toy):
    with pytest.raises(ja.AclnnError, match=r"`terms\[1\]` has shape \[1, 3\]"):
        toy([ONE, TWO[:1]], FIVE)
    toy([ONE, TWO], FIVE)
    with pytest.raises(TypeError, match=r"`terms` must be a list .* of type ndarray"):
        toy(np.stack([ONE, TWO]), FIVE)
    with pytest.raises(TypeError, match="but is a list of ndarray and int"):
        toy([ONE, 2], FIVE)


def test_plan(toy):
    shape = jax.ShapeDtypeStruct((2, 3), np.int32)
    plan = ja.plan("aclnnSubtractEach", [shape, shape], FIVE)
    assert plan.outputs == ([shape, shape], shape)
    assert "steps1: int32[2,3]" in repr(plan)
    assert corners(plan([ONE, TWO])) == ([4, 3], 3)


def test_compare(toy):
    assert ja.compare(toy, [ONE, TWO], FIVE, actual=toy([ONE, TWO], FIVE)).identical
    report = ja.compare(toy, [ONE, TWO], FIVE, actual={"steps": [FIVE - ONE, FIVE]})
    assert {name: result.passed for name, result in report.results.items()} == {
        "steps0": True,
        "steps1": False,
    }


def test_the_commands(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", one=ONE, five=FIVE)
    TWO.tofile("two.bin")
    call = ["subtract_each", "[in.npz:one, two.bin:i32[2,3]]", "in.npz:five"]
    assert main(["run", *call, "-o", "out.safetensors"]) == 0
    assert files.load("out.safetensors:steps1").storage.tolist() == (FIVE - TWO).tolist()
    assert main(["compare", *call, "--actual", "out.safetensors"]) == 0
    assert main(["compare", *call, "--actual", "out.safetensors", "--set", "times=2"]) == 1
    assert main(["golden", "subtract_each", "[i32[4],i32[4]]", "i32[4]", "-o", "."]) == 0
    start, term, last = (
        np.fromfile(f"{n}.bin", "i4") for n in ("in_start", "in_terms1", "out_last")
    )
    assert last.tolist() == (start - term).tolist()


def test_the_stand_in():
    pytest.importorskip("torch")
    script = """
import jax_ascend, calling.toy
calling.toy.declare()
jax_ascend.torch_npu.install()
import torch, torch_npu
one, two, five = (torch.tensor([n], dtype=torch.int32).npu() for n in (1, 2, 5))
steps, last = torch_npu.npu_subtract_each([one, two], five)
print([step.item() for step in steps], last.item(), last.device)
"""
    assert finish(start_python("-c", script)).splitlines()[-1] == "[4, 3] 3 npu:0"
