"""`fusion_attention` and `attention_update`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from validation.oracle.attention.arithmetic import (
    UNLIMITED,
    dot_products,
    from_bsnd,
    in_band,
    to_bsnd,
    weigh,
)
from validation.oracle.chips import generation
from validation.oracle.dtypes import Array
from validation.oracle.floats import exp32, f32, flushed, quiet, round_to

_LARGEST = np.finfo(np.float32).max


@quiet
def fusion_attention(
    query: Array,
    key: Array,
    value: Array,
    head_num: int,
    input_layout: str,
    *,
    pse: Array | None = None,
    atten_mask: Array | None = None,
    scale: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    actual_seq_qlen: npt.ArrayLike = (),
    actual_seq_kvlen: npt.ArrayLike = (),
    sparse_mode: int = 0,
    softmax_layout: str = "",
    sink: Array | None = None,
    seed: int = 0,
    offset: int = 0,
    soc: str = "ascend950",
    **_: Any,
) -> tuple[Array, ...]:
    q, is_packed = to_bsnd(query, input_layout, head_num), input_layout == "TND"
    key_heads = key.shape[-1] // q.shape[-1] if "H" in input_layout else 0
    k, v = (to_bsnd(array, input_layout, key_heads) for array in (key, value))
    sequences = [((b, slice(None)), (b, slice(None))) for b in range(len(q))]
    count = len(q) * q.shape[1] * k.shape[1]
    if is_packed:
        steps = [np.diff(totals, prepend=0) for totals in (actual_seq_qlen, actual_seq_kvlen)]
        sequences, count = list(zip(*map(_runs, steps), strict=True)), int(steps[0] @ steps[1])
    out = np.zeros((*q.shape[:3], v.shape[-1]), query.dtype)
    statistics = np.zeros((2, *q.shape[:3], 8), np.float32)
    for rows, tokens in sequences:
        scores, b = dot_products(q[rows], k[tokens]), rows[0]
        _heads, queries, keys = scores.shape
        if not (queries and keys):
            continue
        scores = (scores if pse is None else scores + f32(pse[b % len(pse)])) * np.float32(scale)
        is_seen = np.ones((queries, keys), bool)
        if atten_mask is not None:
            is_seen = in_band(sparse_mode, queries, keys, pre_tockens, next_tockens)
        if atten_mask is not None and sparse_mode < 2:
            own = atten_mask[b % len(atten_mask)] if atten_mask.ndim == 4 else atten_mask
            is_hidden = own[..., :queries, :keys] != 0
            scores = np.where(is_hidden, -_LARGEST, scores)
            is_seen = is_seen & ~is_hidden if inner_precise == 2 else is_seen
        own_sink = None if generation(soc) == "950" else sink
        result = weigh(scores, is_seen, v[tokens], query.dtype.name, own_sink)
        out[rows] = result.out
        for whole, part, empty in zip(statistics, result[1:], (-_LARGEST, _LARGEST), strict=False):
            part = np.where(result.is_empty, empty, part)
            is_by_head = is_packed and softmax_layout != "TND"
            whole[rows] = (part.T.reshape(part.shape) if is_by_head else part)[..., None]
    return (
        from_bsnd(out, input_layout),
        *(from_bsnd(whole, "TND" if is_packed else "BNSD") for whole in statistics),
        np.zeros(0, query.dtype),
        *(np.array(number, np.int64) for number in (seed, offset, head_num * count)),
    )


def _runs(steps: Array) -> list[tuple[int, slice]]:
    lengths = np.maximum(steps, 0)
    return [(0, slice(end - n, end)) for n, end in zip(lengths, np.cumsum(lengths), strict=True)]


@quiet
def attention_update(
    lse: Sequence[Array], local_out: Sequence[Array], update_type: int, *, soc: str = "ascend950"
) -> tuple[Array, Array | None]:
    parts = np.where(np.isposinf(lse), np.float32(-np.inf), lse)
    largest = parts.max(0)
    total = largest + f32(np.log(exp32(parts - largest).sum(0, dtype=np.float64)))
    weights = exp32(parts - total)
    weights = flushed(weights) if generation(soc) == "950" else weights
    out = (f32(local_out) * weights[..., None]).sum(0)
    return round_to(out, local_out[0].dtype.name), total if update_type else None
