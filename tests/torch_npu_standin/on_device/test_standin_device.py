"""Tensors on the device, torch's own operators, and `torch.npu`."""

import copy
import io
import unittest

import numpy as np
import pytest
import torch
import torch_npu
from torch_npu.testing import common_utils, testcase

from jax_ascend.torch_npu import install


@pytest.mark.parametrize(
    "make",
    [
        lambda device: torch.arange(3.0).to(device),
        lambda device: torch.tensor([1, 2**40], device=device),
        lambda device: torch.arange(4, device=device),
        lambda device: torch.eye(2, device=device),
        lambda device: torch.full_like(torch.ones(2), 3, device=device),
        lambda device: torch.ones(2, 3, device=device).t()[1:].cumsum(0),
    ],
)
@pytest.mark.parametrize("device", ["npu", "npu:0", torch.device("npu")])
def test_ways_onto_the_device(make, device):
    tensor = make(device)
    assert tensor.is_npu
    assert str(tensor.device) == "npu:0"
    assert type(tensor.cpu()) is torch.Tensor
    assert torch.equal(tensor.cpu(), make("cpu"))


def test_moving_copies():
    on_cpu = torch.ones(2)
    tensor = on_cpu.npu()
    on_cpu.zero_()
    tensor.cpu().zero_()
    assert repr(tensor) == "tensor([1., 1.], device='npu:0')"
    assert f"{tensor[0]:.2f}" == "1.00"


def test_devices_do_not_mix():
    x = torch.ones(2).npu()
    assert (x + torch.tensor(1.0))[torch.tensor([0])].tolist() == [2.0]
    for mix in (
        lambda: x + torch.ones(2),
        lambda: torch.tensor(1.0).add_(x[0]),
        lambda: torch.ones(2)[x.long()],
        lambda: torch.exp(x, out=torch.ones(2)),
        lambda: torch_npu.npu_rms_norm(x, torch.ones(2)),
        lambda: torch_npu.npu_swiglu(torch.ones(2)),
    ):
        with pytest.raises(RuntimeError, match="same device"):
            mix()
    with pytest.raises(TypeError, match=r"Tensor\.cpu\(\)"):
        x.numpy()
    with pytest.raises(RuntimeError, match="only npu:0"):
        x.to("npu:1")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_assigning_data_changes_the_values(mode):
    layer = torch.nn.Linear(3, 2).npu()
    weight, new = layer.weight, torch.arange(6.0).reshape(2, 3)
    with mode():
        weight.data = new.npu().t().half()
    assert (weight.shape, weight.dtype, weight.stride()) == ((3, 2), torch.float16, (1, 3))
    weight.data.mul_(2)
    assert (weight + 0).tolist() == (new.t() * 2).tolist()
    weight.data = new
    assert (weight.device.type, weight.tolist()) == ("cpu", new.tolist())


def test_views_share_memory_and_shapes_follow_in_place_changes():
    x = torch.zeros(2, 3).npu()
    with torch.inference_mode():
        view = x.t().reshape(3, 2)
    assert not view.is_inference()
    x[0] = 1
    assert view.tolist() == [[1, 0]] * 3
    assert x.t_().unsqueeze_(0).shape == (1, 3, 2)


def test_copying_and_saving():
    layer = torch.nn.Linear(2, 2).npu()
    values = layer.weight.tolist()
    twin, file = copy.deepcopy(layer), io.BytesIO()
    torch.save(layer.state_dict(), file)
    layer.weight.data.zero_()
    assert isinstance(twin.weight, torch.nn.Parameter)
    assert twin.weight.tolist() == values
    for location, device in ((None, "npu"), ("cpu", "cpu")):
        file.seek(0)
        loaded = torch.load(file, map_location=location, weights_only=True)["weight"]
        assert (loaded.device.type, loaded.tolist()) == (device, values)


def test_training_step_matches_the_cpu():
    on_cpu = torch.nn.Linear(3, 2)
    on_device = copy.deepcopy(on_cpu).npu()
    for layer in (on_cpu, on_device):
        layer(torch.ones(4, 3, device=layer.weight.device)).square().sum().backward()
    assert torch.equal(on_device.weight.grad.cpu(), on_cpu.weight.grad)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_math_follows_the_chip(mode):
    with mode():
        x, one = torch.full([1], -2048.0).half().npu(), torch.ones(1).half().npu()
        assert torch.addcdiv(x, one, one, value=2049.0).item() == 1
        install("ascend910b")
        assert x.addcdiv_(one, one, value=2049.0) is x
        assert x.item() == 0
        with pytest.raises(RuntimeError, match="call aclnnExp failed, error code is 161002"):
            one.int().exp()
        with pytest.raises(RuntimeError, match=r"aclnnRoll.*\n.*float64"):
            one.double().roll(1)


