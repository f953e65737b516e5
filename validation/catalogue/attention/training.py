"""`fusion_attention`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.attention.calls import (
    CAUSAL,
    laid_out,
    mask,
    on_both_sides,
    retyped,
    totals,
    within_roundings,
)
from validation.catalogue.attention.inference_calls import random_sizes
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Results, Rows, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND950,
    FLOATS,
    Arguments,
    Pair,
    bf16,
    f32,
    step_past,
    tensor,
)

_sample = functools.partial(Sample, rows=Rows.MIXED, free_sum=True)
_torch, _aclnn, _tiling = (functools.partial(Limit, s) for s in ("torch", "aclnn", "tiling"))


@on_both_sides
def _call(
    layout: str = "BNSD",
    dtype: str = "bfloat16",
    *,
    batch: int = 2,
    queries: int = 4,
    keys: int = 8,
    heads: int = 4,
    key_heads: int = 2,
    size: int = 32,
    value_size: int = 0,
    **changes: Any,
) -> Arguments:
    arguments = {
        "query": laid_out(layout, dtype, batch, queries, heads, size),
        "key": laid_out(layout, dtype, batch, keys, key_heads, size),
        "value": laid_out(layout, dtype, batch, keys, key_heads, value_size or size),
        "head_num": heads,
        "input_layout": layout,
        "scale": size**-0.5 / 4,
    }
    if layout == "TND":
        arguments["actual_seq_qlen"] = totals(batch, queries)
        arguments["actual_seq_kvlen"] = totals(batch, keys)
    return arguments | changes


def _oracle(count_dtype: Any = np.int64, **arguments: Any) -> tuple[np.ndarray, ...]:
    results = oracle.fusion_attention(**arguments)
    return *results[:4], *(number.astype(count_dtype) for number in results[4:])


def _lend_count_dtype(_: Callable[..., Results], arguments: Arguments, got: Results) -> Arguments:
    """Without x64, the three numbers are int32 where they fit."""
    return {"count_dtype": np.promote_types(got["numels"].dtype, np.int32)}


def _samples(rows: int, width: int) -> list[Sample]:
    extras = {"pse": f32(1, 4, 1, 8), "atten_mask": mask(4, 8), "sink": f32(4), "soc": A2}
    causal = {"queries": rows, "keys": rows + 3, "atten_mask": CAUSAL, "sparse_mode": 3}
    return [
        _sample(**_call("BSND", batch=rows, size=min(width, 128), value_size=16)),
        _sample("float32", slow=True, **_call("BSH", "float32", batch=rows, **extras)),
        _sample("packed", slow=True, **_call("TND", "float16", **causal)),
    ]


def _random(draw: Draw) -> Arguments:
    sizes = random_sizes(draw) | {"dtype": draw.choice(FLOATS)}
    layout, mode = draw.choice(["BNSD", "TND", "SBH", "BSH", "BSND"]), draw.choice([0, 3, 1, 2, 4])
    batch, heads, *matrix = (sizes[name] for name in ("batch", "heads", "queries", "keys"))
    leading = () if layout == "TND" else draw.choice([(), (batch, 1), (batch, heads)])
    options = draw.some(
        atten_mask=[CAUSAL if mode > 1 else mask(*leading, *matrix)],
        pre_tockens=[2, 0, -1],
        next_tockens=[1, 0, -1],
        inner_precise=[2],
        sink=[f32(heads)],
        value_size=[16],
    )
    if layout == "TND":
        options |= draw.some(softmax_layout=["TND"])
    else:
        options |= draw.some(pse=[tensor(sizes["dtype"], 1, heads, *matrix)])
    return _call(layout, **sizes, **options, sparse_mode=mode)


def _in_mode(mode: Any, layout: str = "BNSD", **changes: Any) -> Arguments:
    return _call(layout, **{"sparse_mode": mode, "atten_mask": mask(2048, 2048)} | changes)


_FULL, _SHORT = mask(4, 8), {"actual_seq_qlen": [3, 0], "actual_seq_kvlen": [5, Pair(0, 6)]}
_LIMITS = [
    _aclnn("does not have", **_call(), soc=Pair(A2, ASCEND310P)),
    _torch("at least 1", **_call(head_num=Pair(4, 0))),
    _torch("`keep_prob`", **_call(keep_prob=step_past(1, 2))),
    _torch("`softmax_layout`", **_call(softmax_layout=Pair("", "TND"))),
    _torch("`sparse_mode`", **_call(sparse_mode=Pair(4, 7))),
    _torch("`sparse_mode`", **_call("TND", sparse_mode=Pair(4, 5))),
    _torch("one in both", **_call("TND", actual_seq_kvlen=Pair([8, 16], [16]))),
    _torch("`input_layout`", **_call(input_layout=Pair("BNSD", "NBSD"))),
    _aclnn("both lists", **_call(actual_seq_qlen=[4, 8], actual_seq_kvlen=Pair(None, [8, 16]))),
    _aclnn("in layout BSH", **_call(input_layout=Pair("BNSD", "BSH"))),
    _aclnn("head size of `query`", **_call(key=bf16(2, 2, 8, Pair(32, 16)))),
    _aclnn("at most 32", **_call(value_size=Pair(32, 33))),
    _aclnn("at most 768", **_call(size=Pair(768, 769))),
    _aclnn("like `query`", **_call(pse=tensor(Pair("bfloat16", "float32"), 1, 4, 4, 8))),
    _aclnn("float32", **_call(sink=bf16(4)), soc=Pair(ASCEND950, A2)),
    _aclnn("for 2 heads", **_call("TND", head_num=Pair(4, 2))),
    _tiling("for 2 heads", **_call(head_num=Pair(4, 2))),
    _tiling("must divide", **_call(key_heads=Pair(4, 3))),
    _tiling("`pse` has shape", **_call(pse=bf16(2, Pair(4, 1), 1, 8))),
    _tiling("dtype int8", **_call(atten_mask=tensor(Pair("uint8", "int8"), 4, 8))),
    _tiling("not broadcast", **_call(batch=1, heads=2, atten_mask=mask(1, 2, Pair(4, 1), 8))),
    _tiling("`atten_mask` has shape", **_call(atten_mask=Pair(_FULL, mask(2, 4, 8)))),
    _tiling("2048", **_in_mode(3, atten_mask=Pair(mask(2048, 2048), mask(1, 2048, 2048)))),
    _tiling("negative", **_in_mode(4, pre_tockens=2, next_tockens=Pair(-2, -3))),
    _tiling("`pre_tockens` is -4", **_in_mode(4, pre_tockens=Pair(-3, -4))),
    _tiling("`next_tockens` is -4", **_call(atten_mask=_FULL, next_tockens=Pair(-3, -4))),
    _tiling("at most 8", **_call("TND", actual_seq_qlen=[4, Pair(8, 9)])),
    _tiling("end in 0", **_call("TND", **_SHORT), soc=A2),
    _tiling("no sequence", **_call("TND", actual_seq_qlen=[0, 0]), soc=Pair(A2, ASCEND950)),
    _tiling("most queries", **_call("TND", atten_mask=mask(4, Pair(8, 9)))),
    _tiling("no key", **_in_mode(3, "TND", queries=Pair(8, 9))),
    _tiling("no key", **_in_mode(4, "TND", queries=9, next_tockens=Pair(1, 0))),
    _tiling("no key", **_in_mode(3, "TND", queries=9, size=Pair(128, 64)), soc=A2),
    _tiling("not be negative", **_in_mode(4, "TND", pre_tockens=Pair(0, -1))),
    _tiling("not be negative", **_call("TND", atten_mask=_FULL, next_tockens=Pair(0, -1))),
]

ENTRIES = [
    Entry(
        "fusion_attention",
        _oracle,
        samples=_samples,
        random=_random,
        limits=_LIMITS,
        probes=[Probe(lambda dtype, _: retyped(_call(), dtype, "query", "key", "value"))],
        rule=within_roundings,
        lend=_lend_count_dtype,
    )
]
