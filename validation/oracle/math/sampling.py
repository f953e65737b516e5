"""The filters of a sampler."""

import numpy as np

from validation.oracle.dtypes import Array
from validation.oracle.floats import ONE, f32, quiet
from validation.oracle.steps import divide, exponential


@quiet
def top_k_top_p(
    logits: Array, p: Array | None = None, k: Array | None = None, *, soc: str = "ascend950"
) -> Array:
    """A row that the chip leaves undefined stays as it is."""
    result = logits.copy()
    for b, row in enumerate(f32(logits)):
        if np.isnan(row).any() or np.isposinf(row).any() or not np.isfinite(row).any():
            continue
        order = np.argsort(row, kind="stable")
        ascending = row[order]
        if k is not None and 1 <= k[b] <= len(row):
            ascending[ascending < ascending[-k[b]]] = -np.inf
        if p is not None:
            powers = exponential(ascending - ascending[-1], soc)
            running = np.cumsum(divide(powers, powers.sum(), soc))
            ascending[:-1][running[:-1] <= ONE - f32(p[b])] = -np.inf
        result[b, order[np.isneginf(ascending)]] = -np.inf
    return result
