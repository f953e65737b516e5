"""The two operators that prepare scales and weights for the products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Results, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    Arguments,
    Pair,
    f32,
    i32,
    of_rank,
    tensor,
    typed,
)


def _random_scales(draw: Draw) -> Arguments:
    shapes = [(5,), (1,), (1, 5), (3, 5)]
    offset = draw.maybe(f32(*draw.choice(shapes)))
    return {"scale": f32(*draw.choice(shapes)), "offset": offset, **draw.some(round_mode=[1, 2])}


def _words(*, as_pairs: bool = False, **arguments: Any) -> np.ndarray:
    words = oracle.trans_quant_param(**arguments)
    return words[..., None].view(np.uint32) if as_pairs else words


def _lend_form(_: Callable[..., Results], arguments: Arguments, got: Results) -> Arguments:
    """The same bytes come as int64 or as pairs, as x64 was on or off during the call."""
    return {"as_pairs": got["y"].dtype == np.uint32}


def _random_weight(draw: Draw) -> Arguments:
    shape = draw.shape(multiple=draw.choice([8, 8, 4]))
    return {"weight": tensor(draw.choice(["int32", "float32"]), *shape)}


ENTRIES = [
    Entry(
        "trans_quant_param",
        _words,
        # `free_sum` compares with the oracle, since the type of the result follows x64.
        samples=lambda rows, width: [Sample(free_sum=True, scale=f32(rows, width), offset=f32(1))],
        random=_random_scales,
        limits=[
            Limit("torch", "`round_mode`", scale=f32(4), round_mode=Pair(1, 2)),
            Limit("aclnn", "does not have", scale=f32(4), soc=Pair(ASCEND310P, ASCEND910)),
            Limit("aclnn", "is empty", scale=f32(Pair(1, 0))),
            Limit("aclnn", r"\[1, n\]", scale=f32(Pair(1, 2), 4), soc=A2),
            Limit("aclnn", r"\[g, n\]", scale=Pair(f32(2, 4), f32(1, 2, 4))),
            Limit("aclnn", r"\[1, n\]", scale=f32(2, 4), offset=Pair(f32(1, 8), f32(2, 4))),
            Limit("aclnn", "`offset` has", scale=f32(Pair(1, 2)), offset=f32(4)),
            Limit("aclnn", "`offset` has", scale=f32(2, 4), offset=f32(Pair(8, 4))),
        ],
        probes=[Probe(lambda dtype, _: {"scale": typed(dtype, 8)})],
        lend=_lend_form,
    ),
    Entry(
        "convert_weight_to_int4pack",
        oracle.convert_weight_to_int4pack,
        samples=lambda rows, width: [Sample(weight=i32(rows, width), lean=True)],
        random=_random_weight,
        limits=[
            Limit("torch", "dtype float32", weight=f32(4, 8), soc=Pair(ASCEND950, A2)),
            Limit("torch", "rank 2", weight=of_rank(Pair(2, 1), "int32")),
            Limit("torch", "rank 3", weight=of_rank(Pair(3, 4), "int32")),
            Limit("torch", "multiple of 8", weight=i32(4, Pair(8, 12))),
            Limit("torch", "is empty", weight=i32(Pair(1, 0), 8)),
        ],
        probes=[Probe(lambda dtype, _: {"weight": typed(dtype, 4, 64)})],
    ),
]
