"""Counts, distances, verdicts and the forms of the report."""

import json

import jax
import numpy as np
import pytest
from catalogued import SMALL, case
from comparison.planting import GAMMA, X2, X, causes, nudged

import jax_ascend as ja
from jax_ascend.calling import OPERATORS
from jax_ascend.calling.domains import first_fault
from jax_ascend.comparison import compare
from validation import oracle
from validation.catalogue import entries

QUICK = ("dynamic_quant", "exp", "format_cast", "moe_token_permute")
WITH_VALUES = [name for name in entries() if name != "paged_attention_get_workspace"]


@pytest.mark.parametrize("name", [case(n, id=n, slow=n not in QUICK) for n in WITH_VALUES])
def test_every_operator_passes_its_own_results_and_fails_a_flipped_bit(name):
    arguments = dict(SMALL[name].arguments)
    domains = OPERATORS[name].prepare(OPERATORS[name].bind(**arguments)).recipe.domains
    for argument, domain in domains.items():  # Some samples hold what a chip leaves undefined.
        given = arguments.get(argument)
        if given is not None and first_fault({argument: domain}, arguments):
            drawn = domain.draw(np.random.default_rng(0), given.shape)
            arguments[argument] = drawn.astype(given.dtype)
    first, *others = map(np.asarray, jax.tree.leaves(getattr(ja, name)(**arguments)))
    assert compare(name, **arguments, actual=[first, *others]).identical
    wrong = nudged(first, (0,) * first.ndim, 2 ** (8 * first.itemsize - 2))
    report = compare(name, **arguments, actual=[wrong, *others])
    assert next(iter(report.results.values())).differing == 1
    assert not report.explanations


def moved(expected, actual, **options):
    return compare("roll", expected, 0, actual=actual, **options)


def test_first_and_worst_count_unpacked_elements():
    y, _ = oracle.dynamic_quant(X, dst_type="int4")
    codes = oracle.unpack(y, "int4")
    zeros = np.argwhere(codes == 0)
    first, worst = tuple(zeros[3]), tuple(zeros[40])
    codes[first], codes[worst] = 15, 5
    report = compare("dynamic_quant", X, dst_type="int4", actual=oracle.pack(codes, "int4"))
    result = report.results["y"]
    assert (result.shape, result.differing, result.max_distance) == ((40, 160), 2, 5)
    assert (result.first.index, result.first.actual, result.worst.index) == (first, -1, worst)
    assert (result.distance[first], result.distance.sum()) == (1, 6)
    assert result.distances == {"1": 1, "more": 1}


@pytest.mark.parametrize(
    ("expected", "actual", "distance"),
    [
        (np.float16([1]), np.float16([1 + 3 * 2**-10]), 3),
        (np.float16([2**-24]), np.float16([-(2**-24)]), 2),
        (np.float16([0]), np.float16([-0.0]), 0),
        (np.float16([65504]), np.float16([np.inf]), 1),
        (np.float16([1]), np.float16([np.nan]), np.inf),
        (np.int64([2**62]), np.int64([2**62 + 1]), 1),
        (np.int64([-(2**62)]), np.int64([2**62]), 2**63),
    ],
)
def test_distance(expected, actual, distance):
    result = moved(expected, actual).results["y"]
    assert (result.differing, result.max_distance, result.passed) == (1, distance, False)


def test_hifloat8_distance_follows_values_and_not_codes():
    call = np.ones_like(X), np.float32([1]), None, "hifloat8"
    below_one = oracle.encode(np.full(X.shape, 0.9375), "hifloat8")
    result = compare("quantize", *call, actual=below_one).results["y"]
    assert (result.max_distance, result.passed) == (1, False)
    assert "no edition covers hifloat8" in result.rule


def test_nan_equals_nan_but_is_not_identical():
    nan = np.float16([np.nan])
    report = moved(nan, -nan)
    assert (report.passed, report.identical, report.results["y"].differing) == (True, False, 0)
    assert causes(report) == [{"nan_bits"}]


@pytest.mark.parametrize(
    ("value", "count", "error", "passes"),
    [
        (1, 1000, 2**-14, {1, 2, 3}),
        (1, 1000, 1.5 * 2**-13, {2, 3}),
        (1, 1000, 2**-11, {2}),
        (1, 10, 0.005, {2, 3}),
        (1, 11, 0.005, set()),
        (1, 1, 0.02, set()),
        (0, 1000, 2**-14, {3}),
        (2**20, 1, 32 / 8, {1, 2, 3}),
        (2**20, 1, 33 / 8, {1}),
        (1, 1, np.inf, set()),
    ],
)
def test_editions(value, count, error, passes):
    x, zeros, ones = (np.full(1000, v, np.float32) for v in (value, 0, 1))
    dump = x.copy()
    dump[:count] += np.float32(error)
    for edition in (1, 2, 3):
        report = compare("addcdiv", x, zeros, ones, actual=dump, edition=edition)
        assert bool(report) == (edition in passes)
        assert report.results["y"].rule.startswith(f"edition {edition}:")
        assert f"edition {edition}" in str(report).splitlines()[0]


def test_unknown_edition():
    with pytest.raises(ValueError, match="`edition` is 4"):
        moved(X, X, edition=4)


def test_quantised_integers_may_be_off_by_one_and_fp4_may_not():
    y, _ = oracle.dynamic_quant(X)
    assert compare("dynamic_quant", X, actual=nudged(y, (0, 0))).passed
    assert not compare("dynamic_quant", X, actual=nudged(y, (0, 0), 2)).passed
    fp4, _ = oracle.dynamic_mx_quant(X)
    assert not compare("dynamic_mx_quant", X, actual=nudged(fp4, (0, 0))).passed


def test_complex_numbers_compare_by_part():
    x = np.complex64([0, 0])
    result = compare("exp", x, actual=np.complex64([1, 1 + 1j])).results["y"]
    assert (result.first.index, result.passed) == ((1, 1), False)
    assert "no edition covers complex64" in result.rule


def test_scalars():
    assert compare("exp", np.float32(0), actual=np.float32(2)).results["y"].first.index == ()


def test_results_that_were_not_compared_are_listed():
    y1, y2, *_ = oracle.add_rms_norm_dynamic_quant(X, X2, GAMMA)
    report = compare("add_rms_norm_dynamic_quant", X, X2, GAMMA, actual=[y1, y2 + 99])
    assert report.passed
    assert list(report.not_compared) == ["y2", "x", "scale1", "scale2"]
    assert "y2: not compared, as the chip leaves it undefined" in str(report)
    assert "x: not compared, as no dump was given" in str(report)


def test_json_is_strict_and_html_is_complete():
    report = moved(np.float32([np.inf, 1]), np.float32([-np.inf, np.nan]))
    result = json.loads(json.dumps(report.to_dict()), parse_constant=pytest.fail)["results"]["y"]
    assert (result["first"]["actual"], result["worst"]["actual"]) == ("-inf", "nan")
    assert result["worst"]["distance"] == "inf"
    for text in ("FAIL", "2 of 2 elements differ", "got nan", "unknown"):
        assert text in report._repr_html_()


def test_exact_passes_only_identical_bytes():
    y, _ = oracle.dynamic_quant(X)
    assert compare("dynamic_quant", X, actual=y, exact=True).passed
    report = compare("dynamic_quant", X, actual=nudged(y, (0, 0)), exact=True)
    assert not report.passed
    assert "FAIL under exact comparison" in str(report)
    assert not moved(np.float16([np.nan]), -np.float16([np.nan]), exact=True).passed
