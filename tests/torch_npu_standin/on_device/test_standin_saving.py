"""Files, copies and storages."""

import copy
import io

import pytest
import torch
from torch_npu import Format, get_npu_format, npu_format_cast


def reloaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


@pytest.mark.parametrize("saved_on", ["cpu", "npu"])
@pytest.mark.parametrize("location", [None, "cpu", "npu", torch.device("privateuseone", 0)])
def test_load_onto_a_device_keeps_views(saved_on, location):
    x = torch.arange(4.0, device=saved_on)
    whole, tail = reloaded([x, x[2:]], map_location=location)
    assert whole.device.type == torch.device(location or saved_on).type
    whole.neg_()
    assert tail.tolist() == [-2, -3]


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda layer: reloaded(layer, weights_only=False),
        lambda layer: reloaded(layer, weights_only=False, map_location="npu"),
    ],
)
def test_a_module_keeps_its_parameters_and_formats(duplicate):
    layer = torch.nn.Linear(2, 3).npu()
    layer.weight.data = npu_format_cast(layer.weight.data, 29).t()
    layer.table = npu_format_cast(torch.ones(2, 2).npu(), 3)
    values, twin = layer.weight.tolist(), duplicate(layer)
    layer.weight.data.zero_()
    assert type(twin.weight) is torch.nn.Parameter
    assert (twin.weight.tolist(), twin.weight.stride()) == (values, (1, 2))
    assert [get_npu_format(each) for each in (twin.weight, twin.table, twin.bias)] == [29, 3, 2]


def test_a_format_is_saved_with_weights_only():
    weights = {"w": npu_format_cast(torch.eye(2).npu(), 29)}
    assert get_npu_format(reloaded(weights, weights_only=True)["w"]) == Format.FRACTAL_NZ
    assert get_npu_format(reloaded(weights, map_location="cpu")["w"].npu()) == Format.ND


def test_files_with_cpu_values_for_the_device_open():
    class Saved:
        def __reduce__(self):
            rebuild = torch._utils._rebuild_device_tensor_from_cpu_tensor
            return rebuild, (torch.ones(2), torch.float32, "npu:0", False)

    for location in (None, "npu"):
        assert repr(reloaded(Saved(), map_location=location)) == "tensor([1., 1.], device='npu:0')"


def test_safetensors(tmp_path):
    files = pytest.importorskip("safetensors.torch")
    x = torch.arange(4.0).bfloat16().npu()
    files.save_file({"x": x, "y": -x}, tmp_path / "f")
    assert torch.equal(files.load_file(tmp_path / "f", device="npu")["y"], -x)
    with pytest.raises(RuntimeError, match="share memory"):
        files.save_file({"x": x, "y": x}, tmp_path / "f")


def test_storages():
    x = torch.tensor([1, 2, 3], dtype=torch.uint8).npu()
    storage = x.untyped_storage()
    assert (x[1:].data_ptr() - storage.data_ptr(), storage[1:].tolist()) == (1, [2, 3])
    assert torch.UntypedStorage([7], device="npu").tolist() == [7]
    assert storage.new().device == x.device
    with pytest.raises(RuntimeError, match="`source` is on cpu"):
        x.set_(torch.UntypedStorage(3))
    storage.resize_(0)
    with pytest.raises(RuntimeError, match="out of bounds"):
        x + 1
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.roll(x, 1)


def test_views_follow_memory_that_moved():
    x = torch.zeros(2).npu()
    view = x[:1]
    x.resize_(1 << 20).fill_(7)
    assert (view.item(), view.data_ptr()) == (7, x.data_ptr())
