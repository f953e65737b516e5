"""Summing the experts' results: `moe_token_unpermute` and `moe_finalize_routing`."""

from typing import Any

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample
from validation.catalogue.moe.routing import indices_below
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    FLOATS,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    i32,
    i64,
    tensor,
    typed,
)

_ROWS, _INDICES, _WEIGHTS, _SKIP = f16(8, 64), i32(8), f16(4, 2), f16(4, 64)


def _unpermute(rows: Any = _ROWS, indices: Any = _INDICES, **others: Any) -> Arguments:
    return {"permuted_tokens": rows, "sorted_indices": indices, **others}


def _unpermute_samples(rows: int, width: int) -> list[Sample]:
    weighted = _unpermute(
        bf16(2 * rows, width), indices_below(2 * rows, 2 * rows), probs=bf16(rows, 2)
    )
    moved = _unpermute(f32(rows, width), indices_below(rows, rows), soc=A2)
    return [
        Sample(**weighted, rows=Rows.MIXED),
        Sample("no weights", **moved, rows=Rows.MIXED, slow=True),
    ]


def _random_unpermute(draw: Draw) -> Arguments:
    (tokens, *_, width), picks, rows = draw.shape(), draw.choice([2, 1, 19]), draw.choice([7, 1, 0])
    return _unpermute(
        tensor(draw.choice(FLOATS), rows, width),
        indices_below(rows, tokens * picks),
        probs=draw.maybe(tensor(draw.choice(FLOATS), tokens, picks)),
    )


_UNPERMUTE_LIMITS = [
    Limit("torch", "`permuted_tokens` has rank 3", **_unpermute(Pair(_ROWS, f16(4, 2, 64)))),
    Limit("torch", "`sorted_indices` has rank 2", **_unpermute(indices=Pair(_INDICES, i32(4, 2)))),
    Limit("torch", "`probs` has rank 1", **_unpermute(probs=Pair(_WEIGHTS, f16(8)))),
    Limit("torch", "no picks", **_unpermute(probs=f16(8, Pair(1, 0)))),
    Limit("aclnn", "does not have", **_unpermute(), soc=Pair(ASCEND310P, ASCEND910)),
    Limit("aclnn", "dtype bfloat16", **_unpermute(bf16(8, 64)), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "`probs` has dtype", **_unpermute(probs=bf16(4, 2)), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "must be int32", **_unpermute(indices=Pair(_INDICES, i64(8)))),
    Limit("tiling", "`padded_mode`", **_unpermute(), padded_mode=Pair(False, True), soc=A2),
    Limit("tiling", "10 elements", **_unpermute(probs=f16(Pair(4, 5), 2)), soc=A2),
]


def _finalize(
    rows: Any = _ROWS, indices: Any = _INDICES, experts: Any = None, **others: Any
) -> Arguments:
    absent = dict.fromkeys(["skip1", "skip2", "bias", "scales"])
    named = {"expanded_src_to_dst_row": indices, "export_for_source_row": experts}
    return {"expanded_permuted_rows": rows, **absent, **named, **others}


def _finalize_samples(rows: int, width: int) -> list[Sample]:
    def sample(name: str, dtype: str, leading: tuple[int, ...], **options: Any) -> Sample:
        experts = leading[0] if len(leading) == 2 else 5
        call = _finalize(
            tensor(dtype, *leading, width),
            indices_below(2 * rows, 2 * rows),
            indices_below(experts, rows, 2),
            skip1=tensor(dtype, rows, width),
            bias=tensor(dtype, experts, width),
            scales=tensor(dtype, rows, 2),
        )
        return Sample(name, **call | options, rows=Rows.MIXED, slow=bool(name))

    return [
        sample("", "bfloat16", (2 * rows,), drop_pad_mode=2),
        sample("padded", "float16", (rows, 2), drop_pad_mode=1, skip2=f16(rows, width), soc=A2),
    ]


