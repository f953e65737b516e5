"""`exp`, `addcdiv`, their in-place forms, `roll` and `format_cast`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.drawing import ANY_DTYPE, Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample, close
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND950,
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
)

_REALS = (*FLOATS, "float64", "int64")
_X, _TOO_DEEP = bf16(4, 64), of_rank(Pair(8, 9))


def _random_x(draw: Draw) -> Arguments:
    dtype = draw.choice([*_REALS, "bool", "complex64", "int8"])
    return {"x": tensor(dtype, *(() if draw.one_in(4) else draw.shape(1)))}


def _with_out(random: Callable[[Draw], Arguments]) -> Callable[[Draw], Arguments]:
    def random_with_out(draw: Draw) -> Arguments:
        given = random(draw)
        if draw.one_in(3):
            given["out"] = tensor(draw.choice(ANY_DTYPE), *given["x"].shape)
        return given

    return random_with_out


def _exp(name: str, random: Callable[[Draw], Arguments], *limits: Limit) -> Entry:
    return Entry(
        name,
        getattr(oracle, name),
        samples=lambda rows, width: [Sample(x=bf16(rows, width))],
        random=random,
        limits=[
            *limits,
            Limit("aclnn", "rank 8 or less", x=_TOO_DEEP),
            Limit("aclnn", "rank 8 or less", x=of_rank(Pair(8, 9), "float32", 0)),
            Limit("aclnn", "dtype bfloat16", x=_X, soc=Pair(A2, ASCEND310P)),
        ],
        probes=[Probe(lambda dtype, _: {"x": typed(dtype, 32, 64)})],
        rule=close,
    )


def _three(x: Any, **others: Any) -> Arguments:
    return {"x": x, "tensor1": x, "tensor2": x, **others}


def _random_addcdiv(draw: Draw) -> Arguments:
    given = _random_x(draw)
    for name in ("tensor1", "tensor2"):
        given[name] = tensor(draw.choice(_REALS), *given["x"].shape[draw.choice(range(3)) :])
    return given | draw.some(value=[2, -0.3, True, np.float16(0.1)])


def _addcdiv(name: str, random: Callable[[Draw], Arguments], *limits: Limit) -> Entry:
    row = bf16(64)
    return Entry(
        name,
        getattr(oracle, name),
        samples=lambda rows, width: [Sample(**_three(bf16(rows, width)), value=0.1)],
        random=random,
        limits=[
            *limits,
            Limit("aclnn", "`x` has rank 9", **_three(row) | {"x": _TOO_DEEP}),
            Limit("aclnn", "`tensor1` has rank 9", **_three(of_rank(8), tensor1=_TOO_DEEP)),
            Limit("aclnn", "`tensor2` has rank 9", **_three(of_rank(8), tensor2=_TOO_DEEP)),
            Limit("aclnn", "do not broadcast", **_three(_X, tensor1=bf16(Pair(1, 2), 64))),
            Limit("aclnn", "dtype int32", **_three(_X, tensor2=Pair(i64(64), i32(64)))),
        ],
        probes=[Probe(lambda dtype, _: _three(typed(dtype, 32, 64)))],
        rule=close,
    )


def _roll_samples(rows: int, width: int) -> list[Sample]:
    x = bf16(rows, width)
    return [
        Sample(x=x, shifts=3, dims=1),
        Sample("two axes", x=x, shifts=(5, 77), dims=(0, 1), rows=Rows.MIXED, lean=True, slow=True),
    ]


def _random_roll(draw: Draw) -> Arguments:
    dims = [draw.choice(range(-2, 2)) for _ in range(draw.choice(range(4)))]
    shifts = [draw.choice(range(-40, 40)) for _ in range(len(dims) or 1)]
    return {**_random_x(draw), "shifts": shifts, "dims": dims}


_ROLL_LIMITS = [
    Limit("aclnn", "one shift for each dim", x=_X, shifts=Pair([1], [1, 2])),
    Limit("aclnn", "one shift for each dim", x=_X, shifts=[1, 2], dims=Pair([0, 0], [0])),
    Limit("aclnn", "from -2 to 1", x=_X, shifts=1, dims=Pair(1, 2)),
    Limit("aclnn", "from -2 to 1", x=_X, shifts=1, dims=Pair(-2, -3)),
    Limit("aclnn", "axis 99", x=f32(Pair(0, 1)), shifts=1, dims=99),
    Limit("aclnn", "rank 0", x=f32(), shifts=1, dims=Pair((), 0)),
    Limit("aclnn", "rank 8 or less", x=_TOO_DEEP, shifts=1),
    Limit("aclnn", f"accepted on {A2}", x=tensor("int16", 2), shifts=1, soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "unpacked int4", x=tensor(Pair("int8", "int4"), 2), shifts=1),
    Limit("aclnn", "`out` has dtype", x=_X, shifts=1, out=Pair(_X, f32(4, 64))),
    Limit("aclnn", "like the result", x=_X, shifts=1, out=Pair(_X, bf16(64, 4))),
    Limit("aclnn", "`dims` is None", x=_X, shifts=1, dims=Pair((), None), status=161001),
]

_NZ = "FRACTAL_NZ"


def _format_samples(rows: int, width: int) -> list[Sample]:
    return [
        Sample(x=bf16(rows, width), format="NCL"),
        Sample("to NZ", x=i8(rows, width), format=_NZ, rows=Rows.MIXED),
    ]


def _random_format_cast(draw: Draw) -> Arguments:
    formats = [_NZ, "ND", "NHWC", "NC1HWC0", "FRACTAL_Z"]
    return {"x": tensor(draw.choice(ANY_DTYPE), *draw.shape(1)), "format": draw.choice(formats)}


_FORMAT_LIMITS = [
    Limit("aclnn", "single row", x=f16(Pair(2, 1), 8), format=_NZ),
    Limit("aclnn", "single row", x=Pair(f32(1, 8), bf16(1, 8)), format=_NZ),
    Limit("aclnn", "empty", x=i8(0, 8), format=_NZ, soc=Pair(A2, ASCEND950)),
    Limit("aclnn", "rank 2 or more", x=of_rank(Pair(2, 1), "int8"), format=_NZ),
    Limit("aclnn", "rank 2 or more", x=i8(8), format=_NZ, soc=Pair(A2, ASCEND950)),
    Limit("aclnn", "rank 6 or less", x=of_rank(Pair(6, 7), "int8"), format=_NZ),
    Limit("aclnn", "rank 3 or less", x=of_rank(Pair(3, 4), "int32"), format=_NZ),
    Limit("aclnn", "rank 3 or less", x=of_rank(Pair(3, 4), "float32"), format=_NZ),
    Limit("aclnn", "rank 4 or less", x=of_rank(Pair(4, 5)), format="NC1HWC0"),
    Limit("aclnn", "rank 4 or less", x=of_rank(Pair(4, 5)), format="FRACTAL_Z"),
]

ENTRIES = [
    _exp(
        "exp",
        _with_out(_random_x),
        Limit("aclnn", "dtype int32", x=Pair(i64(0), i32(0))),
        Limit("aclnn", "cannot be cast", x=_X, out=Pair(f16(4, 64), i8(1))),
        Limit("aclnn", "like the result", x=f32(), out=Pair(f32(), f32(1))),
    ),
    _exp("exp_", _random_x, Limit("aclnn", "dtype bool", x=tensor(Pair("float32", "bool"), 2))),
    _addcdiv(
        "addcdiv",
        _with_out(_random_addcdiv),
        Limit("aclnn", "cannot be cast", **_three(_X), out=Pair(f16(4, 64), i64(4, 64))),
        Limit("aclnn", "like the result", **_three(_X), out=bf16(Pair(4, 1), 64)),
    ),
    _addcdiv(
        "addcdiv_",
        _random_addcdiv,
        Limit("aclnn", "like the result", **_three(_X) | {"x": Pair(_X, bf16(64))}),
        Limit("aclnn", "cannot be cast", **_three(i64(4), tensor1=Pair(i64(4), f32(4)))),
    ),
    Entry(
        "roll",
        oracle.roll,
        samples=_roll_samples,
        random=_with_out(_random_roll),
        limits=_ROLL_LIMITS,
        probes=[Probe(lambda dtype, _: {"x": typed(dtype, 32, 64), "shifts": 1})],
    ),
    Entry(
        "format_cast",
        oracle.format_cast,
        samples=_format_samples,
        random=_random_format_cast,
        limits=_FORMAT_LIMITS,
        probes=[Probe(lambda dtype, _: {"x": typed(dtype, 32, 64), "format": _NZ}, note="to NZ")],
    ),
]
