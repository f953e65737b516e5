"""`quant_matmul`."""

import math
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample, close
from validation.catalogue.notation import (
    A2,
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
    i8,
    tensor,
    typed,
)
from validation.matching import Rule


def _int8(m: Any = 4, k: Any = 64, n: Any = 8, **others: Any) -> Arguments:
    return {"x1": i8(m, k), "x2": i8(k, n), "scale": f32(n), "output_dtype": "float16", **others}


def _samples(rows: int, width: int) -> list[Sample]:
    call = _int8(rows, width, 16, pertoken_scale=f32(rows), bias=bf16(16), output_dtype="bfloat16")
    return [Sample(**call)]


def _random(draw: Draw) -> Arguments:
    m, n, k = draw.choice([3, 1, 8]), draw.choice([8, 1, 3]), draw.choice([64, 8, 72])
    left, right = draw.choice([("int8",) * 2, ("int32",) * 2, (E4M3, E5M2), (E4M3, "uint8")])
    per_word = {"int32": 8, "uint8": 2}
    given = {
        "x1": tensor(left, *draw.choice([(), (), (2,)]), m, k // per_word.get(left, 1)),
        "x2": tensor(right, k // per_word.get(right, 1), n),
        "scale": tensor(draw.choice(["float32", "float32", "bfloat16"]), draw.choice([n, 1])),
        "pertoken_scale": None if draw.one_in(3) else f32(m),
        "bias": draw.maybe(tensor(draw.choice(["float32", "int32", *FLOATS]), n)),
        "output_dtype": draw.choice(["bfloat16", *FLOATS, "int32"]),
    }
    if left == E4M3 and not draw.one_in(3):
        pairs = math.ceil(k / 64)
        given["scale"] = np.full((pairs, n, 2), 126, np.uint8)
        given["pertoken_scale"] = np.full((m, pairs, 2), 124, np.uint8)
        given |= {"scale_dtype": 293, "pertoken_scale_dtype": 293, "group_sizes": [1, 1, 32]}
        given["x2_dtype"] = E2M1 if right == "uint8" else None
    return given


_PER_TOKEN = _int8(pertoken_scale=f32(4), output_dtype="bfloat16")
_LIMITS = [
    Limit("torch", "K = 64", **_int8(x2=i8(Pair(64, 4), 8))),
    Limit("aclnn", "`scale` is float16", **_int8(scale=Pair(f32(8), f16(8)))),
    Limit("aclnn", "`scale` is bf", **_int8(scale=Pair(f32(8), bf16(8)))),
    Limit(
        "aclnn",
        "`output_dtype`",
        **_PER_TOKEN | {"offset": Pair(None, f32(8)), "output_dtype": Pair("float16", None)},
    ),
    Limit("aclnn", r"must be \[8\] or \[1\]", **_PER_TOKEN | {"scale": Pair(f32(8), f32(1, 8))}),
    Limit("aclnn", "at most 65535", **_int8(1, Pair(65535, 65536)), soc=A2),
]


def _probe(dtype: str, to: str) -> Arguments:
    scale, row_scale = typed("float32", 64), typed("float32", 32)
    if dtype == E2M1:
        scale, row_scale = typed(E8M0, 1, 64, 2), typed(E8M0, 32, 1, 2)
    return {
        "x1": typed(dtype, 32, 64),
        "x2": typed(dtype, 64, 64),
        "scale": scale,
        "pertoken_scale": None if to == "int32" else row_scale,
        # An int32 operand is read as int4, which has its own place in the table.
        "output_dtype": None if dtype == "int32" else to,
    }


def _rule(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
    """Integer products are exact. The order of a float sum is free."""
    is_integer = np.asarray(arguments["x1"]).dtype.kind == "i"
    return "bits" if is_integer else close(arguments, name, want)


ENTRIES = [
    Entry(
        "quant_matmul",
        oracle.quant_matmul,
        samples=_samples,
        random=_random,
        limits=_LIMITS,
        probes=[Probe(_probe, "float16")],
        rule=_rule,
    )
]
