"""The oracle's quantisers, on worked examples."""

import numpy as np
import pytest
from worked_examples import A2, E4M3, INF, NAN, assert_same

from validation import oracle

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("soc", "divides", "want"), [(A2, True, 2), ("ascend950", True, 0), ("ascend950", False, 1)]
)
def test_quantize_loses_subnormals_only_when_ascend950_divides(soc, divides, want):
    x, scale = np.float32([2.0**-127]), np.float32([2.0**-128 if divides else 2.0**127])
    assert oracle.quantize(x, scale, None, "int8", -1, divides, soc=soc).tolist() == [want]


def test_blocks_at_the_edges_are_short_and_special_values_stay_in_theirs():
    x = np.zeros((65, 65), np.float32)
    x[0, :2], x[0, 64], x[64, :2] = [896, -2], NAN, [INF, -1]
    y, scale = oracle.dynamic_block_quant(x, dst_type=E4M3, row_block_size=64, col_block_size=64)
    assert_same(scale, [[2, NAN], [INF, 0]])
    assert_same(y[::64][:, [0, 1, 64]], [[448, -1, 0], [0, -0.0, 0]], E4M3)


@pytest.mark.parametrize("soc", [A2, "ascend950"])
def test_min_scale_caps_the_scale(soc):
    y, scale = oracle.dynamic_block_quant(np.float16([[1000, 10]]), min_scale=0.5, soc=soc)
    assert (y.tolist(), scale.tolist()) == ([[127, 5]], [[2]])
