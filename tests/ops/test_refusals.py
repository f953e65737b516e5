import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import BF16, E4M3, F16, F32, normal, shaped

import jax_ascend as ja

X, H, ROW = shaped(BF16, 4, 64), shaped(F16, 4, 64), shaped(BF16, 64)
I8, W8, S = shaped(np.int8, 4, 64), shaped(np.int8, 64, 8), shaped(F32, 8)
FP8, SCALES = shaped(jnp.float8_e4m3fn, 4, 64), shaped(np.uint8, 4, 1, 2)
HEADS, GROUPS = shaped(BF16, 4, 2, 64), shaped(BF16, 2, 64)
P = shaped(F32, 4)
A2, P310 = {"soc": "ascend910b"}, {"soc": "ascend310p"}


def grouped(dtype, count):
    return {"smooth_scales": GROUPS, "group_index": shaped(dtype, count)}


REFUSALS = [
    ("dynamic_quant", [ROW], {}, "torch", "rank 2 or more"),
    ("dynamic_quant", [shaped(F32, 4, 12)], {"dst_type": "int4"}, "torch", "Pad it to 16"),
    ("dynamic_quant", [X], {"quant_mode": "pertensor", **A2}, "aclnn", "reports 561000"),
    ("dynamic_quant", [X], {"quant_mode": "PerToken"}, "aclnn", "`quant_mode` is PerToken"),
    ("dynamic_quant", [X], P310, "aclnn", "dtype bfloat16"),
    ("dynamic_quant", [X], {"dst_type": "int32"}, "aclnn", "`dst_type` is int32"),
    ("dynamic_quant", [X], {"smooth_scales": GROUPS}, "aclnn", r"must be \[64\]"),
    ("dynamic_quant", [X], grouped(np.int64, 2), "tiling", "dtype int64"),
    ("dynamic_quant", [X], grouped(np.int32, 3), "tiling", r"must be \[3, 64\]"),
    ("dynamic_quant", [X], grouped(np.int32, 0), "tiling", "1 to 1024"),
    ("dynamic_quant", [X], {"dst_type_max": -1}, "tiling", "0 to 32768"),
    ("dynamic_quant", [shaped(F16, 4, 48)], P310, "tiling", "multiple of 32"),
    ("dynamic_quant_asymmetric", [H], {"soc": "ascend910"}, "tiling", "does not have"),
    ("dynamic_mx_quant", [X], {"block_size": 48, **A2}, "torch", "`block_size` is 48"),
    ("dynamic_mx_quant", [X], A2, "aclnn", "accepted on ascend950.*361001"),
    ("dynamic_mx_quant", [X], {"dst_type": 36}, "aclnn", "torch_npu calls 292"),
    ("dynamic_mx_quant", [X], {"dst_type": E4M3, "round_mode": "floor"}, "tiling", "must be rint"),
    ("dynamic_mx_quant", [X], {"scale_alg": 1}, "tiling", "must be 0 or 2"),
    ("dynamic_mx_quant", [X], {"dst_type_max": np.nan}, "tiling", "`dst_type_max` is nan"),
    ("dynamic_mx_quant", [shaped(F32, 4, 30)], {}, "tiling", "32 or more"),
    ("anti_mx_quant", [FP8, SCALES], {"src_type": None}, "torch", "needs uint8"),
    ("anti_mx_quant", [FP8, SCALES], {"axis": 0}, "tiling", "the last"),
    ("add_rms_norm_dynamic_mx_quant", [X, GROUPS, ROW], {}, "torch", "like `x1`"),
    ("add_rms_norm_dynamic_mx_quant", [X, X, shaped(F16, 64)], {}, "tiling", "reports 561103"),
    ("rms_norm_dynamic_mx_quant", [X, ROW], {"beta": shaped(BF16, 0)}, "tiling", "`beta`"),
    ("exp", [shaped(np.int32, 0)], {}, "aclnn", "dtype int32"),
    ("exp", [X], {"out": shaped(np.int8, 1)}, "aclnn", "cannot be cast"),
    ("exp_", [shaped(bool, 2)], {}, "aclnn", "dtype bool"),
    ("addcdiv", [X, GROUPS, X], {}, "aclnn", "do not broadcast"),
    ("addcdiv_", [ROW, X, X], {}, "aclnn", "like the result"),
    ("roll", [X, [1, 2]], {}, "aclnn", "one shift for each dim"),
    ("roll", [X, 1, 2], {}, "aclnn", "from -2 to 1"),
    ("roll", [shaped(np.int16, 2), 1], P310, "aclnn", "accepted on ascend910b"),
    ("roll", [shaped(jnp.int4, 2), 1], {}, "aclnn", "unpacked int4"),
    ("format_cast", [shaped(F16, 1, 8), "FRACTAL_NZ"], {}, "aclnn", "single row"),
    ("rms_norm", [X, ROW, -1e-6], {}, "tiling", "`epsilon`"),
    ("add_rms_norm", [H, H, shaped(F16, 64)], {"soc": "ascend910"}, "aclnn", "does not have"),
    ("add_rms_norm_dynamic_quant", [X, X, ROW], {"smooth_scale2": ROW}, "aclnn", "result 2 is off"),
    ("add_rms_norm_dynamic_quant", [X, X, ROW], {"epsilon": 0, **A2}, "tiling", "positive"),
    ("swiglu", [shaped(F16, 4, 48)], P310, "tiling", "48 bytes"),
    ("rotary_mul", [HEADS, HEADS, HEADS, "quarter"], A2, "torch", "half or interleave"),
    ("quantize", [X, shaped(BF16, 4), None, "int8", 0, False], {}, "aclnn", r"must be \[64\]"),
    ("rms_norm", [shaped(BF16, 0, 8), ROW], {}, "tiling", "`gamma` has shape"),
    ("quant_matmul", [I8, W8, shaped(F16, 8)], {}, "aclnn", "`scale` is float16"),
    ("quant_matmul", [I8, W8, S], {"pertoken_scale": P, "offset": S}, "aclnn", "`output_dtype`"),
    (
        "quant_matmul",
        [I8, W8, shaped(F32, 1, 8)],
        {"pertoken_scale": P, "output_dtype": BF16},
        "aclnn",
        r"must be \[8\] or \[1\]",
    ),
    ("quant_matmul", [I8, I8, S], {"output_dtype": F16}, "torch", "K = 64"),
    ("quant_matmul", [I8, W8, shaped(BF16, 8)], {"output_dtype": F16}, "aclnn", "`scale` is bf"),
    (
        "quant_matmul",
        [shaped(np.int8, 1, 65536), shaped(np.int8, 65536, 8), S],
        {"output_dtype": F16, **A2},
        "tiling",
        "at most 65535",
    ),
]


