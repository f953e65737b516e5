"""`dynamic_quant` and its asymmetric form."""

from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample, Threshold
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    HALVES,
    NARROW,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    i8,
    i32,
    of_rank,
    step_past,
    tensor,
    typed,
)

_X, _HALF = bf16(4, 64), f16(4, 64)


def _symmetric_samples(rows: int, width: int) -> list[Sample]:
    x, ends = bf16(rows, width), np.array([1, rows // 2, rows], np.int32)
    groups: Arguments = {"smooth_scales": bf16(3, width), "group_index": ends}
    hifloat8: Arguments = {"input": x, "dst_type": "hifloat8"}
    per_channel: Arguments = {"input": x, "quant_mode": "perchannel", "rows": Rows.POOLED}
    least_top = step_past(1e-6, 0)  # Anything smaller stands for the type's own maximum.
    return [
        Sample(input=x, lean=True),
        Sample("groups int4", input=x, **groups, dst_type="int4", rows=Rows.NUMBERED, slow=True),
        Sample("groups", input=x, **groups, rows=Rows.NUMBERED, lean=True, slow=True),
        Sample("310p", input=f16(rows, width + -width % 32), soc=ASCEND310P, slow=True),
        Sample("pertensor", **hifloat8, quant_mode="pertensor", rows=Rows.POOLED, slow=True),
        Sample("perchannel", **per_channel, lean=True, slow=True),
        Sample("perchannel smoothed", **per_channel, smooth_scales=bf16(rows), slow=True),
        Sample("least top", **hifloat8, dst_type_max=least_top.first, slow=True),
        Sample("no top", **hifloat8, dst_type_max=least_top.second, slow=True),
    ]


def _asymmetric_samples(rows: int, width: int) -> list[Sample]:
    x, smooth = bf16(rows, width), bf16(width)
    return [
        Sample(input=x, smooth_scales=smooth, soc=A2),
        Sample("int4", input=x, smooth_scales=smooth, dst_type="int4", lean=True, slow=True),
    ]


def _random_dynamic(draw: Draw) -> Arguments:
    dtype, shape = draw.choice(HALVES), draw.shape()
    ends = None
    if draw.one_in(4):
        ends = np.array([draw.choice(range(10)) for _ in range(3)], np.int32)
    return {
        "input": tensor(dtype, *shape),
        "smooth_scales": draw.maybe(tensor(dtype, *([] if ends is None else [3]), shape[-1])),
        "group_index": ends,
        **draw.some(
            dst_type=NARROW,
            quant_mode=["pertoken", "pertensor", "perchannel"],
            dst_type_max=[0, 0, 224],
        ),
    }


def _grouped(count: Any, **others: Any) -> Arguments:
    return {"input": _X, "smooth_scales": bf16(count, 64), "group_index": i32(count), **others}


_PER_CHANNEL: Arguments = {"input": _X, "quant_mode": "perchannel"}
_DYNAMIC_LIMITS = [
    Limit("torch", "rank 2 or more", input=of_rank(Pair(2, 1))),
    Limit("torch", "multiple of 8.*Pad it", input=Pair(bf16(4, 8), f32(4, 12)), dst_type="int4"),
    Limit("aclnn", "reports 561000", input=_X, quant_mode="pertensor", soc=Pair(ASCEND950, A2)),
    Limit("aclnn", "reports 561000", input=_X, dst_type_max=step_past(0, 1), soc=A2),
    Limit("aclnn", "`quant_mode` is PerToken", input=_X, quant_mode=Pair("pertoken", "PerToken")),
    Limit("aclnn", "has no groups", **_PER_CHANNEL, group_index=Pair(None, i32(2))),
    Limit("aclnn", "dtype bfloat16", input=Pair(_HALF, _X), soc=ASCEND310P),
    Limit("aclnn", "like `input`", input=_X, smooth_scales=Pair(bf16(64), f16(64))),
    Limit("aclnn", "dtype int8", **_grouped(2, group_index=Pair(i32(2), i8(2)))),
    Limit("aclnn", "`dst_type` is int32", input=_X, dst_type=Pair("int4", "int32")),
    Limit("aclnn", "rank 8 or less", input=of_rank(Pair(8, 9))),
    Limit("aclnn", "needs rank 1", **_grouped(2, group_index=Pair(i32(2), i32(1, 2)))),
    Limit("aclnn", r"must be \[64\]", input=_X, smooth_scales=Pair(bf16(64), bf16(2, 64))),
    Limit("aclnn", r"must be \[4\]", **_PER_CHANNEL, smooth_scales=bf16(Pair(4, 64))),
    Limit("tiling", "dtype int64", **_grouped(2, group_index=tensor(Pair("int32", "int64"), 2))),
    Limit("tiling", "0 to 32768", input=_X, dst_type_max=step_past(0, -1)),
    Limit("tiling", "0 to 32768", input=_X, dst_type_max=step_past(32768, np.inf)),
    Limit("tiling", "0 to 32768", input=_X, dst_type_max=Pair(np.nan, np.inf)),
    Limit("tiling", "0 to 32768", input=bf16(Pair(0, 1), 64), dst_type_max=-1),
    Limit("tiling", "1 to 1024", **_grouped(Pair(1, 0))),
    Limit("tiling", "1 to 1024", **_grouped(Pair(1024, 1025))),
    Limit("tiling", "0 to 1024", **_grouped(Pair(1024, 1025)), soc=A2),
    Limit("tiling", r"must be \[3, 64\]", **_grouped(2, group_index=i32(Pair(2, 3)))),
    Limit("tiling", r"be \[64\]", **_grouped(0, smooth_scales=Pair(bf16(64), bf16(0, 64))), soc=A2),
    Limit("tiling", "multiple of 32", input=f16(4, Pair(32, 48)), soc=ASCEND310P),
]


def _a2_scale(name: str, width: Pair, slow: bool = False, **optional: Any) -> Threshold:
    """Past these widths, A2 reports the inverse of its multiplier, which moves a last bit."""
    return Threshold(name, input=bf16(40, width), soc=A2, slow=slow, **optional)


def _a2_smoothed_scale(name: str, width: Pair) -> Threshold:
    return _a2_scale(name, width, slow=True, smooth_scales=bf16(width))


_A2_SCALES = [
    _a2_scale("unaligned", Pair(15039, 15041)),
    _a2_scale("aligned", Pair(16320, 16328)),
    _a2_scale("a multiple of 4 is unaligned", Pair(15039, 15044), slow=True),
    _a2_scale("a multiple of 8 is aligned", Pair(15048, 15049), slow=True),
    _a2_scale("groups alone", Pair(15040, 15041), slow=True, group_index=i32(1)),
    _a2_smoothed_scale("smoothed unaligned", Pair(10287, 10289)),
    _a2_smoothed_scale("smoothed aligned", Pair(12800, 12808)),
]
_DYNAMIC_PROBE = Probe(lambda dtype, to: {"input": typed(dtype, 32, 64), "dst_type": to}, "int8")


ENTRIES = [
    Entry(
        "dynamic_quant",
        oracle.dynamic_quant,
        samples=_symmetric_samples,
        random=_random_dynamic,
        limits=[
            *_DYNAMIC_LIMITS,
            Limit("tiling", "multiple of 32", input=f16(4, Pair(32, 48)), soc=ASCEND910),
        ],
        thresholds=_A2_SCALES,
        probes=[_DYNAMIC_PROBE],
    ),
    Entry(
        "dynamic_quant_asymmetric",
        oracle.dynamic_quant_asymmetric,
        samples=_asymmetric_samples,
        random=_random_dynamic,
        limits=[
            *_DYNAMIC_LIMITS,
            Limit("tiling", "does not have", input=_HALF, soc=Pair(ASCEND310P, ASCEND910)),
        ],
        thresholds=[Threshold("turns symmetric", input=f16(4, Pair(4096, 4128)), soc=ASCEND310P)],
        probes=[_DYNAMIC_PROBE],
    ),
]
