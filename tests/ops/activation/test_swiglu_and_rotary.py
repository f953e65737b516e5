import numpy as np
import pytest
from support import BF16, F16, F32, assert_matches_oracle, assert_same, normal

import jax_ascend as ja
from validation import oracle

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize(("dtype", "ulps"), [(BF16, 1), (F16, 1), (F32, 8)])
def test_swiglu(dtype, ulps):
    x = normal((6, 100, 512), dtype, scale=4)
    x[0, 0, :5] = -np.inf, np.inf, np.nan, -200, -0.0
    for dim in (-1, 1):
        assert_same(ja.swiglu(x, dim), oracle.swiglu(x, dim), {"ulp": ulps})


@pytest.mark.parametrize(
    ("soc", "dtype", "tables", "mode"),
    [
        ("ascend950", BF16, F32, "half"),
        ("ascend950", F32, F32, "quarter"),
        ("ascend950", F16, F16, "interleave-half"),
        ("ascend910b", BF16, BF16, "interleave"),
        ("ascend310p", F16, F16, "half"),
        ("ascend910", F32, F32, "half"),
    ],
)
def test_rotary_mul(soc, dtype, tables, mode):
    cos, sin = normal((2, 1, 100, 1, 96), tables, 1)
    assert_matches_oracle("rotary_mul", normal((2, 100, 8, 96), dtype), cos, sin, mode, soc=soc)


def test_a_rotation_matrix_can_stand_for_a_mode():
    x, cos, sin = normal((3, 2, 5, 2, 8))
    matrix = np.kron(np.eye(4), [[0, 1], [-1, 0]]).astype(BF16)
    got = ja.rotary_mul(x, cos, sin, rotate=matrix, soc="ascend910b")
    assert_same(got, oracle.rotary_mul(x, cos, sin, "interleave", soc="ascend910b"))
