"""`weight_quant_batchmatmul`."""

import math
from typing import Any

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample
from validation.catalogue.matmul.dense import free_sum
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    E2M1,
    E4M3,
    E5M2,
    HALVES,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    i8,
    i32,
    i64,
    nz,
    of_rank,
    or_in_nz,
    tensor,
    typed,
    u8,
)


def _w8a16(m: Any = 4, k: Any = 64, n: Any = 8, dtype: Any = "float16", **others: Any) -> Arguments:
    call = {"x": tensor(dtype, m, k), "weight": i8(k, n), "antiquant_scale": tensor(dtype, n)}
    return call | others


def _grouped(k: Any, size: Any, groups: Any, **others: Any) -> Arguments:
    return _w8a16(k=k, antiquant_group_size=size, antiquant_scale=f16(groups, 8)) | others


def _fp4(**others: Any) -> Arguments:
    return _grouped(128, 32, 4, weight=f32(128, 1), antiquant_scale=u8(4, 8)) | others


def _samples(rows: int, width: int) -> list[Sample]:
    call = _w8a16(rows, width, 16, "bfloat16", antiquant_offset=bf16(16), bias=f32(16))
    return [Sample(free_sum=True, **call)]


def _random(draw: Draw) -> Arguments:
    m, n, k = draw.choice([3, 1, 8]), draw.choice([8, 24]), draw.choice([64, 8, 72])
    dtype, size = draw.choice(HALVES), draw.choice([0, 0, 32, 64])
    shape = (math.ceil(k / size), n) if size else draw.choice([(n,), (1,), (1, n)])
    return {
        "x": tensor(dtype, m, k),
        "weight": draw.choice([i8(k, n), i32(k, n // 8), i32(k // 8, n), tensor(E4M3, k, n)]),
        "antiquant_scale": tensor(dtype, *shape),
        "antiquant_offset": draw.maybe(tensor(dtype, *shape)),
        "bias": draw.maybe(tensor(draw.choice([dtype, "float32"]), n)),
        "antiquant_group_size": size,
    }


_FP8, _LONG = tensor(E4M3, 64, 8), Pair(65535, 65536)
_LIMITS = [
    Limit("torch", "K = 64", **_w8a16(weight=i8(Pair(64, 8), 8))),
    Limit("torch", "multiple of 32", **_grouped(96, Pair(64, 48), 2)),
    Limit("torch", "below K = 32", **_grouped(Pair(33, 32), 32, Pair(2, 1))),
    Limit("torch", "`inner_precise`", **_w8a16(inner_precise=Pair(1, 2))),
    Limit("torch", "`quant_offset`", **_w8a16(quant_offset=Pair(None, f32(8)))),
    Limit(
        "torch",
        "batch axes",
        **_w8a16(x=f16(2, 4, 64), weight=i8(Pair(2, 1), 64, 8)),
        soc=ASCEND310P,
    ),
    Limit("aclnn", "does not have", **_w8a16(), soc=Pair(ASCEND310P, ASCEND910)),
    Limit("aclnn", "`quant_scale`", status=161001, **_w8a16(quant_scale=Pair(None, i64(8)))),
    Limit("aclnn", "needs rank 2", **_w8a16(x=f16(2, 4, 64)), soc=Pair(ASCEND310P, A2)),
    Limit("aclnn", "rank 6", **_w8a16(x=of_rank(Pair(6, 7), "float16")), soc=ASCEND310P),
    Limit("aclnn", "is empty", **_w8a16(Pair(1, 0))),
    Limit("aclnn", "K is 65536", **_w8a16(k=_LONG), soc=A2),
    Limit("aclnn", "N is 65536", **_w8a16(n=_LONG), soc=A2),
    Limit("aclnn", "N is 65536", **_w8a16(n=65536), soc=Pair(ASCEND950, A2)),
    Limit("aclnn", "by int4", **_w8a16(weight=i32(8, 8)), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "e5m2", **_w8a16(weight=tensor(Pair(E4M3, E5M2), 64, 8))),
    Limit("aclnn", "`bias` is", **_w8a16(dtype="bfloat16", bias=bf16(8)), soc=Pair(ASCEND950, A2)),
    Limit(
        "aclnn", "`bias` is", **_w8a16(dtype="bfloat16", bias=f32(8), weight=Pair(i8(64, 8), _FP8))
    ),
    Limit("aclnn", "`bias` has", **_w8a16(bias=f16(Pair(1, 4), 8))),
    Limit("aclnn", "`antiquant_scale` has", **_grouped(72, 32, Pair(3, 2))),
    Limit(
        "aclnn",
        "`antiquant_scale` has",
        **_w8a16(antiquant_scale=f16(1), weight=Pair(i8(64, 8), _FP8)),
    ),
    Limit("aclnn", "`antiquant_offset` has", **_w8a16(antiquant_offset=Pair(f16(8), bf16(8)))),
    Limit("aclnn", "must be 0", **_grouped(64, 32, 2, weight=Pair(i8(64, 8), _FP8))),
    Limit("aclnn", "must be 32", **_fp4(antiquant_group_size=Pair(32, 64))),
    Limit("aclnn", "in float32", **_fp4(weight=Pair(f32(128, 1), u8(128, 4)), weight_dtype=E2M1)),
]


def _int4(k: Any, n: Any, size: Any, groups: Any, weight: Any, soc: Any = A2) -> Arguments:
    call = {"x": f16(4, k), "weight": weight, "antiquant_scale": f16(groups, n)}
    return call | {"antiquant_group_size": size, "soc": soc}


_NZ, _ON_950 = nz(i8(64, 8)), Pair(A2, ASCEND950)
_ALONG_N, _ALONG_K = nz(i32(512, 8)), nz(i32(64, 64)).mT
_NZ_LIMITS = [
    Limit("aclnn", "`x` is in NZ", **_w8a16(x=or_in_nz(f16(4, 64))), soc=ASCEND310P),
    Limit("aclnn", "whole tensor", **_w8a16(weight=_NZ, antiquant_scale=f16(Pair(8, 1)))),
    Limit(
        "aclnn",
        "whole tensor",
        **_w8a16(weight=_NZ, antiquant_scale=f16(1, 1)),
        soc=Pair(ASCEND310P, A2),
    ),
    Limit("aclnn", "must be transposed", **_int4(512, 64, 0, 1, Pair(_ALONG_K, _ALONG_N))),
    Limit("aclnn", "not be transposed", **_int4(512, 64, 64, 8, Pair(_ALONG_N, _ALONG_K))),
    Limit("aclnn", "not be transposed", **_int4(512, 64, 0, 1, _ALONG_K, _ON_950)),
    Limit("aclnn", "64 or 128", **_int4(512, 64, Pair(128, 256), Pair(4, 2), _ALONG_N)),
    Limit("aclnn", "64 or 128", **_int4(512, 64, 32, 16, _ALONG_N, Pair(ASCEND950, A2))),
    Limit("aclnn", "64 or 128", **_int4(512, 64, 256, 2, or_in_nz(i32(512, 8)))),
    Limit("aclnn", "K is 192", **_int4(192, 64, Pair(64, 128), Pair(3, 2), nz(i32(192, 8)))),
    Limit("aclnn", "N is 96", **_int4(512, Pair(64, 96), 64, 8, nz(i32(512, Pair(8, 12))))),
    Limit("aclnn", "not be transposed", **_fp4(weight=Pair(nz(f32(128, 1)), nz(f32(8, 16)).mT))),
    Limit("aclnn", "e4m3fn in NZ", **_w8a16(weight=or_in_nz(_FP8))),
    Limit("aclnn", "0 for int8 in NZ", **_grouped(64, 32, 2, weight=_NZ), soc=_ON_950),
    Limit(
        "aclnn", "float32 for a", **_w8a16(dtype="bfloat16", weight=_NZ, bias=Pair(f32(8), bf16(8)))
    ),
    Limit("aclnn", "K is 65536", **_w8a16(k=_LONG, weight=nz(i8(_LONG, 8)))),
    Limit("aclnn", "N is 65536", **_w8a16(n=_LONG, weight=nz(i8(64, _LONG)))),
]


def _probe(dtype: str, _: str) -> Arguments:
    return {"x": typed(dtype, 4, 64), "weight": i8(64, 8), "antiquant_scale": typed(dtype, 8)}


ENTRIES = [
    Entry(
        "weight_quant_batchmatmul",
        oracle.weight_quant_batchmatmul,
        samples=_samples,
        random=_random,
        limits=_LIMITS + _NZ_LIMITS,
        probes=[Probe(_probe)],
        rule=free_sum,
    ),
]
