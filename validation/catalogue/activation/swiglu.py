"""`swiglu`."""

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample, close
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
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
]
