"""Choosing experts: `moe_gating_top_k_softmax` and `moe_gating_top_k`."""

import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    FLOATS,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    i32,
    of_rank,
    tensor,
    typed,
)
from validation.harness.matching import Rule


def last_bits(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
    """For floats behind an exponential and a division, with no sum that can cancel."""
    if want.dtype.kind == "i":
        return "bits"
    return {"rtol": 4e-6, "atol": 0} if want.dtype == np.float32 else {"ulp": 1}


def _softmax_samples(rows: int, width: int) -> list[Sample]:
    finished = tensor("bool", rows, 2)
    return [
        Sample(x=f32(rows, width // 8), k=3, rows=Rows.NUMBERED),
        Sample(
            "finished",
            x=f16(rows, 2, 20),
            finished=finished,
            k=6,
            soc=A2,
            rows=Rows.NUMBERED,
            slow=True,
        ),
    ]


def _random_softmax(draw: Draw) -> Arguments:
    shape = draw.shape()[-3:]
    finished = draw.maybe(tensor("bool", *shape[:-1]))
    return {"x": tensor(draw.choice(FLOATS), *shape), "finished": finished, **draw.some(k=range(9))}


_SOFTMAX_LIMITS = [
    Limit("torch", "rank 2 or more", x=of_rank(Pair(2, 1))),
    Limit("torch", "rank 3 or less", x=of_rank(Pair(3, 4))),
    Limit("torch", "dtype int32", x=Pair(f32(4, 8), i32(4, 8))),
    Limit("torch", "from 0 to 8", x=f32(4, 8), k=Pair(8, 9)),
    Limit("torch", "from 0 to 8", x=f32(4, 8), k=Pair(0, -1)),
    Limit("torch", "must be bool", x=f32(4, 8), finished=tensor(Pair("bool", "int8"), 4)),
    Limit("torch", "`finished` has shape", x=f32(4, 8), finished=tensor("bool", Pair(4, 1))),
    Limit("aclnn", "does not have", x=f16(4, 8), soc=Pair(ASCEND310P, ASCEND910)),
    Limit("aclnn", "must be float16", x=f32(4, 8), soc=Pair(A2, ASCEND310P)),
    Limit("tiling", "1024 or less", x=f32(4, 2048), k=Pair(1024, 1025)),
    Limit("tiling", "1024 or less", x=f32(Pair(0, 1), 2048), k=1025),
]


def _grouped_samples(rows: int, width: int) -> list[Sample]:
    experts = width // 4
    deepseek: Arguments = {"group_count": 4, "k_group": 2, "group_select_mode": 1, "norm_type": 1}
    return [
        Sample(x=f32(rows, experts), k=3, bias=f32(experts), **deepseek, routed_scaling_factor=2.5),
        Sample("softmax", x=bf16(rows, experts), k=4, renorm=1, out_flag=True, soc=A2, slow=True),
    ]


def _random_grouped(draw: Draw) -> Arguments:
    dtype, (rows, *_, experts) = draw.choice(FLOATS), draw.shape(multiple=8)
    options = draw.some(
        group_count=[2, 4, 8],
        k_group=[1, 2],
        group_select_mode=[0, 1],
        renorm=[0, 1],
        norm_type=[0, 1],
        out_flag=[True],
        routed_scaling_factor=[2.5, -1],
        eps=[0.5, 0],
    )
    x, bias = tensor(dtype, rows, experts), draw.maybe(tensor(dtype, experts))
    return {"x": x, "k": draw.choice(range(1, 5)), "bias": bias, **options}


_CALL: Arguments = {"x": f32(4, 32), "k": 1}
_WIDE: Arguments = {"x": f32(4, 260), "k": 1}
_GROUPED_LIMITS = [
    Limit("torch", "needs rank 2", x=of_rank(Pair(2, 3)), k=1),
    Limit("torch", "`bias` has dtype", **_CALL, bias=Pair(f32(32), bf16(32))),
    Limit("torch", "`bias` has shape", **_CALL, bias=Pair(f32(32), f32(1, 32))),
    Limit("torch", "only one", **_CALL, input_ids=Pair(None, i32(4))),
    Limit("torch", "only one", **_CALL, tid2eid=Pair(None, i32(9, 1))),
    Limit("aclnn", "does not have", x=f16(4, 32), k=1, soc=Pair(A2, ASCEND310P)),
    Limit("tiling", "2049 experts", x=f32(4, Pair(2048, 2049)), k=1),
    Limit("tiling", "`group_count` is 0", **_CALL, group_count=Pair(1, 0)),
    Limit("tiling", "divide the 32", **_CALL, group_count=Pair(4, 5)),
    Limit("tiling", "`k_group` is 0", **_CALL, k_group=Pair(1, 0)),
    Limit("tiling", "`k_group` is 5", **_CALL, group_count=4, k_group=Pair(4, 5)),
    Limit("tiling", "`k` is 0", x=f32(4, 32), k=Pair(1, 0)),
    Limit("tiling", "`k` is 17", x=f32(4, 32), k=Pair(16, 17), group_count=4, k_group=2),
    Limit("tiling", "`group_select_mode` is 2", **_CALL, group_select_mode=Pair(1, 2)),
    Limit("tiling", "`renorm` is 2", **_CALL, renorm=Pair(1, 2)),
    Limit("tiling", "groups of one", **_CALL, group_select_mode=1, group_count=Pair(16, 32)),
    Limit("tiling", "`norm_type` is 3", **_CALL, norm_type=Pair(1, 3)),
    Limit("tiling", "`norm_type` is -1", **_CALL, norm_type=Pair(0, -1)),
    Limit("tiling", "2080 places", x=f32(4, Pair(256, 260)), k=1, group_count=Pair(64, 65)),
    Limit("tiling", "2080 places", **_WIDE, group_count=65, k_group=Pair(65, 64), soc=A2),
    Limit("tiling", "2080 places", **_WIDE, group_count=65, k_group=65, soc=Pair(A2, ASCEND950)),
    Limit("tiling", "8320 places", **_WIDE, group_count=260, soc=Pair(A2, ASCEND950)),
]

ENTRIES = [
    Entry(
        "moe_gating_top_k_softmax",
        oracle.moe_gating_top_k_softmax,
        samples=_softmax_samples,
        random=_random_softmax,
        limits=_SOFTMAX_LIMITS,
        probes=[Probe(lambda dtype, _: {"x": typed(dtype, 32, 64)})],
        rule=last_bits,
    ),
    Entry(
        "moe_gating_top_k",
        oracle.moe_gating_top_k,
        samples=_grouped_samples,
        random=_random_grouped,
        limits=_GROUPED_LIMITS,
        probes=[Probe(lambda dtype, _: {"x": typed(dtype, 32, 64), "k": 2})],
        rule=last_bits,
    ),
]
