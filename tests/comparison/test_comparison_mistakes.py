"""The mistakes that kernels mark, made by NumPy kernels that share no code with ours."""

import numpy as np
import pytest
from comparison.planting import BF16, causes, normal

from jax_ascend.comparison import compare
from validation import oracle
from validation.suites.false_causes import KERNELS, outcome

FULL, COMPRESSED = "attention with a full mask", "attention with a compressed mask"


def cases(kind):
    def marks(name):
        is_slow = name in ("norm", FULL) or (kind == "unknown" and name != "quantiser")
        return [pytest.mark.slow] * is_slow

    return [
        pytest.param(name, mistake, marks=marks(name))
        for name, kernel in KERNELS.items()
        for mistake in getattr(kernel, kind)
    ]


@pytest.mark.parametrize(("kernel", "mistake"), cases("known"))
def test_a_marked_mistake_is_the_only_cause(kernel, mistake):
    assert outcome(KERNELS[kernel].report(mistake, seed=0), mistake, True) == "named"


@pytest.mark.parametrize(("kernel", "mistake"), cases("unknown"))
def test_another_mistake_gets_no_cause(kernel, mistake):
    assert outcome(KERNELS[kernel].report(mistake, seed=0), mistake, False) == "rightly unknown"


def test_scales_are_not_blamed_for_a_rounding_that_was_left_out():
    text = str(KERNELS["norm to MX"].report("round_before_quantiser=no", seed=1))
    assert "cause: the quantiser's input kept in float32, where the chip rounds to bfloat16" in text
    assert "own `mxscale`" not in text


@pytest.mark.slow
def test_the_root_of_the_head_size_for_the_default_scale():
    kernel = KERNELS[COMPRESSED]
    arguments = kernel.draw(np.random.default_rng(0)) | {"scale": 1.0}
    report = compare(kernel.op, **arguments, actual=kernel.run("", **arguments))
    assert causes(report) == [{"scale=1/sqrt(D)", "key_tiling"}]


@pytest.mark.slow
def test_a_mask_that_would_blind_every_query_explains_nothing():
    kernel = KERNELS[FULL]
    arguments = kernel.draw(np.random.default_rng(0))
    arguments["atten_mask"] = np.zeros_like(arguments["atten_mask"])
    dump = normal(arguments["query"].shape, np.float16, seed=9)
    assert not compare(kernel.op, **arguments, actual=dump).explanations


def test_a_running_sum_in_16_bits():
    rows, places = normal((32, 64)), np.arange(32, dtype=np.int32)
    weights = normal((8, 4), seed=1)
    terms = rows.reshape(8, 4, 64).astype(np.float32) * weights.astype(np.float32)[..., None]
    total = np.zeros((8, 64), BF16)
    for pick in range(4):
        total = (total.astype(np.float32) + terms[:, pick]).astype(BF16)
    report = compare("moe_token_unpermute", rows, places, probs=weights, actual=total)
    assert causes(report) == [{"round_running_sum=bfloat16"}]


def test_a_rounding_between_a_gate_and_its_quantiser():
    x = normal((16, 256))
    dump = oracle.dynamic_quant(oracle.swiglu(x))
    options = {"activate_left": True, "quant_mode": 1}
    report = compare("dequant_swiglu_quant", x, **options, actual=dump)
    assert {"round_before_quantiser=bfloat16"} in [c - {"exp_last_bits"} for c in causes(report)]


def test_another_tiling_passes_beyond_the_standard_but_is_not_exact():
    kernel = KERNELS[COMPRESSED]
    arguments = kernel.draw(np.random.default_rng(0))
    dump = kernel.run("", **arguments)
    report = compare(kernel.op, **arguments, actual=dump, edition=1)
    assert (report.passed, causes(report)) == (True, [{"key_tiling"}])
    assert report.results["out"].rule.endswith("or else what `key_tiling` can give")
    assert not compare(kernel.op, **arguments, actual=dump, exact=True).passed
    assert not kernel.report("a lost key", seed=0).passed
