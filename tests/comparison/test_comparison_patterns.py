"""Ordinary mistakes that are on no list of faults."""

import numpy as np
import pytest
from comparison.planting import X, causes, corrupted, normal

from jax_ascend.comparison import compare
from validation import oracle

Y, SCALE = oracle.dynamic_quant(X)
WIDE = X.astype(np.float32)
HALF = normal((12, 100), np.float16)
GATED = oracle.swiglu(HALF)


def codes(values):
    return np.clip(np.rint(values), -128, 127).astype(np.int8)


def written_with_pitch(array, pitch):
    flat = np.zeros(2 * array.size, array.dtype)
    for index, row in enumerate(array):
        flat[index * pitch :][: len(row)] = row
    return flat[: array.size].reshape(array.shape)


def read_with_pitch(array, pitch):
    rows, width = array.shape
    return np.resize(array, (rows, pitch))[:, :width]


def biased(array, seed=0):
    return array + (np.random.default_rng(seed).random(array.shape) < 0.3) * (array < 127)


@pytest.mark.parametrize(
    ("y", "scale", "text"),
    [
        (Y, SCALE * np.float32(2), "`scale` is 2 times"),
        (Y, SCALE + np.float32(1e-3), "`scale` is off by +0.001"),
        (Y, 1 / SCALE, "`scale` is the reciprocal"),
        (Y, np.roll(SCALE, 1), "rows of `scale` are shifted by +1"),
        (codes(Y + 1.0), SCALE, "`y` is off by +1"),
        (codes(WIDE / SCALE[:, None] / 2), SCALE, "`y` is 0.5 times"),
        (-Y, SCALE, "`y` is -1 times"),
        (biased(Y).astype(np.int8), SCALE, "one step too high"),
        (np.vstack([Y[2:], 0 * Y[:2]]), SCALE, "rows of `y` are shifted by -2"),
        (np.roll(Y, 3, 1), SCALE, "`y` is shifted by +3 along each row"),
        (np.roll(Y, 20, 0), SCALE, "halves of `y` along axis 0"),
        (written_with_pitch(Y, 192), SCALE, "written 192 elements apart, not 160"),
        (written_with_pitch(Y, 128), SCALE, "written 128 elements apart, not 160"),
        (read_with_pitch(Y, 168), SCALE, "read 168 elements apart, not 160"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pattern_in_one_result(y, scale, text):
    report = compare("dynamic_quant", X, actual=[y, scale])
    (pattern,) = filter(None, (result.pattern for result in report.results.values()))
    assert text in pattern
    assert not report.explanations
    assert str(report).endswith("reproduces the dump. A pattern is only a clue.")


def test_a_maximum_that_skips_the_end_of_each_row():
    scale = oracle.dynamic_quant(X[:, :-32])[1]
    report = compare("dynamic_quant", X, actual=[codes(WIDE / scale[:, None]), scale])
    assert "y:own_scales" in report.patterns
    assert "`y` is right for the dump's own `scale`, which is wrong" in str(report)


def test_128_for_127():
    scale = abs(WIDE).max(1) / np.float32(128)
    report = compare("dynamic_quant", X, actual=[codes(WIDE / scale[:, None]), scale])
    assert report.patterns == ("y:own_scales", "scale:ratio")
    assert "`scale` is 0.99218" in str(report)


def test_codes_that_follow_their_own_offsets():
    _, scale, offset = oracle.dynamic_quant_asymmetric(X[:, :-32])
    y = codes(WIDE / scale[:, None] + offset[:, None])
    report = compare("dynamic_quant_asymmetric", X, actual=[y, scale, offset])
    assert report.results["y"].pattern.startswith("`y` is right for the dump's own")
    assert "y:own_scales" in report.patterns


def test_mx_scales_one_too_high():
    _, scales = oracle.dynamic_mx_quant(X, dst_type="float8_e4m3fn")
    scales = scales + (scales > 0).astype(np.uint8)
    factors = np.repeat(2.0 ** (scales.reshape(40, -1) - 127.0), 32, axis=1)[:, :160]
    y = (WIDE / factors).astype("float8_e4m3fn")
    report = compare("dynamic_mx_quant", X, dst_type="float8_e4m3fn", actual=[y, scales])
    assert report.patterns == ("y:own_scales", "mxscale:ratio")
    assert "`mxscale` is 2 times" in str(report)


@pytest.mark.parametrize(
    ("dump", "fault"),
    [
        (oracle.swiglu(np.roll(HALF, 50, 1)), "halves=swapped"),
        (np.roll(GATED, 25, 1), "y:halves"),
        (GATED * np.float16(1.702), "y:ratio"),
        (np.pad(GATED, [(0, 0), (0, 14)]), "layout=padded"),
        ((GATED.view(np.uint16) - (GATED.view(np.uint16) % 3 == 1)).view(np.float16), "y:bias"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_in_a_float_result(dump, fault):
    report = compare("swiglu", HALF, actual=dump)
    if ":" in fault:
        assert (report.patterns, causes(report)) == ((fault,), [])
    else:
        assert causes(report) in ([{fault}], [{fault, "exp_last_bits"}])


def test_a_pattern_is_shown_even_if_another_result_has_none():
    rng = np.random.default_rng(0)
    report = compare("dynamic_quant", X, actual=[corrupted(Y, rng, 5), 1 / SCALE])
    assert not report.explanations
    assert "pattern: `scale` is the reciprocal" in str(report)


def test_random_corruption_fits_no_pattern():
    rng = np.random.default_rng(7)
    for count in [1, 2, 5, 20, 40] * 2:
        for low_bit_only in (False, True):
            dump = [
                corrupted(Y, rng, 30 * count, low_bit_only),
                corrupted(SCALE, rng, count, low_bit_only),
            ]
            report = compare("dynamic_quant", X, actual=dump)
            assert not report.explanations
            assert not any(result.pattern for result in report.results.values())
