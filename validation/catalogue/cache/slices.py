"""`scatter_nd_update_`."""

import math
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.cache.scattering import scattered
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND950,
    E5M2,
    FLOATS,
    Arguments,
    Pair,
    bf16,
    f16,
    i32,
    tensor,
    typed,
)


def _call(dtype: Any, shape: tuple[int, ...], depth: int, *leading: int) -> Arguments:
    columns = [scattered(math.prod(leading), size) for size in shape[:depth]]
    return {
        "input": tensor(dtype, *shape),
        "indices": np.stack(columns, -1).reshape(*leading, depth),
        "updates": tensor(dtype, *leading, *shape[depth:]),
    }


def _samples(rows: int, width: int) -> list[Sample]:
    return [
        Sample(rows=Rows.MIXED, **_call("bfloat16", (48, 2, width), 1, rows)),
        Sample(
            "elements",
            rows=Rows.MIXED,
            **_call("bool", (9, 7), 2, rows, 2),
            soc=ASCEND310P,
            slow=True,
        ),
    ]


def _random(draw: Draw) -> Arguments:
    dtype, shape = draw.choice([*FLOATS, "bool", "int8", "int64", E5M2]), draw.shape(1, 1)
    depth = draw.choice(range(1, len(shape) + 1))
    call = _call(dtype, shape, depth, *draw.choice([(5,), (1,), (2, 3), (0,)]))
    return call | {"indices": call["indices"].astype(draw.choice(["int32", "int64"]))}


def _rows(dtype: Any = "float16", **changes: Any) -> Arguments:
    return _call(dtype, (8, 4), 1, 2) | changes


_LIMITS = [
    Limit("aclnn", "dtype int32", **_rows("int32"), soc=Pair(A2, ASCEND950)),
    Limit("aclnn", "dtype uint8", **_rows("uint8"), soc=Pair(ASCEND950, A2)),
    Limit("aclnn", "dtype int8", **_rows("int8"), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "int32 or int64", **_rows(indices=tensor(Pair("int64", "int16"), 2, 1))),
    Limit("aclnn", "like `input`", **_rows(updates=Pair(f16(0, 4), bf16(0, 4)))),
    Limit("tiling", "rank 2 or more", **_rows(indices=Pair(i32(2, 1), i32(2))), soc=A2),
    Limit("tiling", "at most 2 axes", **_rows(indices=i32(2, Pair(2, 3)), updates=f16(2))),
    Limit(
        "tiling",
        "at most 7 axes",
        input=f16(*[1] * 8),
        indices=i32(2, Pair(7, 8)),
        updates=Pair(f16(2, 1), f16(2)),
    ),
    Limit("tiling", "`updates` has shape", **_rows(updates=f16(2, Pair(0, 5)))),
]

ENTRIES = [
    Entry(
        "scatter_nd_update_",
        oracle.scatter_nd_update_,
        samples=_samples,
        random=_random,
        limits=_LIMITS,
        probes=[
            Probe(lambda dtype, _: _rows(input=typed(dtype, 8, 8), updates=typed(dtype, 2, 8)))
        ],
    )
]
