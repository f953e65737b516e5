import io
import pickle
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest

from jax_ascend import files

VALUES = np.arange(24).reshape(3, 8) - 5


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def npy_bytes(descr, shape, data=b""):
    header = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + data


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "dtype", ["<f2", ">f4", ">c8", "<f8", ">i8", "?", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
)
@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
def test_values_and_dtype_survive(write, dtype, order):
    array = np.asarray(VALUES.astype(dtype), order=order)
    with open("x", "wb") as stream:
        write(stream, array)
    storage = files.load("x").storage
    assert type(storage) is np.ndarray
    assert storage.dtype == array.dtype.newbyteorder("=")
    np.testing.assert_array_equal(storage, array)


@pytest.mark.parametrize("array", [np.array(2**62 + 1, ">i8"), np.zeros((0, 3), ">f4", order="F")])
def test_scalars_and_empty_arrays(array):
    np.save("x.npy", array)
    storage = files.load("x.npy").storage
    assert (storage.shape, storage.tolist()) == (array.shape, array.tolist())


def test_big_endian_bfloat16(tmp_path):
    (tmp_path / "x.npy").write_bytes(npy_bytes(">V2", (1,), b"\x3f\xc0"))
    assert files.load("x.npy").storage.tolist() == [1.5]


def test_a_one_byte_void_needs_its_type():
    array = VALUES.astype(ml_dtypes.float8_e4m3fn)
    np.save("x.npy", array)
    np.savez("x.npz", a=array, b=array)
    with pytest.raises(ValueError, match=r"x.npy: .* one-byte void.* x.npy:e4m3"):
        files.load("x.npy")
    for source in ("x.npy:e4m3", "x.npy:e4m3[3,8]", "x.npz:b:e4m3"):
        np.testing.assert_array_equal(files.load(source).storage, array, strict=True)
    assert files.load("x.npy:hif8").dtype == "hifloat8"


def test_unpacked_four_bit_elements_are_packed_low_nibble_first():
    np.save("f.npy", np.array([0.5, -6], ml_dtypes.float4_e2m1fn))
    np.save("i.npy", np.array([1, -2, 3, 4, 5, 6, 7, 0], ml_dtypes.int4))
    np.save("wide.npy", np.array([1, 2], ml_dtypes.float8_e4m3fn))
    assert files.load("f.npy:e2m1").storage.tolist() == [0xF1]
    assert files.load("i.npy:int4").storage.tolist() == [0x076543E1]
    with pytest.raises(ValueError, match="bytes above 15"):
        files.load("wide.npy:e2m1")


def test_a_type_reinterprets_integers_and_converts_nothing():
    np.savez("x.npz", bits=np.uint16([[0x3FC0, 0]]), half=np.float16([1]))
    assert files.load("x.npz:bits:bf16").storage.tolist() == [[1.5, 0]]
    with pytest.raises(ValueError, match="holds float16, which cannot be read as bfloat16"):
        files.load("x.npz:half:bf16")
    with pytest.raises(ValueError, match=r"holds uint16\[1,2\], which is not bfloat16\[2,1\]"):
        files.load("x.npz:bits:bf16[2,1]")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (
            npy_bytes("<f4", (2**30,), bytes(8)),
            "needs 4294967296 bytes, but there are 8.*cut short",
        ),
        (npy_bytes("<f4", (1,), bytes(8)), "needs 4 bytes, but there are 8"),
        (npy_bytes("<f4", (1,) * 17, bytes(4)), "rank 17, but the limit is 16"),
        (npy_bytes("<f4", (0, 2**62)), r"limit of 2\*\*48 elements"),
        (npy_bytes("<f4", (-1,)), "integers from 0 up"),
        (npy_bytes("<U1", (1,), bytes(4)), "dtype is <U1"),
        (npy_bytes("|O", (), pickle.dumps(1)), "pickled objects"),
        (npy_bytes("<f4", "(" * 500), "header is damaged"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff" + bytes(2**23), "claims 4294967295 .* limit is 8192"),
        (b"\x93NUMPY\x09\x00", "version 9.0"),
        (b"\x93NUMPY\x01", "whole .npy header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_a_bad_header_is_refused_before_allocation(tmp_path, name, contents, cause):
    (tmp_path / "x.npy").write_bytes(contents)
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("x.npy")
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"^{name}: .*{cause}"):
            files.load(name)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_an_archive_cannot_claim_more_than_it_expands_to():
    header = npy_bytes("|u1", (2**30,))
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header)
        archive.getinfo("x.npy").file_size = len(header) + 2**30
    with pytest.raises(ValueError, match="cannot expand to"):
        files.load("x.npz")


def test_a_damaged_archive_is_refused(tmp_path):
    stream = io.BytesIO()
    np.savez(stream, x=np.full(4096, 0x55, np.uint8))
    whole = stream.getvalue()
    for contents in (whole[:-30], whole.replace(b"U" * 8, b"U" * 7 + b"V", 1)):
        (tmp_path / "x.npz").write_bytes(contents)
        with pytest.raises(ValueError, match="zip archive is damaged"):
            files.load("x.npz")


def test_a_member_name_that_is_not_text_is_damage(tmp_path):
    np.savez("x.npz", é=1)
    path = tmp_path / "x.npz"
    path.write_bytes(path.read_bytes().replace("é.npy".encode(), b"\xff\xff.npy"))
    with pytest.raises(ValueError, match="zip archive is damaged"):
        files.load(path)
