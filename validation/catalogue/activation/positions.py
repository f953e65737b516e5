"""The rotations that look up their angles by position: `mrope` and `rotary_embedding`."""

from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    FLOATS,
    HALVES,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    i64,
    or_in_nz,
    tensor,
    typed,
)

_LENGTH = 11


def _positions(*shape: int) -> np.ndarray:
    """All over the table, and one step past either end."""
    return np.arange(np.prod(shape), dtype=np.int64).reshape(shape) * 5 % (_LENGTH + 2) - 1


def _call(dtype: Any, width: Any, query: Any, key: Any, tokens: int = 4) -> Arguments:
    return {
        "positions": _positions(tokens),
        "query": tensor(dtype, tokens, query),
        "key": tensor(dtype, tokens, key),
        "cos_sin_cache": tensor(dtype, _LENGTH, width),
        "head_size": width,
    }


def _mrope(dtype: Any = "bfloat16", tokens: int = 4, **changes: Any) -> Arguments:
    return _call(dtype, 128, 256, 128, tokens) | changes


def _sectioned(sections: Any, tokens: int = 4, **changes: Any) -> Arguments:
    return _mrope(tokens=tokens, positions=_positions(3, tokens), mrope_section=sections) | changes


def _mrope_samples(rows: int, width: int) -> list[Sample]:
    partial = _call("float16", 32, 192, 96, rows)
    partial.update(head_size=96, rotary_mode="interleave")
    alternating = _sectioned([24, 20, 20], rows, cache_mode="interleave", soc=A2)
    return [
        Sample(**_call("bfloat16", 64, 4 * width, 64, rows)),
        Sample("partial", **partial),
        Sample("sections", rows=Rows.MIXED, **alternating, slow=True),
    ]


def _random_mrope(draw: Draw) -> Arguments:
    sections = draw.choice([None, [0, 0, 0], [16, 24, 24], [8, 12, 12], [11, 11, 10], [16] * 4])
    tokens, width = draw.choice([3, 1, 7]), 2 * sum(sections or []) or draw.choice([32, 64, 16])
    size = width + draw.choice([0, 32])
    call = _call(draw.choice(FLOATS), width, draw.choice([2, 1, 3]) * size, size, tokens)
    if sections and sections[0]:
        call["positions"] = _positions(len(sections), tokens)
    modes = draw.some(rotary_mode=["interleave", None], cache_mode=["interleave", None])
    return call | {"head_size": size, "mrope_section": sections} | modes


_FOUR = _sectioned([16] * 4, positions=i64(4, 4))
_MROPE_LIMITS = [
    Limit("torch", "half or interleave", **_mrope(rotary_mode=Pair("interleave", "interleaved"))),
    Limit("torch", "default or interleave", **_mrope(cache_mode=Pair(None, ""))),
    Limit("aclnn", "does not have", **_mrope("float16"), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "dtype int16", **_mrope(positions=tensor(Pair("int32", "int16"), 4))),
    Limit("aclnn", "`query` has dtype", **_mrope(Pair("float32", "int8"))),
    Limit("aclnn", "like `query`", **_mrope(cos_sin_cache=Pair(bf16(4, 128), f32(4, 128)))),
    Limit("aclnn", "needs rank 2", **_mrope(key=Pair(bf16(4, 128), bf16(4, 1, 128)))),
    Limit("aclnn", "is empty", **_mrope(cos_sin_cache=bf16(Pair(1, 0), 128))),
    Limit("aclnn", "has 5 tokens", **_mrope(key=bf16(Pair(4, 5), 128))),
    Limit("aclnn", "3 or 4 sizes", **_mrope(), mrope_section=Pair([0, 0, 0], [0, 0])),
    Limit("aclnn", "3 or 4 sizes", **_mrope(), mrope_section=Pair([0] * 4, [0] * 5)),
    Limit("aclnn", "negative", **_mrope(), mrope_section=Pair([0, 1, 1], [0, -1, 1])),
    Limit("aclnn", "without sections", **_sectioned(Pair([16, 24, 24], [0, 32, 32]))),
    Limit("aclnn", "each section", **_sectioned([16, 24, 24], positions=i64(Pair(3, 4), 4))),
    Limit("aclnn", "adds up to 32", **_sectioned(Pair([16, 24, 24], [8, 12, 12]))),
    Limit("aclnn", "other sections", **_sectioned(Pair([24, 20, 20], [20, 24, 20]))),
    Limit("aclnn", "positive", **_mrope(head_size=Pair(128, 0))),
    Limit("tiling", "four sections", **_FOUR, cache_mode=Pair("default", "interleave")),
    Limit("tiling", "four", **_mrope(cache_mode="interleave"), mrope_section=Pair(None, [0] * 4)),
    Limit("tiling", "more than `head_size`", **_mrope(head_size=Pair(128, 64))),
    Limit("tiling", "cut into heads", **_mrope(key=bf16(4, Pair(128, 192)))),
]


def _embedding(
    width: Any = 64, query: Any = 128, key: Any = 64, tokens: int = 4, **changes: Any
) -> Arguments:
    call = _call(changes.pop("dtype", "float16"), width, query, key, tokens)
    return call | {"is_neox_style": True} | changes