def test_torch_acts_before_aclnn():
    x, out = torch.zeros(2, 3).npu(), torch.empty(0).half().npu()
    assert torch.exp(x, out=out) is out
    assert (out.shape, out.tolist()) == ((2, 3), [[1.0] * 3] * 2)
    with pytest.raises(RuntimeError, match=r"size of tensor a \(3\) must match"):
        torch.addcdiv(x, x.t(), x)
    with pytest.raises(RuntimeError, match="both integers"):
        torch.addcdiv(x, x.long(), x.long())
    with pytest.raises(RuntimeError, match="aclnnInplaceAddcdiv"):
        x[0].addcdiv_(x, x)


def test_in_place_writes_only_the_view():
    x = torch.zeros(2, 3).npu()
    x[:, 1].exp_()
    assert x.tolist() == [[0, 1, 0]] * 2


def test_64_bits_and_lazy_signs_survive():
    assert torch.tensor([2**40 + 1, 3]).npu().roll(1).tolist() == [3, 2**40 + 1]
    negated = torch.tensor([1 + 2j, 3 + 4j]).npu().conj().imag
    assert negated.is_neg()
    assert negated.roll(1).tolist() == [-4, -2]
    assert torch.tensor([1j]).npu().conj().exp().item().imag < 0


def test_results_own_their_memory():
    x = torch.arange(64.0).npu()
    y = x.roll(0)
    x.zero_()
    assert y.resize_(128)[63].item() == 63
    assert x.resize_(128).shape == (128,)


def test_autocast_is_not_ignored():
    x = torch.ones(2, 2).npu()
    with torch.autocast("npu", enabled=False):
        assert (x @ x).dtype == torch.float32
    with torch.autocast("npu"), pytest.raises(NotImplementedError, match="autocast"):
        x @ x


@pytest.mark.parametrize(
    ("soc", "name", "version"),
    [
        ("ascend310p", "Ascend310P3", 200),
        ("Ascend910B3", "Ascend910B3", 220),
        ("Atlas A3", "Ascend910_9381", 250),
        ("ascend950", "Ascend950PR_9589", 260),
    ],
)
def test_queries_name_the_chip(soc, name, version):
    install(soc)
    assert (torch.npu.get_device_name(0), torch_npu.npu.get_soc_version()) == (name, version)
    assert torch.accelerator.current_accelerator().type == "npu"


def test_streams_and_events():
    side, start = torch.npu.Stream(), torch.npu.Event(enable_timing=True)
    with torch.npu.stream(side):
        assert torch.npu.current_stream() is side
        end = side.record_event()
    assert torch.npu.current_stream() is torch.npu.default_stream()
    with pytest.raises(RuntimeError, match="record"):
        start.elapsed_time(end)


def test_supported_devices_matches_a_prefix():
    test = common_utils.SupportedDevices(["Ascend910B"])(lambda: "ran")
    install("ascend910b")
    assert test() == "ran"
    install("ascend910_93")
    with pytest.raises(unittest.SkipTest):
        test()


def test_rtol_equal_allows_a_share_of_outliers():
    case = testcase.TestCase()
    on_cpu, on_device = common_utils.create_common_tensor([np.float16, 29, (40, 50)], 1, 2)
    assert torch_npu.get_npu_format(on_device) == 29
    case.assertEqual([on_cpu], [on_device])  # noqa: PT009
    on_cpu[0, :2] += 1
    case.assertRtolEqual(on_cpu.numpy(), on_device)
    on_cpu[0, 2] = torch.nan
    for check in (case.assertRtolEqual, case.assertEqual):
        with pytest.raises(AssertionError):
            check(on_cpu, on_device)


def test_test_case_takes_torch_npus_arguments():
    case = testcase.TestCase()
    case.setUp()
    assert (torch.initial_seed(), np.random.rand()) == (666, np.random.RandomState(666).rand())
    x = torch.ones(2).npu()
    case.assertEqual({"a": [x, 1.0]}, {"a": [x + 0.05, 1.05]}, 0.1)  # noqa: PT009
    for fails in (
        lambda: case.assertEqual(x, x + 0.05, 0.01, "why"),  # noqa: PT009
        lambda: case.assertEqual(1.0, 1.05, "why"),  # noqa: PT009
        lambda: case.assertEqual(x, x + 1, msg="why"),  # noqa: PT009
        lambda: case.assertRtolEqual([x], [x + 1], message="why"),
    ):
        with pytest.raises(AssertionError, match="why"):
            fails()
