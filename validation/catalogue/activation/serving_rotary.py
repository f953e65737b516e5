"""The rotations that servers give cosines and sines: `apply_rotary_pos_emb`, `interleave_rope`."""

from typing import Any

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample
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
    of_rank,
    tensor,
    typed,
)

_950_OR_A2 = Pair(ASCEND950, A2)
_WIDEST_HEAD = 1024


def _both(
    dtype: Any = "float16", axes: str = "BSND", *, heads: Any = 2, **sizes_and_changes: Any
) -> Arguments:
    """Capital letters give sizes, and all else replaces an argument."""
    sizes = {"B": 2, "S": 3, "T": 3, "D": 64}
    sizes |= {axis: sizes_and_changes.pop(axis) for axis in sizes if axis in sizes_and_changes}
    query, single = (tensor(dtype, *({"N": n, **sizes}[a] for a in axes)) for n in (heads, 1))
    tensors = {"query": query, "key": single, "cos": single, "sin": single}
    return tensors | {"layout": axes} | sizes_and_changes


def _tables(table: Any) -> Arguments:
    return {"cos": table, "sin": table}


def _both_samples(rows: int, width: int) -> list[Sample]:
    return [
        Sample(
            **_both("bfloat16", "TND", T=rows, D=min(width, _WIDEST_HEAD), rotary_mode="quarter")
        ),
        Sample("ties away", **_both("bfloat16", B=rows, heads=8, soc=A2)),
        Sample(
            "in float16",
            **_both(B=rows, D=128, rotary_mode="interleave", soc=ASCEND310P),
            slow=True,
        ),
    ]


def _random_both(draw: Draw) -> Arguments:
    axes = draw.choice(["BSND", "TND", "SBND", "BNSD"])
    sizes = {"D": draw.choice([64, 128, 6, 20]), "S": draw.choice([3, 1]), "T": draw.choice([5, 1])}
    dtype = draw.choice(FLOATS)
    call = _both(dtype, axes, heads=draw.choice([2, 1, 5]), **sizes)
    call |= _tables(_both(dtype, axes, **sizes, B=draw.choice([2, 1]))["cos"])
    return call | draw.some(rotary_mode=["interleave", "quarter", "half"])


def _fitting(dtype: str, tokens: Any, heads: Any, soc: str = A2) -> Limit:
    """`heads` are those of `query`, beside one of `key`."""
    return Limit("tiling", "buffer", **_both(dtype, "TND", T=tokens, D=128, heads=heads), soc=soc)


_BOTH_LIMITS = [
    Limit("torch", "or quarter", **_both(rotary_mode=Pair("quarter", "interleave-half")), soc=A2),
    Limit("tiling", "dtype bfloat16", **_both("bfloat16"), soc=Pair(A2, ASCEND910)),
    Limit("tiling", "like `query`", **_both(sin=Pair(f16(2, 3, 1, 64), f32(2, 3, 1, 64)))),
    Limit("tiling", "BSND or TND", **_both(layout=Pair("BSH", "SBND")), soc=A2),
    Limit("tiling", "BSND or TND", **_both("float16", "BNSD"), soc=_950_OR_A2),
    Limit("tiling", "needs rank 3", **_both(layout=Pair("tnd", "TND"))),
    Limit("tiling", "is empty", **_both(S=Pair(1, 0))),
    Limit("tiling", "like `query`", **_both(key=f16(2, Pair(3, 1), 5, 64))),
    Limit("tiling", "like `cos`", **_both(sin=f16(Pair(2, 1), 3, 1, 64))),
    Limit("tiling", "this `query`", **_both(**_tables(f16(1, 3, 1, 64))), soc=_950_OR_A2),
    Limit("tiling", "this `query`", **_both(**_tables(f16(2, Pair(3, 1), 1, 64)))),
    Limit("tiling", "this `query`", **_both(**_tables(f16(2, 3, Pair(1, 2), 64)))),
    Limit("tiling", "this `query`", **_both(**_tables(f16(2, 3, 1, Pair(64, 66))))),
    Limit("tiling", "64 or 128", **_both(D=96), soc=_950_OR_A2),
    Limit("tiling", "multiple of 2", **_both(D=Pair(2, 3))),
    Limit("tiling", "multiple of 4", **_both(D=Pair(4, 6), rotary_mode="quarter")),
    Limit("tiling", "at most 1024", **_both(D=Pair(1024, 1026))),
    Limit("tiling", "at most 255", **_both(heads=Pair(254, 255)), soc=A2),
    _fitting("bfloat16", 49, Pair(75, 76)),
    _fitting("bfloat16", 48, Pair(94, 95)),
    _fitting("bfloat16", Pair(48, 49), 76),
    _fitting("bfloat16", Pair(40, 41), 76, "Ascend910B3"),
    _fitting("float16", 49, Pair(151, 152)),
    _fitting("float32", 49, Pair(100, 101), ASCEND310P),
    _fitting("float32", Pair(48, 49), 101, ASCEND310P),
]


