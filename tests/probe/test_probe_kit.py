"""What a kit holds, against the manual, the support table and the catalogue."""

import ast
import functools
import re
import sys

import jax
import numpy as np
import pytest
from support import ROOT

from jax_ascend.calling import OPERATORS
from jax_ascend.calling.call import Call
from jax_ascend.cli import main
from jax_ascend.core.soc import resolve_soc
from jax_ascend.probe import kit
from jax_ascend.probe.choices import BY_ROW, CHOICES
from jax_ascend.probe.selection import CATALOGUED, accepted, select
from jax_ascend.probe.trials import Purpose, Trial
from validation.catalogue import export

CHIPS = ("ascend310p", "ascend910", "A2", "ascend950")
SECTION = re.compile(r"^## (?:Choices.*|Where a chip defines nothing)\n((?:(?!## ).*\n)*)", re.M)


@functools.cache
def trials_for(chip):
    with jax.enable_x64(True):
        return select(resolve_soc(chip), OPERATORS)


def sections():
    pages = {path.name: path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md")}
    return {name: "".join(SECTION.findall(text)) for name, text in pages.items()}


def test_the_manual_and_the_probe_have_the_same_choices():
    pages = sections()
    assert len(BY_ROW) == len(CHOICES)
    assert not [c.row for c in CHOICES if pages[c.page].count(c.row) != 1]
    for page, text in pages.items():
        for row in re.findall(r"^\|(?! ---).*\n(?!\| ---)", text, re.M):
            own = [choice for choice in CHOICES if choice.page == page and choice.row in row]
            assert len(own) == 1, f"Give this row of {page} a Choice in probe/choices: {row}"


def test_every_call_of_a_choice_is_in_some_kit():
    def is_taken(choice, op, arguments, chip):
        soc, trial = resolve_soc(chip), Trial.spelled(op, Purpose.CHOICE, choice.row, arguments)
        is_there = (op, choice.row) in {(each.op, each.label) for each in trials_for(chip)}
        return is_there and bool(accepted(soc, trial)) != choice.refuses

    with jax.enable_x64(True):
        for choice in CHOICES:
            for op, arguments in choice.calls:
                assert any(is_taken(choice, op, arguments, chip) for chip in CHIPS), choice.row


def test_the_catalogued_calls_are_current():
    if export.current_text() != CATALOGUED.read_text("utf-8"):
        pytest.fail("Run `python -m validation.catalogue.export`.")


@pytest.mark.parametrize("chip", CHIPS)
def test_a_kit_has_every_operator_of_its_chip_in_little_room(chip, tmp_path):
    supported, op = set(), None
    for name, chips in re.findall(
        r"^\| (?:`(\w+)`.*?)? \| (.*?) \|", (ROOT / "docs/operators.md").read_text("utf-8"), re.M
    ):
        op = name or op
        supported |= {op} if chip in chips.split(", ") else set()
    assert len(supported) > 10
    assert supported <= {each.op for each in trials_for(chip) if each.purpose == Purpose.VALUES}
    assert kit.write(tmp_path, resolve_soc(chip), trials_for(chip)) < 10e6  # The results need half.


def test_a_limit_has_both_sides():
    soc, sides = resolve_soc("A2"), {}
    with jax.enable_x64(True):
        for trial in trials_for("A2"):
            if trial.op == "dynamic_quant" and "i32[1024] or" in trial.label.replace("int", "i"):
                sides[len(trial.arguments["group_index"])] = isinstance(trial.checked(soc), Call)
    assert sides == {1024: True, 1025: False}


def test_special_values_and_ties_are_there():
    label = "main, special values"
    (trial,) = (t for t in trials_for("A2") if (t.op, t.label) == ("dynamic_quant", label))
    x = trial.arguments["input"].astype(np.float32)
    assert (np.isnan(x).any(), np.isinf(x).any(), (x[1] == 0).all()) == (True, True, True)
    assert (x[0].max(), (x[0] % 1 == 0.5).mean() > 0.9) == (127, True)


def test_the_script_suits_python_3_9_and_imports_nothing_that_reaches_out():
    source = (ROOT / "jax_ascend/probe/run.py").read_text()
    nodes = list(ast.walk(ast.parse(source, feature_version=(3, 9))))
    imported = {
        alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
    }
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert imported - sys.stdlib_module_names == {"torch", "torch_npu"}
    assert not imported & {"socket", "urllib", "http", "subprocess", "pickle"}
    assert len(source.splitlines()) < 150


def test_a_kit_is_seeded_and_replaces_nothing(tmp_path, capsys):
    def write(folder, only="aclnnExp"):
        return main(["probe", "write", str(tmp_path / folder), "--soc", "A2", "--only", only])

    assert (write("a"), write("b"), write("a"), write("c", "dynamic_mx_quant")) == (0, 0, 2, 2)
    for name in ("kit.json", "inputs.bin"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    errors = capsys.readouterr().err
    assert ("already holds run.py" in errors, "does not have" in errors) == (True, True)
