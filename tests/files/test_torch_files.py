import os
import zipfile

import numpy as np
import pytest

from jax_ascend import files

torch = pytest.importorskip("torch")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.pt"


def rewrite(path, suffix, edit, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, edit(data) if name.endswith(suffix) else data)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float64", "int64", "complex64"])
def test_strides_and_offset_are_honoured(path, dtype):
    view = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype)).T[1::2, 1:]
    torch.save(view, path)
    storage = files.load(path).storage
    assert (storage.dtype.name, storage.tolist()) == (dtype, [[5, 9], [7, 11]])


def test_narrow_types_keep_their_logical_dtype(path):
    codes = torch.tensor([[1, 2], [3, 4]], dtype=torch.uint8)
    torch.save([codes.view(torch.float4_e2m1fn_x2).T, codes.view(torch.float8_e8m0fnu)], path)
    fp4, scales = files.load_all(path).values()
    assert (fp4.dtype, fp4.storage.tolist()) == ("float4_e2m1fn", [[1, 3], [2, 4]])
    assert (scales.dtype, scales.storage.dtype) == ("float8_e8m0fnu", np.uint8)


def test_empty_and_boolean_tensors(path):
    torch.save([torch.ones(0, 3), torch.tensor(True)], path)
    empty, true = files.load_all(path).values()
    assert (empty.shape, true.storage.item()) == ((0, 3), True)


def test_lazy_conjugates_are_resolved(path):
    torch.save(torch.tensor([1 + 2j]).conj(), path)
    assert files.load(path).storage.tolist() == [1 - 2j]


def test_nested_tensors_are_named_by_their_path(path):
    weight = torch.nn.Parameter(torch.tensor(3.0))
    torch.save({"args": [1, (torch.ones(2), None)], "model": {"w": weight}}, path)
    assert files.names(path) == ["args.1.0", "model.w"]
    assert files.load(f"{path}:model.w").storage.tolist() == 3


@pytest.mark.parametrize("zipped", [True, False])
def test_no_pickle_is_run(path, zipped):
    marker = path.with_name("ran")

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    torch.save(MakesFolder(), path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(
        ValueError, match=r"mkdir, which is never run" if zipped else "Save it again"
    ):
        files.load(path)
    assert not marker.exists()


def test_a_short_storage_does_not_borrow_the_bytes_after_it(path):
    torch.save(torch.ones(16), path)
    rewrite(path, "data/0", lambda data: data[:8])
    with pytest.raises(ValueError, match="claims 64 bytes"):
        files.load(path)


def test_a_compressed_archive_is_refused(path):
    torch.save(torch.ones(16), path)
    rewrite(path, "", bytes, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        files.load(path)


def test_contents_that_cannot_be_read_are_refused(path):
    endless = []
    endless.append(endless)
    for contents, cause in [
        (endless, "limit of 32 levels"),
        (torch.ones(2).to_sparse(), "sparse"),
        (torch.ones(2, device="meta"), "meta"),
        (torch.ones(1).expand(2**47), "do not fit in memory"),
        ({"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}, "both named 'a.b'"),
        ({"a" * 1025: torch.ones(1)}, "limit of 1024 characters"),
        ({"epoch": 3}, "holds no tensors"),
    ]:
        torch.save(contents, path)
        with pytest.raises(ValueError, match=cause):
            files.load(path)
