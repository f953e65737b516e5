"""What the oracle's worked examples are written with."""

import ml_dtypes
import numpy as np

from validation import oracle
from validation.harness.matching import mismatch

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
A2 = "ascend910b"
INF, NAN = np.inf, np.nan


def assert_same(got, want, dtype=np.float32):
    reason = mismatch(got, np.asarray(want, dtype))
    assert reason is None, reason


def packed(values, name="int4"):
    return oracle.pack(oracle.encode(values, name), name)


def int64_scale(values):
    return np.float32(values).view(np.uint32).astype(np.int64)
