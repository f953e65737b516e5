"""The attention operators of ATB."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.attention.calls import on_both_sides, retyped, table, within_roundings
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND950,
    HALVES,
    Arguments,
    Pair,
    f16,
    i32,
    i64,
    step_past,
    tensor,
)

_sample = functools.partial(Sample, rows=Rows.MIXED, free_sum=True)
_atb = functools.partial(Limit, "atb")
_BLOCKS = 5
# Small scores, so that one whose rounding to float16 tips the other way hardly moves its weight.
_SCALE = 2.0**-8


def _shared(dtype: str, rows: int, heads: int, key_heads: int, *sizes: int) -> Arguments:
    return {
        "query": tensor(dtype, rows, heads, sizes[0]),
        "out": tensor(dtype, rows, heads, sizes[1]),
        "num_heads": heads,
        "num_kv_heads": key_heads,
        "scale_value": _SCALE,
    }


@on_both_sides
def _paged(
    soc: str = A2,
    dtype: str = "float16",
    *,
    rows: int = 3,
    heads: int = 4,
    key_heads: int = 2,
    size: int = 32,
    value_size: int = 0,
    block: int = 16,
    **changes: Any,
) -> Arguments:
    def cache(size: int) -> Any:
        if soc == ASCEND310P:
            return tensor(dtype, _BLOCKS, key_heads * size // 16, block, 16)
        return tensor(dtype, _BLOCKS, block, key_heads, size)

    own = {
        "key_cache": cache(size),
        "value_cache": cache(value_size or size),
        "block_table": table(rows, 2, _BLOCKS),
        "context_lens": (np.arange(rows, dtype=np.int32) + 2) * 7 % 21,
        "soc": soc,
    }
    return _shared(dtype, rows, heads, key_heads, size, value_size or size) | own | changes


@on_both_sides
def _unpadded(
    soc: str = A2,
    dtype: str = "float16",
    *,
    rows: int = 6,
    heads: int = 4,
    key_heads: int = 2,
    size: int = 32,
    value_size: int = 0,
    **changes: Any,
) -> Arguments:
    own = {
        "key": tensor(dtype, rows, key_heads, size),
        "value": tensor(dtype, rows, key_heads, value_size or size),
        "seq_len": np.array([rows // 3, rows - rows // 3], np.int32),
        "soc": soc,
    }
    return _shared(dtype, rows, heads, key_heads, size, value_size or size) | own | changes


def _paged_samples(rows: int, width: int) -> list[Sample]:
    return [
        _sample(**_paged(A2, "bfloat16", rows=rows, size=min(width, 128), value_size=48)),
        _sample("tiles", slow=True, **_paged(ASCEND310P, rows=rows, size=min(width, 128))),
    ]


def _workspace_samples(rows: int, width: int) -> list[Sample]:
    return [_sample(**_paged(rows=rows, block_table=i32(rows, 2), context_lens=i32(rows)))]


def _unpadded_samples(rows: int, width: int) -> list[Sample]:
    return [
        _sample(**_unpadded(ASCEND950, "bfloat16", rows=rows, size=min(width, 128))),
        _sample("float16", slow=True, **_unpadded(rows=rows, size=min(width, 128), value_size=48)),
    ]


def _masked_samples(rows: int, width: int) -> list[Sample]:
    causal = (~np.tri(1024, dtype=bool)).astype("bfloat16")
    added = f16(1, 1024, 1024)
    return [
        _sample(**_unpadded(rows=rows, size=min(width, 128), mask=f16(2, 256, 256))),
        _sample("bfloat16", slow=True, **_unpadded(A2, "bfloat16", rows=rows, mask=causal)),
        _sample("310p", slow=True, **_unpadded(ASCEND310P, rows=rows, mask=added)),
    ]


def _random(build: Callable[..., Arguments], draw: Draw) -> Arguments:
    soc, dtype = draw.choice([A2, ASCEND950, ASCEND310P]), draw.choice(HALVES[::-1])
    sizes = draw.some(rows=[1, 20], key_heads=[1, 4], size=[16, 80, 20], value_size=[32, 16])
    return build(soc, dtype, **sizes)


def _random_masked(draw: Draw) -> Arguments:
    arguments = _random(_unpadded, draw)
    dtype, shape = arguments["query"].dtype, draw.choice([(2, 16, 16), (16, 16), (1, 16, 20)])
    hidden = -np.inf if dtype == np.float16 else 1
    causal = np.where(np.tri(shape[-2], shape[-1]), 0, hidden).astype(dtype)
    return arguments | {"mask": np.broadcast_to(causal, shape).copy()}


def _shared_limits(build: Callable[..., Arguments]) -> list[Limit]:
    return [
        _atb("at least 1", **build(num_heads=Pair(4, 0))),
        _atb("must divide", **build(key_heads=Pair(4, 3))),
        _atb("is empty", **build(rows=Pair(3, 0))),
        _atb("dtype float32", **build(dtype=Pair("float16", "float32"))),
        _atb("bfloat16", **build(Pair(A2, ASCEND310P), "bfloat16")),
        _atb("for `num_heads`", **build(num_heads=Pair(4, 2))),
        _atb("must be equal", **build(Pair(A2, ASCEND310P), value_size=16)),
        _atb("must be equal", **build(Pair(A2, ASCEND950), value_size=16)),
        _atb("multiple of 16", **build(ASCEND310P, size=Pair(16, 24))),
        _atb("at most 256", **build(ASCEND310P, size=Pair(256, 272))),
        _atb("at most 576", **build(size=Pair(576, 577))),
        _atb("at most 512", **build(ASCEND950, size=Pair(512, 513))),
    ]


_PAGED_LIMITS = [
    *_shared_limits(_paged),
    _atb("int32", **_paged(context_lens=Pair(i32(3), i64(3)))),
    _atb("4 sequences", **_paged(context_lens=i32(Pair(2, 4)))),
    _atb("multiple of 16", **_paged(block=Pair(16, 24))),
    _atb("16384", **_paged(ASCEND310P, size=128, block=Pair(128, 144))),
    _atb("16384", **_paged(size=128, value_size=Pair(64, 128), block=144)),
    _atb("at most 128", **_paged(size=272, block=Pair(128, 144))),
    _atb("multiple of 128", **_paged(size=256, block=Pair(256, 192))),
    _atb("`scale_value`", **_paged(ASCEND950, scale_value=step_past(1, 2))),
    _atb("`num_kv_heads`", **_paged(Pair(A2, ASCEND950), key_heads=4, num_kv_heads=0)),
]
_UNPADDED_LIMITS = [
    *_shared_limits(_unpadded),
    _atb("dtype uint32", **_unpadded(Pair(ASCEND950, A2), seq_len=tensor("uint32", 2))),
    _atb("heads of `key`", **_unpadded(value=f16(Pair(6, 5), 2, 32))),
    _atb("`out` has shape", **_unpadded(out=f16(6, 4, Pair(32, 16)))),
    _atb("at most 2000", **_unpadded(ASCEND310P, seq_len=i32(Pair(2000, 2001)))),
    _atb("192 and 128", **_unpadded(ASCEND950, size=Pair(192, 256), value_size=128)),
]
_MASK_LIMITS = [
    _atb("like `query`", **_unpadded(mask=tensor(Pair(*HALVES[::-1]), 4, 4))),
    _atb("for the sequences", **_unpadded(Pair(ASCEND310P, A2), mask=f16(1, 4, 4))),
    _atb("rank", **_unpadded(Pair(A2, ASCEND310P), mask=f16(4, 4))),
    _atb("does not have", **_unpadded(Pair(A2, ASCEND950), mask=f16(4, 4))),
]


def _probe(call: Arguments, *tensors: str, note: str = "") -> Probe:
    del call["soc"]
    return Probe(lambda dtype, _: retyped(call, dtype, "query", "out", *tensors), note=note)


_PAGED_PROBES = [
    _probe(_paged(soc), "key_cache", "value_cache", note=note)
    for soc, note in ((A2, "rows"), (ASCEND310P, "tiles"))
]

ENTRIES = [
    Entry(
        "paged_attention",
        oracle.paged_attention,
        samples=_paged_samples,
        random=functools.partial(_random, _paged),
        limits=_PAGED_LIMITS,
        probes=_PAGED_PROBES,
        rule=within_roundings,
    ),
    Entry(
        "paged_attention_get_workspace",
        oracle.paged_attention_get_workspace,
        samples=_workspace_samples,
        random=functools.partial(_random, _paged),
        limits=_PAGED_LIMITS[-3:],
        probes=_PAGED_PROBES,
    ),
    Entry(
        "flash_attention_unpad",
        oracle.flash_attention_unpad,
        samples=_unpadded_samples,
        random=functools.partial(_random, _unpadded),
        limits=_UNPADDED_LIMITS,
        probes=[_probe(_unpadded(), "key", "value")],
        rule=within_roundings,
    ),
    Entry(
        "flash_attention",
        oracle.flash_attention,
        samples=_masked_samples,
        random=_random_masked,
        limits=_MASK_LIMITS,
        probes=[_probe(_unpadded(mask=f16(2, 8, 8)), "key", "value", "mask")],
        rule=within_roundings,
    ),
]
