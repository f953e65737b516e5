"""`rotary_mul`."""

from typing import Any

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample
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
    of_rank,
    tensor,
    typed,
)


def _rotation(x: object, table: object) -> Arguments:
    return {"input": x, "r1": table, "r2": table}


def _a2_layout(message: str, x: object, table: object, **options: Any) -> Limit:
    return Limit("tiling", message, **_rotation(x, table), soc=A2, **options)


def _rotary_samples(rows: int, width: int) -> list[Sample]:
    return [Sample(**_rotation(bf16(rows, 2, width // 2), bf16(rows, 1, width // 2)))]


def _random_rotary(draw: Draw) -> Arguments:
    dtype, shape = draw.choice(FLOATS), draw.shape(3, multiple=2)
    table = tensor(dtype, *(draw.choice([1, size]) for size in shape[:-1]), shape[-1])
    modes = ["half", "interleave", "quarter", "interleave-half"]
    return _rotation(tensor(dtype, *shape), table) | draw.some(rotary_mode=modes)


_HEADS = _rotation(f16(1, 4, 2, 64), f16(1, 4, 1, 64))
_ROTARY_LIMITS = [
    Limit("torch", "half or interleave", **_HEADS, rotary_mode="quarter", soc=Pair(ASCEND950, A2)),
    Limit("torch", "must be half", **_HEADS, rotary_mode="interleave", soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "`rotate`", **_HEADS, rotate=f16(64, 64), soc=Pair(A2, ASCEND950)),
    Limit("tiling", "rank 3 or more", **_rotation(*[of_rank(Pair(3, 2))] * 2)),
    Limit("tiling", "rank 4 or less", **_rotation(*[of_rank(Pair(4, 5))] * 2)),
    Limit("tiling", "rank 4", **_rotation(*[of_rank(Pair(4, 3), "float16")] * 2), soc=ASCEND910),
    Limit("tiling", "multiple of 2", **_rotation(*[f16(1, 1, Pair(2, 3))] * 2)),
    Limit(
        "tiling", "multiple of 4", **_rotation(*[f16(1, 1, Pair(4, 6))] * 2), rotary_mode="quarter"
    ),
    Limit("tiling", "at most 1024", **_rotation(*[f16(1, 1, Pair(1024, 1026))] * 2)),
    Limit("tiling", "at most 896", **_rotation(*[f16(1, 1, Pair(896, 898))] * 2), soc=A2),
    Limit(
        "tiling",
        "at most 896",
        **_rotation(*[f16(1, 1, 1, 898)] * 2),
        rotary_mode="interleave",
        rotate=Pair(None, f16(898, 898)),
        soc=A2,
    ),
    Limit(
        "tiling",
        "with `rotate`",
        **_rotation(*[of_rank(Pair(4, 3))] * 2),
        rotate=bf16(64, 64),
        soc=A2,
    ),
    Limit("tiling", "Half-width", **_rotation(f16(Pair(0, 1), 2, 64), f16(1, 2, 32))),
    Limit("tiling", "broadcast", **_rotation(f16(1, 4, 64), f16(1, Pair(4, 2), 64))),
    # Only the composed form of the early chips takes tables of a lower rank.
    Limit(
        "tiling",
        "rank 4",
        **_rotation(f16(1, 2, 2, Pair(96, 64)), f16(Pair(96, 64))),
        soc=ASCEND310P,
    ),
    _a2_layout("120 rows", bf16(4, 32, Pair(16, 15), 128), bf16(1, 1, Pair(16, 15), 128)),
    _a2_layout("first axis alone", f16(Pair(1, 2), 2, 2, 64), f16(1, 2, 2, 64)),
    _a2_layout("first axis alone", f16(2, 2, 2, 64), f16(Pair(2, 1), 2, 2, 64)),
    _a2_layout("at most 3 rows", f16(2, 2, Pair(337, 336), 72), f16(1, 1, Pair(337, 336), 72)),
    _a2_layout("at most 0 rows", f16(2, 2, 2, Pair(80, 78)), f16(1, 1, 2, Pair(80, 78))),
    _a2_layout("at most 16 rows", f32(2, Pair(8, 9), 2, 16), f32(1, 1, 2, 16)),
    _a2_layout("first axis", f16(2, 2, 2, 8), f16(1, 2, 2, 8), rotate=Pair(f16(8, 8), None)),
    _a2_layout("one leading axis", f16(2, 3, 64), f16(Pair(1, 2), 3, 64), rotary_mode="interleave"),
]


ENTRIES = [
    Entry(
        "rotary_mul",
        oracle.rotary_mul,
        samples=_rotary_samples,
        random=_random_rotary,
        limits=_ROTARY_LIMITS,
        probes=[Probe(lambda dtype, _: _rotation(*[typed(dtype, 1, 4, 2, 64)] * 2))],
    ),
]
