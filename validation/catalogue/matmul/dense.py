"""`quant_matmul`."""

import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Probe, Sample, close
from validation.catalogue.matmul.dense_calls import (
    blocks,
    fp8,
    int4_groups,
    int8,
    mx,
    mx_w4a8,
    per_token,
    w4a8,
)
from validation.catalogue.matmul.dense_limits import LIMITS
from validation.catalogue.notation import (
    E2M1,
    E5M2,
    E8M0,
    FLOATS,
    HALVES,
    Arguments,
    bf16,
    f32,
    i8,
    i32,
    tensor,
    typed,
)
from validation.harness.matching import Rule


def _samples(rows: int, width: int) -> list[Sample]:
    # tests/ops/matmul compares every form with the oracle. These go through the transformations.
    return [
        Sample(**per_token(rows, width, 16, bias=bf16(16))),
        Sample(
            "int8 result", slow=True, **int8(rows, width, 16, offset=f32(16), output_dtype=None)
        ),
        Sample("mx", free_sum=True, slow=True, **mx_w4a8(rows, width, 16)),
        Sample("blocks", free_sum=True, slow=True, **blocks(rows)),
        Sample("int4 groups", slow=True, **int4_groups(rows)),
    ]


def _random(draw: Draw) -> Arguments:
    m, n, k = draw.choice([3, 1, 8]), draw.choice([8, 16, 24]), draw.choice([64, 8, 72, 264])
    bias = draw.maybe(tensor(draw.choice(["float32", "int32", *HALVES]), n))
    int4 = {"x1": i32(m, k // 8), "x2": draw.choice([i32(k // 8, n), i32(k, n // 8)])}
    options = [
        per_token(m, k, n, bias=bias, x1=i8(*draw.choice([(), (2,)]), m, k)),
        int8(m, k, n, scale=draw.choice([f32(n), f32(1), bf16(n)]), bias=bias),
        int8(m, k, n, offset=draw.maybe(f32(n)), output_dtype=None),
        per_token(m, k, n, **int4),
        fp8(m, k, n, x2=tensor(E5M2, k, n), pertoken_scale=draw.maybe(f32(m)), bias=bias),
        mx(m, k, n, bias=bias),
        mx_w4a8(m, k, n),
        blocks(m, k, n, group_sizes=[1, 128, 128]),
        w4a8(m, k, n),
    ]
    return draw.choice(options) | draw.some(output_dtype=[*FLOATS, "int32"])


def _probe(dtype: str, to: str) -> Arguments:
    scale, row_scale = typed("float32", 64), typed("float32", 32)
    if dtype == E2M1:
        scale, row_scale = typed(E8M0, 1, 64, 2), typed(E8M0, 32, 1, 2)
    return {
        "x1": typed(dtype, 32, 64),
        "x2": typed(dtype, 64, 64),
        "scale": scale,
        "pertoken_scale": None if to in ("int8", "int32") else row_scale,
        # An int32 operand is read as int4, which has its own place in the table.
        "output_dtype": None if dtype == "int32" else to,
    }


def _rule(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
    """Integer products are exact. The order of a float sum is free."""
    is_integer = np.asarray(arguments["x1"]).dtype.kind == "i"
    return "bits" if is_integer else free_sum(arguments, name, want)


def free_sum(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
    """A sum can cancel, so its error goes with the larger results and not with each one."""
    rule = close(arguments, name, want)
    assert isinstance(rule, dict)
    finite = np.nan_to_num(want.astype(np.float64), posinf=0, neginf=0)
    return rule | {"atol": 1e-6 * np.abs(finite).max(initial=1)}


ENTRIES = [
    Entry(
        "quant_matmul",
        oracle.quant_matmul,
        samples=_samples,
        random=_random,
        limits=LIMITS,
        probes=[Probe(_probe, "float16")],
        rule=_rule,
    )
]
