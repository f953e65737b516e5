"""The Choices of docs/evidence.md."""

import functools

import numpy as np

from jax_ascend.core.soc import FROM_A2, ON_950, ON_A2, Arch
from jax_ascend.probe.choices.choice import (
    EARLY,
    OUT_OF_BOUNDS,
    RACE,
    UNWRITTEN,
    Call,
    Choice,
    call,
)

_choice = functools.partial(Choice, "evidence.md")


def _beside_ties() -> Call:
    """A quotient that is 1 ulp off changes many of these codes."""
    scales = np.linspace(0.51, 0.99, 128, dtype=np.float32)
    x = (np.arange(64, 96, dtype=np.float32)[:, None] + 0.5) * scales
    return call("quantize", input=x, scales=scales, zero_points=None, dtype="int8")


def _lone_peak(width: int, column: int) -> Call:
    x = np.ones((2, width), np.float16)
    x[:, column] = 100
    return call("dynamic_quant", input=x)


def _three(op: str, tensor: object, **others: object) -> Call:
    return call(op, **{"x": tensor, "tensor1": tensor, "tensor2": tensor} | others)


def _added(op: str, x: object, gamma: str, **others: object) -> Call:
    return call(op, x1=x, x2=x, gamma=gamma, **others)


def _static_norm(width: int) -> Call:
    row = f"bf16[{width}]"
    steps = {"scales1": f"{row} 0.25 0.5", "zero_points1": row}
    return _added("add_rms_norm_quant", f"bf16[8,{width}]", row, **steps)


def _rotation(shape: str, tables: str, **others: object) -> Call:
    return call(
        "rotary_mul", input=f"f16[{shape}]", r1=f"f16[{tables}]", r2=f"f16[{tables}]", **others
    )


_ZEROS = np.zeros((2, 64), np.float16)
_PACKED = {"scales": "f16[64]", "zero_points": None, "dtype": 285, "div_mode": False}

CHOICES = [
    _choice("ascend950's is within 1 ulp", "Divides exactly", [_beside_ties()], ON_950),
    _choice(
        "The last bits of the exponential",
        "Has its own",
        [call("exp", x="f32[16,128]"), call("swiglu", input="f32[16,128]")],
    ),
    _choice(
        "The order of the sum of squares",
        "Rounds the sum once",
        [call("rms_norm", input="f32[32,1024]", gamma="f32[1024]")],
    ),
    _choice(
        "Its last bit, where a kernel scales the squares first",
        "Gives a zero row 1000 in ascend950's fused kernels, and 999.99994 elsewhere",
        [
            call("rms_norm", input=_ZEROS, gamma="f16[64]"),
            _added("add_rms_norm", _ZEROS, "f16[64]"),
        ],
    ),
    _choice(
        "The kernel before ascend950",
        "Uses ascend950's arithmetic",
        [_three("addcdiv", f"{dtype}[16,128]", value=0.1) for dtype in ("f32", "f16")],
        (*EARLY, Arch.A2),
    ),
    _choice(
        "A zero divisor fails at run time",
        "Follows IEEE in float64",
        [_three("addcdiv", "f64[8]", tensor2=np.zeros(8))],
    ),
    _choice(
        "run in a saturating mode",
        "Follows IEEE",
        [call("exp", x=np.array([12, np.inf, -np.inf, np.nan] * 4, np.float16))],
        EARLY,
    ),
    _choice("Results that a chip never writes", UNWRITTEN),
    _choice("Rows past the last group's end", OUT_OF_BOUNDS),
    _choice(
        "Two apparent bugs in the maximum",
        "Finds the maximum",
        [_lone_peak(16448, -10), _lone_peak(32 * 4001, 63)],
        FROM_A2,
    ),
    _choice(
        "torch_npu packs only for",
        "Packs for 285 too",
        [
            call("dynamic_quant", input="f16[4,64]", dst_type=285),
            call("quantize", input="f16[4,64]", **_PACKED),
        ],
        FROM_A2,
    ),
    _choice(
        "The width from which float16 is rounded once",
        "Does so above 21,700",
        [call("rms_norm", input=f"f16[2,{n}]", gamma=f"f16[{n}]") for n in (21700, 21701)],
        [Arch.ASCEND910],
    ),
    _choice(
        "normalised from their unrounded sum",
        "Does so above 12,224",
        [_static_norm(12224), _static_norm(12225)],
        ON_A2,
    ),
    _choice(
        "What an empty input does",
        "Refuses it",
        [call("dynamic_block_quant", x="f16[0,128]", dst_type="int8")],
        refuses=True,
    ),
    _choice(
        "An empty `gamma` succeeds",
        "Refuses it",
        [_added("add_rms_norm", "f16[4,64]", "f16[0]")],
        refuses=True,
    ),
    _choice(
        "-0 from FP8 to a 16-bit type",
        "Gives +0",
        [
            call(
                "anti_mx_quant",
                x=np.full((2, 64), -0.0, "float8_e4m3fn"),
                mxscale=np.full((2, 1, 2), 127, np.uint8),
                dst_type="bfloat16",
                src_type="float8_e4m3fn",
            )
        ],
        ON_950,
    ),
    _choice(
        "The buffer's limit on the head size",
        "Accepts both",
        [
            _rotation("1,1,2,16384", "1,1,1,16384", rotary_mode="interleave"),
            _rotation("2,3,4,64", "1,1,1,64"),
        ],
        ON_A2,
    ),
    _choice(
        "The kernel that runs when 64 divides the head size",
        "Rounds each product",
        [_rotation("2,8,2,64", "1,8,1,64")],
        EARLY,
    ),
    _choice(
        "The kernels before ascend950",
        "Uses ascend950's formula",
        [call("fast_gelu", input=f"{dtype}[16,128]") for dtype in ("f32", "f16")],
        (*EARLY, Arch.A2),
    ),
    _choice(
        "`interleave_rope` on ascend950",
        "Follows the manual",
        [call("interleave_rope", x="f16[8,2,1,64]", cos="f16[8,1,1,64]", sin="f16[8,1,1,64]")],
        ON_950,
    ),
    _choice("Which write survives", RACE),
    _choice(
        "The early chips are taken to keep them too",
        "Keeps subnormals",
        [call("exp", x=np.linspace(-100, -88, 16, dtype=np.float32))],
        EARLY,
    ),
]
