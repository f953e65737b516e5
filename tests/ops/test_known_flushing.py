"""Where a chip keeps a float32 subnormal and we count it as zero. docs/evidence.md lists these."""

import numpy as np
import pytest
from support import BF16, F32

import jax_ascend as ja
from validation import oracle

A2 = "ascend910b"
TINY = np.full((1, 32), 1e-38, BF16)
ONES = np.ones(32, BF16)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("op", "args", "options"),
    [
        ("exp", [F32([-88])], {"soc": A2}),
        ("addcdiv", [F32([0]), F32([1e-30]), F32([1e9])], {"soc": A2}),
        ("swiglu", [F32([[-88, 1]])], {"soc": A2}),
        ("swiglu", [F32([[1, 1e-38]])], {}),
        ("rotary_mul", [TINY[None], ONES[None, None], 0 * ONES[None, None]], {}),
        ("quantize", [F32([1e-38]), F32([3e38]), None, "int8", -1, False], {}),
        ("add_rms_norm_dynamic_quant", [TINY, 0 * TINY, ONES], {}),
    ],
)
def test_a_subnormal_counts_as_zero(op, args, options):
    def first_value(module):
        results = getattr(module, op)(*args, **options)
        return np.asarray(results[0] if isinstance(results, tuple) else results).flat[0]

    assert first_value(oracle) != 0
    assert first_value(ja) == 0


def test_dequantize_counts_a_subnormal_as_zero():
    quantised = ja.nn.quantize(TINY, "int8", soc=A2)
    assert np.asarray(quantised.scale).item() != 0
    assert not np.asarray(quantised.dequantize()).astype(F32).any()
