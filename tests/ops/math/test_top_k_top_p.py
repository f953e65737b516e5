import numpy as np
import pytest
from support import BF16, F16, F32, assert_same, normal

import jax_ascend as ja
from validation import oracle

INF = np.inf
# The logits, p and k, and which entries stay.
ROWS = [
    ([1, 3, 2, 2], 1, 2, [0, 1, 1, 1]),
    ([1, 3, 2, 2], 1, 0, [1, 1, 1, 1]),
    ([1, 3, 2, 2], 1, 4, [1, 1, 1, 1]),
    ([1, 3, 2, 2], 1, 5, [1, 1, 1, 1]),
    ([1, 3, 2, 2], 1, -(2**31), [1, 1, 1, 1]),
    ([-1, 0.0, -0.0, -2], 1, 1, [0, 1, 1, 0]),
    ([1e-40, 0, 2e-40, -1e-40], 1, 2, [1, 0, 1, 0]),
    ([7, 7, 7, 7], 0.5, 0, [0, 0, 1, 1]),  # A running sum of exactly 1 - p goes.
    ([7, 7, 7, 7], 0.501, 0, [0, 1, 1, 1]),
    ([0.0, -0.0, 0.0, -0.0], 0.7, 0, [0, 1, 1, 1]),
    ([5, 5, 1, 2], 0, 0, [0, 1, 0, 0]),
    ([5, 5, 1, 2], -1, 0, [0, 1, 0, 0]),
    ([0, -200, 0, -INF], 1, 0, [1, 0, 1, 0]),  # A probability of 0 goes even at p = 1.
    ([0, -200, 0, -80], 2, 0, [1, 1, 1, 1]),
    ([0, 0, -0.1, -0.1], 0.45, 2, [0, 1, 0, 0]),  # The softmax is of what k left.
    ([1, np.nan, 2, 3], 0.1, 1, [1, 1, 1, 1]),
    ([1, INF, 2, 3], 0.1, 1, [1, 1, 1, 1]),
]
LOGITS, P, K, STAYS = (np.array(column, F32) for column in zip(*ROWS, strict=True))
CALL = LOGITS, P, K.astype(np.int32)


def test_rows_worked_out_by_hand():
    want = np.where(STAYS, LOGITS, F32(-INF))
    assert_same((ja.top_k_top_p(*CALL), oracle.top_k_top_p(*CALL)), (want, want))


def test_rows_that_a_chip_leaves_undefined_are_not_compared():
    dump = np.array(ja.top_k_top_p(*CALL))
    dump[-2:] = 0
    assert ja.compare("top_k_top_p", *CALL, actual=dump).identical


@pytest.mark.slow
@pytest.mark.parametrize(("soc", "want"), [("ascend910b", -95), ("ascend950", -INF)])
def test_a_subnormal_probability_counts_only_on_a2(soc, want):
    assert ja.top_k_top_p(F32([[-95, 0]]), F32([1]), soc=soc).tolist() == [[want, 0]]


def test_a_single_column_comes_back_as_it_is():
    assert_same(ja.top_k_top_p(LOGITS[:, 1:2]), LOGITS[:, 1:2])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [F32, BF16, F16])
def test_a_whole_vocabulary(dtype):
    logits = normal((6, 151936), dtype, scale=3)
    p, k = np.array([0.9, 0.5, 0.95, 1, 0.8, 0.1], dtype), np.int32([50, 0, 2000, 7, 151936, 0])
    got, want = np.asarray(ja.top_k_top_p(logits, p, k)), oracle.top_k_top_p(logits, p, k)
    # A sum in another order may move the threshold by one entry.
    assert (got != want).sum(1).max() <= 1
    assert_same(ja.top_k_top_p(logits, k=k), oracle.top_k_top_p(logits, k=k))
