"""Lending `rstd` to the oracle. The order of its sum is free, and all that follows is exact."""

from collections.abc import Callable

import numpy as np

from validation.catalogue.entry import Results
from validation.catalogue.notation import Arguments

_FREE_ULPS = 8


def lend_rstd(oracle: Callable[..., Results], arguments: Arguments, got: Results) -> Arguments:
    """The `rstd` that was returned, or else for each row a nearby one that explains its results."""
    if "rstd" in got and got["rstd"].size:
        return {"rstd": got["rstd"]}
    terms = [arguments[name] for name in ("input", "x", "x1", "x2") if name in arguments]
    total = np.sum([np.asarray(term, np.float32) for term in terms], axis=0).astype(np.float64)
    if total.size == 0:
        return {}
    with np.errstate(all="ignore"):
        squares = np.sum(total**2, axis=-1, keepdims=True).astype(np.float32)  # It may overflow.
        mean_square = squares / np.float64(total.shape[-1]) + arguments.get("epsilon", 1e-6)
        exact = (mean_square**-0.5).astype(np.float32)
    best, leading = exact, total.shape[:-1]
    by_row = [name for name, a in got.items() if a.size and a.shape[: len(leading)] == leading]
    for ulps in range(-_FREE_ULPS, _FREE_ULPS + 1):
        candidate = (exact.view(np.int32) + ulps).view(np.float32)
        want = oracle(**arguments, rstd=candidate)
        same = [_row_bytes(got[n], leading) == _row_bytes(want[n], leading) for n in by_row]
        best = np.where(np.concatenate(same, axis=-1).all(-1, keepdims=True), candidate, best)
    return {"rstd": best}


def _row_bytes(result: np.ndarray, leading: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(result.tobytes(), np.uint8).reshape(*leading, -1)
