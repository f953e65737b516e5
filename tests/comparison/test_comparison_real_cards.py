"""Values from real cards, as published at github.com/spike677/vllm_ascend_op_fi."""

import zlib

import numpy as np
import pytest
from comparison.planting import BF16, causes

import jax_ascend as ja


def rows_with_maxima(*maxima):
    return (np.linspace(-0.9, 1, 128) * np.array(maxima)[:, None]).astype(BF16)


@pytest.mark.parametrize("soc", ["ascend910b", "ascend910_93"])
def test_the_scales_of_cann_9_1(soc):
    _, scales = ja.dynamic_quant(rows_with_maxima(0.90625, 0.83984375), soc=soc)
    assert f"{zlib.crc32(np.asarray(scales).tobytes()):08x}" == "adde8100"


def test_the_scale_of_cann_8_5_1_is_named_and_reproduced():
    x, dump = rows_with_maxima(17.625), np.float32([0.13877953588962555])
    report = ja.compare("dynamic_quant", x, soc="Ascend910B4", actual={"scale": dump})
    assert report.results["scale"].max_distance == 1
    assert causes(report) == [{"cann=8.5.1"}]
    assert "`1 / (127 / max)`, as by CANN 8.5.1" in str(report)


def test_that_release_differs_for_31_percent_of_maxima():
    maxima = np.arange(0x3F80, 0x4000, dtype=np.uint16).view(BF16).astype(np.float32)
    x, earlier = rows_with_maxima(*maxima), 1 / (np.float32(127) / maxima)
    y, _ = ja.dynamic_quant(x, soc="Ascend910B4")
    report = ja.compare("dynamic_quant", x, soc="Ascend910B4", actual=[y, earlier])
    assert round(100 * report.results["scale"].differing / len(x)) == 31
    assert causes(report) == [{"cann=8.5.1"}]
