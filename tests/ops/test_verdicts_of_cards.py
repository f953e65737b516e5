"""Verdicts and results that reports from real cards bear on, and advice that must be right."""

import warnings

import numpy as np
import pytest
from support import BF16, F16, F32, assert_same, normal, shaped

import jax_ascend as ja
from jax_ascend.cli import main
from validation import oracle


def test_a_call_that_an_earlier_release_refused_is_noted_without_a_warning(capsys):
    x, gamma, both = shaped(BF16, 4, 64), shaped(BF16, 64), {"output_mask": [True, True]}
    with warnings.catch_warnings(action="error"):
        plan = ja.plan(ja.add_rms_norm_dynamic_quant, x, x, gamma, **both)
    assert ("May 2026" in repr(plan), plan.warning) == (True, None)
    for change in ({"soc": "A2"}, {"smooth_scale1": gamma}, {"output_mask": None}):
        assert not ja.plan(ja.add_rms_norm_dynamic_quant, x, x, gamma, **both | change).notes
    line = "check add_rms_norm_dynamic_quant bf16[4,64] bf16[4,64] bf16[64] --set output_mask=1,1"
    assert main(line.split()) == 0
    assert "note: Earlier CANN releases" in capsys.readouterr().out


def test_the_dividing_quantize_refuses_tiles():
    x, scales = ja.format_cast(normal((16, 32)), "NZ"), normal(32)
    assert ja.plan(ja.quantize, x, scales, None, "int8", div_mode=False).outputs.shape == (16, 32)
    with pytest.raises(ja.AclnnError, match="FRACTAL_NZ, which the dividing operator"):
        ja.plan(ja.quantize, x, scales, None, "int8")


@pytest.mark.parametrize(("width", "dtype"), [(32, F32), (64, F16)])
def test_the_early_chips_promote_only_what_they_compose(width, dtype):
    x, table = normal((1, 2, 3, width), F16), normal((1, 1, 3, width), F32, 1)
    y = ja.rotary_mul(x, table, -table, soc="ascend310p")
    assert y.dtype == dtype
    assert_same(y, oracle.rotary_mul(x, table, -table, soc="ascend310p"))


@pytest.mark.parametrize("mode", ["half", "interleave"])
def test_following_the_advice_on_tables_gives_the_same_rotation(mode):
    x, table = normal((2, 3, 4, 32)), normal((1, 3, 4, 32), seed=1)
    with pytest.raises(ja.AclnnError, match="Broadcast"):
        ja.plan(ja.rotary_mul, x, table, table, mode, soc="A2")
    shape = x.shape if mode == "half" else (1, 1, -1, 32)
    full = np.broadcast_to(table, x.shape).reshape(shape)
    y = ja.rotary_mul(x.reshape(shape), full, full, mode, soc="A2")
    assert_same(y.reshape(x.shape), oracle.rotary_mul(x, table, table, mode))


def test_following_the_advice_to_pad_keeps_an_asymmetric_scale():
    x = abs(normal((4, 12))) + BF16(1)
    with pytest.raises(ja.AclnnError, match="repeating the last column"):
        ja.plan(ja.dynamic_quant_asymmetric, x, dst_type="int4")
    padded = np.pad(x, [(0, 0), (0, 4)], "edge")
    _, *got = oracle.dynamic_quant_asymmetric(padded)
    assert_same(tuple(got), oracle.dynamic_quant_asymmetric(x)[1:])


def test_the_tiling_has_dst_type_max_and_pads_no_large_shape():
    def tiling(width):
        return ja.plan(ja.dynamic_quant, shaped(F16, 64, width), dst_type_max=15).tiling

    assert tiling(100).vendor_fields()["dstTypeMax"] == 15
    small, large = (tiling(width).core(0).vendor_fields() for width in (100, 40_001))
    assert (small["isPad"], large["isPad"], large["rightPadding"]) == (1, 0, 15)
