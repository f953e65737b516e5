import numpy as np
import pytest
from ops.matmul.product_data import words
from support import BF16, E4M3, F16, F32, assert_same, normal, shaped

import jax_ascend as ja
from validation import oracle

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

K, N = 72, 256
EVERY_BYTE = np.tile(np.arange(N, dtype=np.uint8), (K, 1))


def integers(dtype, weight, *shape, **others):
    tables = {"antiquant_scale": normal(shape, dtype), "antiquant_offset": normal(shape, dtype, 1)}
    return dtype, {"weight": weight, **tables, **others}


def floats(dtype, weight, **others):
    return dtype, {"weight": weight, "antiquant_scale": normal(N, dtype), **others}


EXPANSIONS = {
    "float16": integers(F16, words(np.int8, K, N), 1, soc="ascend310p"),
    "rounded once": integers(BF16, words(np.int8, K, N), N, soc="ascend910b"),
    "rounded twice": integers(BF16, words(np.int8, K, N), N),
    "a short last group": integers(F16, words(np.int32, K // 8, N), 3, N, antiquant_group_size=32),
    "e4m3": floats(BF16, EVERY_BYTE.view(E4M3)),
    "hifloat8": floats(F16, EVERY_BYTE, weight_dtype="hifloat8"),
    # From code 2 on, every product is a normal number or overflows.
    "fp4": floats(
        BF16,
        np.tile(words(np.int32, 1, N // 8), (K, 1)).view(F32),
        antiquant_scale=EVERY_BYTE[:3].clip(2),
        antiquant_group_size=32,
    ),
}


@pytest.mark.parametrize("name", EXPANSIONS)
def test_the_expanded_weight_has_the_oracles_bits(name):
    """The identity matrix picks each weight out, so no sum can hide a rounding."""
    dtype, arguments = EXPANSIONS[name]
    x = np.eye(K, dtype=dtype)
    want = oracle.weight_quant_batchmatmul(x, **arguments)
    assert_same(ja.weight_quant_batchmatmul(x, **arguments), want)


def test_a_subnormal_bfloat16_weight_is_a_known_difference():
    """A chip keeps it."""
    dtype, arguments = EXPANSIONS["rounded twice"]
    arguments = arguments | {"antiquant_scale": np.full(N, 1e-39, dtype)}
    x = np.eye(K, dtype=dtype)
    assert oracle.weight_quant_batchmatmul(x, **arguments).astype(F32).any()
    assert not np.asarray(ja.weight_quant_batchmatmul(x, **arguments), F32).any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quant_scale": shaped(np.int64, 8), "soc": "ascend910b"}, "an int8 result"),
        ({"antiquant_scale": shaped(np.int64, 8), "soc": "ascend910b"}, "a 64-bit"),
        ({"x": shaped(F16, 2, 4, 64), "bias": shaped(F16, 2, 1, 8)}, "a batched `bias`"),
        ({"weight": shaped(np.int8, 2, 64, 8)}, "higher rank"),
    ],
)
def test_calls_out_of_scope_are_not_refusals(changes, message):
    tensors = {"x": shaped(F16, 4, 64), "weight": shaped(np.int8, 64, 8)}
    arguments = tensors | {"antiquant_scale": shaped(F16, 8), "soc": "ascend310p"} | changes
    with pytest.raises(NotImplementedError, match=message):
        ja.plan(ja.weight_quant_batchmatmul, **arguments)


@pytest.mark.parametrize("size", [0, 64])
def test_a_weight_that_is_packed_in_nz_stays_there(size):
    """A2 takes it packed along K for one scale in each column, and along N for groups."""
    values = words(np.int32, 128, 64) % 16
    x, scale = np.eye(128, dtype=F16), normal((2 if size else 1, 64), F16)
    with ja.use_soc("ascend910b"):
        packed = ja.convert_weight_to_int4pack(ja.format_cast(values if size else values.T, "NZ"))
        weight = packed if size else packed.mT
        y = ja.weight_quant_batchmatmul(x, weight, scale, antiquant_group_size=size)
    assert packed.format == "FRACTAL_NZ"
    plain = oracle.convert_weight_to_int4pack(values)
    want = oracle.weight_quant_batchmatmul(x, plain, scale, antiquant_group_size=size)
    assert_same(y.dense(), want)
