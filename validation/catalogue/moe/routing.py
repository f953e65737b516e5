"""Sending tokens to their experts: `moe_init_routing_v2` and `moe_token_permute`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Results, Rows, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    E2M1,
    E4M3,
    E8M0,
    FLOATS,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    i8,
    i32,
    i64,
    of_rank,
    tensor,
    typed,
    u8,
)

QUANT_MODES_OF_950 = (*range(1, 10), *range(11, 18))
_X, _IDS = bf16(4, 64), i32(4, 2)


def indices_below(count: int, *shape: int) -> np.ndarray:
    """Seeded int32 indices, of which a few are one past either end."""
    return np.random.default_rng(count).integers(-1, count + 1, shape).astype(np.int32)


def _routing(x: Any = _X, expert_idx: Any = _IDS, **others: Any) -> Arguments:
    counting = {"expert_num": 8, "expert_tokens_num_type": 1, "expert_tokens_num_flag": True}
    return {"x": x, "expert_idx": expert_idx, **counting, **others}


def _routing_oracle(count_dtype: Any = np.int64, **arguments: Any) -> tuple[np.ndarray, ...]:
    rows, indices, counts, scales = oracle.moe_init_routing_v2(**arguments)
    return rows, indices, counts.astype(count_dtype) if counts.itemsize == 8 else counts, scales


def _lend_count_dtype(_: Callable[..., Results], arguments: Arguments, got: Results) -> Arguments:
    """Counts are int32 or int64 as x64 was off or on. They must still have the oracle's values."""
    return {"count_dtype": np.promote_types(got["expert_tokens"].dtype, np.int32)}


def _routing_samples(rows: int, width: int) -> list[Sample]:
    def sample(name: str, **options: Any) -> Sample:
        call = _routing(bf16(rows, width), indices_below(8, rows, 2), **options)
        # `free_sum` holds a transformed call to the oracle, whatever its counts' dtype is.
        return Sample(name, **call, rows=Rows.MIXED, free_sum=True, slow=bool(name))

    return [
        sample("", quant_mode=1),
        sample("copy", scale=f32(rows), expert_tokens_num_type=2, row_idx_type=1),
        sample("smoothed", quant_mode=1, scale=f32(5, width), active_expert_range=[2, 7], soc=A2),
        sample("padded", drop_pad_mode=1, expert_capacity=2),
        sample("mxfp8", quant_mode=3, expert_tokens_num_type=0),
        sample("blocks", quant_mode=12),
        sample("int4", quant_mode=13),
    ]


def _random_routing(draw: Draw) -> Arguments:
    (tokens, *_, width), picks = draw.shape(), draw.choice([2, 1, 3, 0])
    mode = draw.choice([-1, 1, -1, 1, 0, *QUANT_MODES_OF_950])
    shapes = {-1: (tokens,), 0: (1,), 1: (8, width), 7: (1,), 13: (1, width)}
    scale = draw.maybe(f32(*shapes.get(mode, (3,))))
    options = draw.some(expert_tokens_num_type=range(3), row_idx_type=[0, 1])
    if draw.one_in(3):
        options |= draw.some(active_expert_range=[[2, 7]], active_num=[tokens * picks, 0, 3])
    if draw.one_in(4):
        options = {"drop_pad_mode": 1, "expert_capacity": draw.choice([1, 2])}
    x, ids = tensor(draw.choice(FLOATS), tokens, width), indices_below(8, tokens, picks)
    offset = f32(1) if mode == 0 else None
    return _routing(x, ids, quant_mode=mode, scale=scale, offset=offset, **options)


def _limit(stage: str, message: str, **call: Any) -> Limit:
    return Limit(stage, message, **_routing(**call))


