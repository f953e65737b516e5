import numpy as np
import pytest
from support import E5M2, F32, assert_matches_oracle, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize(
    ("dtype", "axis", "div_mode", "zero_dtype"),
    [
        ("int8", 1, True, np.int32),
        ("uint8", 0, True, np.uint8),
        ("int32", -1, True, F32),
        ("hifloat8", 2, True, None),
        ("int8", -2, False, F32),
        ("int32", 0, False, F32),
        (E5M2, -1, False, None),
    ],
)
def test_quantize(dtype, axis, div_mode, zero_dtype):
    x = normal((64, 64, 64), F32, scale=30)
    x[0, 0, :5] = np.nan, np.inf, -np.inf, 1e30, -0.0
    zero_points = zero_dtype and np.abs(normal(64, F32, 2, 20)).astype(zero_dtype)
    assert_matches_oracle("quantize", x, normal(64, F32, 1), zero_points, dtype, axis, div_mode)
