"""Each explanation against its planted fault, and against corruption that has none."""

import numpy as np
import pytest
from comparison.planting import (
    BF16,
    E4M3,
    E5M2,
    GAMMA,
    X2,
    X,
    causes,
    corrupted,
    normal,
    nudged,
    sequential_rstd,
    swap_nibbles,
)

import jax_ascend as ja
from jax_ascend.comparison import compare
from validation import oracle

FP8 = {"dst_type": "float8_e4m3fn"}
SUM = X.astype(np.float32) + X2.astype(np.float32)
STEP = np.float32([2**-7])  # Small enough for X to overflow int8, and with many ties.
SCALED = X.astype(np.float32) * 128


def unsaturated_mx(values, mxscale):
    scales = np.repeat(2.0 ** (mxscale.reshape(len(values), -1) - 127.0), 32, axis=1)
    return (values / scales[:, : values.shape[1]]).astype(np.float32).astype(E4M3)


@pytest.mark.parametrize(
    ("op", "options"), [("dynamic_mx_quant", {}), ("dynamic_quant", {"dst_type": "int4"})]
)
def test_swapped_nibbles(op, options):
    y, scale = getattr(oracle, op)(X, **options)
    report = compare(op, X, actual=[swap_nibbles(y), scale], **options)
    assert causes(report) == [{"nibbles=swapped"}]
    assert not report.passed


def test_int4_packed_from_the_high_end():
    y, _ = oracle.dynamic_quant(X, dst_type="int4")
    backwards = oracle.unpack(y, "int4").reshape(40, -1, 8)[..., ::-1].reshape(40, -1)
    report = compare("dynamic_quant", X, actual=oracle.pack(backwards, "int4"), dst_type="int4")
    assert causes(report) == [{"nibbles=reversed"}]


@pytest.mark.parametrize(
    ("name", "value", "options"),
    [
        ("round_mode", "round", {}),
        ("round_mode", "floor", {}),
        ("scale_alg", 2, {}),
        ("scale_alg", 1, FP8),
    ],
)
def test_another_mx_argument(name, value, options):
    dump = oracle.dynamic_mx_quant(X, **options, **{name: value})
    assert causes(compare("dynamic_mx_quant", X, actual=dump, **options)) == [{f"{name}={value}"}]


@pytest.mark.parametrize(
    ("mode", "rounding"),
    [
        ("round", lambda q: np.sign(q) * np.floor(np.abs(q) + 0.5)),
        ("floor", np.floor),
        ("ceil", np.ceil),
        ("trunc", np.trunc),
    ],
)
def test_rounding_of_an_operator_that_has_no_round_mode(mode, rounding):
    dump = np.clip(rounding(SCALED), -128, 127).astype(np.int8)
    report = compare("quantize", X, STEP, None, "int8", actual=dump)
    assert causes(report) == [{f"round_mode={mode}"}]
    assert report.passed
    assert not report.identical


def test_fp8_rounded_down():
    _, scale = oracle.dynamic_quant(X, **FP8)
    dump = oracle.encode(X.astype(np.float32) / scale[:, None], "float8_e4m3fn", "floor")
    report = compare("dynamic_quant", X, actual=[dump, scale], **FP8)
    assert causes(report) == [{"round_mode=floor"}]


@pytest.mark.parametrize("mode", ["pertensor", "perchannel"])
def test_truncation_behind_smoothing_and_an_offset(mode):
    smooth = GAMMA[:40] if mode == "perchannel" else GAMMA
    options = {"smooth_scales": smooth, "quant_mode": mode}
    _, scale, offset = oracle.dynamic_quant_asymmetric(X, **options)
    down = (lambda v: v[None]) if mode == "perchannel" else (lambda v: v[:, None])
    values = X.astype(np.float32) * (smooth[:, None] if mode == "perchannel" else smooth)
    y = np.clip(values / down(scale) + down(offset), -128, 127).astype(np.int8)
    report = compare("dynamic_quant_asymmetric", X, actual=[y, scale, offset], **options)
    assert causes(report) == [{"round_mode=trunc"}]


def test_every_chip_that_gives_the_dump_is_named():
    x = X.astype(np.float16)
    dump = oracle.dynamic_quant(x, soc="ascend310p")
    report = compare(ja.dynamic_quant, ja.Tensor(x, soc="ascend950"), actual=dump)
    assert causes(report) == [{"soc=ascend310p"}, {"soc=ascend910"}]
    assert "possible cause 2: the arithmetic of ascend910." in str(report)


def test_another_chip_behind_a_float_sum():
    x = SUM.astype(BF16)
    dump = oracle.add_rms_norm(X, X2, GAMMA, soc="ascend910b", rstd=sequential_rstd(x))
    report = compare("add_rms_norm", X, X2, GAMMA, actual=dump)
    roundings = {"round_sum=bfloat16", "round_before_gamma=bfloat16"}  # Which that chip makes.
    assert causes(report) == [{"soc=ascend910b", "sum_order"}, {*roundings, "sum_order"}]