def _pairs(x: Any, table: Any = None) -> Arguments:
    return {"x": x, **_tables(x if table is None else table)}


def _pairs_samples(rows: int, width: int) -> list[Sample]:
    head = min(width, _WIDEST_HEAD)
    return [Sample(**_pairs(bf16(rows, 3, head), bf16(rows, 1, head)))]


def _random_pairs(draw: Draw) -> Arguments:
    dtype, shape = draw.choice(FLOATS), draw.shape(3, multiple=2)
    if draw.one_in(2):
        return _pairs(tensor(dtype, 2, 3, 5, 64), tensor(dtype, 2, 1, draw.choice([5, 1]), 64))
    table = tensor(dtype, *(draw.choice([1, size]) for size in shape[:-1]), shape[-1])
    return _pairs(tensor(dtype, *shape), table)


_X, _TABLE = f16(2, 3, 4, 64), f16(2, 1, 4, 64)
_PAIRS_LIMITS = [
    Limit("aclnn", "does not have", **_pairs(_X, _TABLE), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "dtype float32", **_pairs(f32(1, 1, 1, 64)), soc=_950_OR_A2),
    Limit("aclnn", "like `x`", **_pairs(_X, Pair(_TABLE, bf16(2, 1, 4, 64)))),
    Limit("tiling", "needs rank 4", **_pairs(of_rank(3)), soc=_950_OR_A2),
    Limit("tiling", "is empty", **_pairs(f16(0, 1, 1, 64)), soc=_950_OR_A2),
    Limit("tiling", "`x` has shape", **_pairs(f16(1, 1, 1, Pair(64, 128))), soc=A2),
    Limit("tiling", "`cos` has shape", **_pairs(_X, f16(1, 1, 4, 64)), soc=_950_OR_A2),
    Limit("tiling", "`cos` has shape", **_pairs(_X, f16(2, Pair(1, 3), 1, 64)), soc=A2),
    Limit(
        "tiling", "like `cos`", **_pairs(_X, _TABLE) | {"sin": f16(2, 1, Pair(4, 1), 64)}, soc=A2
    ),
    Limit("tiling", "rank 3 or more", **_pairs(of_rank(Pair(3, 2)))),
    Limit("tiling", "broadcast", **_pairs(_X, f16(2, Pair(3, 2), 4, 64))),
    Limit("tiling", "multiple of 2", **_pairs(f16(1, 1, Pair(2, 3)))),
    Limit("tiling", "at most 1024", **_pairs(f16(1, 1, Pair(1024, 1026)))),
]

ENTRIES = [
    Entry(
        "apply_rotary_pos_emb",
        oracle.apply_rotary_pos_emb,
        samples=_both_samples,
        random=_random_both,
        limits=_BOTH_LIMITS,
        probes=[
            Probe(
                lambda dtype, _: dict.fromkeys(
                    ("query", "key", "cos", "sin"), typed(dtype, 1, 2, 1, 64)
                )
            )
        ],
    ),
    Entry(
        "interleave_rope",
        oracle.interleave_rope,
        samples=_pairs_samples,
        random=_random_pairs,
        limits=_PAIRS_LIMITS,
        probes=[Probe(lambda dtype, _: _pairs(typed(dtype, 2, 1, 1, 64)))],
    ),
]
