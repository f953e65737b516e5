import ml_dtypes
import numpy as np
import pytest
from support import (
    BF16,
    E1M2,
    E2M1,
    E4M3,
    E5M2,
    F16,
    F32,
    assert_matches_oracle,
    assert_same,
    every_value,
    normal,
    planted,
)

import jax_ascend as ja
from validation import oracle

RULES = [
    {"dst_type": E4M3},
    {"dst_type": E5M2},
    {"dst_type": E4M3, "scale_alg": 1},
    {"dst_type": E5M2, "scale_alg": 1, "max_low_bound": 0.3},
    {"dst_type": E2M1},
    {"dst_type": E2M1, "round_mode": "floor", "scale_alg": 2},
    {"dst_type": E2M1, "round_mode": "round", "scale_alg": 2, "dst_type_max": 7.0},
    {"dst_type": E2M1, "scale_alg": 2, "dst_type_max": 9.3},
    {"dst_type": E1M2, "round_mode": "floor"},
]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def label(options):
    return "-".join(map(str, options.values()))


def blocks_led_by(peaks, seed=0):
    """A block for each peak, filled with smaller values of every size."""
    rng, word = np.random.default_rng(seed), np.dtype(f"u{peaks.itemsize}")
    sign = 1 << 8 * word.itemsize - 1
    top = (peaks.view(word) % sign).astype(np.int64)[:, None]
    reach = np.where(np.arange(32) % 2, top, np.minimum(top, sign // 16))
    bits = top - (rng.random((len(peaks), 32)) * reach).astype(np.int64)
    x = (bits + sign * rng.integers(2, size=bits.shape)).astype(word).view(peaks.dtype)
    x[:, 0] = peaks
    return x


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("options", RULES, ids=label)
def test_every_half_float_as_a_block_maximum(options, dtype):
    x = blocks_led_by(every_value(dtype)[: 2**15]).reshape(-1, 256)
    assert_matches_oracle("dynamic_mx_quant", x, **options)


@pytest.mark.parametrize("options", RULES, ids=label)
def test_float32_maxima_next_to_every_threshold(options):
    significands = F32([1, 1.5, 1.5 + 2**-8, 1.5 + 2**-7, 1.75, 1.75 + 2**-8, 9.3 / 8, 2 - 2**-8])
    fractions = significands.view(np.int32) & 0x7FFFFF
    bits = (np.arange(256)[:, None, None] << 23) + fractions[:, None] + np.arange(-2, 3)
    x = blocks_led_by(np.abs(bits).astype(np.uint32).view(F32).ravel())
    assert_matches_oracle("dynamic_mx_quant", x, **options)
    if options.get("scale_alg") == 2:
        assert_matches_oracle("dynamic_mx_quant", x.T, axis=0, **options)


@pytest.mark.parametrize("shape", [(30, 128), (30, 130), (32, 64)])
def test_the_step_rule_cuts_float16_except_in_the_small_kernel(shape):
    x = np.full(shape, 1.5 + 2**-10, F16)
    _, scale = assert_matches_oracle("dynamic_mx_quant", x, axis=0, scale_alg=2)
    assert scale[0, 0, 0] == (126 if shape == (30, 128) else 125)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((151, 5120), BF16, {"dst_type": E4M3}),
        ((151, 5120), F16, {"dst_type": E2M1}),
        ((151, 4304), BF16, {"dst_type": E1M2, "round_mode": "round"}),
        ((301, 1001), F32, {"dst_type": E5M2, "scale_alg": 1}),
        ((1001, 512), BF16, {"dst_type": E2M1, "axis": 0}),
        ((3, 70, 5, 6), F16, {"dst_type": E4M3, "axis": 1, "block_size": 64}),
        ((50, 2500), BF16, {"dst_type": E2M1, "block_size": 1024}),
        ((40, 6), BF16, {"dst_type": E2M1, "block_size": 96}),
    ],
)
def test_shapes_with_special_values(shape, dtype, options):
    assert_matches_oracle("dynamic_mx_quant", planted(shape, dtype), **options)


@pytest.mark.parametrize("target", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("source", [E4M3, E5M2, E2M1, E1M2])
def test_every_code_dequantises_under_every_scale(source, target):
    x = np.tile(np.arange(256, dtype=np.uint8), (256, 1))
    x, pairs = (x, 8) if source in (E2M1, E1M2) else (x.view(getattr(ml_dtypes, source)), 4)
    scales = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None], (256, pairs, 2))
    assert_matches_oracle("anti_mx_quant", x, scales, src_type=source, dst_type=target)


@pytest.mark.parametrize("options", RULES, ids=label)
def test_blocks_of_signed_zeros_in_ordinary_rows(options):
    x = np.tile(normal((8, 256)), (512, 1))  # This shape is compiled already.
    x[:, 32:64], x[::2] = np.copysign(BF16(0), x[:, 32:64]), 0
    got = ja.dynamic_mx_quant(x, **options)
    assert_same(tuple(np.asarray(a)[:8] for a in got), oracle.dynamic_mx_quant(x[:8], **options))


def test_a_short_row_dequantises_under_the_largest_scales():
    x, scales = np.full((256, 7), 0x11, np.uint8), np.arange(256, dtype=np.uint8).repeat(2)
    assert_matches_oracle("anti_mx_quant", x, scales.reshape(256, 1, 2), src_type=E2M1)


def test_a_large_ragged_tensor_dequantises():
    y, scale = map(np.asarray, ja.dynamic_mx_quant(planted((151, 4304)), dst_type=E2M1))
    assert_matches_oracle("anti_mx_quant", y, scale.view(ml_dtypes.float8_e8m0fnu), src_type=None)


@pytest.mark.parametrize(("scale_alg", "mode"), [(0, "FLOOR"), (1, "RCEIL")])
def test_ordinary_data_agrees_with_torchao(scale_alg, mode):
    torch = pytest.importorskip("torch")
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    x = normal((64, 256))
    tensor = torch.from_numpy(x.astype(F32)).bfloat16()
    scale, y = mx.to_mx(tensor, torch.float8_e4m3fn, 32, getattr(mx.ScaleCalculationMode, mode))
    ours, our_scale = ja.dynamic_mx_quant(x, dst_type=E4M3, scale_alg=scale_alg)
    assert_same(ours.view(np.uint8), y.view(torch.uint8).numpy())
    assert_same(ja.formats.flatten_scales(our_scale), scale.view(torch.uint8).numpy())
