import dataclasses
import io
import json
import math
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jax_ascend as ja
from jax_ascend import llm, plots
from jax_ascend.cli import main

pytest.importorskip("matplotlib")
Figure = pytest.importorskip("matplotlib.figure").Figure
imread = pytest.importorskip("matplotlib.image").imread

X = np.arange(24, dtype=np.float16).reshape(4, 6)
KINDS = ["down", "gate", "k", "o", "q", "up", "v"]


def texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def heights(ax):
    return [bar.get_height() for bars in ax.containers for bar in bars]


def plan_for(rows, width):
    return ja.plan(ja.dynamic_quant, jax.ShapeDtypeStruct((rows, width), np.float16))


def evaluation(skipped=(), **snr_by_scheme):
    results = {
        name: llm.SchemeResult(1.0, 0.0, 1.0, 1, snr)
        for name, snr in {"bf16": {}, **snr_by_scheme}.items()
    }
    return llm.Report("model", "ascend950", 2, 1, 2, results, skipped)


@pytest.fixture(scope="module")
def identical():
    return ja.compare(ja.roll, X, 0, actual=X)


def with_distances(report, **distances):
    """A report on results that are this far off, where -1 is equal."""
    results = {
        name: dataclasses.replace(
            report.results["y"],
            name=name,
            shape=distance.shape,
            differs=distance >= 0,
            differing=np.count_nonzero(distance >= 0),
            distance=np.maximum(distance, 0),
        )
        for name, distance in distances.items()
    }
    return dataclasses.replace(report, results=results)


def test_format_grid_has_a_tick_at_each_finite_value():
    def ticks(*dtypes, **options):
        rows = plots.format_grid(*dtypes, **options).axes[0].collections
        return [[segment[0, 0] for segment in row.get_segments()] for row in rows]

    fp4, fp8 = ticks("e2m1", "e5m2")
    assert fp4 == [0.5, 1, 1.5, 2, 3, 4, 6]
    assert (len(fp8), fp8[-1]) == (123, 57344)
    assert ticks("int4", log=False, relative=True) == [[n / 7 for n in range(-8, 8)]]


@pytest.mark.parametrize(
    ("shape", "bars", "legend"),
    [
        ((100, 64), [2] * 36 + [1] * 28, {"head: 36 cores x 2 rows", "tail: 28 cores x 1 row"}),
        ((128, 64), [2] * 64, {"busy: 64 cores x 2 rows"}),
        ((5, 64), [1] * 5, {"busy: 5 cores x 1 row", "idle: 59 cores"}),
        ((1, 128_001), [2001] + [2000] * 63, {"even rows: 64 cores each"}),
    ],
)
def test_core_split_draws_each_share(shape, bars, legend):
    (ax,) = plots.core_split(plan_for(*shape)).axes
    assert (heights(ax), set(texts(ax))) == (bars, legend)


@pytest.mark.parametrize("place", [(0, 0), (4095, 7167)])
def test_one_wrong_element_in_a_large_dump_reaches_the_pixels(identical, place):
    distance = np.full((4096, 7168), -1, np.int8)
    distance[place] = 1
    figure = plots.error_map(with_distances(identical, y=distance))
    pixels = imread(io.BytesIO(figure._repr_png_()))[::-1]
    (ax,) = figure.axes
    (ring,) = ax.collections[0].get_offsets()
    assert np.abs(ring[::-1] - place).max() < 64
    x, y = ax.transData.transform(ring).astype(int)
    colour = ax.get_legend().get_patches()[texts(ax).index("1")].get_facecolor()
    assert np.isclose(pixels[y - 4 : y + 5, x - 4 : x + 5], colour, atol=0.01).all(-1).sum() >= 9


def test_error_map_colours_each_grade_as_its_key_says(identical):
    report = with_distances(identical, y=np.float32([-1, 0, 1, 2, 15, 16, np.inf]))
    (ax,) = plots.error_map(report).axes
    key = [patch.get_facecolor() for patch in ax.get_legend().get_patches()]
    assert texts(ax)[1::5] == ["sign of zero", "NaN on one side"]
    assert len(set(key)) == 7
    np.testing.assert_allclose(ax.images[0].get_array()[0], key)


@pytest.mark.parametrize(("shape", "cells"), [((), (1, 1)), ((2, 3, 4), (6, 4))])
def test_error_map_flattens_the_leading_axes(identical, shape, cells):
    (ax,) = plots.error_map(with_distances(identical, y=np.ones(shape))).axes
    assert ax.images[0].get_array().shape[:2] == cells


def test_error_map_says_when_nothing_differs(identical):
    for report in identical, with_distances(identical, y=np.ones((0, 4))):
        (ax,) = plots.error_map(report).axes
        assert (len(ax.images), ax.texts[0].get_text()) == (0, "bytes identical")


def test_a_given_ax_gets_the_result_that_differs(identical):
    report = with_distances(identical, y=-np.ones(3), scale=np.ones(3))
    figure = Figure()
    ax = figure.subfigures(1, 2)[1].subplots()
    assert plots.error_map(report, ax=ax) is figure
    assert ax.get_title("left").startswith("scale")
    assert len(plots.error_map(report).axes) == 2


