"""`quantize`."""

from typing import Any

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    E4M3,
    FLOATS,
    NARROW,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    i8,
    of_rank,
    tensor,
    typed,
)

_X, _HALF = bf16(4, 64), f16(4, 64)


def _dividing(input: Any, scales: Any, **others: Any) -> Arguments:
    return {"input": input, "scales": scales, "zero_points": None, "dtype": "int8", **others}


def _multiplying(input: Any, scales: Any, **others: Any) -> Arguments:
    return _dividing(input, scales, div_mode=False, **others)


def _static_samples(rows: int, width: int) -> list[Sample]:
    x, row = bf16(rows, width), bf16(width)
    return [
        Sample(**_dividing(x, row, zero_points=row)),
        Sample("multiplying", **_multiplying(x, row, zero_points=row, dtype="int4"), slow=True),
    ]


def _random_static(draw: Draw) -> Arguments:
    dtype, shape = draw.choice(FLOATS), draw.shape()
    length = draw.choice([shape[-1], 1, shape[-2]])
    return {
        "input": tensor(dtype, *shape),
        "scales": tensor(dtype, length),
        "zero_points": draw.maybe(tensor(draw.choice([dtype, "int8"]), length)),
        "dtype": draw.choice([*NARROW, "uint8", "int32"]),
        **draw.some(axis=[-1, -2, -3, 0, 1, 2], div_mode=[True, False]),
    }


_ONE, _CUBE = bf16(1), bf16(4, 4, 4)
_STATIC_LIMITS = [
    Limit("aclnn", "rank 8 or less", **_dividing(of_rank(Pair(8, 9)), _ONE)),
    Limit("aclnn", "from -3 to 2", **_dividing(_CUBE, bf16(4)), axis=Pair(2, 3)),
    Limit("aclnn", "from -3 to 2", **_dividing(_CUBE, bf16(4)), axis=Pair(-3, -4)),
    Limit("aclnn", "axis 9", **_dividing(_CUBE, bf16(Pair(1, 4))), axis=9),
    Limit("aclnn", r"must be \[64\]", **_dividing(_X, bf16(Pair(64, 63)))),
    Limit("aclnn", "needs rank 1", **_dividing(_X, Pair(bf16(64), bf16(1, 64)))),
    Limit("aclnn", "like `scales`", **_dividing(_HALF, f16(64), zero_points=i8(Pair(64, 1)))),
    Limit("aclnn", "must be bfloat16", **_dividing(_X, _ONE, zero_points=Pair(_ONE, i8(1)))),
    Limit("aclnn", "float32", **_dividing(_X, f32(1), zero_points=f32(1)), soc=Pair(ASCEND950, A2)),
    Limit("aclnn", "`dtype`", **_dividing(_X, _ONE, dtype=E4M3), soc=Pair(ASCEND950, A2)),
    Limit("aclnn", "rank 8 or less", **_multiplying(of_rank(Pair(8, 9)), _ONE)),
    Limit("torch", "rank 1 or more", **_multiplying(of_rank(Pair(1, 0)), _ONE)),
    Limit("torch", "multiple of 8", **_multiplying(bf16(4, Pair(8, 12)), _ONE, dtype="int4")),
    Limit("torch", "multiple of 8", **_multiplying(bf16(4, Pair(8, 12)), _ONE, dtype="int32")),
    Limit("aclnn", "`axis` is -3", **_multiplying(_CUBE, bf16(4)), axis=Pair(-2, -3)),
    Limit("aclnn", "axis -2", **_multiplying(of_rank(Pair(2, 1)), _ONE), axis=-2),
    Limit(
        "aclnn", "`axis` is -2", **_multiplying(_HALF, f16(1)), axis=-2, soc=Pair(A2, ASCEND310P)
    ),
    Limit("aclnn", r"must be \[64\]", **_multiplying(_X, bf16(Pair(64, 4))), axis=0),
    Limit("aclnn", "`scales` has shape", **_multiplying(_X, bf16(Pair(1, 4), 64))),
    Limit("aclnn", "`scales` has dtype", **_multiplying(Pair(f32(4, 64), _X), f16(64))),
    Limit(
        "aclnn",
        "not have the operator that multiplies",
        **_multiplying(_HALF, f16(1)),
        soc=Pair(ASCEND310P, ASCEND910),
    ),
]


def _static_probe(div_mode: bool, note: str) -> Probe:
    def call(dtype: str, to: str) -> Arguments:
        return _dividing(typed(dtype, 32, 64), typed(dtype, 64), dtype=to, div_mode=div_mode)

    return Probe(call, "int8", note)


ENTRIES = [
    Entry(
        "quantize",
        oracle.quantize,
        samples=_static_samples,
        random=_random_static,
        limits=_STATIC_LIMITS,
        probes=[_static_probe(True, "dividing"), _static_probe(False, "multiplying")],
    ),
]