_INT4: Arguments = {"quant_mode": 13}
_STATIC: Arguments = {"quant_mode": 0, "soc": A2}
_PADDED: Arguments = {"drop_pad_mode": 1, "expert_capacity": 2}
_FP8, _MX_SCALES = tensor(E4M3, 4, 64), tensor(E8M0, 4, 1, 2)
_ROUTING_LIMITS = [
    _limit("torch", "`x` has rank 3", x=Pair(_X, bf16(1, 4, 64))),
    _limit("torch", "`expert_idx` has rank 1", expert_idx=Pair(_IDS, i32(4))),
    _limit("torch", "empty or two", active_expert_range=Pair([0, 8], [0])),
    _limit("torch", "gives int8", x_dtype="int4", quant_mode=Pair(13, 1)),
    _limit("torch", "is float16", x=Pair(f32(4, 64), f16(4, 64)), **_INT4),
    _limit("torch", "pack int4", x=bf16(4, Pair(2, 3)), **_INT4),
    _limit("torch", "`offset` is given", offset=f32(1), quant_mode=Pair(1, 13)),
    _limit("torch", "`drop_pad_mode` 1", drop_pad_mode=Pair(0, 1), **_INT4),
    _limit("torch", "`scale` has shape", scale=f32(Pair(1, 8), 64), **_INT4),
    _limit("torch", "`scale` has dtype", scale=Pair(f32(1, 64), bf16(1, 64)), **_INT4),
    _limit("torch", "`x_dtype` is int8", x_dtype=Pair("int4", "int8"), **_INT4),
    _limit("aclnn", "does not have", x=f16(0, 64), soc=Pair(ASCEND310P, ASCEND910)),
    _limit("tiling", "`expert_num` is -1", x=bf16(Pair(0, 4), 64), expert_num=-1),
    _limit("tiling", "rows of `x`", expert_idx=i32(Pair(4, 5), 2)),
    _limit("aclnn", "must be int32", expert_idx=Pair(_IDS, i64(4, 2))),
    _limit("aclnn", "dtype float32", x=f32(4, 64), quant_mode=Pair(1, 3)),
    _limit("aclnn", f"dtype {E4M3}", x=_FP8, soc=Pair(ASCEND950, A2)),
    _limit("aclnn", "Name what its bytes hold", x=u8(4, 64), x_dtype=Pair("hifloat8", None)),
    _limit("aclnn", "`x_dtype` is", x_dtype=Pair("bfloat16", E2M1)),
    _limit("aclnn", "`x_dtype` is", x_dtype="int8", quant_mode=Pair(1, -1)),
    _limit("aclnn", "`x_dtype` is", x_dtype=E2M1, quant_mode=Pair(9, -1)),
    _limit("aclnn", "`scale` has dtype", x=_FP8, scale=Pair(_MX_SCALES, f32(4))),
    _limit("tiling", r"\[4, 2, 2\]", x=u8(4, 64), x_dtype=E2M1, scale=u8(4, Pair(2, 1), 2)),
    _limit("tiling", "`scale` has shape", scale=f32(Pair(4, 8))),
    _limit("tiling", "`scale` has shape", quant_mode=1, scale=f32(1, 64), soc=Pair(A2, ASCEND950)),
    _limit("tiling", "`scale` is None", quant_mode=Pair(6, 7)),
    _limit("tiling", "`offset` is None", **_STATIC, scale=f32(1), offset=Pair(f32(1), None)),
    _limit("tiling", "`offset` has shape", **_STATIC, scale=f32(1), offset=f32(Pair(1, 64))),
    _limit("tiling", "pack FP4", x=bf16(4, Pair(2, 3)), quant_mode=9),
    _limit("tiling", "-1 or more", active_num=Pair(-1, -2), soc=A2),
    _limit("tiling", "`expert_num` is 0", expert_num=Pair(1, 0)),
    _limit("tiling", "0 <= start", active_expert_range=[Pair(0, -1), 8]),
    _limit("tiling", "0 <= start", active_expert_range=[Pair(7, 8), 8]),
    _limit("tiling", "0 <= start", active_expert_range=[0, Pair(8, 9)]),
    _limit("tiling", "10240", expert_num=Pair(10240, 10241), active_expert_range=[0, 8]),
    _limit(
        "tiling", "10240", expert_num=2**14, active_expert_range=[1, Pair(10240, 10241)], soc=A2
    ),
    _limit("tiling", "5120", expert_num=Pair(5120, 5121), expert_tokens_num_type=2),
    _limit("tiling", "`drop_pad_mode` is 2", drop_pad_mode=Pair(0, 2)),
    _limit("tiling", "`row_idx_type` is 2", row_idx_type=Pair(1, 2)),
    _limit("tiling", "`expert_tokens_num_type` is 3", expert_tokens_num_type=Pair(2, 3)),
    _limit("tiling", "from 1 to 4", drop_pad_mode=1, expert_capacity=Pair(1, 0)),
    _limit("tiling", "from 1 to 4", drop_pad_mode=1, expert_capacity=Pair(4, 5)),
    _limit("tiling", "cover all", **_PADDED, active_expert_range=[0, Pair(8, 7)]),
    _limit("tiling", "`row_idx_type` is 1", **_PADDED, row_idx_type=Pair(0, 1)),
    _limit(
        "tiling",
        "`expert_tokens_num_type` is 0",
        **_PADDED,
        expert_tokens_num_type=0,
        expert_tokens_num_flag=Pair(False, True),
        soc=A2,
    ),
    _limit("tiling", "-1, 0 or 1", quant_mode=Pair(1, 2), soc=A2),
    _limit("tiling", "must be -1", x=f16(4, 64), quant_mode=1, soc=Pair(A2, ASCEND310P)),
    _limit("tiling", "`quant_mode` is 10", quant_mode=Pair(9, 10)),
    _limit("tiling", "`quant_mode` is 18", quant_mode=Pair(17, 18)),
    _limit("tiling", "flag` is False", expert_tokens_num_flag=False, soc=Pair(A2, ASCEND950)),
    _limit("tiling", "-1 or 8", active_num=Pair(8, 9)),
    _limit("tiling", "afterwards", **_PADDED, quant_mode=1, soc=Pair(A2, ASCEND950)),
]


