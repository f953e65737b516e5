"""`gather_pa_kv_cache`."""

from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND950,
    E4M3,
    E5M2,
    HALVES,
    Arguments,
    Pair,
    bf16,
    f16,
    i32,
    i64,
    tensor,
    typed,
)

_BLOCKS, _BLOCK_SIZE = 7, 4


def _call(
    keys: Any = "float16", values: Any = None, rows: Any = 6, size: int = 32, **changes: Any
) -> Arguments:
    values = values or keys
    return {
        "key_cache": tensor(keys, _BLOCKS, _BLOCK_SIZE, 2, size),
        "value_cache": tensor(values, _BLOCKS, _BLOCK_SIZE, 2, 16),
        "block_tables": i32(3, 4),
        "seq_lens": i32(3),
        "key": tensor(keys, rows, 2, size),
        "value": tensor(values, rows, 2, 16),
    } | changes


def _indices(
    lengths: list[int], offsets: list[int] | None = None, dtype: str = "int32", sums: bool = False
) -> Arguments:
    """The tables name every block, and one on either side of the cache."""
    tables = np.arange(1, 4 * len(lengths) + 1).reshape(-1, 4) * 4 % (_BLOCKS + 2) - 1
    return {
        "block_tables": tables.astype(dtype),
        "seq_lens": np.array(np.cumsum([0, *lengths]) if sums else lengths, dtype),
        "seq_offset": offsets and np.array(offsets, dtype),
        "is_seq_lens_cumsum": sums,
    }


def _samples(rows: int, width: int) -> list[Sample]:
    past_the_table = _indices([2, 0, 17], [5, 0, 9], "int64", sums=True)
    return [
        Sample(rows=Rows.MIXED, **_call("bfloat16", None, rows, width, **_indices([2, 0, 3]))),
        Sample(
            "offsets", rows=Rows.MIXED, **_call(E4M3, "float16", rows, **past_the_table), slow=True
        ),
    ]


def _random(draw: Draw) -> Arguments:
    count, dtype = draw.choice([3, 1, 5]), draw.choice([*HALVES, "int8", "float32", E5M2, "uint16"])
    lengths, offsets = ([draw.choice([3, 0, 4, 9, 18]) for _ in range(count)] for _ in range(2))
    index_dtype = draw.choice(["int32", "int32", "int64"])
    indices = _indices(lengths, draw.maybe(offsets), index_dtype, draw.one_in(3))
    return _call(dtype, None, draw.choice([20, 1, 50, 0]), draw.choice([32, 16, 1]), **indices)


_950_OR_A2 = Pair(ASCEND950, A2)
_LIMITS = [
    Limit("aclnn", "does not have", **_call(), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "needs rank 2", **_call(rows=Pair(0, 1), block_tables=i32(3))),
    Limit("aclnn", "needs rank 3", **_call(key=Pair(f16(6, 2, 32), f16(6, 64)))),
    Limit("aclnn", "needs rank 1", **_call(seq_offset=Pair(i32(3), i32(3, 1)))),
    Limit("aclnn", "dtype float32", **_call("float32"), soc=_950_OR_A2),
    Limit("aclnn", "like `value_cache`", **_call(value=Pair(f16(6, 2, 16), bf16(6, 2, 16)))),
    Limit("aclnn", "int32 or int64", **_call(block_tables=tensor(Pair("int32", "uint32"), 3, 4))),
    Limit("aclnn", "like `block_tables`", **_call(seq_offset=Pair(i32(3), i64(3)))),
    Limit("tiling", "be int32", **_call(block_tables=i64(3, 4), seq_lens=i64(3)), soc=_950_OR_A2),
    Limit("tiling", "beside", **_call(Pair(E4M3, E5M2), "bfloat16")),
    Limit("tiling", "beside", **_call(E4M3, Pair("float16", "float32"))),
    Limit("tiling", "beside", **_call("int8", Pair("int8", "float16")), soc=A2),
    Limit("tiling", "is empty", **_call(block_tables=i32(3, Pair(1, 0)))),
    Limit("tiling", "`seq_lens` has shape", **_call(is_seq_lens_cumsum=Pair(False, True)), soc=A2),
    Limit("tiling", "`seq_offset` has shape", **_call(seq_offset=i32(Pair(3, 4)))),
    Limit("tiling", "heads of `key`", **_call(value=f16(Pair(6, 5), 2, 16))),
    Limit("tiling", "in rows", **_call(key=f16(6, 2, Pair(32, 16)))),
    Limit("tiling", "blocks of 8", **_call(value_cache=f16(9, Pair(4, 8), 2, 16))),
]


def _probed(dtype: str, _: Any) -> Arguments:
    cache, tokens = typed(dtype, 2, 4, 1, 32), typed(dtype, 6, 1, 32)
    return _call(key_cache=cache, value_cache=cache, key=tokens, value=tokens)


ENTRIES = [
    Entry(
        "gather_pa_kv_cache",
        oracle.gather_pa_kv_cache,
        samples=_samples,
        random=_random,
        limits=_LIMITS,
        probes=[Probe(_probed)],
    )
]
