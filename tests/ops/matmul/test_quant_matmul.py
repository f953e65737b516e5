import jax
import numpy as np
import pytest
from ops.matmul.product_data import FP4, exponents, mx, powers, scale_words, small, words
from support import BF16, E2M1, E4M3, E5M2, F16, F32, assert_same, normal, shaped

import jax_ascend as ja
from validation import oracle

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

M, K, N = 33, 200, 48
S, P = normal(N, F32, 1, 0.01), normal(M, F32, 2, 0.1)
A2 = "ascend910b"


def call(x1, x2, output_dtype, **others):
    return {"x1": x1, "x2": x2, "scale": S, "output_dtype": output_dtype, **others}


INT8 = words(np.int8, M, K), words(np.int8, K, N)
INT4 = words(np.int32, M, K // 8)
FP8 = small(E4M3, M, K), small(E5M2, K, N)
FORMS = {
    "per token, batched": call(
        words(np.int8, 2, M, K),
        words(np.int8, 2, K, N),
        "bfloat16",
        scale=S.astype(BF16),
        pertoken_scale=P,
        bias=normal((2, 1, N), F32),
    ),
    "int4 along K": call(INT4, words(np.int32, K // 8, N), "float16", pertoken_scale=P, soc=A2),
    "per channel": call(*INT8, "bfloat16", bias=normal(N, F32)),
    "one scale, cut": call(*INT8, "bfloat16", scale=S[:1]),
    "one scale, whole": call(*INT8, "bfloat16", scale=S[:1], soc=A2),
    "static int4 along N": call(
        INT4, words(np.int32, K, N // 8), "float16", bias=words(np.int8, N).astype(np.int32)
    ),
    "64-bit scale": call(*INT8, "bfloat16", scale=S.view(np.uint32).astype(np.uint64) | 1 << 63),
    "sums": call(*INT8, "int32", bias=words(np.int16, N).astype(np.int32)),
    "int8 result": call(
        *INT8,
        None,
        scale=np.concatenate([F32([np.nan, np.inf, 0.5]), S[3:]]),
        offset=normal(N, F32, 4, 200),
    ),
    "int8 result from words": call(
        *INT8, None, scale=scale_words(N, offset=normal(N, F32, 4, 200)), offset=S
    ),
    "fp8": call(*FP8, "float32", pertoken_scale=P, bias=normal(N, F32)),
    "fp8, two single scales": call(*FP8, "float32", scale=S[:1], pertoken_scale=P[:1]),
    "fp8, static": call(*FP8, "float32", bias=normal(N, F32)),
    "mx, broadcast": call(
        small(E4M3, 2, 1, M, K), small(E4M3, 3, K, N), "float32", **mx(M, K, N, (2, 1), (3,))
    ),
    "fp4 along M and N": call(
        words(np.uint8, 16, K),
        words(np.uint8, K, N // 2),
        "float16",
        bias=normal(N, F32),
        **mx(32, K, N) | FP4,
    ),
    "fp8 by fp4": call(
        FP8[0],
        words(np.uint8, K // 2, N),
        "bfloat16",
        x2_dtype=E2M1,
        bias=normal((1, N)),
        **mx(M, K, N),
    ),
    "blocks": call(
        small(E4M3, 130, 300),
        small(E4M3, 300, 140),
        "float32",
        scale=normal((3, 2), F32),
        pertoken_scale=normal((2, 3), F32, 1),
        group_sizes=[128, 128, 128],
    ),
    "int8 by int4, in groups": call(
        words(np.int8, M, 768),
        words(np.int32, 768, N // 8),
        "bfloat16",
        scale=scale_words(3, N),
        offset=S,
        pertoken_scale=P[:, None],
        group_sizes=[0, 0, 256],
        soc=A2,
    ),
    "int4 in groups": call(
        words(np.int32, M, 128),
        words(np.int32, 128, 256),
        "float16",
        scale=normal((4, 256), F32),
        offset=normal((4, 256), F16, 1),
        pertoken_scale=P[:, None],
        group_sizes=[0, 0, 256],
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_matches_the_oracle(form):
    assert_same(ja.quant_matmul(**FORMS[form]), oracle.quant_matmul(**FORMS[form]))


def test_integer_sums_are_exact_past_float32():
    x1, x2 = np.full((64, 40001), 127, np.int8), np.full((40001, 64), -127, np.int8)
    y = ja.quant_matmul(x1, x2, np.ones(1, F32), output_dtype="int32")
    assert np.all(np.asarray(y) == -127 * 127 * 40001)


def test_the_float16_sums_of_int8_by_int4_overflow_to_infinity():
    arguments = FORMS["int8 by int4, in groups"]
    arguments = arguments | {"scale": oracle.trans_quant_param(1000 * powers(3, N))}
    want = oracle.quant_matmul(**arguments)
    assert 0 < np.isinf(want.astype(F32)).mean() < 1
    assert_same(ja.quant_matmul(**arguments), want)


def test_a_nan_scale_spoils_its_row_but_a_spare_slot_is_unused():
    row_scale = exponents(M, 4, 2)
    row_scale[0, 0, 0] = row_scale[:, -1, 1] = 255
    y = ja.quant_matmul(**FORMS["fp8 by fp4"] | {"pertoken_scale": row_scale})
    assert np.isnan(np.asarray(y, F32)).any(axis=1).tolist() == [True] + [False] * (M - 1)


def with_mx_scales(row_code, column_code, arguments=FORMS["fp8 by fp4"]):
    codes = {"pertoken_scale": row_code, "scale": column_code}
    return arguments | {name: np.full_like(arguments[name], code) for name, code in codes.items()}


@pytest.mark.parametrize(("rows", "depth"), [(1, 8), (256, 16), (M, K)])
def test_huge_and_tiny_mx_scales_cancel(rows, depth):
    """XLA would fold the constant of a decoder into the scale of a short row, and overflow."""
    operands = small(E4M3, rows, depth), words(np.uint8, depth // 2, N)
    arguments = call(*operands, "bfloat16", x2_dtype=E2M1, **mx(rows, depth, N))
    for codes in ((10, 250), (250, 10)):
        extreme = with_mx_scales(*codes, arguments)
        assert_same(ja.quant_matmul(**extreme), oracle.quant_matmul(**extreme))


def test_a_subnormal_scale_or_result_is_a_known_difference():
    """A chip keeps them."""
    arguments = FORMS["fp8"] | {"bias": np.zeros(N, F32)}
    for scale, row_scale in ((1e-39, 1e10), (1e-21, 1e-21)):
        tiny = {"scale": np.full(N, scale, F32), "pertoken_scale": np.full(M, row_scale, F32)}
        assert oracle.quant_matmul(**arguments | tiny).any()
        assert not np.asarray(ja.quant_matmul(**arguments | tiny)).any()


def test_an_mx_element_that_its_own_scale_takes_out_of_float32_is_a_known_difference():
    overflowing, underflowing = with_mx_scales(254, 10), with_mx_scales(0, 250)
    assert np.isfinite(oracle.quant_matmul(**overflowing).astype(F32)).all()
    assert not np.isfinite(np.asarray(ja.quant_matmul(**overflowing), F32)).any()
    only_bias = np.broadcast_to(underflowing["bias"], (M, N))
    assert not np.array_equal(oracle.quant_matmul(**underflowing), only_bias)
    assert_same(ja.quant_matmul(**underflowing), only_bias)


def test_tensors_carry_their_dtypes_and_formats_into_the_product():
    x, weight = normal((M, 128)), normal((128, N), seed=1)
    q, p = ja.dynamic_mx_quant(ja.Tensor(x))
    w, s = ja.dynamic_mx_quant(ja.Tensor(weight), axis=0)
    y = ja.quant_matmul(q, w, s, pertoken_scale=p, output_dtype="float32")
    want = x.astype(F32) @ weight.astype(F32)
    assert np.linalg.norm(y.dense() - want) < 0.2 * np.linalg.norm(want)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (call(*INT8, "bf16", scale=powers(2, 1), pertoken_scale=powers(M, 2)), "int8 with block"),
        (FORMS["fp8 by fp4"] | {"scale": S, "scale_dtype": None}, "FP4 with float scales"),
        (call(INT4, words(np.int32, K // 8, N), "bfloat16"), "int4 to bfloat16"),
    ],
)
def test_calls_out_of_scope_are_not_refusals(arguments, message):
    with pytest.raises(NotImplementedError, match=message):
        ja.plan(ja.quant_matmul, **arguments)


def test_a_plan_mentions_the_calls_that_earlier_releases_refuse():
    def notes(n, x2=None, scale=F32, **others):
        x1, x2 = shaped(np.int8, 4, 64), x2 or shaped(np.int8, 64, n)
        return "".join(ja.plan(ja.quant_matmul, x1, x2, shaped(scale, n), **others).notes)

    tiled = ja.Tensor(shaped(np.int8, 1, 4, 16, 32), shape=(64, 8), format="NZ")
    assert "Earlier CANN" in notes(8, tiled, BF16, output_dtype="int32")
    assert not notes(8, tiled, F32, output_dtype="int32")
    assert not notes(8, None, BF16, output_dtype="int32")
    per_token = {"pertoken_scale": shaped(F32, 4), "output_dtype": "float16"}
    assert "N above 65535" in notes(65536, **per_token, soc="ascend910_93")
    assert not notes(65535, **per_token, soc="ascend910_93")
    assert not notes(65536, **per_token, soc="ascend950")


def refusal(**arguments):
    with pytest.raises(ja.AclnnError) as caught:
        ja.plan(ja.quant_matmul, **arguments)
    return str(caught.value)


def test_scales_for_every_token_of_a_batch_are_told_to_flatten():
    x1, x2 = np.ones((2, 3, 64), np.int8), np.ones((64, N), np.int8)
    tokens = F32([[1, 1, 1], [100, 100, 100]])
    arguments = call(x1, x2, "float16", scale=F32([1]), pertoken_scale=tokens)
    assert "Flatten both: `x1` to [6, 64] and `pertoken_scale` to [6]" in refusal(**arguments)
    assert "Flatten both" in refusal(**arguments | {"pertoken_scale": tokens.ravel()})
    assert "for each batch entry" in refusal(**arguments | {"x2": np.stack([x2, x2])})
    y = ja.quant_matmul(**arguments | {"x1": x1.reshape(6, 64), "pertoken_scale": tokens.ravel()})
    assert y.reshape(2, 3, N)[:, 0, 0].tolist() == [64, 6400]


def test_a_reshape_is_advised_only_where_it_moves_no_value():
    column = call(*FP8, "float16", scale=S[None], pertoken_scale=P[:, None])
    assert f"Reshape it to [{N}]" in refusal(**column)
    swapped = FORMS["fp8 by fp4"] | {"scale": exponents(N, 4, 2)}
    assert "Reshape" not in refusal(**swapped)


def test_following_the_advice_for_an_nz_weight_on_ascend310p():
    arguments = call(INT8[0], ja.format_cast(INT8[1], "NZ", soc="ascend310p"), "float16")
    assert "`format_cast(weight.mT, 'NZ').T`" in refusal(**arguments)
    view = ja.format_cast(INT8[1].mT, "NZ", soc="ascend310p").T
    want = oracle.quant_matmul(**call(*INT8, "float16"))
    assert_same(ja.quant_matmul(**arguments | {"x2": view}), want)


def test_running_sums_take_pairs_under_jit_and_shard_map():
    arguments = FORMS["int8 by int4, in groups"]
    rows = {name: arguments[name] for name in ("x1", "pertoken_scale")}
    pairs = arguments["scale"][..., None].view(np.uint32)
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,))

    @jax.shard_map(mesh=mesh, in_specs=(jax.P("rows"), jax.P()), out_specs=jax.P("rows"))
    def product(rows, pairs):
        return ja.quant_matmul(**arguments | rows | {"scale": pairs})

    assert_same(jax.jit(product)(rows, pairs), oracle.quant_matmul(**arguments))
