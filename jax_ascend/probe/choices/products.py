"""The Choices of docs/matmuls.md and docs/grouped.md."""

import functools

import numpy as np

from jax_ascend.core.soc import FROM_A2, ON_950, ON_A2
from jax_ascend.probe.choices.choice import UNWRITTEN, Call, Choice, call

_dense = functools.partial(Choice, "matmuls.md")
_grouped = functools.partial(Choice, "grouped.md")


def _int8(m: int, k: int, n: int, **others: object) -> Call:
    operands = {"x1": f"i8[{m},{k}]", "x2": f"i8[{k},{n}]", "scale": f"f32[{n}]"}
    return call("quant_matmul", **operands | {"output_dtype": "float16"} | others)


def _weight_only(m: int, k: int, n: int, scale: str = "0.01 0.02") -> Call:
    operands = {"x": f"f16[{m},{k}]", "weight": f"i8[{k},{n}]"}
    return call("weight_quant_batchmatmul", **operands, antiquant_scale=f"f16[{n}] {scale}")


def _telling_the_order_of_scales() -> Call:
    """Its scales are those rare ones for which the order changes a float16 result."""
    total, row = np.float32(3 * 7 * 32), np.array([0.7], np.float32)
    ties = (np.arange(1024, 2048, dtype=np.float32) + 0.5) / total / row
    scales = ties[(total * ties * row).astype("f2") != (total * (ties * row)).astype("f2")][:32]
    operands = {"x1": np.full((1, 32), 3, np.int8), "x2": np.full((32, 32), 7, np.int8)}
    return _int8(1, 32, 32, **operands, scale=scales, pertoken_scale=row)


def _mx(row_code: int, column_code: int) -> Call:
    return call(
        "quant_matmul",
        x1=np.full((2, 64), 0.25, "float8_e4m3fn"),
        x2=np.full((64, 16), 4, "float8_e4m3fn"),
        scale=np.full((1, 16, 2), column_code, np.uint8),
        pertoken_scale=np.full((2, 1, 2), row_code, np.uint8),
        **dict.fromkeys(["scale_dtype", "pertoken_scale_dtype"], "float8_e8m0fnu"),
        group_sizes=[1, 1, 32],
        output_dtype="float32",
    )


def _experts(x: str, weight: str, sizes: object, **others: object) -> Call:
    groups = {"group_list": sizes, "split_item": 2, "group_type": 0, "group_list_type": 1}
    return call("grouped_matmul", x=[x], weight=[weight], **groups, **others)


DENSE = [
    _dense(
        "The order and precision of a chip's float sums",
        "Sums in float32",
        [
            _weight_only(128, 256, 32),
            _int8(
                16,
                256,
                32,
                x1="e4m3[16,256]",
                x2="e4m3[256,32]",
                pertoken_scale="f32[16]",
                output_dtype="float32",
            ),
        ],
    ),
    _dense(
        "A2 may multiply the two scales first",
        "Uses the same formulas for few rows",
        [_telling_the_order_of_scales(), _weight_only(1, 128, 128)],
        ON_A2,
    ),
    _dense(
        "Whether a float16 result or running sum saturates",
        "Gives infinity",
        [_int8(16, 64, 32, scale="f32[32] 64 64"), _weight_only(128, 256, 32, "128 128")],
    ),
    _dense(
        "A chip keeps float32 and bfloat16 subnormals",
        "Counts them as zero",
        [
            _int8(
                16,
                64,
                32,
                scale="f32[32] 1e-40 2e-40",
                pertoken_scale="f32[16]",
                output_dtype="bfloat16",
            )
        ],
        FROM_A2,
    ),
    _dense(
        "An MX element that its own scale takes below",
        "Counts it as zero or infinity",
        [_mx(1, 240), _mx(10, 254)],
        ON_950,
    ),
    _dense(
        "rules out a NaN or infinite `offset`",
        "Gives 0 for NaN, and clamps infinity",
        [
            call(
                "trans_quant_param",
                scale="f32[3]",
                offset=np.array([np.nan, np.inf, -np.inf], "f4"),
            )
        ],
    ),
    _dense(
        "Earlier CANN releases refuse an int32 result",
        "Accepts both",
        [
            _int8(16, 64, 32, x2="i8[64,32]@NZ", scale="bf16[32]", output_dtype="int32"),
            _int8(1, 32, 65536, scale="f32[65536] 0.01 0.01", pertoken_scale="f32[1]"),
        ],
        ON_A2,
    ),
]

GROUPED = [
    _grouped(
        "A2 runs another kernel for int8 by int4",
        "Uses the bias",
        [
            _experts(
                "i8[64,64]",
                "i32[2,64,8]",
                np.array([32, 32]),
                scale=["i64[2,1,64]"],
                per_token_scale=["f32[64]"],
                bias=["f32[2,64]"],
                output_dtype="float16",
            )
        ],
        ON_A2,
    ),
    _grouped(
        "A2 approximates 16-bit activations by integers",
        "Uses the formula",
        [
            _experts(
                "f16[4,32]",
                "i8[2,32,1024]",
                np.array([2, 2]),
                antiquant_scale=["f16[2,1024] 0.01 0.02"],
                antiquant_offset=["f16[2,1024]"],
            )
        ],
        ON_A2,
    ),
    _grouped(
        "excludes a float32 bias for float16",
        "Accepts it",
        [_experts("f16[4,64]", "f16[2,64,32]", np.array([2, 2]), bias=["f32[2,32]"])],
        ON_A2,
    ),
    _grouped(
        "does not check the length of `group_list`",
        "Refuses it",
        [_experts("f16[4,64]", "f16[1,64,32]", np.array([4, 0]))],
        ON_A2,
        refuses=True,
    ),
    _grouped(
        "No experts, or K = 0",
        "Refuses them",
        [
            _experts("f16[4,64]", "f16[0,64,32]", "i64[0]"),
            _experts("f16[4,0]", "f16[2,0,32]", np.array([2, 2])),
        ],
        refuses=True,
    ),
    _grouped("The third result of `grouped_matmul_swiglu_quant`", UNWRITTEN),
]
