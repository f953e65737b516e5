"""The float operators have the gradients of their formulas, and keep their own values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from support import BF16, F32, assert_same, normal

import jax_ascend as ja

X, OTHER, GAMMA = normal((1, 2, 3, 8), F32), normal((1, 2, 3, 8), F32, 1), normal(8, F32, 2)
TABLE, MATRIX = OTHER[:, :1], normal((8, 8), F32, 3)
HEADS, AT = normal((2, 2, 64), F32, 4), np.int64([[1, 0], [0, 0], [1, 1]])
ALTERNATING = {
    "mrope_section": [11, 11, 10],
    "rotary_mode": "interleave",
    "cache_mode": "interleave",
}
CALLS = {
    "rms_norm": (ja.rms_norm, X, GAMMA),
    "add_rms_norm": (ja.add_rms_norm, X, OTHER, OTHER[0, 0]),
    "gemma_rms_norm": (ja.gemma_rms_norm, X, GAMMA),
    "swiglu": (ja.swiglu, X),
    "fast_gelu": (ja.fast_gelu, X),
    "interleave_rope": (ja.interleave_rope, X, TABLE, TABLE[..., ::-1]),
    "apply_rotary_pos_emb": (
        lambda *a: ja.apply_rotary_pos_emb(*a, "BNSD"),
        X,
        OTHER,
        TABLE,
        -TABLE,
    ),
    "mrope": (lambda *a: ja.mrope(AT[0], *a, 32), *HEADS[..., :32], HEADS[0, :, :16]),
    "sections": (lambda *a: ja.mrope(AT, *a, 64, **ALTERNATING), *HEADS, HEADS[1]),
    "transpose_batchmatmul": (
        lambda *a: ja.transpose_batchmatmul(*a, perm_x2=[0, 2, 1], batch_split_factor=2),
        *(X[0], OTHER[0]),
    ),
    "rotary_mul": (lambda *a: ja.rotary_mul(*a, "interleave-half"), X, TABLE, TABLE[..., ::-1]),
    "rotate": (lambda x, t, m: ja.rotary_mul(x, t, t, rotate=m, soc="A2"), X, TABLE, MATRIX),
}


@pytest.mark.parametrize("name", CALLS)
def test_against_finite_differences(name):
    function, *arguments = CALLS[name]
    check_grads(function, tuple(map(jnp.asarray, arguments)), 1, eps=1e-2, atol=1e-2, rtol=1e-2)


def test_values_stay_exact_and_gradients_take_their_inputs_types():
    x = X.astype(BF16)
    results, pull_back = jax.vjp(ja.rms_norm, x, GAMMA)
    assert_same(results, ja.rms_norm(x, GAMMA))
    assert [gradient.dtype for gradient in pull_back(results)] == [BF16, F32]


def test_a_fixed_input_adds_no_nan():
    gradient = jax.grad(lambda x: ja.addcdiv(x, np.float32(1), np.float32(0)))(np.float32(2))
    assert gradient == 1