@pytest.mark.parametrize(("op", "args", "kwargs", "stage", "message"), REFUSALS)
def test_refusal(op, args, kwargs, stage, message):
    with pytest.raises(ja.AclnnError, match=f"^{op} on .*{message}") as caught:
        ja.plan(op, *args, **kwargs)
    assert (caught.value.status, caught.value.stage) == (161002, stage)


def test_a_message_says_all_that_is_known():
    with pytest.raises(ValueError, match="dynamic_quant") as caught:
        jax.jit(lambda x: ja.dynamic_quant(x, dst_type=E4M3, soc="Ascend910B3"))(normal((4, 64)))
    assert str(caught.value) == (
        "dynamic_quant on Ascend910B3: `dst_type` is float8_e4m3fn, but must be int8 or int4. "
        "Pass `dst_type` as int8 or int4. The same call is accepted on ascend950. "
        "[status 161002, aclnn stage]"
    )
    assert pickle.loads(pickle.dumps(caught.value)).status == 161002


@pytest.mark.parametrize("args", [(None, 1), (X, None), (X, 1, None)])
def test_a_null_has_its_own_status(args):
    with pytest.raises(ja.AclnnError, match="is None") as caught:
        ja.plan(ja.roll, *args)
    assert caught.value.status == 161001


def test_an_empty_input_skips_the_later_checks():
    assert ja.plan(ja.dynamic_quant, shaped(BF16, 0, 64), dst_type_max=-1).steps == ()
    assert ja.plan(ja.roll, shaped(F32, 0), 1, 99).steps == ()


def test_a_64_bit_input_is_judged_before_jax_narrows_it():
    with pytest.raises(ja.AclnnError, match="dtype float64"):
        ja.dynamic_mx_quant(np.ones((4, 64)))


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"input": [[1.0]]}, "`input` must be a JAX array"),
        ({"axis": 1.0}, "`axis` must be an integer"),
        ({"axis": True}, "`axis` must be an integer"),
        ({"round_mode": None}, "`round_mode` must be a string"),
        ({"dst_type_max": "6"}, "`dst_type_max` must be a real number"),
        ({"dst_type": {}}, "`dst_type` must be a dtype"),
        ({"soc": 950}, "`soc` must be a chip's name"),
    ],
)
def test_a_wrong_python_type_names_the_argument(kwargs, message):
    x = normal((4, 64))
    ja.dynamic_mx_quant(x, axis=1)  # An equal value in the cache must not let it through.
    with pytest.raises(TypeError, match=message):
        ja.dynamic_mx_quant(**{"input": x, **kwargs})


def test_a_traced_static_argument_points_to_static_argnames():
    x = normal((4, 8), F32)
    with pytest.raises(TypeError, match=r"`shifts` is traced.*static_argnames='shifts'"):
        jax.jit(ja.roll)(x, (1,))
    assert jax.jit(ja.roll, static_argnames="shifts")(x, 1).tolist() == np.roll(x, 1).tolist()
