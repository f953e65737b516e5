"""The oracle's gates and rotations, on worked examples.

At A = 32 the sigmoid is 1 in float32, so the plain gate gives exactly 32 * B.
"""

import numpy as np
import pytest
from worked_examples import A2, BF16, NAN, assert_same

from validation import oracle

pytestmark = pytest.mark.filterwarnings("error")


def test_only_ascend950_loses_a_subnormal_sigmoid():
    x = np.float32([-88, 1])
    assert oracle.swiglu(x, soc=A2)[0] == pytest.approx(-88 * np.exp(-88.0), rel=1e-6, abs=0)
    assert_same(oracle.swiglu(x), [-0.0])


@pytest.mark.parametrize(
    ("soc", "width", "want", "dtype"),
    [("ascend310p", 62, 1 + 2**-12, "f4"), ("ascend310p", 64, 1, "f2"), (A2, 62, 1, "f2")],
)
def test_float32_tables_promote_only_in_the_composed_rotation(soc, width, want, dtype):
    x = np.ones((1, 1, 1, width), np.float16)
    cosine = np.full(x.shape, 1 + 2**-12, np.float32)
    y = oracle.rotary_mul(x, cosine, np.zeros_like(cosine), soc=soc)
    assert_same(y, np.full(x.shape, want), dtype)


def test_an_empty_rotation_ignores_its_tables():
    table = np.ones((3, 3), np.float16)
    assert oracle.rotary_mul(np.ones((0, 1, 4), np.float16), table, table).shape == (0, 1, 4)


def test_clipped_swiglu_clamps_pairs_and_zeroes_rows_past_the_groups():
    x = np.float32([[9, 9, -9, -9, NAN, 0], [NAN] * 6])
    y = oracle.clipped_swiglu(x, group_index=np.int64([-3, 1]), alpha=0, limit=4)
    assert_same(y, [[2 * 5, -4.5 * -3, NAN], [0] * 3])


def test_clipped_swiglu_interleaves_the_flattened_tail():
    x = np.float32([[2, 4], [6, 0]])
    assert_same(oracle.clipped_swiglu(x, dim=0, alpha=0), [[1 * 5, 3 * 1]])
    assert_same(oracle.clipped_swiglu(x, dim=0, alpha=0, interleaved=False), [[1 * 7, 2 * 1]])


def test_each_group_is_dequantised_with_its_own_scales():
    y, scale = oracle.dequant_swiglu_quant(
        np.int32([[126, -11, 31, 31]] * 3),
        weight_scale=np.float32([[0.5] * 4, [0.5, 1, 1, 1]]),
        activation_scale=np.float32([2, 4, NAN]),
        bias=np.ones((2, 4), np.int32),
        group_index=np.int64([1, 1]),
        quant_mode=1,
    )
    assert_same(y, [[127, -10], [127, -20], [0, 0]], np.int8)
    assert_same(scale, [32, 256, 0])


def test_a_static_offset_does_not_reach_rows_past_the_groups():
    static = {"quant_scale": np.float32([16]), "quant_offset": np.float32([1])}
    x = np.array([[3, 5, 32, 32]] * 2, BF16)
    y, scale = oracle.dequant_swiglu_quant(x, group_index=np.int64([1]), soc=A2, **static)
    assert (y.tolist(), scale.tolist()) == ([[7, 11], [0, 0]], [0, 0])


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({"soc": A2}, 96),
        ({"soc": A2, "group_index": np.int64([1])}, 12),
        ({"group_index": np.int64([1])}, 96),
        ({"round_mode": 0}, 12),
    ],
)
def test_where_the_swiglu_mode_is_honoured(options, want):
    clipped = {"swiglu_mode": 1, "glu_alpha": 0, "quant_scale": np.float32([1])}
    y, _ = oracle.dequant_swiglu_quant(np.array([[3, 32]], BF16), **clipped, **options)
    assert y.tolist() == [[want]]


def test_swiglu_mx_quant_gates_the_second_half_by_default():
    x = np.array([[6, -1, 32, 32], [NAN] * 4], BF16)
    y, mxscale = oracle.swiglu_mx_quant(x, group_index=np.int64([1]))
    assert (y.tolist(), mxscale.tolist()) == ([[0xA7], [0]], [[[127 + 5, 0]], [[0, 0]]])