def test_ignored_tensor():
    report = compare("dynamic_quant", X, smooth_scales=GAMMA, actual=oracle.dynamic_quant(X))
    assert {"smooth_scales=None"} in causes(report)


def test_multiplying_for_dividing():
    step = np.array([8], BF16)
    dump = oracle.quantize(X, step, None, "int8", div_mode=False)
    report = compare("quantize", X, step, None, "int8", actual=dump)
    assert causes(report) == [{"div_mode=False"}]


def test_another_epsilon():
    small = X / BF16(64)
    report = compare("rms_norm", small, GAMMA, actual=oracle.rms_norm(small, GAMMA, 1e-5))
    assert [faults - {"sum_order"} for faults in causes(report)] == [{"epsilon=1e-05"}]


def test_another_rotary_mode():
    x, cos, sin = (normal((1, 2, 2, 32), seed=seed) for seed in range(3))
    report = compare("rotary_mul", x, cos, sin, actual=oracle.rotary_mul(x, cos, sin, "interleave"))
    assert causes(report) == [{"rotary_mode=interleave"}]


def test_flat_scales_without_the_spare_slot():
    y, paired = oracle.dynamic_mx_quant(X)
    report = compare("dynamic_mx_quant", X, actual=[y, paired.reshape(40, 6)[:, :5]])
    assert causes(report) == [{"flat_scales"}]
    assert (report.passed, report.identical, report.results["mxscale"].differing) == (0, 0, 0)


@pytest.mark.parametrize("shape", [(2, 160), (320,), (1, 160, 2)])
def test_flat_scales_along_another_axis(shape):
    y, paired = oracle.dynamic_mx_quant(X, axis=0)
    flat = np.stack([paired[0, :, 0], paired[0, :, 1]]).reshape(shape)
    report = compare("dynamic_mx_quant", X, axis=0, actual=[y, flat])
    assert causes(report) == [{"flat_scales"}]


def test_spare_scale_slot():
    y, scales = oracle.dynamic_mx_quant(X)
    scales[:, -1, 1] = 127
    assert causes(compare("dynamic_mx_quant", X, actual=[y, scales])) == [{"spare_scales"}]


@pytest.mark.parametrize("form", ["tiles", "flat", "unpadded"])
def test_nz_for_nd(form):
    y, scale = oracle.dynamic_quant(X)
    tiles = oracle.format_cast(y, "FRACTAL_NZ")
    inside = oracle.format_cast(np.ones_like(y), "FRACTAL_NZ") == 1
    dump = {"tiles": tiles, "flat": tiles.ravel(), "unpadded": tiles[inside].reshape(y.shape)}
    report = compare("dynamic_quant", X, actual=[dump[form], scale])
    assert causes(report) == [{"layout=nz"}]
    assert not report.passed


def test_nz_with_32_byte_rows_of_int4():
    y, _ = oracle.dynamic_quant(X, dst_type="int4")
    tiles = oracle.format_cast(y.view(np.uint8), "FRACTAL_NZ")
    assert causes(compare("dynamic_quant", X, actual=tiles, dst_type="int4")) == [{"layout=nz8"}]


def test_nd_for_nz():
    x = X[:32]
    assert causes(compare("format_cast", x, "NZ", actual=x.ravel())) == [{"layout=nd"}]


def test_transposed():
    y, _ = oracle.dynamic_quant(X)
    assert causes(compare("dynamic_quant", X, actual=y.T)) == [{"layout=transposed"}]


def test_fp8_overflow_to_nan():
    _, scales = oracle.dynamic_mx_quant(X, **FP8)
    report = compare("dynamic_mx_quant", X, actual=[unsaturated_mx(X, scales), scales], **FP8)
    assert causes(report) == [{"no_saturation"}]
    assert not report.passed


@pytest.mark.parametrize(
    ("dtype", "cast"),
    [
        ("int8", lambda q: np.rint(q).astype(np.int64).astype(np.int8)),
        ("float8_e5m2", lambda q: q.astype(E5M2)),
        ("hifloat8", lambda q: oracle.encode(q, "hifloat8") + (abs(q) >= 40960)),
    ],
)
def test_static_overflow(dtype, cast):
    step = np.float32([2**-15])
    dump = cast(X.astype(np.float32) * 2**15)
    assert causes(compare("quantize", X, step, None, dtype, actual=dump)) == [{"no_saturation"}]


def test_zero_row_that_becomes_nan():
    x = X.copy()
    x[3] = 0
    y, scale = oracle.dynamic_quant(x, **FP8)
    y[3] = np.nan
    assert causes(compare("dynamic_quant", x, actual=[y, scale], **FP8)) == [{"no_saturation"}]


def test_dequantisation_that_overflows_to_infinity():
    x, scales = (SCALED[:2, :64] / 2).astype(E4M3), np.full((2, 1, 2), 137, np.uint8)
    with np.errstate(over="ignore"):
        dump = (x.astype(np.float32) * 1024).astype(np.float16)
    report = compare("anti_mx_quant", x, scales, dst_type="float16", actual=dump)
    assert causes(report) == [{"no_saturation"}]


