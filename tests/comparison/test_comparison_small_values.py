"""An absolute tolerance must not pass a wrong dump because the right values are small."""

import jax
import numpy as np
import pytest
from comparison.planting import GAMMA, X2, X, normal, nudged

import jax_ascend as ja
from jax_ascend.calling import OPERATORS
from jax_ascend.comparison import api, compare

EDITIONS = (1, 2, 3)


@pytest.fixture(autouse=True)
def no_search(monkeypatch):
    """Verdicts do not depend on the search for a cause, which takes most of the time."""
    monkeypatch.setattr(api, "explain", lambda *_: [])


def times(factor, array):
    return (array.astype(np.float32) * np.float32(factor)).astype(array.dtype)


def verdicts(op, *args, **kwargs):
    return {compare(op, *args, edition=edition, **kwargs).passed for edition in EDITIONS}


@pytest.mark.parametrize(
    ("op", "args", "result"),
    [
        ("dynamic_quant", [times(0.002, X)], "scale"),
        ("dynamic_quant", [times(1e-20, X)], "scale"),
        ("dynamic_quant_asymmetric", [times(0.002, X)], "scale"),
        ("dynamic_block_quant", [times(0.002, X)], "scale"),
        ("add_rms_norm_dynamic_quant", [X, X2, times(0.002, GAMMA)], "scale1"),
        ("rms_norm", [times(1e6, X), GAMMA], "rstd"),
        ("rms_norm", [X, times(0.001, GAMMA)], "y"),
        ("swiglu", [times(0.01, X)], "y"),
        ("exp", [np.linspace(-40, -30, 64, dtype=np.float32)], "y"),
        ("moe_gating_top_k_softmax", [times(0.01, normal((4, 512)))], "y"),
    ],
)
def test_small_results_may_be_a_step_off_but_not_zero_or_doubled(op, args, result):
    returned = jax.tree.leaves(getattr(ja, op)(*args))
    right = np.asarray(dict(zip(OPERATORS[op].results, returned, strict=True))[result])
    assert verdicts(op, *args, actual={result: nudged(right, ...)}) == {True}
    assert verdicts(op, *args, actual={result: times(0, right)}) == {False}
    assert verdicts(op, *args, actual={result: times(2, right)}) == {False}


@pytest.mark.parametrize(
    ("count", "error", "passes"),
    [(200, 0.9 * 2**-13, True), (3, 1.1 * 2**-13, False), (2, 0.009, True), (1, 0.011, False)],
)
def test_the_limits_on_a_scale_are_relative(count, error, passes):
    x = times(0.002, normal((200, 32)))
    x[-1] = 1000
    scale = np.array(ja.dynamic_quant(x)[1])
    scale[:count] *= np.float32(1 + error)
    assert compare("dynamic_quant", x, actual={"scale": scale}).passed == passes


def against(expected, dump):
    zeros = np.zeros_like(expected)
    return compare("addcdiv", expected, zeros, zeros + 1, actual=dump)


def test_a_large_row_does_not_hide_a_small_one():
    x = np.float32([[1, 2], [1e-6, 2e-6]])
    report = against(x, x * np.float32([[1], [0]]))
    assert (report.passed, "row's peak" in report.results["y"].rule) == (False, True)


@pytest.mark.parametrize("peak", [1, 2**-20])
@pytest.mark.parametrize(("error", "passes"), [(2**-13, True), (1.01 * 2**-13, False)])
def test_a_sum_that_cancels_keeps_the_tolerance_of_its_row(peak, error, passes):
    assert against(np.float32([peak, 0]), np.float32([peak, peak * error])).passed == passes


def test_a_subnormal_may_be_a_step_off():
    x = np.float16([3, 5]) * np.float16(2**-24)
    assert against(x, nudged(x, ...)).passed
    assert not against(x, np.zeros_like(x)).passed


def test_zeros_do_not_pass_for_codes_of_one():
    call = "quantize", X, np.float32([3]), None, "int8"
    codes = np.asarray(ja.quantize(*call[1:]))
    assert abs(codes).max() == 1
    assert compare(*call, actual=nudged(codes, (0, 0))).passed
    assert not compare(*call, actual=np.zeros_like(codes)).passed


def test_unwritten_rows_do_not_count_towards_the_share_that_must_be_right():
    x, options = normal((200, 32), np.float32), {"group_index": np.int64([1])}
    dump = np.asarray(ja.clipped_swiglu(x, **options)) + np.float32(0.002)
    assert verdicts("clipped_swiglu", x, **options, actual=dump) == {False}
