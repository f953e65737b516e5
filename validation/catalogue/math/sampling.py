"""`top_k_top_p`."""

import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    FLOATS,
    Arguments,
    Pair,
    f16,
    f32,
    i32,
    i64,
    tensor,
    typed,
)


def _call(dtype: str, rows: int, width: int, **changes: None) -> Arguments:
    logits = tensor(dtype, rows, width)
    p = np.resize([0.9, 0.53, 0.99, 1, 0, 0.31, 0.77], rows).astype(logits.dtype)
    k = np.resize([40, 0, width, 7, width + 1, 1, -3, 20], rows).astype(np.int32)
    return {"logits": logits, "p": p, "k": k} | changes


def _samples(rows: int, width: int) -> list[Sample]:
    return [
        Sample(**_call("float32", rows, width)),
        Sample("p alone", **_call("bfloat16", rows, width, k=None), soc=A2, slow=True),
        Sample("k alone", **_call("float16", rows, width, p=None), slow=True),
    ]


def _random(draw: Draw) -> Arguments:
    call = _call(draw.choice(FLOATS), draw.choice([9, 1, 3, 0]), draw.choice([50, 1, 2, 333]))
    return call | draw.some(p=[None], k=[None])


_LOGITS = f16(2, 8)
_LIMITS = [
    Limit("aclnn", "does not have", logits=_LOGITS, k=i32(2), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "`logits` has dtype", logits=Pair(f32(2, 8), i32(2, 8)), k=i32(2)),
    Limit("aclnn", "like `logits`", logits=_LOGITS, p=Pair(f16(2), f32(2))),
    Limit("aclnn", "must be int32", logits=_LOGITS, k=Pair(i32(2), i64(2))),
    Limit("aclnn", "needs rank 2", logits=Pair(_LOGITS, f16(2, 1, 8)), k=i32(2)),
    Limit("aclnn", "`p` has shape", logits=_LOGITS, p=f16(Pair(2, 1))),
    Limit("aclnn", "`k` has shape", logits=f16(2, 0), k=Pair(i32(2), i32(2, 1))),
    Limit("tiling", "both None", logits=f16(2, Pair(1, 2))),
    Limit("tiling", "both None", logits=f16(Pair(0, 1), 8)),
]

ENTRIES = [
    Entry(
        "top_k_top_p",
        oracle.top_k_top_p,
        samples=_samples,
        random=_random,
        limits=_LIMITS,
        probes=[Probe(lambda dtype, _: {"logits": typed(dtype, 2, 8), "k": i32(2)})],
    )
]
