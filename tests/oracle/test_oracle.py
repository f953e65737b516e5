"""The oracle against independent libraries, exact arithmetic and examples small enough to read."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from worked_examples import BF16, assert_same

from validation import oracle

pytestmark = pytest.mark.filterwarnings("error")

SIGNED_FLOATS = ["float4_e2m1fn", "float4_e1m2", "float8_e4m3fn", "float8_e5m2", "hifloat8"]


def peer_dtype(name):
    if hasattr(ml_dtypes, name):
        return getattr(ml_dtypes, name)
    return getattr(pytest.importorskip("en_dtypes"), name)


def all_codes(name):
    return np.arange(16 if name.startswith(("float4", "int4")) else 256, dtype=np.uint8)


def test_oracle_imports_neither_jax_nor_the_package():
    script = (
        "import sys, validation.oracle, validation.harness.cases;"
        "assert not {'jax', 'jax_ascend'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("name", [*SIGNED_FLOATS, "float8_e8m0fnu", "int4"])
def test_every_code_decodes_as_in_a_peer(name):
    codes = all_codes(name)
    assert_same(oracle.decode(codes, name), codes.view(peer_dtype(name)).astype(np.float32))


@pytest.mark.parametrize("name", SIGNED_FLOATS)
def test_encoding_agrees_with_a_peer_on_every_tie_and_its_neighbours(name):
    table = oracle.decode(all_codes(name), name)
    largest = table[np.isfinite(table)].max()
    every_bfloat16 = (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32)
    exact = every_bfloat16[np.isfinite(every_bfloat16)]
    up = np.float32(np.inf)
    values = np.concatenate([exact, np.nextafter(exact, up), np.nextafter(exact, -up)])
    want = np.clip(values, -largest, largest).astype(peer_dtype(name)).view(np.uint8)
    assert_same(oracle.encode(values, name), want, np.uint8)


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("float4_e2m1fn", [0, 0x7, 0xF, 0x8]),
        ("float8_e4m3fn", [0, 0x7E, 0xFE, 0x80]),
        ("float8_e5m2", [0, 0x7B, 0xFB, 0x80]),
        ("hifloat8", [0, 0x6E, 0xEE, 0]),
        ("int4", [0, 7, 8, 0]),
    ],
)
def test_encoding_saturates_and_sends_nan_to_zero(name, codes):
    assert oracle.encode([-np.nan, np.inf, -np.inf, -0.0], name).tolist() == codes


@pytest.mark.parametrize(
    ("round_mode", "want"),
    [
        ("rint", [0.0, -0.0, 2.0, -2.0, 4.0, -0.0, 6.0, -6.0]),
        ("round", [0.5, -0.5, 3.0, -3.0, 6.0, -0.0, 6.0, -6.0]),
        ("floor", [0.0, -0.5, 2.0, -3.0, 4.0, -0.5, 6.0, -6.0]),
    ],
)
def test_round_modes(round_mode, want):
    codes = oracle.encode([0.25, -0.25, 2.5, -2.5, 5, -1e-30, 7, -7], "float4_e2m1fn", round_mode)
    assert_same(oracle.decode(codes, "float4_e2m1fn"), want)


@pytest.mark.parametrize(
    ("name", "words", "dtype"),
    [("int4", [0x87654321 - 2**32], np.int32), ("float4_e1m2", [0x21, 0x43, 0x65, 0x87], np.uint8)],
)
def test_the_first_element_is_packed_lowest(name, words, dtype):
    codes = np.arange(1, 9, dtype=np.uint8)
    assert_same(oracle.pack(codes, name), words, dtype)
    assert_same(oracle.unpack(np.array(words, dtype), name), codes, np.uint8)


def test_addcdiv_rounds_the_multiply_and_add_once():
    # The exact result is just under a float32 tie, too close for float64 to tell.
    x, numerator = np.float32([2**24 + 2]), np.float32([1 + 2**-23])
    assert_same(oracle.addcdiv(x, numerator, np.float32([1]), 1 - 2**-23), [2**24 + 2])


def test_integer_addcdiv_truncates_and_survives_a_zero_divisor():
    x, numerator, denominator = np.int64([[0, 0, 0, 5], [7, -7, 2**62 + 1, 1], [-2, 2, 1, 0]])
    assert oracle.addcdiv(x, numerator, denominator, 1.9).tolist() == [-3, -3, 2**62 + 1, 5]


def test_float64_reaches_a_bfloat16_out_in_one_rounding():
    x, one = np.float64([1 + 2**-8 + 2**-40]), np.ones(1)
    assert_same(oracle.addcdiv(x, one, one, 0, out=np.zeros(1, BF16)), [1 + 2**-7], BF16)


def test_zero_dimensional_inputs_give_arrays():
    x = np.ones((), np.float16)
    results = [
        oracle.exp(x),
        oracle.addcdiv(x, x, x),
        oracle.roll(x, 3),
        oracle.format_cast(x, "NC1HWC0"),
        oracle.quantize(x, np.ones(1, np.float16), None, "hifloat8"),
        oracle.quantize(x, np.ones(1, np.float16), None, "int8"),
    ]
    assert all(isinstance(result, np.ndarray) and result.shape == () for result in results)


def test_rows_past_the_last_group_take_the_last_smoothing_row():
    _, scale = oracle.dynamic_quant(
        np.full((4, 2), 127, np.float16),
        smooth_scales=np.float16([[1, 1], [2, 2], [4, 4]]),
        group_index=np.int32([1, 1, 2]),
    )
    assert_same(scale, [1, 4, 4, 4])


def test_empty_rows():
    x, gamma = np.zeros((3, 0), np.float16), np.zeros(0, np.float16)
    y, scale = oracle.dynamic_quant(x, dst_type=16)
    assert_same(y, x, np.int32)
    assert_same(scale, [0, 0, 0])
    y, mxscale = oracle.dynamic_mx_quant(x, axis=0)
    assert (y.shape, mxscale.shape) == ((3, 0), (1, 0, 2))
    _, mxscale, rstd = oracle.rms_norm_dynamic_mx_quant(x, gamma, output_rstd=True)
    assert mxscale.shape == (3, 0, 2)
    assert_same(rstd, np.full((3, 1), np.nan))


def test_mx_blocks_with_an_infinity_or_an_underflowed_scale():
    x = np.zeros((3, 32), np.float32)
    x[:, :2] = [[-np.inf, -1], [-(2.0**-126), 2.0**-130], [-8, 3]]
    y, mxscale = oracle.dynamic_mx_quant(x)
    assert mxscale.tolist() == [[[255, 0]], [[0, 0]], [[128, 0]]]
    assert y[:, 0].tolist() == [0x00, 0x08, 0x3E]


def test_a_given_rstd_replaces_the_computed_one():
    x, gamma, rstd = np.full((1, 32), 3, BF16), np.ones(32, BF16), np.float32([[2]])
    assert oracle.rms_norm(x, gamma, rstd=rstd)[0][0, 0] == 6
    assert oracle.add_rms_norm(x, x, gamma, rstd=rstd)[0][0, 0] == 12
    assert oracle.add_rms_norm_dynamic_quant(x, x, gamma, rstd=rstd)[3] == pytest.approx(12 / 127)
    y, mxscale, _ = oracle.rms_norm_dynamic_mx_quant(x, gamma, rstd=rstd)
    assert oracle.anti_mx_quant(y, mxscale, src_type=296)[0, 0] == 6
    y, _, mxscale, _ = oracle.add_rms_norm_dynamic_mx_quant(x, x, gamma, rstd=rstd)
    assert oracle.anti_mx_quant(y, mxscale, src_type=296)[0, 0] == 12


@pytest.mark.parametrize("format", ["ND", "FRACTAL_NZ", "NC1HWC0", "FRACTAL_Z"])
@pytest.mark.parametrize("shape", [(5,), (17, 35), (3, 2, 5), (18, 19, 2, 3), (0, 3)])
def test_storage_formats_round_trip_and_pad_with_zeros(format, shape):
    x = np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape)
    storage = oracle.format_cast(x, format, soc="ascend910b")
    assert np.count_nonzero(storage) == x.size
    assert_same(oracle.logical_values(storage, shape, format), x, np.int32)


def test_matmul_reads_int4_weights_packed_along_either_axis():
    rng = np.random.default_rng(0)
    left, right = rng.integers(-8, 8, (3, 16)), rng.integers(-8, 8, (16, 8))
    x1 = oracle.pack(oracle.encode(left, "int4"), "int4")
    codes = oracle.encode(right, "int4")
    for x2 in (oracle.pack(codes, "int4"), oracle.pack(codes.T, "int4").T):
        y = oracle.quant_matmul(x1, x2, np.float32([1]), output_dtype="float16")
        assert_same(y, left @ right, np.float16)
