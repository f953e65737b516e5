"""`clipped_swiglu`, and the quantisers behind a gate."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample
from validation.catalogue.moe.gating import last_bits
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND950,
    E2M1,
    E4M3,
    E5M2,
    FLOATS,
    HALVES,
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
from validation.catalogue.quant.mx import random_mx_options
from validation.harness.matching import Rule
from validation.oracle.dtypes import dtype_name

_X, _FLOAT32_MAX = bf16(4, 64), float(np.finfo(np.float32).max)


def _sizes(rows: int) -> np.ndarray:
    """Three groups, one of them empty, that leave out the last row."""
    return np.array([rows // 2, 0, rows - rows // 2 - 1], np.int64)


def nearly_all_codes(*names: str, usual: str = "int8") -> Callable[..., Rule]:
    """Behind an exponential or a free sum, a value near a tie may take the other code."""

    def rule(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
        if name not in names:
            return last_bits(arguments, name, want) if name == "scale" else "bits"
        is_packed = want.dtype == np.uint8
        dtype = dtype_name(arguments.get("dst_type"), usual) if is_packed else want.dtype.name
        return {"codes": 0.002, "as": dtype}

    return rule


def _clipped_samples(rows: int, width: int) -> list[Sample]:
    grouped: Arguments = {"x": f32(rows, 2, width), "dim": 1, "group_index": _sizes(rows)}
    return [
        Sample(x=bf16(rows, width), lean=True),
        Sample("halves", **grouped, interleaved=False, soc=A2, rows=Rows.NUMBERED, slow=True),
    ]


def _random_clipped(draw: Draw) -> Arguments:
    options = draw.some(
        dim=range(-3, 3),
        interleaved=[False],
        alpha=[1, -0.5],
        limit=[2, math.inf, -1],
        bias=[0],
        group_index=[_sizes(4), _sizes(40), _sizes(4)[:0]],
    )
    return {"x": tensor(draw.choice(FLOATS), *draw.shape(1)), **options}


_CLIPPED_LIMITS = [
    Limit("torch", "from -2 to 1", x=_X, dim=Pair(1, 2)),
    Limit("torch", "from -2 to 1", x=_X, dim=Pair(-2, -3)),
    Limit("aclnn", "does not have", x=f16(4, 64), soc=Pair(A2, ASCEND310P)),
    Limit("tiling", "multiple of 2", x=bf16(Pair(2, 3), 4), dim=0),
    Limit("aclnn", "must be int64", x=_X, group_index=Pair(i64(2), i8(2))),
    Limit("tiling", "needs rank 1", x=_X, group_index=Pair(i64(2), i64(2, 2))),
    Limit("tiling", "0 groups", x=_X, group_index=i64(Pair(1, 0))),
    Limit("tiling", "8193 groups", x=_X, group_index=i64(Pair(8192, 8193))),
    Limit("tiling", "8193 groups", x=_X, group_index=i64(8193), soc=Pair(A2, ASCEND950)),
    Limit("tiling", "positive", x=_X, limit=Pair(1e-37, 0)),
    Limit("tiling", "positive", x=_X, limit=0, soc=Pair(A2, ASCEND950)),
]


def _random_gate(draw: Draw) -> Arguments:
    return draw.some(activate_left=[True], swiglu_mode=[1, 0, 2], clamp_limit=[2], glu_bias=[0])


def _gate_limits(**call: Any) -> list[Limit]:
    finite = Pair(_FLOAT32_MAX, math.inf)
    return [
        Limit("torch", "rank 2 or more", **call | {"x": of_rank(Pair(2, 1))}),
        Limit("torch", "positive", **call, clamp_limit=Pair(1e-37, 0)),
        Limit("torch", "`clamp_limit` is inf", **call, clamp_limit=finite),
        Limit("torch", "`glu_alpha` is inf", **call, glu_alpha=finite),
        Limit("torch", "`glu_bias` is nan", **call, glu_bias=Pair(0, math.nan)),
        Limit("torch", "`swiglu_mode` is -1", **call, swiglu_mode=Pair(0, -1)),
        Limit("aclnn", "dtype float32", **call | {"x": Pair(_X, f32(4, 64))}),
    ]


def _mx_samples(rows: int, width: int) -> list[Sample]:
    grouped: Arguments = {"x": f16(rows, width), "swiglu_mode": 1, "group_index": _sizes(rows)}
    return [
        Sample(x=bf16(rows, width), dst_type=E4M3, activate_left=True),
        Sample("clipped", **grouped, rows=Rows.NUMBERED, slow=True),
    ]


def _random_mx(draw: Draw) -> Arguments:
    options = random_mx_options(draw) | draw.some(scale_alg=[0, 2], group_index=[_sizes(4)])
    return {"x": tensor(draw.choice(HALVES), *draw.shape()), **options, **_random_gate(draw)}


_MX_LIMITS = [
    *_gate_limits(x=_X),
    Limit("torch", "`swiglu_mode` is 2", x=_X, swiglu_mode=Pair(1, 2)),
    Limit("torch", "`axis` names", x=_X, axis=Pair(1, 2)),
    Limit("torch", "`activate_dim` names", x=_X, activate_dim=Pair(1, 2)),
    Limit("torch", "pack FP4", x=bf16(4, Pair(4, 6))),
    Limit("torch", "pack FP4", x=bf16(4, 6), dst_type=Pair(E4M3, E2M1)),
    Limit("aclnn", "does not have", x=_X, soc=Pair(ASCEND950, A2)),
    Limit("tiling", "`dst_type` is int8", x=_X, dst_type=Pair(E5M2, "int8")),
    Limit("tiling", "must be rint", x=_X, dst_type=Pair(E2M1, E4M3), round_mode="floor"),
    Limit("tiling", "must be 0 for", x=_X, scale_alg=Pair(0, 2)),
    Limit("tiling", "0, 1 or 2", x=_X, dst_type=E4M3, scale_alg=Pair(2, 3)),
    Limit("tiling", "last two axes", x=bf16(2, 4, 64), axis=Pair(2, 0)),
    Limit("tiling", "last two axes", x=bf16(2, 4, 64), activate_dim=Pair(2, 0)),
    Limit("aclnn", "int64 or int32", x=_X, group_index=Pair(i32(2), i8(2))),
    Limit("tiling", "0 groups", x=_X, group_index=i64(Pair(1, 0))),
    Limit("tiling", "257 groups", x=_X, group_index=i64(Pair(256, 257))),
]


def _dequant_samples(rows: int, width: int) -> list[Sample]:
    columns = min(4 * width, 7168)  # A2 limits the width of a row in a group.

    def sample(name: str, **options: Any) -> Sample:
        scales = {"weight_scale": f32(3, columns), "activation_scale": f32(rows, 1)}
        call = {"x": i32(rows, columns), **scales, "group_index": _sizes(rows), **options}
        return Sample(name, **call, rows=Rows.NUMBERED, slow=bool(name))

    given = {"quant_scale": f32(3), "quant_offset": f32(3), "bias": i32(3, columns)}
    return [
        sample("", quant_mode=1, activate_left=True),
        sample("static", **given, swiglu_mode=2, soc=A2),
    ]


def _random_dequant(draw: Draw) -> Arguments:
    *leading, width = draw.shape(multiple=draw.choice([64, 2]))
    sizes, mode = draw.maybe(_sizes(math.prod(leading))), draw.choice([1, 0])
    groups = () if sizes is None else (3,)
    call = {"x": tensor(draw.choice(HALVES), *leading, width), "quant_mode": mode}
    if draw.one_in(2):
        call |= {"x": i32(*leading, width), "weight_scale": f32(*groups, width)}
        biases = [tensor(dtype, *groups, width) for dtype in ("int32", *FLOATS)]
        call |= draw.some(activation_scale=[f32(*leading)], bias=biases)
    table = draw.choice([f32(*groups, width // 2), f32(*groups or (1,))])
    if mode == 0:
        call |= {"quant_scale": table, "quant_offset": table}
    else:
        call |= draw.some(quant_scale=[table])
    call |= draw.some(dst_type=["int8", E4M3, E5M2])
    return call | _random_gate(draw) | {"group_index": sizes}


def _limit(stage: str, message: str, **call: Any) -> Limit:
    return Limit(stage, message, **{"x": _X, "quant_mode": 1} | call)


def _too_wide(widest: int, has_bias: bool = False, **call: Any) -> Limit:
    width = Pair(widest, widest + 64)
    call |= {"weight_scale": f32(width), "bias": f32(width) if has_bias else None}
    return _limit("tiling", f"at most {widest}", x=i32(4, width), **_GROUPED, **call)


_PRODUCT: Arguments = {"x": i32(4, 64), "weight_scale": f32(1, 64)}
_GROUPED: Arguments = {"group_index": i64(1), "soc": A2}
_STATIC = _GROUPED | {"quant_mode": 0}
_ONLY_A2, _ONLY_UNGROUPED = Pair(A2, ASCEND950), Pair(None, i64(1))
_DEQUANT_LIMITS = [
    *_gate_limits(x=_X, quant_mode=1),
    _limit("torch", "multiple of 2", x=bf16(4, Pair(2, 3))),
    _limit("torch", "`quant_mode` is 2", quant_mode=Pair(1, 2)),
    _limit("torch", "`swiglu_mode` is 3", swiglu_mode=Pair(2, 3)),
    _limit("aclnn", "does not have", x=f16(4, 64), soc=Pair(A2, ASCEND310P)),
    _limit("aclnn", "`group_index` has dtype", group_index=Pair(i32(2), i8(2))),
    _limit("tiling", "`group_index` has rank 0", group_index=Pair(i64(1), i64())),
    _limit("tiling", "Interleave", swiglu_mode=2, round_mode=Pair(None, 0)),
    _limit("tiling", "`dst_type` is int4", dst_type="int4", soc=_ONLY_A2),
    _limit("tiling", "`round_mode` is 1", round_mode=1, soc=_ONLY_A2),
    _limit("tiling", "`activate_dim` names", activate_dim=Pair(1, 2)),
    _limit("tiling", "with a float `x`", bias=f32(3), soc=_ONLY_A2),
    _limit("tiling", "`quant_offset` is given", quant_offset=f32(3), soc=_ONLY_A2),
    _limit("tiling", "is given", quant_offset=f32(32), group_index=_ONLY_UNGROUPED, soc=A2),
    _limit("tiling", "`quant_scale` is None", quant_mode=0, soc=_ONLY_A2),
    _limit("tiling", "`quant_scale` is None", quant_mode=0, group_index=_ONLY_UNGROUPED, soc=A2),
    _limit("tiling", "is None", quant_mode=0, quant_scale=f32(1), soc=Pair(ASCEND950, A2)),
    _limit("tiling", "dtype float16", x=f16(4, 64), group_index=_ONLY_UNGROUPED, soc=A2),
    _limit("tiling", "multiple of 64", x=bf16(4, Pair(64, 96)), **_GROUPED),
    _limit("tiling", "rank 8 or less", x=of_rank(Pair(8, 9))),
    _limit("tiling", "rank 8 or less", x=of_rank(9), soc=_ONLY_A2),
    _limit("tiling", "`weight_scale` is None", x=Pair(_X, i32(4, 64))),
    _limit("aclnn", "`weight_scale` has", x=i32(4, 64), weight_scale=Pair(f32(64), bf16(64))),
    _limit("tiling", "each group", **_PRODUCT, group_index=i64(Pair(1, 2))),
    _limit(
        "tiling", "`bias` has shape", **_PRODUCT, bias=f32(64), group_index=i64(1), soc=_ONLY_A2
    ),
    _limit("aclnn", "`bias` has dtype", **_PRODUCT, bias=Pair(f16(64), i8(64))),
    _limit("tiling", "for each row", **_PRODUCT, activation_scale=f32(2, Pair(2, 1))),
    _limit("aclnn", "`activation_scale` has", **_PRODUCT, activation_scale=Pair(f32(4), f16(4))),
    _limit("tiling", "each group", quant_scale=f32(2), group_index=i64(2), quant_mode=Pair(0, 1)),
    _limit("aclnn", "`quant_scale` has", quant_mode=0, quant_scale=Pair(f32(1), f16(1))),
    _limit(
        "tiling",
        "both per column",
        **_STATIC,
        quant_scale=f32(1),
        quant_offset=Pair(f32(1), f32(1, 32)),
    ),
    _limit(
        "tiling",
        "both per column",
        **_STATIC,
        quant_scale=f32(1, 32),
        quant_offset=Pair(f32(32), f32(1)),
    ),
    _limit(
        "tiling",
        "at rank 1",
        **_STATIC,
        quant_scale=Pair(f32(1, 32), f32(32)),
        quant_offset=f32(1, 32),
    ),
    _too_wide(10496),
    _too_wide(10496, swiglu_mode=2),
    _too_wide(8640, has_bias=True),
    _too_wide(9280, swiglu_mode=1),
    _too_wide(9472, quant_mode=0, quant_scale=f32(1), quant_offset=f32(1)),
    _too_wide(
        7168, has_bias=True, swiglu_mode=1, quant_mode=0, quant_scale=f32(1), quant_offset=f32(1)
    ),
    _limit("tiling", "at most 10496", x=bf16(4, 10560), group_index=_ONLY_UNGROUPED, soc=A2),
    _limit(
        "tiling", "at most 10496", x=bf16(4, 10560), group_index=i64(1), soc=Pair(ASCEND950, A2)
    ),
]


def _dequant_probe(dtype: str, to: str) -> Arguments:
    scale = f32(64) if dtype == "int32" else None
    return {"x": typed(dtype, 4, 64), "weight_scale": scale, "quant_mode": 1, "dst_type": to}


ENTRIES = [
    Entry(
        "clipped_swiglu",
        oracle.clipped_swiglu,
        samples=_clipped_samples,
        random=_random_clipped,
        limits=_CLIPPED_LIMITS,
        probes=[Probe(lambda dtype, _: {"x": typed(dtype, 32, 64)})],
        rule=last_bits,
    ),
    Entry(
        "swiglu_mx_quant",
        oracle.swiglu_mx_quant,
        samples=_mx_samples,
        random=_random_mx,
        limits=_MX_LIMITS,
        probes=[Probe(lambda dtype, to: {"x": typed(dtype, 32, 64), "dst_type": to}, E4M3)],
        rule=nearly_all_codes("y", usual=E2M1),
    ),
    Entry(
        "dequant_swiglu_quant",
        oracle.dequant_swiglu_quant,
        samples=_dequant_samples,
        random=_random_dequant,
        limits=_DEQUANT_LIMITS,
        probes=[Probe(_dequant_probe, "int8")],
        rule=nearly_all_codes("y"),
    ),
]
