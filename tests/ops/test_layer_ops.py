import ml_dtypes
import numpy as np
import pytest
from support import BF16, E2M1, E4M3, E5M2, F16, F32, assert_matches_oracle, assert_same, normal

import jax_ascend as ja
from validation import oracle

E8M0 = "float8_e8m0fnu"
M, K, N = 33, 200, 48
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize(("dtype", "ulps"), [(BF16, 1), (F16, 1), (F32, 8)])
def test_swiglu(dtype, ulps):
    x = normal((6, 100, 512), dtype, scale=4)
    x[0, 0, :5] = -np.inf, np.inf, np.nan, -200, -0.0
    for dim in (-1, 1):
        assert_same(ja.swiglu(x, dim), oracle.swiglu(x, dim), {"ulp": ulps})


@pytest.mark.parametrize(
    ("soc", "dtype", "tables", "mode"),
    [
        ("ascend950", BF16, F32, "half"),
        ("ascend950", F32, F32, "quarter"),
        ("ascend950", F16, F16, "interleave-half"),
        ("ascend910b", BF16, BF16, "interleave"),
        ("ascend310p", F16, F16, "half"),
        ("ascend910", F32, F32, "half"),
    ],
)
def test_rotary_mul(soc, dtype, tables, mode):
    cos, sin = normal((2, 1, 100, 1, 96), tables, 1)
    assert_matches_oracle("rotary_mul", normal((2, 100, 8, 96), dtype), cos, sin, mode, soc=soc)


def test_a_rotation_matrix_can_stand_for_a_mode():
    x, cos, sin = normal((3, 2, 5, 2, 8))
    matrix = np.kron(np.eye(4), [[0, 1], [-1, 0]]).astype(BF16)
    got = ja.rotary_mul(x, cos, sin, rotate=matrix, soc="ascend910b")
    assert_same(got, oracle.rotary_mul(x, cos, sin, "interleave", soc="ascend910b"))


@pytest.mark.parametrize(
    ("dtype", "axis", "div_mode", "zero_dtype"),
    [
        ("int8", 1, True, np.int32),
        ("uint8", 0, True, np.uint8),
        ("int32", -1, True, F32),
        ("hifloat8", 2, True, None),
        ("int8", -2, False, F32),
        ("int32", 0, False, F32),
        (E5M2, -1, False, None),
    ],
)
def test_quantize(dtype, axis, div_mode, zero_dtype):
    x = normal((64, 64, 64), F32, scale=30)
    x[0, 0, :5] = np.nan, np.inf, -np.inf, 1e30, -0.0
    zero_points = zero_dtype and np.abs(normal(64, F32, 2, 20)).astype(zero_dtype)
    assert_matches_oracle("quantize", x, normal(64, F32, 1), zero_points, dtype, axis, div_mode)


