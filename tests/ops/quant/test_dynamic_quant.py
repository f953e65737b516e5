import dataclasses

import numpy as np
import pytest
from support import BF16, E4M3, E5M2, F16, F32, assert_matches_oracle, assert_same, normal, planted

import jax_ascend as ja
from jax_ascend.core.soc import resolve_soc

OPS = ["dynamic_quant", "dynamic_quant_asymmetric"]
LARGE = (151, 5120)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("soc", "dtype", "dst_type"),
    [
        ("ascend950", BF16, "int8"),
        ("ascend950", F16, "int4"),
        ("ascend950", BF16, E4M3),
        ("ascend950", F16, E5M2),
        ("ascend950", BF16, "hifloat8"),
        ("ascend910b", BF16, "int8"),
        ("ascend910_93", F16, "int4"),
        ("ascend310p", F16, "int8"),
    ],
)
def test_large_input_with_special_values(op, soc, dtype, dst_type):
    assert_matches_oracle(op, planted(LARGE, dtype), dst_type=dst_type, soc=soc)


def test_the_early_chips_work_in_float16_and_ignore_smoothing():
    x, smooth = planted((500, 4096), F16), normal(4096, F16)
    assert_matches_oracle("dynamic_quant_asymmetric", x, smooth_scales=smooth, soc="ascend310p")
    assert_matches_oracle("dynamic_quant", x, smooth_scales=smooth, soc="ascend910")


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("mode", ["pertoken", "pertensor", "perchannel"])
def test_modes_with_smoothing(op, mode):
    shape = (3, 101, 1000)
    smooth = normal(shape[-2 if mode == "perchannel" else -1], seed=1)
    for x in (normal(shape), planted(shape)):
        assert_matches_oracle(op, x, smooth_scales=smooth, quant_mode=mode)


@pytest.mark.parametrize(
    ("soc", "mode"), [("ascend950", "pertoken"), ("ascend950", "pertensor"), ("A2", "pertoken")]
)
def test_groups_pick_the_first_end_past_each_row(soc, mode):
    x, smooth = normal((4, 32, 256)), normal((5, 256), seed=1)
    for ends in ([10, 20, 64, 100, 128], [0, 0, 7, 7, 500], [50, 9, 60, -1, 90]):
        options = {"smooth_scales": smooth, "group_index": np.int32(ends), "quant_mode": mode}
        assert_matches_oracle("dynamic_quant", x, **options, soc=resolve_soc(soc).family)


@pytest.mark.parametrize(
    ("width", "smoothed", "groups"),
    [(w, False, None) for w in (15040, 15041, 16320, 16328)]
    + [(w, True, None) for w in (10287, 10289, 12800, 12808)]
    + [(15048, False, 2), (64, True, 2), (64, True, 0)],
)
def test_the_a2_scale_follows_the_kernel_that_the_shape_selects(width, smoothed, groups):
    smooth = normal((groups, width) if groups else width, seed=1) if smoothed else None
    ends = None if groups is None else np.int32([20, 40][:groups])
    options = {"smooth_scales": smooth, "group_index": ends, "soc": "ascend910b"}
    assert_matches_oracle("dynamic_quant", normal((40, width)), **options)


@pytest.mark.parametrize("limit", [15.0, 56.3, 5e-7, np.nan])
def test_dst_type_max_moves_the_top_of_hifloat8(limit):
    options = {"dst_type": "hifloat8", "dst_type_max": limit}
    assert_matches_oracle("dynamic_quant_asymmetric", normal((8, 96)), **options)


def shrinking_rows(seed=0):
    """Rows that shrink by a quarter of a binade at a time, to below bfloat16's subnormals."""
    sizes = np.exp2(np.arange(-136, -96, 0.25))[:, None]
    return (normal((len(sizes), 64), F32, seed) * sizes).astype(BF16)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("dynamic_quant_asymmetric", {"dst_type": E5M2}),
        ("dynamic_quant", {"soc": "ascend910b", "group_index": np.int32([999])}),
        ("dynamic_quant_asymmetric", {"soc": "ascend910b"}),
        ("dynamic_quant", {"quant_mode": "pertensor"}),
    ],
)
def test_smoothing_into_and_out_of_the_subnormals(op, options):
    tiny, ones = shrinking_rows(), normal(64, seed=1)
    ordinary, huge = (tiny.astype(F32) * F32(2**110)).astype(BF16), normal(64, seed=1, scale=2**30)
    for x, smooth in ((tiny, ones), (tiny[:32], huge), (ordinary, tiny[40]), (ordinary, tiny[90])):
        smooth = smooth[None] if "group_index" in options else smooth
        assert_matches_oracle(op, np.resize(x, tiny.shape), smooth_scales=smooth, **options)


def test_smoothing_subnormals_per_channel():
    x = np.ascontiguousarray(shrinking_rows().T)
    smooth = normal(64, seed=1, scale=64)
    assert_matches_oracle("dynamic_quant", x, smooth_scales=smooth, quant_mode="perchannel")


@pytest.mark.parametrize(
    ("soc", "codes"), [("ascend910b", [127, 1, 0]), ("ascend950", [127, 0, 0])]
)
def test_a_subnormal_scale_is_kept_and_only_ascend950_flushes_it_to_divide(soc, codes):
    x = shrinking_rows()
    x[0, :3], x[0, 3:] = (1e-36, 1e-38, 0), 0
    y, scale = map(np.asarray, assert_matches_oracle("dynamic_quant", x, soc=soc))
    assert y[0, :3].tolist() == codes
    assert scale[0] == F32(x[0, 0]) * (F32(1) / F32(127)) > 0


def test_ties_go_to_even_except_on_the_early_chips():
    x = np.zeros((1, 32), F16)
    x[0, :4] = 127, 0.5, 1.5, -2.5
    assert ja.dynamic_quant(x, soc="ascend910b")[0][0, :4].tolist() == [127, 0, 2, -2]
    assert ja.dynamic_quant(x, soc="ascend310p")[0][0, :4].tolist() == [127, 1, 2, -3]


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (2, 0, 8)])
def test_empty_input(shape):
    for mode in ("pertoken", "pertensor", "perchannel"):
        assert_matches_oracle("dynamic_quant_asymmetric", normal(shape), quant_mode=mode)


def test_results_do_not_depend_on_the_core_count():
    x, gamma = planted((240, 2048)), normal(2048, seed=1)

    def results(cores):
        soc = dataclasses.replace(resolve_soc("ascend950"), vector_cores=cores)
        fused = ja.add_rms_norm_dynamic_mx_quant(x, x[::-1], gamma, output_rstd=True, soc=soc)
        return *ja.dynamic_quant(x, soc=soc), *fused

    for cores in (1, 7):
        assert_same(results(cores), results(60))
