"""RMS normalisation: alone, after a residual sum, and before a quantiser."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample, Threshold
from validation.catalogue.norm.sums import lend_rstd
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    E2M1,
    E4M3,
    FLOATS,
    HALVES,
    NARROW,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    of_rank,
    step_past,
    tensor,
    typed,
)
from validation.catalogue.quant.mx import random_mx_options

Form = Callable[..., Arguments]

_X, _ROW = bf16(4, 64), bf16(64)


def _form(*terms: str) -> Form:
    """Writes the calls of an operator that normalises the sum of these arguments."""
    return lambda x=_X, gamma=_ROW, **others: {**dict.fromkeys(terms, x), "gamma": gamma, **others}


_plain, _added, _mx = _form("input"), _form("x1", "x2"), _form("x")


def _random(form: Form, dtypes: Sequence[str], draw: Draw, *optional: str) -> Arguments:
    dtype, shape = draw.choice(dtypes), draw.shape()
    row = tensor(dtype, shape[-1])
    weights = {name: draw.maybe(row) for name in optional}
    return form(tensor(dtype, *shape), row, **weights, **draw.some(epsilon=[1e-5, 0.1, 0]))


def _probe(form: Form, target: str = "", usual: str | None = None) -> Probe:
    def call(dtype: str, to: str) -> Arguments:
        return form(typed(dtype, 32, 64), typed(dtype, 64), **({target: to} if target else {}))

    return Probe(call, usual)


def _shared_limits(form: Form, rank_stage: str) -> list[Limit]:
    return [
        Limit("torch", "`gamma` has rank 3", **form(bf16(1, 64), of_rank(Pair(2, 3)))),
        Limit(rank_stage, "rank 8 or less", **form(of_rank(Pair(8, 9)))),
        Limit(rank_stage, "rank 1 or more", **form(bf16(4, 1), Pair(bf16(1), bf16()))),
        Limit("aclnn", "`gamma` has dtype", **form(gamma=Pair(_ROW, f16(64)))),
        Limit("tiling", "`gamma` has shape", **form(gamma=bf16(Pair(4, 1), 64))),
        Limit("tiling", "`epsilon`", **form(), epsilon=step_past(0, -1)),
    ]


_PLAIN_LIMITS = [
    *_shared_limits(_plain, "tiling"),
    Limit("aclnn", "`gamma` has dtype", **_plain(f16(4, 64), f32(64)), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "`gamma` is empty", **_plain(bf16(4, Pair(1, 0)), bf16(Pair(1, 0)))),
    Limit("tiling", "`gamma` has shape", **_plain(bf16(0, Pair(64, 8)))),
]
_GEMMA_LIMITS = [
    *_shared_limits(_plain, "tiling"),
    Limit("aclnn", "does not have", **_plain(f16(4, 64), f16(64)), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "`gamma` has dtype", **_plain(gamma=f32(64)), soc=Pair(ASCEND950, A2)),
    Limit("aclnn", "`gamma` is empty", **_plain(bf16(4, Pair(1, 0)), bf16(Pair(1, 0)))),
]
_ADDED_LIMITS = [
    *_shared_limits(_added, "aclnn"),
    Limit("aclnn", "does not have", **_added(f16(4, 64), f16(64)), soc=Pair(A2, ASCEND910)),
    Limit("aclnn", "`gamma` has dtype", **_added(gamma=Pair(_ROW, f32(64)))),
    Limit("aclnn", "`x2` has dtype", **_added(x2=Pair(_X, f16(4, 64)))),
    Limit("aclnn", "`x2` has shape", **_added(x2=bf16(Pair(4, 1), 64))),
    Limit("tiling", "`epsilon`", **_added(bf16(Pair(0, 1), 64)), epsilon=-1),
]

_BUFFERED = Pair(21700, 21701)
_ROUNDS_TWICE = Threshold("fits", **_plain(f16(2, _BUFFERED), f16(_BUFFERED)), soc=ASCEND910)


def _a2_kernel(name: str, rows: Any, width: Any) -> Threshold:
    """On A2 the shape decides whether the norm sees a bfloat16 sum before it is rounded."""
    return Threshold(name, **_added(bf16(rows, width), bf16(width)), soc=A2)


_A2_KERNELS = [
    _a2_kernel("narrow rows", 49, Pair(2000, 2001)),
    _a2_kernel("a row for each core", Pair(48, 49), 2001),
    _a2_kernel("split rows", 49, Pair(12288, 12289)),
]


def _quantised_samples(rows: int, width: int) -> list[Sample]:
    row = bf16(width)
    both = _added(bf16(rows, width), row, smooth_scale1=row, smooth_scale2=row, beta=row)
    return [
        Sample(**_added(bf16(rows, width), row), lean=True),
        Sample("twice", **both, y_dtype="int4", soc=A2, slow=True),
    ]


def _random_quantised(draw: Draw) -> Arguments:
    given = _random(_added, HALVES, draw, "beta", "smooth_scale1", "smooth_scale2")
    return given | draw.some(y_dtype=NARROW, output_mask=[[True, True], [False, True], None])


_QUANTISED_LIMITS = [
    Limit("torch", "one true", **_added(), output_mask=[False, Pair(True, False)]),
    Limit("torch", "two booleans", **_added(), output_mask=Pair([True] * 2, [True] * 3)),
    Limit("torch", "rank 2 or more", **_added(of_rank(Pair(2, 1)))),
    Limit("torch", "rank 8 or less", **_added(of_rank(Pair(8, 9)))),
    Limit("torch", "`x2` has shape", **_added(x2=bf16(Pair(4, 1), 64))),
    Limit("torch", "of 8", **_added(bf16(4, Pair(8, 12)), bf16(Pair(8, 12))), y_dtype="int4"),
    Limit("aclnn", "result 2 is off", **_added(smooth_scale1=Pair(_ROW, None), smooth_scale2=_ROW)),
    Limit("aclnn", "1 is off", **_added(smooth_scale1=_ROW), output_mask=[Pair(True, False), True]),
    Limit("aclnn", "`beta` has dtype", **_added(beta=Pair(_ROW, f32(64)))),
    Limit("aclnn", "`y_dtype`", **_added(), y_dtype=E4M3, soc=Pair(ASCEND950, A2)),
    *(
        Limit("tiling", f"`{name}` has shape", **_added(**{name: bf16(Pair(64, 63))}))
        for name in ("gamma", "beta", "smooth_scale1")
    ),
    Limit("tiling", "positive", **_added(), epsilon=Pair(1e-45, 0), soc=A2),
    Limit("tiling", "positive", **_added(), epsilon=0, soc=Pair(ASCEND950, A2)),
    Limit("tiling", "positive", **_added(bf16(Pair(0, 1), 64)), epsilon=0, soc=A2),
]


def _mx_samples(rows: int, width: int) -> list[Sample]:
    return [Sample(**_mx(bf16(rows, width), bf16(width)), output_rstd=True, lean=True)]


def _added_mx_samples(rows: int, width: int) -> list[Sample]:
    call = _added(bf16(rows, width), bf16(width), dst_type=E4M3)
    return [Sample(**call), Sample("shifted", **call, beta=bf16(width), lean=True, slow=True)]


def _random_mx(form: Form, draw: Draw) -> Arguments:
    options = random_mx_options(draw) | draw.some(scale_alg=[0, 1], output_rstd=[True])
    return _random(form, HALVES, draw, "beta") | options


def _mx_limits(form: Form) -> list[Limit]:
    return [
        Limit("torch", "rank 1 or more", **form(of_rank(Pair(1, 0)))),
        Limit("torch", "rank 7 or less", **form(of_rank(Pair(7, 8)))),
        Limit("torch", "multiple of 2", **form(bf16(4, Pair(2, 3)), bf16(Pair(2, 3)))),
        Limit("torch", "`gamma` has rank 2", **form(_ROW, of_rank(Pair(1, 2))), output_rstd=True),
        Limit("aclnn", "does not have", **form(), soc=Pair(ASCEND950, A2)),
        Limit("tiling", "`gamma` has shape", **form(bf16(Pair(0, 1), 64), bf16(63))),
        Limit("tiling", "`beta` has shape", **form(beta=bf16(Pair(64, 63)))),
        Limit("tiling", "reports 561103", **form(gamma=Pair(f32(64), f16(64)))),
        Limit("tiling", "`beta` has dtype", **form(beta=Pair(_ROW, f32(64)))),
        Limit("tiling", "must be rint", **form(), dst_type=Pair(E2M1, E4M3), round_mode="floor"),
        Limit("tiling", "must be 0 or 1", **form(), dst_type=E4M3, scale_alg=Pair(1, 2)),
        Limit("tiling", "must be 0 for", **form(), scale_alg=Pair(0, 1)),
        Limit("tiling", "must be 0 for", **form(), scale_alg=Pair(0, 2)),
    ]


ENTRIES = [
    Entry(
        "rms_norm",
        oracle.rms_norm,
        samples=lambda rows, width: [Sample(**_plain(bf16(rows, width), bf16(width)))],
        random=functools.partial(_random, _plain, FLOATS),
        limits=_PLAIN_LIMITS,
        thresholds=[_ROUNDS_TWICE],
        probes=[_probe(_plain)],
        lend=lend_rstd,
    ),
    Entry(
        "gemma_rms_norm",
        oracle.gemma_rms_norm,
        samples=lambda rows, width: [Sample(**_plain(bf16(rows, width), bf16(width)))],
        random=functools.partial(_random, _plain, FLOATS),
        limits=_GEMMA_LIMITS,
        probes=[_probe(_plain)],
        lend=lend_rstd,
    ),
    Entry(
        "add_rms_norm",
        oracle.add_rms_norm,
        samples=lambda rows, width: [Sample(**_added(bf16(rows, width), bf16(width)))],
        random=functools.partial(_random, _added, FLOATS),
        limits=_ADDED_LIMITS,
        thresholds=_A2_KERNELS,
        probes=[_probe(_added)],
        lend=lend_rstd,
    ),
    Entry(
        "add_rms_norm_dynamic_quant",
        oracle.add_rms_norm_dynamic_quant,
        samples=_quantised_samples,
        random=_random_quantised,
        limits=_QUANTISED_LIMITS,
        probes=[_probe(_added, "y_dtype", "int8")],
        lend=lend_rstd,
    ),
    Entry(
        "rms_norm_dynamic_mx_quant",
        oracle.rms_norm_dynamic_mx_quant,
        samples=_mx_samples,
        random=functools.partial(_random_mx, _mx),
        limits=[*_mx_limits(_mx), Limit("tiling", "`beta`", **_mx(beta=bf16(Pair(64, 0))))],
        probes=[_probe(_mx, "dst_type", E4M3)],
        lend=lend_rstd,
    ),
    Entry(
        "add_rms_norm_dynamic_mx_quant",
        oracle.add_rms_norm_dynamic_mx_quant,
        samples=_added_mx_samples,
        random=functools.partial(_random_mx, _added),
        limits=[
            *_mx_limits(_added),
            Limit("torch", "like `x1`", **_added(x2=bf16(Pair(4, 1), 64))),
            Limit("tiling", "`x2` has dtype", **_added(x2=Pair(_X, f16(4, 64)))),
            Limit("tiling", "`beta`", **_added(beta=bf16(Pair(0, 1)))),
        ],
        probes=[_probe(_added, "dst_type", E4M3)],
        lend=lend_rstd,
    ),
]
