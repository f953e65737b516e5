"""Summing the experts' results for each token, in the order of its picks.

A pick whose index names no row is skipped.
"""

import math

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.dtypes import Array
from validation.oracle.floats import f32, quiet, round_to, through


@quiet
def moe_token_unpermute(
    permuted_tokens: Array,
    sorted_indices: Array,
    probs: Array | None = None,
    padded_mode: bool = False,
    restore_shape: tuple[int, ...] | None = None,
    *,
    soc: str = "ascend950",
) -> Array:
    is_950 = generation(soc) == "950"
    indices = sorted_indices[:, None] if probs is None else sorted_indices.reshape(probs.shape)
    counted = _is_within(indices, len(permuted_tokens))
    if probs is not None and not is_950:
        counted &= f32(probs) != 0

    total = np.zeros((len(indices), permuted_tokens.shape[-1]), np.float32)
    for pick, tokens in enumerate(counted.T):
        term = f32(permuted_tokens[indices[tokens, pick]])
        if probs is not None:
            term = term * f32(probs[tokens, pick, None])
        total[tokens] = term if pick == 0 and not is_950 else total[tokens] + term
    return round_to(total, permuted_tokens.dtype.name)


@quiet
def moe_finalize_routing(
    expanded_permuted_rows: Array,
    skip1: Array | None,
    skip2: Array | None,
    bias: Array | None,
    scales: Array | None,
    expanded_src_to_dst_row: Array,
    export_for_source_row: Array | None,
    drop_pad_mode: int = 0,
    k: int = 1,
    *,
    soc: str = "ascend950",
) -> Array:
    """A pick whose expert names no row of `bias` has no bias."""
    dtype = expanded_permuted_rows.dtype.name
    *leading, width = expanded_permuted_rows.shape
    rows = expanded_permuted_rows.reshape(math.prod(leading), width)
    shape = (len(expanded_src_to_dst_row), 1) if scales is None else scales.shape
    indices = expanded_src_to_dst_row.reshape(shape, order="F" if drop_pad_mode < 2 else "C")
    is_950 = generation(soc) == "950"
    working_type = "float16" if dtype == "float16" and not is_950 else "float32"

    total = np.zeros((len(indices), width), np.float32) if skip1 is None else f32(skip1)
    if skip2 is not None:
        total = through(total + f32(skip2), working_type)
    for pick, tokens in enumerate(_is_within(indices, len(rows)).T):
        term = f32(rows[indices[tokens, pick]])
        if bias is not None and export_for_source_row is not None:
            experts = export_for_source_row[tokens, pick]
            known = _is_within(experts, len(bias))
            term[known] = through(term[known] + f32(bias[experts[known]]), working_type)
        if scales is not None:
            term = through(term * f32(scales[tokens, pick, None]), working_type)
        is_first = pick == 0 and skip1 is None and not is_950
        total[tokens] = term if is_first else through(total[tokens] + term, working_type)
    return round_to(total, dtype)


def _is_within(indices: Array, count: int) -> Array:
    return (indices >= 0) & (indices < count)
