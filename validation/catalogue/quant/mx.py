"""`dynamic_mx_quant` and `anti_mx_quant`."""

import math
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample, Threshold
from validation.catalogue.notation import (
    A2,
    ASCEND950,
    E1M2,
    E2M1,
    E4M3,
    E5M2,
    E8M0,
    FLOATS,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    of_rank,
    step_past,
    tensor,
    typed,
    u8,
)

_ELEMENTS = (E4M3, E5M2, E2M1, E1M2)
_X = bf16(4, 64)


def random_mx_options(draw: Draw) -> Arguments:
    """What every MX quantiser takes. Few calls go to the chips that have none."""
    options = draw.some(dst_type=_ELEMENTS, round_mode=["rint", "rint", "round", "floor"])
    return options if draw.one_in(4) else {**options, "soc": ASCEND950}


def _samples(rows: int, width: int) -> list[Sample]:
    x = bf16(rows, width)
    long = f32(rows, 64 * width)  # The rules for these tops part in only one block of a hundred.
    return [
        Sample(input=x, dst_type=E2M1, lean=True),
        Sample(
            "down columns", input=x, axis=0, dst_type=E4M3, rows=Rows.MIXED, lean=True, slow=True
        ),
        *(
            Sample(f"top {top}", input=long, scale_alg=2, dst_type_max=top, slow=True)
            for top in (6, 7, 8)
        ),
    ]


def _random(draw: Draw) -> Arguments:
    return {
        "input": tensor(draw.choice(FLOATS), *draw.shape()),
        **random_mx_options(draw),
        **draw.some(
            axis=[-1, -2, -3, 0, 1, 2],
            block_size=[32, 64],
            scale_alg=[0, 1, 2],
            dst_type_max=[0, 7, 8],
        ),
    }


_CEILING: Arguments = {"input": _X, "dst_type": E4M3, "scale_alg": 1}
_LIMITS = [
    Limit("torch", "from -2 to 1", input=_X, axis=Pair(1, 2)),
    Limit("torch", "from -2 to 1", input=_X, axis=Pair(-2, -3)),
    Limit("torch", "rank 0", input=of_rank(Pair(1, 0))),
    Limit("torch", "`block_size` is 0", input=_X, block_size=Pair(32, 0)),
    Limit("torch", "`block_size` is 48", input=_X, block_size=Pair(96, 48), soc=Pair(None, A2)),
    Limit("torch", "`block_size` is 1056", input=_X, block_size=Pair(1024, 1056)),
    Limit("torch", "multiple of 2", input=bf16(4, Pair(2, 3)), axis=0),
    Limit("aclnn", "accepted on ascend950.*361001", input=_X, soc=Pair(ASCEND950, A2)),
    Limit("aclnn", "torch_npu calls 292", input=_X, dst_type=Pair(292, 36)),
    Limit("tiling", "must be rint", input=_X, dst_type=Pair(E2M1, E4M3), round_mode="floor"),
    Limit("tiling", "32 for float32", input=Pair(_X, f32(4, 64)), block_size=64),
    Limit("tiling", "must be 0 or 2", input=_X, scale_alg=Pair(2, 1)),
    Limit("tiling", "must be 0 or 1", input=_X, dst_type=E4M3, scale_alg=Pair(1, 2)),
    Limit("tiling", "must be 0 or 1", input=_X, dst_type=E5M2, scale_alg=Pair(1, 2)),
    Limit("tiling", "must be 0 for", input=_X, dst_type=E1M2, scale_alg=Pair(0, 2)),
    Limit("tiling", "32 with `scale_alg` 2", input=_X, scale_alg=2, block_size=Pair(32, 64)),
    *(
        Limit("tiling", "`dst_type_max`", input=_X, dst_type_max=step_past(*edge))
        for edge in [(0, -1), (0, 1), (6, 0), (12, 13)]
    ),
    Limit("tiling", "`dst_type_max` is nan", input=_X, dst_type_max=Pair(0, np.nan)),
    Limit("tiling", "`max_low_bound`", input=_X, max_low_bound=step_past(0, 1)),
    Limit("tiling", "`max_low_bound`", **_CEILING, max_low_bound=step_past(0, -1)),
    Limit("tiling", "`max_low_bound`", **_CEILING, max_low_bound=Pair(3e38, np.inf)),
    Limit("tiling", "rank 7 or less", input=of_rank(Pair(7, 8))),
    Limit("tiling", "32 or more", input=f32(4, Pair(32, 30))),
    Limit("tiling", "32 or more", input=f32(Pair(32, 31), 4), axis=0),
]

