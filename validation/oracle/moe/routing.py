"""Sending tokens to their experts. Pick j of token n has the position `n * K + j`."""

from collections.abc import Sequence

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.dtypes import Array, DtypeArgument
from validation.oracle.floats import quiet
from validation.oracle.moe.routing_quant import quantised_rows


def moe_token_permute(
    tokens: Array,
    indices: Array,
    num_out_tokens: int | None = None,
    padded_mode: bool = False,
    *,
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    """Returns `(permuted_tokens, sorted_indices)`."""
    picks = indices.shape[1] if indices.ndim == 2 else 1
    order = np.argsort(indices.reshape(-1), kind="stable")
    return tokens[order[: num_out_tokens or None] // picks], np.argsort(order).astype(np.int32)


@quiet
def moe_init_routing_v2(
    x: Array,
    expert_idx: Array,
    *,
    scale: Array | None = None,
    offset: Array | None = None,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: Sequence[int] = (),
    row_idx_type: int = 0,
    x_dtype: DtypeArgument = None,
    soc: str = "ascend950",
) -> tuple[Array, Array, Array, Array]:
    """Returns `(expanded_x, expanded_row_idx, expert_tokens, expanded_scale)`.

    What a chip leaves unwritten is zero, but `row_idx_type` 1 goes on with the inactive positions.
    """
    start, end = active_expert_range or (0, expert_num)
    experts = expert_idx.reshape(-1).astype(np.int64)
    active = np.flatnonzero((start <= experts) & (experts < end))
    order = active[np.argsort(experts[active], kind="stable")]
    counts = np.bincount(experts[order] - start, minlength=max(end - start, 0)).astype(np.int64)

    places = np.arange(len(order))
    if drop_pad_mode == 1:
        slots = places - (np.cumsum(counts) - counts)[experts[order]]
        places = (experts[order] * expert_capacity + slots)[slots < expert_capacity]
        order = order[slots < expert_capacity]
        row_count = expert_num * expert_capacity
    else:
        row_count = min(active_num, len(experts)) if active_num > 0 else len(experts)

    is_early = generation(soc) == "early"
    row_idx = np.full(len(experts), -1, np.int32)
    if row_idx_type == 0 or is_early:
        row_idx[order] = places
    else:
        inactive = np.setdiff1d(np.arange(len(experts)), active)
        keys = np.where(experts[inactive] < start, np.iinfo(np.int32).max, experts[inactive])
        row_idx[:] = np.concatenate([order, inactive[np.argsort(keys, kind="stable")]])

    positions, places = order[places < row_count], places[places < row_count]
    tokens = positions // expert_idx.shape[1]
    if quant_mode == -1:
        rows, row_scales = x[tokens], None if scale is None else _as_returned(scale)[tokens]
    else:
        if quant_mode == 1 and scale is not None and len(scale) > 1:
            scale = scale[experts[positions] - start]
        rows, row_scales = quantised_rows(x[tokens], quant_mode, scale, offset, soc)

    if row_scales is None:
        row_scales = np.zeros(len(rows), np.float32)
    expanded_x, expanded_scale = (_placed(part, places, row_count) for part in (rows, row_scales))
    if is_early:
        return expanded_x, row_idx, np.cumsum(counts, dtype=np.int32), np.zeros(len(counts), "i4")
    if drop_pad_mode == 1:
        expanded_x = expanded_x.reshape(expert_num, expert_capacity, rows.shape[-1])
    reported = counts if expert_tokens_num_flag else np.zeros_like(counts)
    expert_tokens = _expert_tokens(reported, expert_tokens_num_type, start, expert_num)
    return expanded_x, row_idx, expert_tokens, expanded_scale


def _as_returned(scale: Array) -> Array:
    return scale.view(np.uint8) if scale.itemsize == 1 else scale


def _placed(rows: Array, places: Array, row_count: int) -> Array:
    """The other rows are zero bytes."""
    result = np.zeros((row_count, *rows.shape[1:]), rows.dtype)
    result[places] = rows
    return result


def _expert_tokens(counts: Array, form: int, start: int, expert_num: int) -> Array:
    if form == 0:
        return np.cumsum(counts)
    if form == 1:
        return counts
    busy = np.flatnonzero(counts)
    pairs = np.stack([busy + start, counts[busy]], axis=-1)
    return _placed(pairs, np.arange(len(busy)), max(expert_num, 0))
