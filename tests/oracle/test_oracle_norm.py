"""The oracle's norms, on worked examples."""

import numpy as np
import pytest
from worked_examples import A2, BF16, assert_same

from validation import oracle

pytestmark = pytest.mark.filterwarnings("error")


def test_add_rms_norm_quant_scales_shifts_and_casts_the_second_result_alone():
    x, gamma = np.float16([[1, -1]]), np.float16([10, 20])
    given = x, x, gamma, np.float32([2, 2]), np.int32([1, 1]), np.float16([2, 2])
    y1, y2, total = oracle.add_rms_norm_quant(*given, epsilon=0)
    assert (y1.tolist(), y2.tolist(), total.tolist()) == ([[7, -8]], [[12, -18]], [[2, -2]])
    y1, _, _ = oracle.add_rms_norm_quant(*given, div_mode=False, rstd=np.float32([1]))
    assert y1.tolist() == [[45, -75]]


@pytest.mark.parametrize(
    ("soc", "shape", "has_beta", "want"),
    [
        ("ascend950", (1, 1), True, 65),
        (A2, (48, 1), False, 64),
        (A2, (49, 1), False, 65),
        (A2, (49, 1), True, 64),
        (A2, (1, 12224), False, 64),
        (A2, (1, 12225), False, 65),
    ],
)
def test_where_the_sum_is_normalised_before_it_is_rounded(soc, shape, has_beta, want):
    # 64.5 + 0.125 rounds back to 64.5 in bfloat16, and that is a tie for the cast.
    x1, x2, ones = np.full(shape, 64.5, BF16), np.full(shape, 0.125, BF16), np.ones(shape[1], BF16)
    beta, rstd = np.zeros_like(ones) if has_beta else None, np.ones(shape[0])
    y, _, _ = oracle.add_rms_norm_quant(x1, x2, ones, ones, None, beta, soc=soc, rstd=rstd)
    assert_same(y, np.full(shape, want), np.int8)
