"""`swiglu` and `rotary_mul`."""

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample, close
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


def _swiglu_samples(rows: int, width: int) -> list[Sample]:
    return [
        Sample(input=bf16(rows, width)),
        Sample("float32", input=f32(rows, 2, width), dim=1, soc=A2, slow=True),
    ]


def _random_swiglu(draw: Draw) -> Arguments:
    return {"input": tensor(draw.choice(FLOATS), *draw.shape()), **draw.some(dim=range(-3, 3))}


_SWIGLU_LIMITS = [
    Limit("torch", "from -2 to 1", input=bf16(4, 64), dim=Pair(1, 2)),
    Limit("torch", "from -2 to 1", input=bf16(4, 64), dim=Pair(-2, -3)),
    Limit("torch", "rank 0", input=of_rank(Pair(1, 0))),
    Limit("aclnn", "rank 8 or less", input=of_rank(Pair(8, 9))),
    Limit("aclnn", "does not have", input=f16(4, 64), soc=Pair(ASCEND310P, ASCEND910)),
    Limit("tiling", "multiple of 2", input=bf16(4, Pair(2, 3))),
    Limit("tiling", "multiple of 2", input=bf16(Pair(2, 3), 4), dim=0),
    Limit("tiling", "96 bytes", input=f16(4, Pair(64, 96)), soc=ASCEND310P),
    Limit("tiling", "96 bytes", input=f32(4, Pair(32, 48)), soc=ASCEND310P),
    Limit("tiling", "32 bytes", input=f16(4, 2, Pair(32, 16)), dim=1, soc=ASCEND310P),
    Limit("tiling", "48 bytes", input=f16(4, 48), soc=Pair(A2, ASCEND310P)),
    Limit("tiling", "empty", input=f16(0, 64), soc=Pair(A2, ASCEND310P)),
]


def _rotation(x: object, table: object) -> Arguments:
    return {"input": x, "r1": table, "r2": table}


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
]

ENTRIES = [
    Entry(
        "swiglu",
        oracle.swiglu,
        samples=_swiglu_samples,
        random=_random_swiglu,
        limits=_SWIGLU_LIMITS,
        probes=[Probe(lambda dtype, _: {"input": typed(dtype, 32, 64)})],
        rule=close,
    ),
    Entry(
        "rotary_mul",
        oracle.rotary_mul,
        samples=_rotary_samples,
        random=_random_rotary,
        limits=_ROTARY_LIMITS,
        probes=[Probe(lambda dtype, _: _rotation(*[typed(dtype, 1, 4, 2, 64)] * 2))],
    ),
]