def _random_finalize(draw: Draw) -> Arguments:
    (tokens, *_, width), picks = draw.shape(), draw.choice([1, 2, 3, 0])
    dtype, mode = draw.choice(FLOATS), draw.choice(range(4))
    skip, experts = draw.maybe(tensor(dtype, tokens, width)), max(tokens, 1) if mode % 2 else 4
    return _finalize(
        tensor(dtype, *((tokens, picks) if mode % 2 else (tokens * picks,)), width),
        indices_below(tokens * picks, tokens * picks),
        indices_below(experts, tokens, picks),
        skip1=skip,
        skip2=draw.maybe(skip),
        bias=draw.maybe(tensor(dtype, experts, width)),
        scales=None if picks == 1 else tensor(draw.choice([dtype, "float32"]), tokens, picks),
        drop_pad_mode=mode,
    )


def _limit(stage: str, message: str, **call: Any) -> Limit:
    return Limit(stage, message, **_finalize(**{"scales": _WEIGHTS, "experts": i32(4, 2)} | call))


_FINALIZE_LIMITS = [
    _limit("aclnn", "does not have", soc=Pair(A2, ASCEND910)),
    _limit("aclnn", "`skip1` has dtype", skip1=Pair(_SKIP, f32(4, 64))),
    _limit("aclnn", "`bias` has dtype", bias=Pair(_SKIP, f32(4, 64))),
    _limit("aclnn", "must be int32", indices=Pair(_INDICES, i64(8))),
    _limit("aclnn", "must be int32", experts=Pair(i32(4, 2), i64(4, 2))),
    _limit("aclnn", "`scales` has dtype", scales=f32(4, 2), soc=Pair(ASCEND950, A2)),
    _limit("aclnn", "`scales` has dtype", rows=Pair(bf16(8, 64), _ROWS), scales=f32(4, 2), soc=A2),
    _limit("tiling", "`drop_pad_mode` is 4", drop_pad_mode=Pair(2, 4)),
    _limit("tiling", "`drop_pad_mode` is -1", drop_pad_mode=Pair(0, -1)),
    _limit("tiling", "needs rank 3", drop_pad_mode=Pair(2, 3)),
    _limit("tiling", "needs rank 2", rows=f16(3, 2, 64), drop_pad_mode=Pair(1, 0)),
    _limit("tiling", "needs rank 1", indices=Pair(_INDICES, i32(4, 2))),
    _limit("tiling", "`scales` has rank 1", scales=Pair(_WEIGHTS, f16(8))),
    _limit("tiling", "to match `scales`", indices=i32(Pair(8, 9))),
    _limit("tiling", "a row for each", rows=f16(7, 64), soc=Pair(ASCEND950, A2)),
    _limit("tiling", "without `skip1`", skip1=Pair(_SKIP, None), skip2=_SKIP),
    _limit("tiling", "`skip2` has shape", skip1=_SKIP, skip2=f16(Pair(4, 1), 64)),
    _limit("tiling", "an expert for each", experts=i32(4, Pair(2, 1))),
    _limit("tiling", "`bias` has rank 1", bias=Pair(_SKIP, f16(64))),
    _limit("tiling", "as wide as", bias=f16(4, Pair(64, 1))),
    _limit("tiling", "picks 2", bias=f16(Pair(2, 1), 64)),
    *(
        _limit(
            "tiling",
            "experts of the rows",
            rows=f16(3, 2, 64),
            bias=f16(Pair(3, 4), 64),
            drop_pad_mode=mode,
        )
        for mode in (1, 3)
    ),
    _limit("tiling", "without `export", bias=_SKIP, experts=Pair(i32(4, 2), None)),
]

ENTRIES = [
    Entry(
        "moe_token_unpermute",
        oracle.moe_token_unpermute,
        samples=_unpermute_samples,
        random=_random_unpermute,
        limits=_UNPERMUTE_LIMITS,
        probes=[Probe(lambda dtype, _: _unpermute(typed(dtype, 8, 64)))],
    ),
    Entry(
        "moe_finalize_routing",
        oracle.moe_finalize_routing,
        samples=_finalize_samples,
        random=_random_finalize,
        limits=_FINALIZE_LIMITS,
        probes=[Probe(lambda dtype, _: _finalize(typed(dtype, 8, 64)))],
    ),
]
