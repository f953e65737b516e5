"""Dumps that hold the right bytes under another dtype or shape, and dumps that do not."""

import ml_dtypes
import numpy as np
import pytest
from comparison.planting import E5M2, X

import jax_ascend as ja
from jax_ascend.comparison import compare
from validation import oracle

FP8 = oracle.dynamic_quant(X, dst_type="float8_e4m3fn")[0]
INT4 = oracle.dynamic_quant(X, dst_type="int4")[0]
INT4_VALUES = oracle.decode(oracle.unpack(INT4, "int4"), "int4").astype(np.int8)
INT8, SCALE = oracle.dynamic_quant(X)
NZ = ja.Tensor(oracle.format_cast(INT8, "FRACTAL_NZ"), shape=X.shape, format="NZ")


@pytest.mark.parametrize(
    ("dst_type", "dump", "note"),
    [
        ("float8_e4m3fn", FP8.view(np.uint8), "bytes of uint8[40,160] read as float8_e4m3fn"),
        ("float8_e4m3fn", FP8.view("V1"), "read as float8_e4m3fn"),
        ("float8_e4m3fn", FP8.astype(np.float32), "narrowed to float8_e4m3fn"),
        ("int4", INT4.view(np.int8), "bytes of int8[40,80] read as int4"),
        ("int4", INT4_VALUES, "unpacked"),
        ("int4", INT4_VALUES.astype(ml_dtypes.int4), "unpacked"),
        (None, INT8.ravel(), "reshaped"),
        (None, INT8.astype(np.int64), "narrowed to int8"),
        (None, NZ, "FRACTAL_NZ format that it declares"),
    ],
)
def test_every_liberty_is_noted(dst_type, dump, note):
    report = compare("dynamic_quant", X, dst_type=dst_type, actual=dump)
    assert report.identical
    assert note in report.results["y"].notes[0]
    assert note in str(report)


def test_byte_order_and_strides_need_no_note():
    report = compare("dynamic_quant", X, actual=[np.asfortranarray(INT8), SCALE.astype(">f4")])
    assert report.identical
    assert not any(result.notes for result in report.results.values())


def test_flat_scales_with_the_same_bytes_pass():
    scales = oracle.dynamic_mx_quant(X)[1].reshape(40, 6).view(ml_dtypes.float8_e8m0fnu)
    assert compare("dynamic_mx_quant", X, actual={"mxscale": scales}).identical


@pytest.mark.parametrize(
    ("dst_type", "dump", "message"),
    [
        ("float8_e4m3fn", FP8.view(E5M2), "is float8_e5m2.*give its bytes as uint8"),
        ("float8_e4m3fn", ja.Tensor(FP8.view(np.uint8), dtype="hifloat8"), "is hifloat8"),
        ("float8_e4m3fn", X.astype(np.float32), "without changing its values"),
        ("int4", INT8, "without changing its values"),
        (None, INT8.astype(np.int32) * 2, "without changing its values"),
        (None, SCALE, "Check the order of the dumps"),
        (None, INT8[:39], r"6240 bytes, but the result is int8\[40,160\], 6400 bytes"),
        (None, [INT8, SCALE, SCALE], "3 dumps, but the results of dynamic_quant are y, scale"),
        (None, {"offset": SCALE}, "named 'offset'"),
        (None, [], "nothing to compare"),
    ],
)
def test_no_guessing(dst_type, dump, message):
    with pytest.raises(ValueError, match=message):
        compare("dynamic_quant", X, dst_type=dst_type, actual=dump)


def test_one_half_type_is_not_read_as_the_other():
    with pytest.raises(ValueError, match="is float16"):
        compare("roll", X, 1, actual=oracle.roll(X, 1).view(np.float16))


def test_a_path_is_not_a_dump():
    with pytest.raises(TypeError, match=r"files\.load"):
        compare("dynamic_quant", X, actual="y.npy")


def test_a_tiled_result_as_tiles_or_as_values():
    for dump in (NZ, NZ.storage, NZ.storage.ravel(), INT8):
        assert compare("format_cast", INT8, "NZ", actual=dump).identical


def test_a_view_as_values_or_as_its_storage():
    out = ja.Tensor(np.zeros(6, np.int32), shape=(3,), strides=(2,))
    for dump in ([3, 1, 2], [3, 0, 1, 0, 2, 0]):
        assert compare("roll", np.int32([1, 2, 3]), 1, out=out, actual=np.int32(dump)).identical
