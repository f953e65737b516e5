"""Choosing each token's experts. A float sum is taken in float64 and rounded once."""

import math

import numpy as np

from validation.oracle.activation.gates import sigmoid
from validation.oracle.chips import generation
from validation.oracle.dtypes import Array
from validation.oracle.floats import ONE, f32, quiet, round_to, through
from validation.oracle.steps import divide, exponential, plus


@quiet
def moe_gating_top_k_softmax(
    x: Array, finished: Array | None = None, k: int = 1, *, soc: str = "ascend950"
) -> tuple[Array, Array, Array]:
    """Returns `(y, expert_idx, row_idx)`."""
    *leading, experts = x.shape
    e = _shifted_exponentials(f32(x), soc)
    p = divide(e, _row_sums(e), soc)
    ranks_unrounded = experts < 8 or (experts % 8 == 0 and experts <= 1024 and k <= 8)
    if x.dtype.name == "float16" and generation(soc) == "a2" and not ranks_unrounded:
        p = through(p, "float16")
    picks = _top(p, k)
    y = round_to(np.take_along_axis(p, picks, axis=-1), x.dtype.name)
    if finished is not None:
        picks[finished] = experts
    rows = math.prod(leading)
    row_idx = np.arange(k) * rows + np.arange(rows).reshape(*leading, 1)
    return y, picks, row_idx.astype(np.int32)


@quiet
def moe_gating_top_k(
    x: Array,
    k: int,
    *,
    bias: Array | None = None,
    input_ids: Array | None = None,
    tid2eid: Array | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
    soc: str = "ascend950",
) -> tuple[Array, Array, Array]:
    """Returns `(y, expert_idx, out)`. Without `out_flag`, `out` is zeros."""
    if norm_type == 2 or input_ids is not None:
        raise NotImplementedError("The oracle covers neither `norm_type` 2 nor hash routing.")
    if norm_type == 1:
        p = sigmoid(f32(x), soc)
    else:
        e = _shifted_exponentials(f32(x), soc)
        p = e * divide(ONE, _row_sums(e), soc)

    steered = plus(p, bias)
    candidates = _experts_of_best_groups(steered, group_count, k_group, group_select_mode)
    best = _top(np.take_along_axis(steered, candidates, axis=-1), k)
    picks = np.take_along_axis(candidates, best, axis=-1)
    weights = np.take_along_axis(p, picks, axis=-1)
    if norm_type == 1 or renorm == 1:
        weights = divide(weights, _row_sums(weights) + np.float32(eps), soc)
    y = round_to(weights * np.float32(routed_scaling_factor), x.dtype.name)
    return y, picks.astype(np.int32), p if out_flag else np.zeros_like(p)


def _experts_of_best_groups(scores: Array, group_count: int, kept: int, select_mode: int) -> Array:
    """Their numbers, ascending in each row."""
    rows, size = len(scores), scores.shape[-1] // group_count
    ascending = np.sort(scores.reshape(rows, group_count, size))  # NaN comes last.
    group_scores = ascending[..., -1] + ascending[..., -2] if select_mode else ascending[..., -1]
    groups = np.sort(_top(group_scores, kept))
    return (groups[..., None] * size + np.arange(size)).reshape(rows, kept * size)


def _top(values: Array, k: int) -> Array:
    """The indices of the `k` largest. NaN comes first, and so does the lower index of a tie."""
    is_nan = np.isnan(values)
    return np.lexsort([np.where(is_nan, 0, -values), ~is_nan])[..., :k].astype(np.int32)


def _shifted_exponentials(x: Array, soc: str) -> Array:
    return exponential(x - x.max(axis=-1, keepdims=True, initial=-np.inf), soc)


def _row_sums(values: Array) -> Array:
    return f32(values.sum(axis=-1, keepdims=True, dtype=np.float64))
