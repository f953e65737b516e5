"""`attention_update`."""

from typing import Any

from validation import oracle
from validation.catalogue.attention.calls import on_both_sides
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample, close
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    FLOATS,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    tensor,
    typed,
)


@on_both_sides
def _call(
    dtype: str = "bfloat16", parts: int = 2, rows: int = 4, size: int = 8, **changes: Any
) -> Arguments:
    outs = [tensor(dtype, rows, size)] * parts
    return {"lse": [f32(rows)] * parts, "local_out": outs, "update_type": 1} | changes


def _samples(rows: int, width: int) -> list[Sample]:
    return [Sample(free_sum=True, **_call(parts=3, rows=rows, size=min(width, 128)))]


def _random(draw: Draw) -> Arguments:
    sizes = draw.choice([2, 1, 5]), draw.choice([4, 1, 0]), draw.choice([8, 40, 12])
    return _call(draw.choice(FLOATS), *sizes, update_type=draw.choice([1, 0]))


_LIMITS = [
    Limit("aclnn", "does not have", **_call(), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "`update_type`", **_call(update_type=Pair(1, 2))),
    Limit("aclnn", "float32", **_call(lse=[f32(4), Pair(f32(4), f16(4))])),
    Limit("aclnn", "dtype float16", **_call(local_out=[bf16(4, 8), Pair(bf16(4, 8), f16(4, 8))])),
    Limit("aclnn", "same number", **_call(lse=Pair([f32(4)] * 2, [f32(4)]))),
    Limit("aclnn", "at most 16", **_call(parts=Pair(16, 17))),
    Limit("aclnn", "at most 128", **_call(parts=Pair(128, 129)), soc=A2),
    Limit("aclnn", "for the rows", **_call(lse=[f32(4), f32(Pair(4, 5))])),
    Limit("aclnn", "multiple of 8", **_call(size=Pair(8, 12))),
    Limit("aclnn", "to 512", **_call(size=Pair(512, 520))),
]

ENTRIES = [
    Entry(
        "attention_update",
        oracle.attention_update,
        samples=_samples,
        random=_random,
        limits=_LIMITS,
        probes=[Probe(lambda dtype, _: _call(local_out=[typed(dtype, 4, 8)] * 2))],
        rule=close,
    )
]
