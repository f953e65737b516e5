import numpy as np
import pytest
from comparison.planting import X, corrupted, normal, nudged

from jax_ascend.calling import OPERATORS
from jax_ascend.comparison import compare
from jax_ascend.comparison.locations import locate
from jax_ascend.comparison.rerun import Rerun
from validation import oracle

# On ascend950, cores 0 to 7 take four of these rows and cores 8 to 63 take three.
TALL = normal((200, 72))
Y, SCALE = oracle.dynamic_quant(TALL)


def locations(index, x=TALL, y=Y, op="dynamic_quant", **options):
    report = compare(op, x, actual=nudged(y, index, 3), **options)
    return {location.kind: location for location in report.results["y"].locations}


def test_certain_cores():
    found = locations(np.r_[8:12, 35:41])
    assert list(found) == ["cores"]
    assert found["cores"].cores == (2, 9, 10)
    assert found["cores"].text == "on cores 2, 9-10 of 64"


def test_a_place_names_its_core():
    assert compare("dynamic_quant", TALL, actual=nudged(Y, (35, 1))).results["y"].first.core == 9


def test_tail_cores():
    assert locations(np.s_[32:])["tail_cores"].cores == tuple(range(8, 64))


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        (np.r_[3:32:4, 34:200:3], "in the last row of each core"),
        (np.r_[3:32:4], "in the extra row of each head core"),
        (np.r_[192:200], "in the last rows (192-199)"),
    ],
)
def test_tail_rows(rows, text):
    assert locations(rows)["tail_rows"].text == text


def test_rows_after_the_last_full_load():
    x = normal((64 * 5, 3072))  # Three rows fit in a load, which leaves two on each core.
    rows = np.flatnonzero(np.arange(len(x)) % 5 >= 3)
    found = locations(rows, x, oracle.dynamic_quant(x)[0])
    assert found["tail_rows"].text == "in the rows after each core's last full load"


def test_slices_of_a_row_that_cores_share():
    x = normal((1, 64 * 1500))
    assert locations(np.s_[:, 3000:4500], x, oracle.dynamic_quant(x)[0])["cores"].cores == (2,)


def test_last_block_of_each_row():
    found = locations(np.s_[:, 64:])
    assert list(found) == ["last_block"]
    assert "from index 64" in found["last_block"].text


def test_last_mx_block_in_elements_and_scales():
    y, scales = oracle.dynamic_mx_quant(X)
    dump = [nudged(y, np.s_[:, 64:]), nudged(scales, np.s_[:, 2, 0])]
    report = compare("dynamic_mx_quant", X, actual=dump)
    assert "only: in the last MX block along axis 1 (from index 128)" in str(report)
    assert [place.kind for place in report.results["mxscale"].locations] == ["last_block"]


@pytest.mark.parametrize(
    "index", [(199, 71), np.s_[8:10, 0], np.s_[9], np.s_[199, 64:68], np.s_[:]], ids=str
)
def test_too_little_or_too_much_is_no_location(index):
    assert not locations(index)


def test_one_error_outside_a_region_rules_it_out():
    mask = np.zeros(Y.shape, bool)
    mask[:, 64:] = mask[0, 0] = True
    assert not locations(mask)


def test_scattered_errors_are_never_localised():
    rng = np.random.default_rng(1)
    for count in [1, 2, 3, 4, 6, 10, 30, 100] * 2:
        dump = [corrupted(Y, rng, count), corrupted(SCALE, rng, count)]
        report = compare("dynamic_quant", TALL, actual=dump)
        assert not any(result.locations for result in report.results.values())


def test_whole_rows_that_go_wrong_at_random_blame_no_core():
    """The maximum skips each row's last 8 columns, which spoils the rows whose peak lies there."""
    blamed = 0
    for seed in range(200):
        x = normal((100, 200), np.float16, seed)
        clipped = x.copy()
        clipped[:, -8:] = 0
        scale = oracle.dynamic_quant(clipped)[1]
        y = np.clip(np.rint(x.astype("f4") / scale[:, None]), -128, 127).astype(np.int8)
        call = Rerun(OPERATORS["dynamic_quant"], OPERATORS["dynamic_quant"].bind(x))
        for dump, expected in zip((y, scale), call.results.values(), strict=True):
            blamed += bool(locate(dump != expected.words, expected, call.tiling))
    assert blamed == 0
