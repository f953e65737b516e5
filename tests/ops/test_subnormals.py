"""A2 keeps subnormals everywhere. ascend950 loses them only in a division, root or exponential."""

import numpy as np
import pytest
from support import BF16, F32, assert_same, results_of

import jax_ascend as ja
from jax_ascend.native.choice import NATIVE, PLAIN, compiling_for
from validation import oracle

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

A2, A5 = "ascend910b", "ascend950"
TINY, ONES = np.full((1, 32), 9e-39, BF16), np.ones(32, BF16)
ROUTED = {"expert_num": 1, "expert_tokens_num_flag": True, "quant_mode": 1}

# An operator, its arguments, which result to look at, and the chips on which that is not zero.
CASES = [
    ("exp", [F32([-88])], {}, 0, [A2]),
    ("exp", [np.array([-90], BF16)], {}, 0, [A2]),
    ("addcdiv", [F32([0]), F32([1e-30]), F32([1e9])], {}, 0, [A2]),
    ("addcdiv", [F32([1e-39]), F32([0]), F32([1])], {}, 0, [A2, A5]),
    ("addcdiv", [F32([0]), F32([1e-30]), F32([1]), 1e-10], {}, 0, [A2, A5]),
    ("addcdiv", [np.float64([1e-310]), np.float64([1e-300]), np.float64([1e12])], {}, 0, [A2, A5]),
    ("swiglu", [F32([[-88, 1]])], {}, 0, [A2]),
    ("swiglu", [F32([[1, 1e-38]])], {}, 0, [A2, A5]),
    ("swiglu", [np.array([[9e-39, 1]], BF16)], {}, 0, [A2]),
    ("fast_gelu", [np.array([9e-39], BF16)], {}, 0, [A2]),
    (
        "mrope",
        [np.int64([0]), TINY, TINY, np.repeat(np.eye(1, 2, dtype=BF16), 16, 1), 32],
        {},
        0,
        [A2, A5],
    ),
    ("clipped_swiglu", [F32([[1e-39, 1]])], {}, 0, [A2]),
    ("rotary_mul", [TINY[None], ONES[None, None], 0 * ONES[None, None]], {}, 0, [A2, A5]),
    ("quantize", [F32([1e-38]), F32([3e38]), None, "int8", -1, False], {}, 0, [A2, A5]),
    ("quantize", [F32([1e-38]), F32([1.2e-38]), None, "int8", -1, True], {}, 0, [A2]),
    ("dynamic_quant", [TINY], {}, 0, [A2]),
    ("dynamic_quant", [TINY], {}, 1, [A2, A5]),
    ("dynamic_block_quant", [TINY], {}, 1, [A2]),
    ("rms_norm", [TINY, ONES / 1024], {}, 0, [A2, A5]),
    ("add_rms_norm_dynamic_quant", [TINY, 0 * TINY, ONES], {}, 0, [A2, A5]),
    ("add_rms_norm_quant", [TINY, 0 * TINY, ONES, 1000 * TINY[0], None], {}, 0, [A2, A5]),
    ("moe_init_routing_v2", [TINY, np.int32([[0]])], ROUTED, 3, [A2, A5]),
    ("moe_gating_top_k", [F32([[-88]]), 1], {"norm_type": 1, "out_flag": True}, 2, [A2]),
]


@pytest.mark.parametrize("path", [NATIVE, PLAIN])
@pytest.mark.parametrize(("op", "args", "options", "index", "keeping"), CASES)
def test_each_chip_keeps_what_its_sheet_says(op, args, options, index, keeping, path):
    for soc in (A2, A5):
        with compiling_for(path):
            got = results_of(getattr(ja, op)(*args, **options, soc=soc))[index]
        want = results_of(getattr(oracle, op)(*args, **options, soc=soc))[index]
        assert_same(got, want, {"ulp": 2} if op in ("exp", "swiglu") else "bits")
        assert (got.astype(np.float64).flat[0] != 0) == (soc in keeping), soc


def test_a_subnormal_mean_square_has_a_root_only_on_a2():
    x = np.full((1, 32), 2.0**-65, F32)
    rstd = {soc: ja.rms_norm(x, np.ones(32, F32), 0.0, soc=soc)[1].item() for soc in (A2, A5)}
    assert rstd == {A2: 2.0**65, A5: np.inf}


def test_float64_keeps_subnormal_results():
    x = np.float64([-709, -720, -745, -746])
    assert_same(ja.exp(x), np.exp(x), {"ulp": 2})
    assert_same(ja.exp(np.float64([-90]), out=F32([0])), F32([np.exp(-90)]))


def test_dequantize_keeps_subnormals():
    values = np.asarray(ja.nn.quantize(TINY, "int8", soc=A2).dequantize())
    assert_same(values, TINY)
