import numpy as np
import pytest
from ops.checked_calls import check, quick_first, special
from support import BF16, E4M3, E5M2, F16, F32

A2, I32 = "ascend910b", np.int32
HIFLOAT8 = {"dst_type": "hifloat8", "round_mode": "round"}


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    quick_first(
        ((200, 1090), BF16, {"min_scale": 3, "soc": A2}),
        ((2, 130, 1090), F32, {"dst_type": E4M3, "row_block_size": 128, "min_scale": 3}),
        ((200, 1024), F16, {"soc": A2}),
        ((600, 1025), F16, {"row_block_size": 512, "col_block_size": 192}),
        ((200, 1024), BF16, {"dst_type": E5M2, "col_block_size": 64}),
        ((200, 1088), BF16, HIFLOAT8 | {"dst_type_max": 15, "col_block_size": 256}),
        quick=2,
    ),
)
def test_blocks_on_special_values(shape, dtype, options):
    check("dynamic_block_quant", x=special(shape, dtype), **options)
