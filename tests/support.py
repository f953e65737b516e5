"""Test data and comparisons that many tests share."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import ml_dtypes
import numpy as np

import jax_ascend as ja
from jax_ascend.calling import OPERATORS
from validation import oracle
from validation.harness.matching import mismatch

ROOT = Path(__file__).parent.parent
BF16, F16, F32 = ml_dtypes.bfloat16, np.float16, np.float32
E4M3, E5M2, E2M1, E1M2 = "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "float4_e1m2"
FAMILIES = ("ascend310p", "ascend910", "ascend910b", "ascend910_93", "ascend950")


def normal(shape, dtype=BF16, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape, F32) * F32(scale)).astype(dtype)


def planted(shape, dtype=BF16, seed=0):
    """Ordinary rows of many magnitudes, with special values planted in some of them."""
    rng = np.random.default_rng(seed)
    x = normal(shape, F32, seed).reshape(-1, shape[-1])
    rows, width = x.shape
    x = (x * np.exp2(rng.integers(-8, 9, (rows, 1))).astype(F32)).astype(dtype)
    limits = ml_dtypes.finfo(dtype)
    tiny = float(limits.smallest_subnormal)
    for value in (np.nan, -np.nan, np.inf, -np.inf, tiny, -3 * tiny, -0.0, float(limits.max)):
        count = max(rows // 50, 1)
        x[rng.integers(rows, size=count), rng.integers(width, size=count)] = value
    x[rng.integers(rows)] = 0
    x[rng.integers(rows)] = 1.5
    x[rng.integers(rows)] = rng.integers(-127, 128, width) * tiny
    x[rng.integers(rows)] = rng.standard_normal(width) * 300 * float(limits.tiny)
    return x.reshape(shape)


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def shaped(dtype, *shape):
    return jax.ShapeDtypeStruct(shape, dtype)


def results_of(value):
    values = value if isinstance(value, tuple) else (value,)
    return [np.asarray(result) for result in values]


def assert_same(got, want, rule="bits"):
    for index, pair in enumerate(zip(results_of(got), results_of(want), strict=True)):
        reason = mismatch(*pair, rule)
        assert reason is None, f"result {index}: {reason}"


def assert_matches_oracle(name, *args, **kwargs):
    """Bit for bit. A norm's sum has no fixed order, so its `rstd` is checked, then lent."""
    got = getattr(ja, name)(*args, **kwargs)
    reference = getattr(oracle, name)
    if "rstd" in OPERATORS[name].results:
        index = OPERATORS[name].results.index("rstd")
        assert_same(got[index], reference(*args, **kwargs)[index], {"rtol": 1e-6, "atol": 0})
        kwargs = {**kwargs, "rstd": np.asarray(got[index])}
    assert_same(got, reference(*args, **kwargs))
    return got


def start_python(*arguments, streams=None, **environment):
    """Another interpreter, for what must be set before JAX starts."""
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **(streams or {})},
    )


def finish(process):
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output
