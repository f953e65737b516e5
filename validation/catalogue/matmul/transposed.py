"""`transpose_batchmatmul`."""

from typing import Any

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Sample
from validation.catalogue.matmul.dense import free_sum
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND950,
    FLOATS,
    Arguments,
    Pair,
    bf16,
    f16,
    i8,
    tensor,
    typed,
)

_ROWS_FIRST, _TRANSPOSED = [1, 0, 2], [0, 2, 1]


def _call(
    b: Any = 4, m: Any = 2, k: Any = 16, n: Any = 8, dtype: str = "float16", **options: Any
) -> Arguments:
    x = (m, b, k) if options.get("perm_x1") == _ROWS_FIRST else (b, m, k)
    weight = (b, n, k) if options.get("perm_x2") == _TRANSPOSED else (b, k, n)
    return {"input": tensor(dtype, *x), "weight": tensor(dtype, *weight)} | options


def _samples(rows: int, width: int) -> list[Sample]:
    turned = _call(3, rows, width, 24, perm_x1=_ROWS_FIRST, perm_x2=_TRANSPOSED, soc=A2)
    return [
        Sample(**_call(4, rows, width, 32, "bfloat16", perm_x1=_ROWS_FIRST), free_sum=True),
        Sample("transposed weight", **turned, free_sum=True, slow=True),
    ]


def _random(draw: Draw) -> Arguments:
    b, m, k, n = map(draw.choice, ([4, 1, 6], [3, 1, 20], [32, 1, 50], [16, 1, 7]))
    options = draw.some(
        perm_x1=[_ROWS_FIRST], perm_x2=[_TRANSPOSED], perm_y=[_ROWS_FIRST], batch_split_factor=[2]
    )
    return _call(b, m, k, n, draw.choice(FLOATS), **options)


_EDGE, _950_OR_A2 = Pair(65535, 65536), Pair(ASCEND950, A2)
_LIMITS = [
    Limit("torch", "rank 3 or more", **_call(weight=Pair(f16(4, 16, 8), f16(16, 8)))),
    Limit("aclnn", "does not have", **_call(), soc=Pair(A2, ASCEND310P)),
    Limit("aclnn", "needs rank 3", **_call(input=Pair(f16(4, 2, 16), f16(1, 4, 2, 16)))),
    Limit("aclnn", "dtype int8", **_call(input=Pair(f16(4, 2, 16), i8(4, 2, 16)))),
    Limit("aclnn", "like `input`", **_call(weight=Pair(f16(4, 16, 8), bf16(4, 16, 8)))),
    Limit("aclnn", "`perm_x1`", **_call(), perm_x1=Pair([0, 1, 2], _TRANSPOSED)),
    Limit("aclnn", "`perm_x2`", **_call(), perm_x2=Pair([0, 1, 2], _ROWS_FIRST)),
    Limit("aclnn", "`perm_y`", **_call(), perm_y=Pair(_ROWS_FIRST, [0, 1, 2])),
    Limit("aclnn", "K = 15", **_call(weight=f16(4, Pair(16, 15), 8))),
    Limit("aclnn", "B is 65536", **_call(b=_EDGE), soc=A2),
    Limit("aclnn", "N is 65536", **_call(n=_EDGE), soc=A2),
    Limit("aclnn", "K is 65536", **_call(k=_EDGE), soc=A2),
    Limit("aclnn", "K is 65536", **_call(k=65536), soc=_950_OR_A2),
    Limit("aclnn", "K is 65536", **_call(2, 2, 65536), perm_x1=Pair(_ROWS_FIRST, None), soc=A2),
    Limit(
        "aclnn",
        r"B \* K is 65538",
        **_call(3, k=Pair(21845, 21846), perm_x1=_ROWS_FIRST, batch_split_factor=3),
        soc=A2,
    ),
    Limit("aclnn", "a transposed", **_call(perm_x2=_TRANSPOSED), soc=_950_OR_A2),
    Limit(
        "aclnn",
        "a transposed",
        **_call(perm_x1=_ROWS_FIRST, perm_x2=_TRANSPOSED, batch_split_factor=Pair(1, 2)),
        soc=A2,
    ),
    Limit("aclnn", "positive", **_call(batch_split_factor=Pair(1, 0))),
    Limit("aclnn", "divide B = 4", **_call(batch_split_factor=Pair(4, 3))),
    Limit("aclnn", "is empty", **_call(m=Pair(1, 0))),
    Limit("aclnn", "`bias`", **_call(bias=Pair(None, f16(8)))),
    Limit("aclnn", "B = 1", **_call(weight=f16(Pair(4, 1), 16, 8))),
]

ENTRIES = [
    Entry(
        "transpose_batchmatmul",
        oracle.transpose_batchmatmul,
        samples=_samples,
        random=_random,
        limits=_LIMITS,
        probes=[
            Probe(lambda dtype, _: dict.fromkeys(("input", "weight"), typed(dtype, 2, 16, 16)))
        ],
        rule=free_sum,
    )
]
