"""`add_rms_norm_quant`."""

from typing import Any

from validation import oracle
from validation.catalogue.activation.gates import nearly_all_codes
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample, Threshold
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    E4M3,
    E5M2,
    FLOATS,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    i8,
    i32,
    of_rank,
    tensor,
    typed,
)

_X, _ROW, _ONLY_950 = bf16(4, 64), bf16(64), Pair(ASCEND950, A2)


def _call(x: Any = _X, row: Any = _ROW, **others: Any) -> Arguments:
    return {"x1": x, "x2": x, "gamma": row, "scales1": row, "zero_points1": None, **others}


def _half(rows: Any = 4, width: Any = 64, **others: Any) -> Arguments:
    return _call(f16(rows, width), f16(width), **{"scales1": f32(width)} | others)


def _samples(rows: int, width: int) -> list[Sample]:
    second = {"scales2": f32(width), "zero_points2": i32(width), "beta": f16(width)}
    return [
        Sample(**_call(bf16(rows, width), bf16(width), zero_points1=bf16(width)), lean=True),
        Sample("twice", **_half(rows, width, **second), div_mode=False, soc=A2, slow=True),
        Sample("widened", **_half(rows, width, scales1=f16(width), zero_points1=i8(width)), soc=A2),
    ]


def _random(draw: Draw) -> Arguments:
    dtype, shape = draw.choice(FLOATS), draw.shape()
    row_shape = shape[-draw.choice([1, 2]) :]
    row = tensor(dtype, *row_shape)
    scales, zero_points = draw.choice([(row, row), (f32(*row_shape), i32(*row_shape))])
    options = draw.some(
        zero_points1=[zero_points],
        beta=[row],
        scales2=[scales],
        zero_points2=[zero_points],
        div_mode=[False],
        epsilon=[0.1],
        dst_type=["int8", E4M3, E5M2, "hifloat8"],
    )
    return _call(tensor(dtype, *shape), row, scales1=scales, **options)


def _probe(dtype: str, to: str) -> Arguments:
    scales = bf16(64) if dtype == "bfloat16" else f32(64)
    return _call(typed(dtype, 4, 64), typed(dtype, 64), scales1=scales, dst_type=to)


_LIMITS = [
    Limit("aclnn", "`scales1` is None", status=161001, **_call(scales1=Pair(_ROW, None))),
    Limit("torch", "`axis` is 1", **_call(), axis=Pair(-1, 1)),
    Limit("aclnn", "does not have", **_half(), soc=Pair(ASCEND310P, ASCEND910)),
    Limit("aclnn", "`x1` has dtype", **_call(f32(4, 64), f32(64)), soc=_ONLY_950),
    Limit("aclnn", "`x2` has dtype", **_call(x2=Pair(_X, f16(4, 64)))),
    Limit("aclnn", "`gamma` has dtype", **_call(gamma=Pair(_ROW, f32(64)))),
    Limit("aclnn", "`beta` has dtype", **_call(beta=Pair(_ROW, f32(64)))),
    Limit("aclnn", "`scales1` has dtype", **_call(scales1=f32(64)), soc=_ONLY_950),
    Limit("aclnn", "`scales2` has dtype", **_half(scales2=f16(64)), soc=_ONLY_950),
    Limit("aclnn", "`zero_points1` has dtype", **_half(zero_points1=f32(64)), soc=_ONLY_950),
    Limit("aclnn", "`zero_points1` has dtype", **_call(zero_points1=Pair(_ROW, i32(64)))),
    Limit(
        "aclnn",
        "`zero_points1` has dtype",
        **_call(f32(4, 64), f32(64), zero_points1=Pair(f32(64), i32(64))),
    ),
    Limit(
        "aclnn", "`zero_points1` has dtype", **_half(zero_points1=i8(64)), soc=Pair(A2, ASCEND950)
    ),
    Limit(
        "aclnn",
        "`zero_points2` has dtype",
        **_half(scales2=f32(64), zero_points2=Pair(i32(64), i8(64))),
        soc=A2,
    ),
    Limit(
        "aclnn",
        "`zero_points1` has dtype",
        **_half(scales1=f16(64), zero_points1=Pair(i32(64), f16(64))),
        soc=ASCEND310P,
    ),
    Limit("aclnn", "`scales1` has dtype", **_call(scales1=Pair(_ROW, f16(64))), soc=A2),
    Limit("aclnn", "`dst_type`", **_call(), dst_type="hifloat8", soc=_ONLY_950),
    Limit("aclnn", "`dst_type`", **_call(), dst_type=Pair("int8", "int4")),
    Limit("tiling", "`x2` has shape", **_call(x2=bf16(Pair(4, 1), 64))),
    Limit("tiling", "rank 8 or less", **_call(of_rank(Pair(8, 9)))),
    Limit("tiling", "rank 1 or more", **_call(bf16(4, 1), Pair(bf16(1), bf16()))),
    Limit("tiling", "`gamma` has shape", **_call(row=bf16(Pair(4, 1), 64))),
    *(
        Limit("tiling", f"`{name}` has shape", **_call(**{name: bf16(Pair(64, 1))}))
        for name in ("beta", "scales1", "zero_points1", "scales2")
    ),
    Limit("tiling", "32 or more", **_half(4, Pair(32, 31)), soc=ASCEND310P),
    Limit("tiling", "32 or more", **_half(Pair(0, 1), 31), soc=ASCEND310P),
]


def _a2_kernel(name: str, rows: Any, width: Any) -> Threshold:
    """On A2 the shape decides whether the norm sees a bfloat16 sum before it is rounded."""
    call = _call(bf16(rows, width), bf16(width), div_mode=False, soc=A2)
    return Threshold(name, **call, slow=True)


ENTRIES = [
    Entry(
        "add_rms_norm_quant",
        oracle.add_rms_norm_quant,
        samples=_samples,
        random=_random,
        limits=_LIMITS,
        thresholds=[
            _a2_kernel("a row for each core", Pair(48, 49), 512),
            _a2_kernel("split rows", 2, Pair(12224, 12225)),
        ],
        probes=[Probe(_probe, "int8")],
        rule=nearly_all_codes("y1", "y2"),
    )
]
