"""ATB's attention."""

import numpy as np
import numpy.typing as npt

from validation.oracle.attention.arithmetic import dot_products, weigh
from validation.oracle.chips import generation
from validation.oracle.dtypes import Array
from validation.oracle.floats import f32, quiet, through


@quiet
def _sequence(
    query: Array, key: Array, value: Array, scale: float, mask: Array | None, in_half: bool
) -> Array:
    dots, added = dot_products(query, key), np.float32(0) if mask is None else f32(mask)
    if in_half:
        scaled = through(through(dots, "float16") * through(f32(scale), "float16"), "float16")
        scores = through(scaled + added, "float16")
    else:
        scores = dots * np.float32(scale) + added
    return weigh(scores, np.array(True), value, query.dtype.name, in_half=in_half).out


def paged_attention(
    query: Array,
    key_cache: Array,
    value_cache: Array,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Array,
    context_lens: npt.ArrayLike,
    out: Array,
    *,
    workspace: Array | None = None,
    soc: str = "ascend950",
) -> Array:
    is_early, result, row = generation(soc) == "early", out.copy(), 0
    caches = [key_cache, value_cache]
    if is_early:
        heads = num_kv_heads or num_heads
        caches = [c.transpose(0, 2, 1, 3).reshape(len(c), c.shape[2], heads, -1) for c in caches]
    for blocks, length in zip(block_table, np.asarray(context_lens), strict=False):
        if length > 0:
            column, slot = np.divmod(np.arange(length), caches[0].shape[1])
            key, value = (cache[blocks[column], slot] for cache in caches)
            result[row] = _sequence(query[row, None], key, value, scale_value, None, is_early)[0]
        row += bool(length > 0 or generation(soc) != "a2")
    return result


def paged_attention_get_workspace(*_: object, **__: object) -> Array:
    return np.zeros(0, np.uint8)


def flash_attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    seq_len: npt.ArrayLike,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Array,
    *,
    soc: str = "ascend950",
) -> Array:
    in_half = query.dtype == np.float16 and generation(soc) != "950"
    result, start = out.copy(), 0
    for b, length in enumerate(np.asarray(seq_len).tolist()):
        rows, own = slice(start, start + length), None
        if mask is not None:
            own = mask if mask.ndim == 2 else mask[b % len(mask)]
            own = f32(np.concatenate(list(own), -1) if own.ndim == 3 else own)[:length, :length]
            own = own if query.dtype == np.float16 else _times_huge(own)
        result[rows] = _sequence(query[rows], key[rows], value[rows], scale_value, own, in_half)
        start += length
    return result


@quiet
def _times_huge(mask: Array) -> Array:
    return mask * np.float32(-3e38)


def flash_attention_unpad(
    query: Array,
    key: Array,
    value: Array,
    seq_len: npt.ArrayLike,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Array,
    *,
    soc: str = "ascend950",
) -> Array:
    return flash_attention(
        query, key, value, None, seq_len, scale_value, num_heads, num_kv_heads, out, soc=soc
    )
