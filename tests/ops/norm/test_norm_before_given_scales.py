import numpy as np
import pytest
from ops.checked_calls import check, quick_first, special
from support import BF16, E4M3, F16, F32, normal, shaped

import jax_ascend as ja

A2, I32 = "ascend910b", np.int32


@pytest.mark.parametrize(
    ("dtype", "scales", "zero_points", "options"),
    quick_first(
        (F16, F32, I32, {"soc": A2}),
        (BF16, BF16, BF16, {"soc": A2, "div_mode": False}),
        (F16, F32, I32, {"soc": "ascend310p"}),
        (F32, F32, F32, {"dst_type": "hifloat8"}),
        (F16, F16, F16, {"dst_type": E4M3}),
    ),
)
def test_the_norm_before_given_scales_on_special_values(dtype, scales, zero_points, options):
    shape = 2, 545
    factors = (np.abs(normal(shape, F32, 5)) + 1) * (1 / 40 if "div_mode" not in options else 20)
    check(
        "add_rms_norm_quant",
        x1=special((200, 1090), dtype).reshape(200, *shape),
        x2=normal((200, *shape), dtype, 1),
        gamma=normal(shape, dtype, 2),
        beta=normal(shape, dtype, 3),
        scales1=factors.astype(scales),
        zero_points1=normal(shape, F32, 4, scale=9).astype(zero_points),
        **options,
    )


X, ROW = shaped(BF16, 4, 64), shaped(BF16, 64)
NORM = {"x1": X, "x2": X, "gamma": ROW, "zero_points1": None}


@pytest.mark.parametrize(
    "call", [{"scales1": shaped(BF16, 1), "beta": ROW, "soc": A2}, {"scales1": shaped(BF16, 1, 64)}]
)
def test_scales_that_are_out_of_scope(call):
    with pytest.raises(NotImplementedError, match="add_rms_norm_quant: `scales1`"):
        ja.plan(ja.add_rms_norm_quant, **NORM, **call)
