"""The operators that copy tokens into a paged cache."""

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
    E4M3,
    HALVES,
    Arguments,
    Pair,
    bf16,
    f16,
    i8,
    i32,
    i64,
    nz,
    or_in_nz,
    taking_pairs,
    tensor,
    typed,
)


def scattered(count: int, slots: int, dtype: str = "int32") -> np.ndarray:
    """Slots all over a cache and just past it. The second is padding, and the last a repeat."""
    values = np.arange(count) * 37 % (slots + 1)
    values[1:2], values[-1:] = -1, values[:1]
    return values.astype(dtype)


@taking_pairs
def rows_of(tokens: Any, blocks: int = 2, block_size: int = 16) -> Any:
    return tensor(tokens.dtype.name, blocks, block_size, *tokens.shape[1:])


@taking_pairs
def tiles_of(tokens: Any, blocks: int = 2, block_size: int = 16) -> Any:
    (_, heads, size), width = tokens.shape, 32 // tokens.dtype.itemsize
    return tensor(tokens.dtype.name, blocks, heads * size // width, block_size, width)


def tiles_by_head(tokens: Any, blocks: int = 2, block_size: int = 16) -> Any:
    (_, heads, size), width = tokens.shape, 32 // tokens.dtype.itemsize
    return tensor(tokens.dtype.name, blocks, heads, size // width, block_size, width)


def labelled(tokens: Any, blocks: int = 2, block_size: int = 16) -> Any:
    return nz(tiles_of(tokens, blocks, block_size))


def _tensors(key: Any, value: Any, cache_of: Any, *sizes: Any) -> Arguments:
    caches = {"key_cache": cache_of(key, *sizes), "value_cache": cache_of(value, *sizes)}
    return {"key": key, "value": value, **caches}


_TOKENS = f16(4, 2, 32)


def _scatter(
    key: Any = _TOKENS, value: Any = None, cache_of: Any = rows_of, *sizes: Any, **changes: Any
) -> Arguments:
    mode = {"cache_mode": "Norm"} if cache_of is rows_of else {}
    tensors = _tensors(key, key if value is None else value, cache_of, *sizes)
    return tensors | {"slot_mapping": i32(4)} | mode | changes


def _reshape(
    key: Any = _TOKENS, value: Any = None, cache_of: Any = rows_of, *sizes: Any, **changes: Any
) -> Arguments:
    tensors = _tensors(key, key if value is None else value, cache_of, *sizes)
    return tensors | {"slot_indices": i32(4)} | changes


def _scatter_samples(rows: int, width: int) -> list[Sample]:
    def sample(name: str, *tensors: Any, **changes: Any) -> Sample:
        call = _scatter(*tensors, 3, slot_mapping=scattered(rows, 48), **changes)
        return Sample(name, rows=Rows.MIXED, slow=name == "tiles by head", **call)

    return [
        sample("", bf16(rows, 2, width), bf16(rows, 2, 24), rows_of),
        sample("tiles", tensor(E4M3, rows, 2, 64), f16(rows, 2, width), tiles_of),
        sample("tiles by head", i8(rows, 2, 64), i8(rows, 2, 32), tiles_by_head),
    ]


def _reshape_samples(rows: int, width: int) -> list[Sample]:
    def sample(name: str, *tensors: Any, **changes: Any) -> Sample:
        call = _reshape(*tensors, 3, 32, slot_indices=scattered(rows, 96), **changes)
        return Sample(name, rows=Rows.MIXED, slow=name == "plain tiles", **call)

    return [
        sample("", bf16(rows, 2, width), bf16(rows, 2, 24), rows_of),
        sample("labelled", i8(rows, 2, 64), bf16(rows, 2, width), labelled, soc=A2),
        sample("plain tiles", f16(rows, 2, width), f16(rows, 2, 16), tiles_of, soc=ASCEND310P),
    ]


def _random_tensors(
    draw: Draw, dtypes: list[str], layouts: list[Any]
) -> tuple[Arguments, Any, int]:
    """Tokens and caches, the caches' layout, and how many slots they have."""
    count, heads, dtype = draw.choice([3, 1, 9, 0]), draw.choice([2, 1, 3]), draw.choice(dtypes)
    key, value = (
        tensor(draw.choice(dtypes) if draw.one_in(8) else dtype, count, heads, size)
        for size in (draw.choice([32, 64, 96, 16]), draw.choice([32, 64]))
    )
    cache_of, blocks, block_size = (
        draw.choice(layouts),
        draw.choice([2, 1]),
        draw.choice([16, 32, 5]),
    )
    return _tensors(key, value, cache_of, blocks, block_size), cache_of, blocks * block_size


def _random_scatter(draw: Draw) -> Arguments:
    dtypes = [*HALVES, "int8", "float32", E4M3, "uint16"]
    call, cache_of, slots = _random_tensors(draw, dtypes, [rows_of, tiles_of, tiles_by_head])
    count = call["key"].shape[0] + draw.one_in(8)
    call["slot_mapping"] = scattered(count, slots, draw.choice(["int32", "int64"]))
    return call | ({"cache_mode": draw.choice(["Norm", "", None])} if cache_of is rows_of else {})


def _random_reshape(draw: Draw) -> Arguments:
    soc, layouts = draw.choice(
        [(ASCEND950, [rows_of]), (A2, [rows_of, labelled]), (ASCEND310P, [labelled, tiles_of])]
    )
    call, _, slots = _random_tensors(draw, ["float16", "float16", "bfloat16", "int8"], layouts)
    return call | {"slot_indices": scattered(call["key"].shape[0], slots), "soc": soc}


_BYTES, _MANY = i8(4, 2, 32), f16(Pair(32, 33), 2, 32)
_A2_OR_NOT = Pair(ASCEND950, A2)
_SCATTER_LIMITS = [
    Limit("aclnn", "does not have", **_scatter(), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "is None", status=161001, **_scatter(slot_mapping=Pair(i32(4), None))),
    Limit("aclnn", "rank 3 or more", **_scatter(f16(Pair(0, 4), 64))),
    Limit("aclnn", "rank 3 or more", **_scatter(f16(4, 64), None, rows_of, Pair(0, 2))),
    Limit("aclnn", "dtype float32", **_scatter(tensor("float32", 4, 2, 32)), soc=_A2_OR_NOT),
    Limit("aclnn", "dtype int64", **_scatter(tensor(Pair("uint32", "int64"), 4, 2, 32))),
    Limit("aclnn", "int32 or int64", **_scatter(slot_mapping=tensor(Pair("int64", "int16"), 4))),
    Limit("aclnn", "like `key`", **_scatter(key_cache=rows_of(Pair(_TOKENS, bf16(4, 2, 32))))),
    Limit("aclnn", "like `key`", **_scatter(_BYTES, Pair(_BYTES, _TOKENS))),
    Limit("tiling", "Norm or PA_NZ", **_scatter(cache_mode=Pair(None, "norm"))),
    Limit("tiling", "beside an int8", **_scatter(_TOKENS, _BYTES, tiles_of), soc=_A2_OR_NOT),
    Limit("tiling", "rank 3", **_scatter() | {"key": Pair(_TOKENS, f16(4, 1, 2, 32))}),
    Limit("tiling", "rank 1", **_scatter(slot_mapping=Pair(i64(4), i64(4, 1)))),
    Limit(
        "tiling", "rank 4", **_scatter(_TOKENS, None, tiles_by_head, cache_mode=Pair("PA_NZ", ""))
    ),
    Limit(
        "tiling",
        "like `key_cache`",
        **_scatter(
            _TOKENS, None, tiles_of, value_cache=Pair(tiles_of(_TOKENS), tiles_by_head(_TOKENS))
        ),
    ),
    Limit("tiling", "heads of `key`", **_scatter(_TOKENS, f16(4, Pair(2, 1), 8))),
    Limit("tiling", 'cache_mode="Norm"', **_scatter(cache_mode=Pair("Norm", "PA_NZ"))),
    Limit("tiling", "in rows", **_scatter(value_cache=f16(2, 16, 2, Pair(32, 16)))),
    Limit("tiling", "multiple of 32", **_scatter(i8(4, 2, Pair(32, 48)), None, tiles_of)),
    Limit("tiling", "3 blocks of 16", **_scatter(value_cache=rows_of(_TOKENS, Pair(2, 3)))),
    Limit("tiling", "2 blocks of 8", **_scatter(value_cache=rows_of(_TOKENS, 2, Pair(16, 8)))),
    Limit("tiling", "tokens of `key`", **_scatter(slot_mapping=i32(5)), soc=Pair(A2, ASCEND950)),
    Limit("tiling", "tokens of `key`", **_scatter(slot_mapping=i32(Pair(4, 3))), soc=A2),
    Limit("tiling", "only 32 slots", **_scatter(_MANY, slot_mapping=i32(33)), soc=A2),
    Limit(
        "tiling",
        "at most 65535",
        **_scatter(_TOKENS, None, tiles_of, 1, Pair(65535, 65536)),
        soc=A2,
    ),
]
_RESHAPE_LIMITS = [
    Limit(
        "torch",
        "not contiguous",
        **_reshape(key_cache=Pair(rows_of(_TOKENS), typed("float16", 2, 16, 32, 2).mT)),
    ),
    Limit("atb", "is empty.*status 9 ", **_reshape(f16(Pair(1, 0), 2, 32), slot_indices=i32(1))),
    Limit("atb", "must be in ND.*status 13", **_reshape() | {"key": or_in_nz(_TOKENS)}),
    Limit("atb", "one format", **_reshape(key_cache=or_in_nz(rows_of(_TOKENS))), soc=A2),
    Limit("atb", "dtype float32", **_reshape(tensor(Pair("int8", "float32"), 4, 2, 32))),
    Limit("atb", "must be int32", **_reshape(slot_indices=Pair(i32(4), i64(4)))),
    Limit("atb", "like `value`", **_reshape(value_cache=rows_of(Pair(_TOKENS, _BYTES)))),
    Limit("atb", "like `key`", **_reshape(_BYTES, Pair(_BYTES, _TOKENS))),
    Limit(
        "atb", "in a cache of tiles", **_reshape(_BYTES, Pair(_TOKENS, _BYTES), labelled), soc=A2
    ),
    Limit(
        "atb",
        "bfloat16.*status 6",
        **_reshape(bf16(4, 2, 32), None, labelled),
        soc=Pair(A2, ASCEND910),
    ),
    Limit("atb", "rank 1", **_reshape(slot_indices=Pair(i32(4), i32(4, 1)))),
    Limit("atb", "tokens of `key`", **_reshape(slot_indices=i32(Pair(4, 5)))),
    Limit("atb", "heads of `key`", **_reshape(_TOKENS, f16(Pair(4, 3), 2, 8))),
    Limit("atb", "in tiles", **_reshape(), soc=Pair(A2, ASCEND310P)),
    Limit("atb", "in rows", **_reshape(_TOKENS, None, tiles_of), soc=Pair(ASCEND910, A2)),
    Limit("atb", "3 blocks of 16", **_reshape(value_cache=rows_of(_TOKENS, Pair(2, 3)))),
    Limit("atb", "block of tiles", **_reshape(_TOKENS, None, labelled, 2, Pair(16, 24)), soc=A2),
    Limit("atb", "multiple of 16", **_reshape(f16(4, 2, Pair(16, 24)), None, labelled), soc=A2),
]


def _probe(call: Any, cache_of: Any, note: str = "") -> Probe:
    def arguments(dtype: str, _: Any) -> Arguments:
        tokens = typed(dtype, 4, 2, 32)
        plain = call(tokens.storage, None, cache_of)
        return plain | {"key": tokens, "value": tokens}

    return Probe(arguments, note=note)


ENTRIES = [
    Entry(
        "scatter_pa_kv_cache",
        oracle.scatter_pa_kv_cache,
        samples=_scatter_samples,
        random=_random_scatter,
        limits=_SCATTER_LIMITS,
        probes=[_probe(_scatter, rows_of)],
    ),
    Entry(
        "reshape_and_cache",
        oracle.reshape_and_cache,
        samples=_reshape_samples,
        random=_random_reshape,
        limits=_RESHAPE_LIMITS,
        probes=[_probe(_reshape, rows_of, "rows"), _probe(_reshape, labelled, "tiles")],
    ),
]
