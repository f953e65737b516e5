import ml_dtypes
import numpy as np
import pytest

import jax_ascend as ja
from jax_ascend import files

HALF = np.arange(8).reshape(2, 4).astype(ml_dtypes.bfloat16)
WEIGHT = (np.arange(32 * 64).reshape(32, 64) % 101).astype(np.int8)
# [column tiles, row tiles, 16, 32]
WEIGHT_NZ = WEIGHT.reshape(2, 16, 2, 32).transpose(2, 0, 1, 3).tobytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.bin"


def atb(data, *, dtype, dims, format=2):
    header = (
        f"$Version=1.0\n$Object.Count=1\n$Object.Length={len(data)}\nformat={format}\n"
        f"dtype={dtype}\ndims={dims}\n$Object.data=0,{len(data)}\n$End=1\n"
    )
    return header.encode() + data


def test_raw_bytes_take_the_type_given(path):
    HALF.tofile(path)
    np.testing.assert_array_equal(files.load(f"{path}:bf16[2,4]").storage, HALF, strict=True)
    packed = files.load(f"{path}:e2m1[2,16]")
    assert (packed.dtype, packed.shape) == ("float4_e2m1fn", (2, 8))


def test_raw_tiles(path):
    path.write_bytes(WEIGHT_NZ)
    np.testing.assert_array_equal(files.load(f"{path}:i8[20,40]@NZ").dense(), WEIGHT[:20, :40])


def test_any_nonzero_byte_is_true(path):
    path.write_bytes(b"\x02")
    assert files.load(f"{path}:bool[]").storage.tobytes() == b"\x01"


@pytest.mark.parametrize(
    ("suffix", "cause"),
    [
        ("", r"16 bytes have no header.*x.bin:bf16\[4,64\]"),
        (":bf16", "shape is unknown"),
        (":f32[2,4]", r"float32\[2,4\] needs 32 bytes, but there are 16"),
        (":int4[8,4]", "multiple of 8"),
        (":f17[8]", "`dtype` is f17"),
        (":f16[8x]", "integers from 0 up"),
        (":f16[8]@NZ", "cannot hold a tensor of rank 1"),
        (":f16[8]@ZZ", "format is ZZ"),
    ],
)
def test_raw_refusals(path, suffix, cause):
    HALF.tofile(path)
    with pytest.raises(ValueError, match=cause):
        files.load(f"{path}{suffix}")


def test_atb_honours_its_codes(path):
    path.write_bytes(atb(HALF.tobytes(), dtype=27, dims="2,4", format=0))
    tensor = files.load(path)
    assert tensor.format == "NCHW"
    np.testing.assert_array_equal(tensor.storage, HALF, strict=True)


@pytest.mark.parametrize("dims", ["1,4", "1,2"])
def test_atb_four_bit_dims_may_count_elements_or_bytes(path, dims):
    path.write_bytes(atb(b"\x21\xf7", dtype=40, dims=dims))
    values = ja.formats.decode(ja.formats.unpack(files.load(path)), "e2m1")
    assert values.tolist() == [[0.5, 1, 6, -6]]


@pytest.mark.parametrize("dims", ["32,64", "2,2,16,32"])
def test_atb_nz_dims_may_be_logical_or_tiled(path, dims):
    path.write_bytes(atb(WEIGHT_NZ, dtype=2, dims=dims, format=29))
    np.testing.assert_array_equal(files.load(path).dense(), WEIGHT)
    assert files.load(f"{path}:i8[20,40]").shape == (20, 40)


def test_atb_asks_for_a_shape_that_tiles_hide(path):
    path.write_bytes(atb(WEIGHT_NZ, dtype=2, dims="1,2,32,32", format=29))
    with pytest.raises(ValueError, match="hide the logical shape"):
        files.load(path)
    np.testing.assert_array_equal(files.load(f"{path}:i8[32,64]").dense(), WEIGHT)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"dims=2,4", b"dims=2,5", "needs 20 bytes, but there are 16"),
        (b"data=0,16", b"data=8,16", "needs 24 bytes, but there are 16"),
        (b"dtype=27", b"dtype=99", "dtype code 99"),
        (b"format=2", b"format=99", "format is 99"),
        (b"dims=", b"dimz=", "no `dims` line"),
        (b"$End=1", b"x" * 8192 + b"\n$End=1", "limit of 8192"),
        (b"$Object.data=0,16", b"data=w.bin", r"another file.*w.bin:bfloat16\[2,4\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_atb_refusals(path, old, new, cause):
    path.write_bytes(atb(HALF.tobytes(), dtype=27, dims="2,4").replace(old, new))
    with pytest.raises(ValueError, match=cause):
        files.load(path)
