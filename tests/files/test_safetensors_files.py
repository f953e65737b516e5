import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import jax_ascend as ja
from jax_ascend import files
from jax_ascend.core.dtypes import DTYPES


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.safetensors"


def write(path, header, data=b""):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_comes_back_without_its_chip(path, name):
    storage = np.arange(6).reshape(2, 3).astype(DTYPES[name].storage).T
    files.save(path, {"t": ja.Tensor(storage, dtype=name, soc="ascend910b")})
    tensor = files.load(path)
    assert (str(tensor.dtype), tensor.soc) == (name, None)
    np.testing.assert_array_equal(tensor.storage, storage, strict=True)


def test_other_readers_see_torch_npu_storage(path):
    base = np.arange(6, dtype=np.int64) + 2**60
    tensors = {
        "fp4": ja.Tensor(np.uint8([[0x21]]), dtype="e2m1"),
        "view": ja.Tensor(base, shape=(2,), strides=(-2,), offset=5),
        "scalar": np.array(1.5, ">f8"),
        "scales": np.uint8([127]).view(ml_dtypes.float8_e8m0fnu),
        "empty": np.zeros((0, 2), np.float32),
    }
    files.save(path, tensors)
    assert {
        k: (v.dtype.name, v.tolist()) for k, v in safetensors.numpy.load_file(path).items()
    } == {
        "fp4": ("uint8", [[0x21]]),
        "view": ("int64", [2**60 + 5, 2**60 + 3]),
        "scalar": ("float64", 1.5),
        "scales": ("uint8", [127]),
        "empty": ("float32", []),
    }
    assert files.load(f"{path}:scales").dtype == "float8_e8m0fnu"


def test_tiles_are_saved_as_tiles(path):
    values = np.arange(15, dtype=np.int8).reshape(3, 5)
    files.save(path, {"w": ja.format_cast(values, "NZ")})
    assert safetensors.numpy.load_file(path)["w"].shape == (1, 1, 16, 32)
    np.testing.assert_array_equal(files.load(path).dense(), values)


def test_a_version_1_file_stays_readable():
    """Never write this file again: it stands for those that users already have."""
    tensors = files.load_all(Path(__file__).with_name("version_1.safetensors"))
    assert {k: (str(t.dtype), t.format, t.dense().tolist()) for k, t in tensors.items()} == {
        "y": ("float4_e2m1fn", "ND", [[0x21, 0xF7]]),
        "mxscale": ("float8_e8m0fnu", "ND", [[[128, 0]]]),
        "int4": ("int4", "ND", [0x76543210]),
        "weight": ("int8", "FRACTAL_NZ", [[1, 2, 3], [4, 5, 6]]),
        "complex": ("complex128", "ND", [1 + 2j]),
        "plain": ("bfloat16", "ND", [1.5]),
    }


def test_the_formats_own_fp4_is_read_packed(path):
    write(path, {"t": {"dtype": "F4", "shape": [1, 4], "data_offsets": [0, 2]}}, b"\x21\xf7")
    tensor = files.load(path)
    assert (tensor.dtype, tensor.storage.tolist()) == ("float4_e2m1fn", [[0x21, 0xF7]])


@pytest.mark.parametrize(
    ("ours", "cause"),
    [
        ({"version": 2, "anything": 0}, "format version 2, .* only version 1. Upgrade"),
        ({"version": 1, "tensors": []}, "metadata is damaged"),
        (
            {"version": 1, "tensors": {"t": {"dtype": "int8", "format": "NZ", "shape": [1, 4]}}},
            "needs 512 bytes, but there are 4",
        ),
    ],
)
def test_bad_metadata_is_refused(path, ours, cause):
    safetensors.numpy.save_file({"t": np.zeros(4, np.int8)}, path, {"jax_ascend": json.dumps(ours)})
    with pytest.raises(ValueError, match=cause):
        files.load(path)


def test_sizes_that_do_not_fit_are_refused(path):
    write(path, {"t": {"dtype": "U8", "shape": [2**40], "data_offsets": [0, 2**40]}}, bytes(4))
    with pytest.raises(ValueError, match="does not fit the 4 bytes of data"):
        files.load(path)
    path.write_bytes((2**24 + 1).to_bytes(8, "little"))
    with pytest.raises(ValueError, match="limit is 16777216"):
        files.load(path)


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        ([1.0], TypeError, "`t` is list"),
        (np.zeros(2, ml_dtypes.int4), TypeError, "formats.pack"),
        (ja.Tensor(np.zeros(2, np.float32), dtype="e2m1"), ValueError, "stored as uint8"),
        (ja.Tensor(np.zeros(2, np.float32), shape=(3,)), ValueError, "reaches elements"),
    ],
)
def test_what_could_not_be_read_back_is_not_saved(path, value, error, cause):
    with pytest.raises(error, match=cause):
        files.save(path, {"t": value})
    assert not path.exists()
