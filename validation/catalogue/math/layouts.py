"""`roll` and `format_cast`."""

from validation import oracle
from validation.catalogue.drawing import ANY_DTYPE, Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample
from validation.catalogue.math.elementwise import random_x, with_out
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND950,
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

_X, _TOO_DEEP = bf16(4, 64), of_rank(Pair(8, 9))


def _roll_samples(rows: int, width: int) -> list[Sample]:
    x = bf16(rows, width)
    return [
        Sample(x=x, shifts=3, dims=1),
        Sample("two axes", x=x, shifts=(5, 77), dims=(0, 1), rows=Rows.MIXED, lean=True, slow=True),
    ]


def _random_roll(draw: Draw) -> Arguments:
    dims = [draw.choice(range(-2, 2)) for _ in range(draw.choice(range(4)))]
    shifts = [draw.choice(range(-40, 40)) for _ in range(len(dims) or 1)]
    return {**random_x(draw), "shifts": shifts, "dims": dims}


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
    Entry(
        "roll",
        oracle.roll,
        samples=_roll_samples,
        random=with_out(_random_roll),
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