def test_rounding_down_in_special_blocks():
    x = X.copy()
    x[0, :2], x[1, 0], x[2] = (2.0**100, -(2.0**-40)), np.nan, -(2.0**-130)
    dump = oracle.dynamic_mx_quant(x, round_mode="floor")
    assert causes(compare("dynamic_mx_quant", x, actual=dump)) == [{"round_mode=floor"}]


def test_two_faults_at_once():
    y, scales = oracle.dynamic_mx_quant(X, round_mode="floor")
    report = compare("dynamic_mx_quant", X, actual=[swap_nibbles(y), scales])
    assert causes(report) == [{"round_mode=floor", "nibbles=swapped"}]
    both = oracle.dynamic_mx_quant(X, round_mode="floor", scale_alg=2)
    report = compare("dynamic_mx_quant", X, actual=both)
    assert causes(report) == [{"round_mode=floor", "scale_alg=2"}]


def test_an_explanation_must_fit_every_element_of_every_result():
    y, scales = oracle.dynamic_mx_quant(X)
    swapped = swap_nibbles(y)
    for dump in ([nudged(swapped, (39, 79)), scales], [swapped, nudged(scales, (7, 0, 0))]):
        report = compare("dynamic_mx_quant", X, actual=dump)
        assert not report.explanations
        assert "cause: unknown" in str(report)


@pytest.mark.parametrize(
    ("op", "args", "options"),
    [
        ("rms_norm", (X, GAMMA), {}),
        ("add_rms_norm", (X, X2, GAMMA), {}),
        ("add_rms_norm_dynamic_quant", (X, X2, GAMMA), {}),
        ("add_rms_norm_dynamic_mx_quant", (X, X2, GAMMA), {**FP8, "output_rstd": True}),
    ],
)
def test_sum_order_explains_its_own_effects_and_no_more(op, args, options):
    rstd = sequential_rstd(X if op == "rms_norm" else SUM)
    y, *others = getattr(oracle, op)(*args, **options, rstd=rstd)
    report = compare(op, *args, actual=[y, *others], **options)
    assert causes(report) == [{"sum_order"}]
    assert report.passed
    assert not compare(op, *args, actual=[nudged(y, (38, 5)), *others], **options).explanations


def test_overflow_behind_a_float_sum():
    options, rstd = {**FP8, "output_rstd": True}, sequential_rstd(SUM)
    op, args = "add_rms_norm_dynamic_mx_quant", (X, X2, GAMMA)
    _, x, scales, _ = getattr(oracle, op)(*args, **options, rstd=rstd)
    y = unsaturated_mx((SUM * rstd * GAMMA.astype(np.float32)).astype(BF16), scales)
    report = compare(op, *args, actual=[y, x, scales, rstd], **options)
    assert causes(report) == [{"no_saturation", "sum_order"}]


def test_sum_order_in_a_matmul():
    x1, x2, ones = normal((8, 256), E4M3), normal((256, 8), E4M3, 1), np.ones(8, np.float32)
    x1[:, ::3] *= E4M3(64)
    products = x1.astype(np.float32)[:, :, None] * x2.astype(np.float32)
    dump = np.cumsum(products[:, ::-1], axis=1, dtype=np.float32)[:, -1]
    options = {"pertoken_scale": ones, "output_dtype": "float32"}
    assert causes(compare("quant_matmul", x1, x2, ones, actual=dump, **options)) == [{"sum_order"}]
    further = compare("quant_matmul", x1, x2, ones, actual=dump + 0.1, **options)
    assert "sum_order" not in set().union(*causes(further))


def test_last_bits_of_exp():
    x = X.astype(np.float32)
    close = np.exp(x.astype(np.float64)).astype(np.float32)
    assert causes(compare("exp", x, actual=nudged(close, 0))) == [{"exp_last_bits"}]
    assert not compare("exp", x, actual=nudged(close, 0, 9)).explanations
    assert {"exp_last_bits"} not in causes(compare("exp", X, actual=nudged(oracle.exp(X), 0)))


@pytest.mark.parametrize(
    ("op", "args", "options"),
    [
        ("dynamic_quant", (X,), {}),
        ("dynamic_quant", (X,), {"dst_type": "int4"}),
        ("dynamic_mx_quant", (X,), {}),
        ("dynamic_mx_quant", (X,), FP8),
        ("quantize", (X, STEP, None, "int8"), {}),
        ("rms_norm", (X, GAMMA), {}),
        ("add_rms_norm_dynamic_quant", (X, X2, GAMMA), {}),
    ],
)
def test_random_corruption_gets_no_cause_and_no_location(op, args, options):
    results = getattr(oracle, op)(*args, **options)
    y, *others = results if isinstance(results, tuple) else [results]
    rng = np.random.default_rng(5)
    for count, low_bit_only in [(1, False), (3, True), (10, False), (200, True), (y.size, False)]:
        dump = [corrupted(y, rng, count, low_bit_only), *others]
        report = compare(op, *args, actual=dump, **options)
        assert report.results[next(iter(report.results))].differing
        assert not report.explanations
        assert not any(result.locations for result in report.results.values())
