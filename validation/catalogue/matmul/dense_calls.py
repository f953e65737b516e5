"""A valid `quant_matmul` call of each form. Keywords replace or add arguments."""

import math
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.notation import (
    A2,
    E2M1,
    E4M3,
    E8M0,
    Arguments,
    f16,
    f32,
    i8,
    i32,
    i64,
    tensor,
    u8,
)


def int8(m: Any = 4, k: Any = 64, n: Any = 8, **others: Any) -> Arguments:
    return {"x1": i8(m, k), "x2": i8(k, n), "scale": f32(n), "output_dtype": "float16", **others}


def per_token(m: Any = 4, k: Any = 64, n: Any = 8, **others: Any) -> Arguments:
    return int8(m, k, n, pertoken_scale=f32(m), output_dtype="bfloat16") | others


def int4(**others: Any) -> Arguments:
    return int8(x1=i32(4, 8), x2=i32(8, 8)) | others


def fp8(m: int = 4, k: int = 64, n: int = 8, **others: Any) -> Arguments:
    return per_token(m, k, n, x1=tensor(E4M3, m, k), x2=tensor(E4M3, k, n)) | others


def mx(m: int = 4, k: int = 64, n: int = 8, **others: Any) -> Arguments:
    pairs = math.ceil(k / 64)
    scales = {
        "scale": np.full((pairs, n, 2), 126, np.uint8),
        "pertoken_scale": np.full((m, pairs, 2), 124, np.uint8),
    }
    names = {"scale_dtype": E8M0, "pertoken_scale_dtype": E8M0, "group_sizes": [1, 1, 32]}
    return fp8(m, k, n) | scales | names | others


def mx_fp4(k: int = 64) -> Arguments:
    return mx(4, k, x1=u8(4, k // 2), x2=u8(k // 2, 8), x1_dtype=E2M1, x2_dtype=E2M1)


def mx_w4a8(m: int = 4, k: int = 64, n: int = 8, **others: Any) -> Arguments:
    return mx(m, k, n, x2=u8(k // 2, n), x2_dtype=E2M1) | others


def blocks(m: int = 4, k: int = 256, n: int = 128, **others: Any) -> Arguments:
    depth, width = math.ceil(k / 128), math.ceil(n / 128)
    return fp8(m, k, n, scale=f32(depth, width), pertoken_scale=f32(m, depth)) | others


def w4a8(m: int = 4, k: int = 64, n: int = 8, **others: Any) -> Arguments:
    words = oracle.trans_quant_param(np.linspace(0.001, 0.01, n, dtype=np.float32))
    return per_token(m, k, n, x2=i32(k, n // 8), scale=words, offset=f32(n), soc=A2) | others


def w4a8_groups(k: int = 512, **others: Any) -> Arguments:
    scales = {"scale": i64(k // 256, 8), "pertoken_scale": f32(4, 1)}
    return w4a8(4, k, group_sizes=[0, 1, 256], **scales) | others


def int4_groups(m: int = 4, k: int = 1024, n: int = 256, **others: Any) -> Arguments:
    scales = {"scale": f32(k // 256, n), "offset": f16(k // 256, n), "pertoken_scale": f32(m, 1)}
    return (
        per_token(x1=i32(m, k // 8), x2=i32(k // 8, n), group_sizes=[0, 0, 256], **scales) | others
    )
