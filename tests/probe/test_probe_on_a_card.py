"""The three steps, with the stand-in as a faithful card and as several flawed ones."""

import base64
import json
import shutil
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from jax_ascend.cli import main

pytest.importorskip("torch")

CHIP, QUANTISER = "Ascend910B3", "dynamic_quant_asymmetric"
FLAWS = ("faithful", "ulp", "other_chip", "missing", "refusing", "interrupted", "crash")


def on_the_card(soc, **kits):
    runs = [f"{flaw}={folder}" for flaw, folder in kits.items()]
    command = [sys.executable, str(Path(__file__).with_name("card.py")), soc, *runs]
    return subprocess.run(command, capture_output=True, text=True, cwd=next(iter(kits.values())))


@pytest.fixture(scope="module")
def kits(tmp_path_factory):
    root = tmp_path_factory.mktemp("kits")
    assert main(["probe", "write", f"{root}/new", "--soc", CHIP, "--only", f"{QUANTISER},exp"]) == 0
    first = on_the_card(
        CHIP, **{flaw: shutil.copytree(root / "new", root / flaw) for flaw in FLAWS}
    )
    assert first.returncode == -signal.SIGABRT, first.stderr
    assert "interrupted gives 130" in first.stdout
    shutil.copytree(root / "crash", root / "cut short")
    second = on_the_card(CHIP, crash=root / "crash", faithful=root / "interrupted")
    assert second.returncode == 0, second.stderr
    return root


@pytest.fixture
def report(capsys):
    def run(folder, *options):
        capsys.readouterr()
        return main(["probe", "report", str(folder), *options]), "".join(capsys.readouterr())

    return run


@pytest.fixture
def edited(kits, tmp_path):
    """A copy of the faithful kit, with the first `old` in one file replaced."""

    def edit(file, old, new):
        path = shutil.copytree(kits / "faithful", tmp_path / "kit") / file
        assert old.encode() in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(old.encode(), new.encode(), 1))
        return path.parent

    return edit


def counts(text, op):
    """Identical, within a freedom, taken or refused alike, differed, and with no result."""
    (row,) = [line for line in text.splitlines() if line.startswith(f"| `{op}` |")]
    return [int(cell.strip() or 0) for cell in row.split("|")[2:-1]]


def test_a_faithful_card_agrees_but_the_stand_in_is_no_evidence(kits, report):
    status, text = report(kits / "faithful")
    identical, free, alike, differed, absent = counts(text, QUANTISER)
    assert (status, identical > 4, alike > 4, free, differed, absent) == (0, True, True, 0, 0, 0)
    assert "**No evidence:**" in text
    assert "The last bits of the exponential | `exp` | Has its own | As jax_ascend |" in text


def test_a_real_card_is_evidence(edited, report):
    status, text = report(edited("results.jsonl", '"stand_in": true', '"stand_in": false'))
    assert (status, "No evidence" in text) == (0, False)


def test_one_ulp_differs_unless_a_freedom_covers_it(kits, report):
    status, text = report(kits / "ulp")
    assert (status, counts(text, QUANTISER)[3], counts(text, "exp")[1::2]) == (1, 1, [1, 0])
    assert "`scale`: 1 of 16 elements differ, by up to 1 ulp, first at [15]" in text
    assert "| **Otherwise**, within a freedom: other last bits in `exp`" in text
    assert report(kits / "ulp", "--only", "exp")[0] == 0


@pytest.mark.slow
def test_another_chips_arithmetic_is_named(kits, report):
    status, text = report(kits / "other_chip")
    assert status == 1
    assert "Cause: the arithmetic of ascend950" in text
    assert "the card takes what jax_ascend refuses" in text


def test_a_missing_operator_is_no_agreement(kits, report):
    status, text = report(kits / "missing")
    assert (status, counts(text, QUANTISER)[:4], counts(text, "exp")[3:]) == (1, [0] * 4, [0, 0])
    assert f"has no attribute 'npu_{QUANTISER}'" in text


def test_a_card_that_refuses_everything_shares_no_limit(kits, report):
    status, text = report(kits / "refusing")
    assert (status, counts(text, QUANTISER)[:3]) == (1, [0] * 3)
    assert "its refusal shows nothing" in text


def test_errors_say_nothing_of_the_host(kits):
    text = (kits / "refusing" / "results.jsonl").read_text()
    assert "EZ1001" in text
    assert not [
        word for word in ("PID", "2025-", "/home/me", "10.1.2.3", "third l") if word in text
    ]
    assert set(json.loads(text.splitlines()[1])) == {"kit", "chip", "versions", "stand_in"}


def test_a_crash_loses_only_its_own_call(kits, report):
    status, text = report(kits / "crash")
    assert (status, counts(text, QUANTISER)[3:], counts(text, "exp")[3:]) == (1, [0, 1], [0, 0])
    assert "`int4`: it killed the process" in text
    assert "the run did not get this far" in report(kits / "cut short")[1]


def test_an_interrupted_call_is_made_again(kits, report):
    assert report(kits / "interrupted")[0] == 0


def test_another_family_is_no_agreement(edited, report):
    status, text = report(edited("results.jsonl", CHIP, "Ascend310P3"))
    assert (status, "not the chip that the kit is for" in text) == (1, True)


def test_a_strangers_text_stays_text(edited, report):
    hostile = json.dumps("`<img src=x> |\n# @someone \x1b[2J")
    text = report(edited("results.jsonl", f'"{CHIP}"', hostile))[1]
    assert "Run on `'<img src=x> / # @someone \\x1b[2J` with" in text


BOMB = base64.b64encode(zlib.compress(bytes(2**22))).decode()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"data": "', f'"data": "{BOMB}", "rest": "', "its record is damaged"),
        ('"results": [', '"results": [[', "it killed the process"),
        ('"shape": [16, ', '"shape": [1600000000000, ', "has another shape"),
        ('"dtype": "int8"', '"dtype": "object"', "its record is damaged"),
    ],
    ids=["bomb", "broken line", "shape", "dtype"],
)
def test_a_damaged_record_is_no_agreement(edited, report, old, new, message):
    status, text = report(edited("results.jsonl", old, new))
    assert (status, message in text) == (1, True)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("results.jsonl", '"kit": "', '"kit": "0', "comes from another kit"),
        ("results.jsonl", '"kit": "', '"kit: "', "was not written by run.py"),
        ("kit.json", '"version": 1', '"version": 2', "reads only version 1"),
        ("kit.json", '"op": "', '"op": "later_', "Upgrade jax_ascend"),
        ("kit.json", '"shape": [', '"shape": [1000000, ', "damaged"),
        ("kit.json", '"bytes": [0', '"bytes": [1', "damaged"),
        ("kit.json", '"shape": [', '"layout": 7, "shape": [', "damaged"),
        ("kit.json", '"calls": [', '"calls": [], "others": [', "it has no calls"),
    ],
)
def test_a_kit_that_cannot_be_used(edited, report, file, old, new, message):
    status, text = report(edited(file, old, new))
    assert (status, message in text) == (2, True)


def test_a_kit_that_was_never_run(kits, report):
    status, text = report(kits / "new")
    assert (status, "Run its run.py on the card" in text) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910A", CHIP, "ascend950"])
def test_the_stand_in_agrees_with_a_whole_kit(tmp_path, report, soc):
    assert main(["probe", "write", str(tmp_path), "--soc", soc]) == 0
    assert on_the_card(soc, quick=tmp_path).returncode == 0
    status, text = report(tmp_path)
    assert status == 0, text[text.find("## Choices") :]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 20e6