# Only the kernel for small inner axes compares a float16 maximum without rounding it first.
_UNROUNDED_MAXIMUM = [
    Threshold("length", input=f16(32, Pair(31, 32), 128), axis=1, scale_alg=2),
    Threshold("inner size", input=f16(32, 31, Pair(128, 130)), axis=1, scale_alg=2, slow=True),
]


def _anti_samples(rows: int, width: int) -> list[Sample]:
    scales = np.full((rows, math.ceil(width / 32), 2), 125, np.uint8)
    return [Sample(x=u8(rows, width), mxscale=scales, src_type=E2M1)]


def _random_anti(draw: Draw) -> Arguments:
    source, (*leading, words) = draw.choice(_ELEMENTS), draw.shape()
    is_packed = source in (E2M1, E1M2)
    return {
        "x": tensor("uint8" if is_packed else source, *leading, words),
        "mxscale": u8(*leading, math.ceil(words / (32 if is_packed else 64)), 2),
        "src_type": source,
        **draw.some(dst_type=FLOATS, soc=[ASCEND950]),
    }


def _codes(width: Any = 64, pairs: Any = 1, **others: Any) -> Arguments:
    return {"x": tensor(E4M3, 4, width), "mxscale": u8(4, pairs, 2), **others}


_ANTI_LIMITS = [
    Limit("torch", "rank 1 or more", x=of_rank(Pair(1, 0), E4M3), mxscale=u8(1, 2)),
    Limit("torch", "rank 7 or less", x=of_rank(Pair(7, 8), E4M3), mxscale=of_rank(8, "uint8", 2)),
    Limit("torch", "rank 2 or more", x=of_rank(1, E4M3), mxscale=of_rank(Pair(2, 1), "uint8", 2)),
    Limit("torch", "rank 8 or less", x=of_rank(7, E4M3), mxscale=of_rank(Pair(8, 9), "uint8", 2)),
    Limit("torch", "from -2 to 1", **_codes(), axis=Pair(1, 2)),
    Limit("torch", "needs uint8", **_codes(), src_type=Pair(292, None)),
    Limit("aclnn", "does not have", **_codes(), soc=Pair(ASCEND950, A2)),
    Limit("aclnn", "one more than `x`", **_codes(mxscale=Pair(u8(4, 1, 2), u8(4, 2)))),
    Limit("tiling", "the last", **_codes(), axis=Pair(1, 0)),
    Limit("tiling", r"must be \[4, 2, 2\]", **_codes(Pair(64, 65))),
    Limit("tiling", r"must be \[4, 2, 2\]", **_codes(x=u8(4, Pair(32, 33))), src_type=E2M1),
    Limit("tiling", r"must be \[4, 1, 2\]", **_codes(pairs=Pair(0, 2))),
]


def _anti_probe(dtype: str, to: str) -> Arguments:
    return {"x": typed(dtype, 32, 64), "mxscale": typed(E8M0, 32, 1, 2), "dst_type": to}


ENTRIES = [
    Entry(
        "dynamic_mx_quant",
        oracle.dynamic_mx_quant,
        samples=_samples,
        random=_random,
        limits=_LIMITS,
        thresholds=_UNROUNDED_MAXIMUM,
        probes=[Probe(lambda dtype, to: {"input": typed(dtype, 32, 64), "dst_type": to}, E4M3)],
    ),
    Entry(
        "anti_mx_quant",
        oracle.anti_mx_quant,
        samples=_anti_samples,
        random=_random_anti,
        limits=_ANTI_LIMITS,
        probes=[Probe(_anti_probe, "float32")],
    ),
]
