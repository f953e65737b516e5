"""Inputs and faults for the comparison tests, made without the code under test."""

import ml_dtypes
import numpy as np

from jax_ascend.comparison import Report

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


# The early chips lack bfloat16, which halves the programs that a search compiles.
def normal(shape, dtype=BF16, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


# 40 rows need padding in NZ, and 160 columns are an odd number of MX blocks.
X, X2, GAMMA = normal((40, 160)), normal((40, 160), seed=1), normal(160, seed=2)


def causes(report: Report) -> list[set[str]]:
    return [set(explanation.faults) for explanation in report.explanations]


def swap_nibbles(words):
    data = words.view(np.uint8)
    return (data % 16 * 16 + data // 16).view(words.dtype)


def nudged(array, index, steps=1):
    """A copy with the bits at `index` counted up."""
    changed = array.copy()
    with np.errstate(over="ignore"):
        changed.view(f"u{array.itemsize}")[index] += steps
    return changed


def corrupted(array, rng, count, low_bit_only=False):
    changed = array.copy()
    words = changed.reshape(-1).view(f"u{array.itemsize}")
    flips = 1 if low_bit_only else rng.integers(1, 128, count) << 8 * (array.itemsize - 1)
    words[rng.choice(words.size, count, replace=False)] ^= np.asarray(flips).astype(words.dtype)
    return changed


def sequential_rstd(rows):
    """From a float32 sum taken left to right, which neither XLA nor the oracle does."""
    rows = rows.astype(np.float32)
    total = np.cumsum(rows * rows, axis=-1, dtype=np.float32)[..., -1:]
    return 1 / np.sqrt(total / np.float32(rows.shape[-1]) + np.float32(1e-6))
