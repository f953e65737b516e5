"""`dynamic_block_quant`."""

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND950,
    E4M3,
    E5M2,
    FLOATS,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    of_rank,
    tensor,
    typed,
)

_X, _ONLY_950 = f16(4, 128), Pair(ASCEND950, A2)
_HIFLOAT8: Arguments = {"dst_type": "hifloat8", "round_mode": "round"}


def _samples(rows: int, width: int) -> list[Sample]:
    tiles: Arguments = {"row_block_size": 64, "col_block_size": 64, **_HIFLOAT8}
    return [
        Sample(x=bf16(rows, width + 32), dst_type=E4M3, lean=True),
        Sample("capped", x=f16(rows, width), min_scale=20, soc=A2, slow=True),
        Sample("tiles", x=f32(rows, 70, width), **tiles, slow=True),
    ]


def _random(draw: Draw) -> Arguments:
    options = draw.some(min_scale=[20], row_block_size=[1, 64], col_block_size=[128, 64, 192])
    hifloat8 = _HIFLOAT8 | {"dst_type_max": 56}
    targets: list[Arguments] = [{}, {"dst_type": E4M3}, {"dst_type": E5M2}, hifloat8]
    return {"x": tensor(draw.choice(FLOATS), *draw.shape()[-3:]), **options, **draw.choice(targets)}


def _probe(dtype: str, to: str) -> Arguments:
    return {"x": typed(dtype, 4, 128), "dst_type": to} | (_HIFLOAT8 if to == "hifloat8" else {})


_LIMITS = [
    Limit("torch", "rank 2 or more", x=of_rank(Pair(2, 1))),
    Limit("torch", "rank 3 or less", x=of_rank(Pair(3, 4))),
    Limit("aclnn", "does not have", x=_X, soc=Pair(A2, ASCEND310P)),
    Limit("tiling", "dtype float32", x=f32(4, 128), soc=_ONLY_950),
    Limit("tiling", "`dst_type`", x=_X, dst_type=E4M3, soc=_ONLY_950),
    Limit("tiling", "`dst_type`", x=_X, dst_type=Pair("int8", "int4")),
    Limit("tiling", "`row_block_size`", x=_X, row_block_size=64, soc=_ONLY_950),
    Limit("tiling", "`row_block_size`", x=_X, row_block_size=Pair(512, 192)),
    Limit("tiling", "`col_block_size`", x=_X, col_block_size=64, soc=_ONLY_950),
    Limit("tiling", "`col_block_size`", x=_X, col_block_size=Pair(192, 512)),
    Limit("tiling", "must be round", x=_X, dst_type=Pair(E4M3, "hifloat8")),
    Limit("tiling", "must be rint", x=_X, dst_type=Pair("hifloat8", "int8"), round_mode="round"),
    Limit("tiling", "`dst_type_max`", x=_X, **_HIFLOAT8, dst_type_max=Pair(15, 16)),
    Limit("tiling", "`dst_type_max`", x=_X, dst_type=E4M3, dst_type_max=Pair(0, 224)),
    Limit("tiling", "negative", x=_X, min_scale=Pair(0, -1e-37)),
    Limit("tiling", "empty", x=f16(Pair(1, 0), 128)),
]

ENTRIES = [
    Entry(
        "dynamic_block_quant",
        oracle.dynamic_block_quant,
        samples=_samples,
        random=_random,
        limits=_LIMITS,
        probes=[Probe(_probe, "int8")],
    )
]
