"""`exp`, `addcdiv` and their in-place forms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.drawing import ANY_DTYPE, Draw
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
    i8,
    i32,
    i64,
    of_rank,
    tensor,
    typed,
)

_REALS = (*FLOATS, "float64", "int64")
_X, _TOO_DEEP = bf16(4, 64), of_rank(Pair(8, 9))


def random_x(draw: Draw) -> Arguments:
    dtype = draw.choice([*_REALS, "bool", "complex64", "int8"])
    return {"x": tensor(dtype, *(() if draw.one_in(4) else draw.shape(1)))}


def with_out(random: Callable[[Draw], Arguments]) -> Callable[[Draw], Arguments]:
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
    given = random_x(draw)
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


ENTRIES = [
    _exp(
        "exp",
        with_out(random_x),
        Limit("aclnn", "dtype int32", x=Pair(i64(0), i32(0))),
        Limit("aclnn", "cannot be cast", x=_X, out=Pair(f16(4, 64), i8(1))),
        Limit("aclnn", "like the result", x=f32(), out=Pair(f32(), f32(1))),
    ),
    _exp("exp_", random_x, Limit("aclnn", "dtype bool", x=tensor(Pair("float32", "bool"), 2))),
    _addcdiv(
        "addcdiv",
        with_out(_random_addcdiv),
        Limit("aclnn", "cannot be cast", **_three(_X), out=Pair(f16(4, 64), i64(4, 64))),
        Limit("aclnn", "like the result", **_three(_X), out=bf16(Pair(4, 1), 64)),
    ),
    _addcdiv(
        "addcdiv_",
        _random_addcdiv,
        Limit("aclnn", "like the result", **_three(_X) | {"x": Pair(_X, bf16(64))}),
        Limit("aclnn", "cannot be cast", **_three(i64(4), tensor1=Pair(i64(4), f32(4)))),
    ),
]
