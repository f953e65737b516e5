"""NumPy's memory stays within a small multiple of the data."""

import tracemalloc

import numpy as np
import pytest
from comparison.planting import normal

import jax_ascend as ja
from jax_ascend.calling.domains import picks_among
from jax_ascend.comparison import compare, elements


def peak_of(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_drawing_experts_holds_no_key_for_each_token_and_expert():
    picks, peak = peak_of(lambda: picks_among(4096).draw(np.random.default_rng(0), (2048, 8)))
    assert peak < 2048 * 4096 * 4
    assert np.diff(np.sort(picks)).all()
    assert np.array_equal(
        picks[:300], np.random.default_rng(0).random((300, 4096)).argsort()[:, :8]
    )


@pytest.mark.parametrize(
    ("spoil", "pattern"),
    [
        (lambda y: y[::-1], None),
        (lambda y: y * np.float16(2), "y:ratio"),
        (lambda y: np.roll(y, 3, 0), "y:shift"),
        (lambda y: np.roll(y, 256, 0), "y:halves"),
        (lambda y: np.nextafter(y, np.float16(np.inf)), "y:bias"),
    ],
)
def test_a_wrong_dump_of_many_chunks(monkeypatch, spoil, pattern):
    monkeypatch.setattr(elements, "_CHUNK", 5000)
    x = normal((512, 1024), np.float16)
    y = np.asarray(ja.exp(x))
    dump = spoil(y)
    compare("exp", x, actual=dump)  # Compiling takes memory too.
    report, peak = peak_of(lambda: compare("exp", x, actual=dump))
    assert peak < 16 * x.size
    assert report.patterns == ((pattern,) if pattern else ())
    result, steps = report.results["y"], abs(y.view("i2").astype(int) - dump.view("i2"))
    assert np.array_equal(result.distance, steps)
    assert result.worst.index == np.unravel_index(steps.argmax(), steps.shape)
    assert result.differing == sum(result.distances.values()) == np.count_nonzero(steps)
