"""`fused_infer_attention_score` and its relatives."""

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
from validation.oracle.floats import f32, quiet

_FIRST_NAMES = {
    "actual_seq_qlen": "actual_seq_lengths",
    "actual_seq_kvlen": "actual_seq_lengths_kv",
    "num_query_heads": "num_heads",
    "softmax_scale": "scale",
    "return_softmax_lse": "softmax_lse_flag",
    "dequant_scale_key": "key_antiquant_scale",
    "dequant_offset_key": "key_antiquant_offset",
    "dequant_scale_value": "value_antiquant_scale",
    "dequant_offset_value": "value_antiquant_offset",
}


@quiet
def fused_infer_attention_score(
    query: Array,
    key: Array,
    value: Array,
    *,
    pse_shift: Array | None = None,
    atten_mask: Array | None = None,
    actual_seq_lengths: npt.ArrayLike | None = None,
    actual_seq_lengths_kv: npt.ArrayLike | None = None,
    block_table: Array | None = None,
    query_rope: Array | None = None,
    key_rope: Array | None = None,
    learnable_sink: Array | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    softmax_lse_flag: bool = False,
    soc: str = "ascend950",
    **others: Any,
) -> tuple[Array, Array]:
    layout, out_layout = input_layout.split("_")[0], input_layout.split("_")[-1]
    is_packed, key_heads = "T" in layout, num_key_value_heads or num_heads
    q, is_int8 = to_bsnd(query, layout, num_heads), key.dtype == np.int8

    def heads_of(array: Array) -> Array:
        """`[sequences or blocks, tokens, heads, size]`."""
        if block_table is not None and array.ndim == 5:
            return array.transpose(0, 3, 1, 2, 4).reshape(*array.shape[::3], key_heads, -1)
        paged = "BSH" if array.ndim == 3 else "BNSD"
        return to_bsnd(array, layout if block_table is None else paged, key_heads)

    k, v = (
        _dequantised(heads_of(key), "key", others),
        _dequantised(heads_of(value), "value", others),
    )
    out = np.zeros((*q.shape[:3], v.shape[-1]), query.dtype)
    lse = np.full((*q.shape[:3], 1), np.inf, np.float32)

    is_single, is_a2 = q.shape[1] == 1 and not is_packed, generation(soc) == "a2"
    is_ordinary = query_rope is None and q.shape[-1] == v.shape[-1]
    is_decode = is_a2 and is_single and is_ordinary and layout == input_layout
    if is_decode or (is_int8 and is_single):
        sparse_mode, pre_tokens, next_tokens, actual_seq_lengths = 0, UNLIMITED, UNLIMITED, None
    if is_int8 and is_a2:
        actual_seq_lengths = None
    if query_rope is not None and key_rope is not None:
        q = np.concatenate([q, to_bsnd(query_rope, layout, num_heads)], -1)
        k = np.concatenate([k, f32(heads_of(key_rope))], -1)

    sequences = np.asarray(actual_seq_lengths).size if is_packed else len(q)
    for b in range(sequences if q.size and k.size else 0):
        rows = _tokens(actual_seq_lengths, b, q.shape[1], is_packed)
        if block_table is None:
            tokens: Any = _tokens(actual_seq_lengths_kv, b, k.shape[1], is_packed)
        else:
            j = np.arange(_tokens(actual_seq_lengths_kv, b, 0, False)[1].stop)
            tokens = block_table[b, j // k.shape[1]], j % k.shape[1]
        scores = dot_products(q[rows], k[tokens]) * np.float32(scale)
        _, queries, keys = scores.shape
        if pse_shift is not None:
            scores = scores + f32(pse_shift[b % len(pse_shift), :, :queries, :keys])
        is_seen = np.ones((queries, keys), bool)
        if atten_mask is not None:
            is_seen = in_band(sparse_mode, queries, keys, pre_tokens, next_tokens)
        if atten_mask is not None and sparse_mode < 2:
            own = (
                atten_mask[b % len(atten_mask)] if is_decode or atten_mask.ndim > 2 else atten_mask
            )
            is_seen &= own.reshape(-1, own.shape[-1])[:queries, :keys] == 0
        result = weigh(scores, is_seen, v[tokens], query.dtype.name, learnable_sink)
        out[rows] = result.out
        lse[rows] = np.where(result.is_empty, np.inf, np.log(result.total) + result.largest)[
            ..., None
        ]
    lse = from_bsnd(lse, "TND" if is_packed else "BNSD")
    return from_bsnd(out, out_layout), lse if softmax_lse_flag else np.zeros(0, np.float32)


def _tokens(lengths: npt.ArrayLike | None, b: int, size: int, is_packed: bool) -> tuple[int, slice]:
    entries = [] if lengths is None else np.asarray(lengths).tolist()
    if is_packed:
        return 0, slice([0, *entries][b], entries[b])
    return b, slice(entries[b % len(entries)] if entries else size)


def _dequantised(codes: Array, name: str, given: dict[str, Any]) -> Array:
    if codes.dtype != np.int8 or not codes.size:
        return f32(codes)
    scale, offset = (given.get(f"{name}_antiquant_{kind}") for kind in ("scale", "offset"))
    if scale is None:
        both = (given.get("antiquant_scale"), given.get("antiquant_offset"))
        scale, offset = (None if each is None else each[int(name == "value")] for each in both)

    def by_channel(array: Any) -> Array:
        return f32(array).reshape(codes.shape[2:] if array.size > 1 else ())

    return (f32(codes) + (np.float32(0) if offset is None else by_channel(offset))) * by_channel(
        scale
    )


def fused_infer_attention_score_v2(
    query: Array, key: Array, value: Array, **options: Any
) -> tuple[Array, Array]:
    renamed = {_FIRST_NAMES.get(name, name): option for name, option in options.items()}
    return fused_infer_attention_score(query, key, value, **renamed)


def prompt_flash_attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    scale_value: float = 1.0,
    next_tokens: int = 0,
    sparse_mode: int = 0,
    **options: Any,
) -> Array:
    # ascend950 is the chip that has no route of its own for a single token.
    options |= {"scale": scale_value, "next_tokens": next_tokens, "soc": "ascend950"}
    return fused_infer_attention_score(query, key, value, sparse_mode=sparse_mode % 10, **options)[
        0
    ]


def incre_flash_attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    scale_value: float = 1.0,
    actual_seq_lengths: npt.ArrayLike | None = None,
    **options: Any,
) -> Array:
    options |= {
        "scale": scale_value,
        "actual_seq_lengths_kv": actual_seq_lengths,
        "soc": "ascend910b",
    }
    return fused_infer_attention_score(query, key, value, **options)[0]