def words(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def fp8(name, *shape):
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(getattr(ml_dtypes, name))


def scales(*shape):
    return np.random.default_rng(shape).integers(125, 129, shape, np.uint8)


INT8 = words(np.int8, M, K), words(np.int8, K, N)
S, P = normal(N, F32, 1, 0.01), normal(M, F32, 2, 0.1)
MX = {
    "pertoken_scale": scales(M, 4, 2),
    "scale_dtype": E8M0,
    "pertoken_scale_dtype": E8M0,
    "group_sizes": [1, 1, 32],
}
FORMS = {
    "1": (
        *INT8,
        S.astype(BF16),
        {"pertoken_scale": P, "bias": normal(N), "output_dtype": "bfloat16"},
    ),
    "1 batched": (
        words(np.int8, 2, M, K),
        INT8[1],
        S,
        {"pertoken_scale": P, "bias": normal((2, 1, N), F32), "output_dtype": "bfloat16"},
    ),
    "2 int4 along K": (
        words(np.int32, M, K // 8),
        words(np.int32, K // 8, N),
        S,
        {"pertoken_scale": P, "output_dtype": "float16", "soc": "ascend910b"},
    ),
    "3": (*INT8, S, {"bias": normal(N, F32), "output_dtype": "bfloat16"}),
    "3 one scale": (*INT8, S[:1], {"output_dtype": "bfloat16"}),
    "4 int4 along N": (
        words(np.int32, M, K // 8),
        words(np.int32, K, N // 8),
        S,
        {"bias": words(np.int8, N).astype(np.int32), "output_dtype": "float16"},
    ),
    "5": (*INT8, S.view(np.uint32).astype(np.int64) | 1 << 46, {"output_dtype": "bfloat16"}),
    "6": (*INT8, S, {"bias": words(np.int16, N).astype(np.int32), "output_dtype": "int32"}),
    "7": (
        fp8(E4M3, M, K),
        fp8(E5M2, K, N),
        S,
        {"pertoken_scale": P, "bias": normal(N, F32), "output_dtype": "float32"},
    ),
    "7 two scalars": (
        fp8(E5M2, M, K),
        fp8(E5M2, K, N),
        S[:1],
        {"pertoken_scale": P[:1], "output_dtype": "float32"},
    ),
    "8": (fp8(E4M3, M, K), fp8(E4M3, K, N), scales(4, N, 2), {**MX, "output_dtype": "float32"}),
    "8 fp4 along N": (
        words(np.uint8, M, K // 2),
        words(np.uint8, K, N // 2),
        scales(4, N, 2),
        {
            **MX,
            "x1_dtype": E2M1,
            "x2_dtype": E2M1,
            "bias": normal(N, F32),
            "output_dtype": "float16",
        },
    ),
    "9": (
        fp8(E4M3, M, K),
        words(np.uint8, K // 2, N),
        scales(4, N, 2),
        {**MX, "x2_dtype": E2M1, "bias": normal((1, N)), "output_dtype": "bfloat16"},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_quant_matmul(form):
    *args, kwargs = FORMS[form]
    assert_matches_oracle("quant_matmul", *args, **kwargs)


def test_integer_sums_are_exact_past_float32():
    x1, x2 = np.full((64, 40001), 127, np.int8), np.full((40001, 64), -127, np.int8)
    y = ja.quant_matmul(x1, x2, np.ones(1, F32), output_dtype="int32")
    assert np.all(np.asarray(y) == -127 * 127 * 40001)


def test_a_nan_scale_spoils_its_row_but_a_spare_slot_is_unused():
    x1, x2, scale, options = FORMS["8"]
    row_scale = options["pertoken_scale"].copy()
    row_scale[0, 0, 0] = row_scale[:, -1, 1] = 255
    y = ja.quant_matmul(x1, x2, scale, **{**options, "pertoken_scale": row_scale})
    assert np.isnan(y).all(axis=1).tolist() == [True] + [False] * (M - 1)


def test_tensors_carry_their_dtypes_and_formats_into_the_product():
    x, weight = normal((M, 128)), normal((128, N), seed=1)
    q, p = ja.dynamic_mx_quant(ja.Tensor(x))
    w, s = ja.dynamic_mx_quant(ja.Tensor(weight), axis=0)
    y = ja.quant_matmul(q, w, s, pertoken_scale=p, output_dtype="float32")
    want = x.astype(F32) @ weight.astype(F32)
    assert np.linalg.norm(y.dense() - want) < 0.2 * np.linalg.norm(want)
    tiled = ja.quant_matmul(INT8[0], ja.format_cast(INT8[1], "NZ"), S, output_dtype="float16")
    assert_same(tiled, oracle.quant_matmul(*INT8, S, output_dtype="float16"))


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((*INT8, S), {}, "an int8 result"),
        ((*INT8, S), {"offset": S, "output_dtype": "float16"}, "`offset`"),
        ((INT8[0], words(np.int32, K, N // 8), S), {"output_dtype": "float16"}, "int8 by int4"),
        (FORMS["7"][:3], {"output_dtype": "float16"}, "no `pertoken_scale`"),
        ((fp8(E4M3, 1, M, K), *FORMS["8"][1:3]), FORMS["8"][3], "batch axes"),
    ],
)
def test_calls_out_of_scope_are_not_refusals(args, kwargs, message):
    with pytest.raises(NotImplementedError, match=message):
        ja.quant_matmul(*args, **kwargs)