def test_layer_bars_go_by_kind_and_depth_and_name_the_worst():
    names = [f"model.layers.{depth}.x.{kind}_proj" for kind in KINDS for depth in range(30)]
    snr = dict(sorted(zip(names, range(210), strict=True)))
    (ax,) = plots.layer_bars(evaluation(w8a8=snr)).axes
    bars = sorted(ax.containers[0], key=lambda bar: bar.get_x())
    assert [bar.get_height() for bar in bars] == list(range(210))
    assert [bar.get_facecolor() == bars[0].get_facecolor() for bar in bars].count(True) == 3
    assert ax.get_title("left").startswith("w8a8, worst: down_proj 0 (0.0 dB), down_proj 1 ")


def test_layer_bars_mark_what_is_not_finite_and_leave_gaps():
    snr = {"l.0.q": math.inf, "l.2.q": -3.0, "l.3.q": math.nan, "l.4.q": -math.inf}
    (ax,) = plots.layer_bars(evaluation(skipped=("l.1.q",), w4a4=snr)).axes
    marks = {line.get_label(): list(line.get_xdata()) for line in ax.lines}
    assert (heights(ax), marks) == ([-3], {"no error": [0], "NaN or overflow": [3, 4]})
    assert ax.get_title("left").startswith("w4a4, worst: q 3 (nan dB), q 4")


def test_layer_bars_say_when_nothing_is_quantised():
    assert plots.layer_bars(evaluation()).axes[0].texts[0].get_text() == "no layer is quantised"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda _: plots.format_grid("float32"), "float32 is no narrow format. Choose from"),
        (lambda _: plots.format_grid(ax=Figure()), "must be one matplotlib Axes"),
        (lambda _: plots.core_split(ja.plan(ja.exp, X)), "exp on ascend950 has no known tiling"),
        (lambda report: plots.error_map(report, "scale"), "not compared. Choose from y"),
        (lambda _: plots.error_map(evaluation()), "what `compare` returns"),
        (lambda _: plots.layer_bars(evaluation(), "fp8"), "not evaluated. Choose from bf16"),
        (plots.layer_bars, "what `llm.evaluate` returns"),
    ],
)
def test_bad_arguments_are_explained(identical, draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(identical)


def test_matplotlib_is_loaded_late_and_left_alone():
    script = """
import sys, jax_ascend.plots, jax_ascend.cli.compare, jax_ascend.cli.evaluate
assert "matplotlib" not in sys.modules
import matplotlib
before = repr(dict.items(matplotlib.rcParams))
jax_ascend.plots.format_grid("int4")._repr_png_()
assert repr(dict.items(matplotlib.rcParams)) == before and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


COMPARE = "compare roll x.npy 0 --actual dump.svg:f16[4,6] --json --plot"
EVALUATE = "evaluate . --text dump.svg --json --plot"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    X.tofile("dump.svg")
    monkeypatch.setattr(llm, "evaluate", lambda *_, **__: evaluation(w8a8={"l.0.q": 20.0}))
    return tmp_path


@pytest.mark.parametrize(
    ("command", "name", "drawn"),
    [(COMPARE, "a.SVG", b"bytes identical"), (EVALUATE, "a.svg", b"q 0 (20.0 dB)")],
)
def test_commands_write_a_picture_beside_valid_json(folder, capsys, command, name, drawn):
    assert main([*command.split(), name]) == 0
    assert json.loads(capsys.readouterr().out)["soc"] == "ascend950"
    assert drawn in Path(name).read_bytes()


@pytest.mark.parametrize(
    ("command", "name"), [(COMPARE, "a.png"), (COMPARE, "a.pdf"), (EVALUATE, "a.svg")]
)
def test_commands_replace_only_their_own_pictures(folder, capsys, command, name):
    line, path = [*command.split(), name], Path(name)
    plots.format_grid("int4").savefig(path)
    before = path.read_bytes()
    assert (main(line), path.read_bytes()) == (2, before)
    assert "--force" in capsys.readouterr().err
    assert (main([*line, "--force"]), main(line)) == (0, 0)
    assert path.read_bytes() != before
    path.chmod(0o444)
    assert main(line) == 2


@pytest.mark.parametrize("command", [COMPARE, EVALUATE])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.txt", "one of .png, .svg, .pdf"),
        ("missing/a.png", "no folder missing"),
        ("dump.svg", "would replace the input"),
        ("a.png", 'pip install ".[plot]"'),
    ],
)
def test_commands_refuse_before_the_work(folder, capsys, monkeypatch, command, name, message):
    def work(*_, **__):
        pytest.fail("The work began.")

    monkeypatch.setattr(llm, "evaluate", work)
    monkeypatch.setattr("jax_ascend.cli.compare.compare", work)
    if "pip" in message:
        monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main([*command.split(), name]) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in folder.iterdir()) == ["dump.svg", "x.npy"]
    assert Path("dump.svg").read_bytes() == X.tobytes()
