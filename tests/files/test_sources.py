import os
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

from jax_ascend import files

WRITERS = {"x.npz": lambda path, tensors: np.savez(path, **tensors), "x.safetensors": files.save}


@pytest.mark.parametrize("name", WRITERS)
def test_one_tensor_is_read_without_the_rest(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, {"big": np.zeros(2**23, np.uint8), "small": np.int8([7])})
    tracemalloc.start()
    try:
        assert sorted(files.names(path)) == ["big", "small"]
        assert files.load(f"{path}:small").storage.tolist() == [7]
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_missing_tensor_lists_the_nearest_names(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, **{f"layer{i}.weight": 0 for i in range(100)})
    with pytest.raises(
        ValueError, match=r"no tensor 'layer77.wieght'.* holds layer77.weight, .* 92 more"
    ):
        files.load(f"{path}:layer77.wieght")
    with pytest.raises(ValueError, match=r"Pick one, as in FILE:layer0\.weight"):
        files.load(path)


def test_colons_and_type_names_may_be_part_of_a_name(tmp_path):
    path = tmp_path / "12:30.npz"
    np.savez(path, **{"dense:0": np.uint8([1]), "half": np.uint8([2])})
    assert files.load(f"{path}:dense:0").storage.tolist() == [1]
    assert files.load(f"{path}:half").storage.tolist() == [2]
    assert files.load(f"{path}:dense:0:hif8").dtype == "hifloat8"


def test_content_decides_the_format(tmp_path):
    files.save(tmp_path / "x.safetensors", {"t": np.int8([7])})
    assert files.names((tmp_path / "x.safetensors").rename(tmp_path / "x.bin")) == ["t"]


def test_only_regular_files_are_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ValueError, match="not a regular file"):
            files.load(path)
    with pytest.raises(FileNotFoundError, match=r"absent\.npz'"):
        files.load(f"{tmp_path}/absent.npz:x")


def test_a_pt_file_names_the_extra_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with zipfile.ZipFile(tmp_path / "x.pt", "w") as archive:
        archive.writestr("x/data.pkl", b"")
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[torch\]"):
        files.load(tmp_path / "x.pt")