def _embedding_samples(rows: int, width: int) -> list[Sample]:
    head = min(width, 1024)  # The widest that ascend950 takes.
    pairs = _embedding(16, width, 16, rows, is_neox_style=False, soc=ASCEND310P)
    wide_table = _embedding(48, 96, 48, rows, cos_sin_cache=f32(_LENGTH, 48), soc=A2)
    return [
        Sample(**_embedding(head, 3 * head, head, rows, dtype="bfloat16")),
        Sample("pairs in float16", **pairs, slow=True),
        Sample("float32 table", **wide_table, slow=True),
    ]


def _random_embedding(draw: Draw) -> Arguments:
    dtype, size, batch = draw.choice(HALVES), draw.choice([16, 32, 24, 6]), draw.choice([1, 2])
    key_heads = draw.choice([2, 1])
    heads = {"query": key_heads * draw.choice([2, 1]), "key": key_heads}
    call = _embedding(size, heads["query"] * size, key_heads * size, 3 * batch, dtype=dtype)
    if draw.one_in(3):
        call |= {name: tensor(dtype, batch, 3, count, size) for name, count in heads.items()}
        call["positions"] = _positions(batch, 3).astype(np.int32)
    return call | draw.some(
        is_neox_style=[False], cos_sin_cache=[call["cos_sin_cache"], f32(5, size)]
    )


def _one_head(size: Pair, **changes: Any) -> Arguments:
    return _embedding(size, size, size, **changes)


_A2_OR_950 = Pair(A2, ASCEND950)
_WIDE = Pair(4096, 8 * 4098)  # Whole heads, and a multiple of 16.
_EMBEDDING_LIMITS = [
    Limit("torch", "int32 or int64", **_embedding(positions=tensor(Pair("int32", "uint32"), 4))),
    Limit(
        "torch", "contiguous", **_embedding() | {"key": Pair(f16(4, 64), typed("float16", 64, 4).T)}
    ),
    Limit("atb", "is empty", **_embedding(cos_sin_cache=f16(Pair(1, 0), 64))),
    Limit("atb", "must be in ND", **_embedding() | {"key": or_in_nz(f16(4, 64))}),
    Limit("atb", "dtype float32", **_embedding(dtype=Pair("bfloat16", "float32"))),
    Limit("atb", "like `query`", **_embedding() | {"key": Pair(f16(4, 64), bf16(4, 64))}),
    Limit("atb", "beside", **_embedding(cos_sin_cache=f32(4, 64)), soc=_A2_OR_950),
    Limit(
        "atb", "beside", **_embedding(dtype=Pair(*HALVES[::-1]), cos_sin_cache=f32(4, 64)), soc=A2
    ),
    Limit("atb", "status 6", **_embedding(dtype="bfloat16"), soc=Pair(A2, ASCEND910)),
    Limit("atb", "2 or 4", **_embedding() | {"key": Pair(f16(2, 2, 1, 64), f16(4, 1, 64))}, soc=A2),
    Limit("atb", "needs rank 2", **_embedding(cos_sin_cache=Pair(f16(4, 64), f16(1, 4, 64)))),
    Limit("atb", "has 3 tokens", **_embedding(positions=Pair(i64(2, 2), i64(3)))),
    Limit("atb", "has 3 tokens", **_embedding() | {"key": f16(Pair(4, 3), 64)}),
    Limit("atb", "multiple of 2", **_one_head(Pair(2, 3))),
    Limit("atb", "from 16 to", **_embedding(Pair(16, 14), 112, 112), soc=A2),
    Limit("atb", "to 4096", **_embedding(Pair(4096, 4098), _WIDE, _WIDE), soc=A2),
    Limit("atb", "to 1024", **_one_head(Pair(1024, 1026))),
    Limit("atb", "16 on this chip", **_embedding(24, 48, Pair(48, 24)), soc=ASCEND310P),
    Limit("atb", "as wide as the table", **_embedding(64, 192, Pair(64, 96))),
    Limit("atb", "width of `key`", **_embedding(64, Pair(256, 192), 128)),
    Limit("atb", "`head_size` is 32", **_embedding(head_size=32, is_neox_style=Pair(True, False))),
    Limit("atb", "like `query`", **_embedding() | {"key": f16(2, 2, 1, 64)}, soc=_A2_OR_950),
    Limit(
        "atb",
        "tokens of `query`",
        **_embedding() | {"query": f16(1, 4, 2, 64), "key": f16(2, 2, 1, 64)},
        soc=_A2_OR_950,
    ),
]


def _probe(call: Arguments) -> Probe:
    floats = ("query", "key", "cos_sin_cache")
    return Probe(lambda dtype, _: call | {name: typed(dtype, 4, 128) for name in floats})


ENTRIES = [
    Entry(
        "mrope",
        oracle.mrope,
        samples=_mrope_samples,
        random=_random_mrope,
        limits=_MROPE_LIMITS,
        probes=[_probe(_mrope())],
    ),
    Entry(
        "rotary_embedding",
        oracle.rotary_embedding,
        samples=_embedding_samples,
        random=_random_embedding,
        limits=_EMBEDDING_LIMITS,
        probes=[_probe(_embedding())],
    ),
]