def _permute_samples(rows: int, width: int) -> list[Sample]:
    one_pick: Arguments = {"tokens": i8(rows, width), "indices": i64(rows), "num_out_tokens": -3}
    return [
        Sample(tokens=bf16(rows, width), indices=indices_below(8, rows, 2), rows=Rows.MIXED),
        Sample("one pick", **one_pick, soc=A2, rows=Rows.MIXED, slow=True),
    ]


def _random_permute(draw: Draw) -> Arguments:
    tokens, *_, width = draw.shape()
    indices = tensor(draw.choice(["int32", "int64"]), tokens, *draw.choice([[2], [], [3], [0]]))
    x = tensor(draw.choice([*FLOATS, "int8"]), tokens, width)
    return {"tokens": x, "indices": indices, **draw.some(num_out_tokens=[0, 3, -2, 99])}


_PERMUTE: Arguments = {"tokens": f16(4, 64), "indices": _IDS}
_MANY = Pair(2**24 - 2, 2**24 - 1)
_PERMUTE_LIMITS = [
    Limit("torch", "`tokens` has rank 3", tokens=of_rank(Pair(2, 3)), indices=i32(1)),
    Limit("torch", "`indices` has rank 3", tokens=of_rank(2), indices=of_rank(Pair(2, 3), "int32")),
    Limit("torch", "only 8 rows", **_PERMUTE, num_out_tokens=Pair(-8, -9)),
    Limit("aclnn", "does not have", **_PERMUTE, soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "dtype uint8", tokens=Pair(i8(4, 64), u8(4, 64)), indices=_IDS),
    Limit("aclnn", "int32 or int64", tokens=_X, indices=Pair(i64(4), f32(4))),
    Limit("tiling", "to match", tokens=_X, indices=i32(Pair(4, 5), 2)),
    Limit("tiling", "`padded_mode`", **_PERMUTE, padded_mode=Pair(False, True)),
    Limit("tiling", "513 picks", tokens=_X, indices=i32(4, Pair(512, 513)), soc=A2),
    Limit("tiling", "513 picks", tokens=_X, indices=i32(4, 513), soc=Pair(ASCEND950, A2)),
    Limit("tiling", "16777215 elements", tokens=bf16(_MANY, 1), indices=i32(_MANY), soc=A2),
]

ENTRIES = [
    Entry(
        "moe_init_routing_v2",
        _routing_oracle,
        samples=_routing_samples,
        random=_random_routing,
        limits=_ROUTING_LIMITS,
        probes=[
            Probe(lambda dtype, _: _routing(typed(dtype, 4, 64), active_num=8), note="copying"),
            Probe(lambda dtype, _: _routing(typed(dtype, 4, 64), quant_mode=1), note="to int8"),
        ],
        lend=_lend_count_dtype,
    ),
    Entry(
        "moe_token_permute",
        oracle.moe_token_permute,
        samples=_permute_samples,
        random=_random_permute,
        limits=_PERMUTE_LIMITS,
        probes=[Probe(lambda dtype, _: {"tokens": typed(dtype, 4, 64), "indices": _IDS})],
    ),
]
