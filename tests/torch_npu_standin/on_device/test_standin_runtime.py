"""What a server needs of the device: cards, memory figures, pinning, generators and forks."""

import gc
import multiprocessing
import pickle
import resource
import sys

import pytest
import torch
import torch_npu

from jax_ascend.torch_npu import dry_run, install
from jax_ascend.torch_npu.missing import MissingError


@pytest.fixture
def _two_cards():
    install("ascend910b", cards=2)
    yield
    torch.npu.set_device(0)
    install("ascend910b", cards=1)


@pytest.mark.usefixtures("_two_cards")
def test_each_card_can_be_named(monkeypatch):
    assert torch.npu.device_count() == torch.accelerator.device_count() == 2
    torch.npu.set_device("npu:1")
    with torch.npu.device(0):
        assert torch.npu.current_device() == 0
    assert torch.npu.current_device() == 1
    assert (torch.ones(2, device="npu:1") + torch.ones(2).to(1)).tolist() == [2, 2]
    for beyond in (lambda: torch.npu.set_device(2), lambda: torch.ones(1).to("npu:2")):
        with pytest.raises(RuntimeError, match=r"only npu:0 to npu:1.*--cards"):
            beyond()
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1")
    assert torch.npu.device_count() == 1


@pytest.mark.usefixtures("_two_cards")
def test_the_number_of_cards_is_bounded():
    install(cards=127)
    assert torch.ones(1, device="npu:126").is_npu
    for cards in (0, 128, 1.5):
        with pytest.raises(ValueError, match="from 1 to 127"):
            install(cards=cards)


def test_memory_figures_follow_the_tensors():
    install("Ascend910B4")
    gc.collect()
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()

    def used():
        return torch.npu.memory_allocated() - before

    x = torch.ones(1000, device="npu")
    view = x[:10]
    assert used() == 4000
    assert torch.npu.mem_get_info() == ((32 << 30) - before - 4000, 32 << 30)
    (x + x).sum()
    assert (used(), torch.npu.max_memory_allocated() - before) == (4000, 8004)
    assert torch.accelerator.memory_stats()["allocated_bytes.all.peak"] == before + 8004
    x.resize_(2000)
    del x
    assert used() == 8000
    view.untyped_storage().resize_(0)
    assert used() == 0


@pytest.mark.parametrize("size", [0, 5, (1 << 20) - 1, (1 << 20) + 3, 3 << 20])
def test_zeros_are_zeros_in_memory_that_was_used(size):
    for _ in range(3):
        x = torch.zeros(size, dtype=torch.uint8, device="npu")
        assert not x.any()
        x.fill_(255)
        del x


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux drops pages")
def test_large_zeros_take_no_memory_until_they_are_written():
    def resident():
        with open("/proc/self/statm") as figures:
            return int(figures.read().split()[1]) * resource.getpagesize()

    before = resident()
    cache = torch.zeros(1 << 30, dtype=torch.int8, device="npu")
    cache[-1] = 1
    assert resident() - before < 1 << 26


def test_pinned_memory():
    x = torch.arange(3)
    pinned = x.pin_memory()
    assert (x.is_pinned(), pinned.is_pinned(), pinned[1:].is_pinned()) == (False, True, True)
    assert pinned.pin_memory() is pinned
    assert pinned.data_ptr() != x.data_ptr()
    for made in (torch.tensor([0, 1, 2], pin_memory=True), torch.arange(3, pin_memory=True)):
        assert made.is_pinned()
        assert made.to("npu", non_blocking=True).to("cpu", non_blocking=True).tolist() == [0, 1, 2]
    assert next(iter(torch.utils.data.DataLoader([x], pin_memory=True))).is_pinned()


def scripted_zeros():
    return torch.zeros([2]) + torch.tensor([1.0, 2.0])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchs_tools_still_know_the_factories():
    with torch.device("npu"):
        assert torch.zeros(1).is_npu
    assert pickle.loads(pickle.dumps(torch.zeros)) is torch.zeros
    assert torch.jit.script(scripted_zeros)().tolist() == [1, 2]
    assert torch.compile(scripted_zeros, backend="eager", fullgraph=True)().tolist() == [1, 2]


def test_dynamo_starts_after_a_server_has_redirected_cuda(monkeypatch):
    from torch._dynamo.variables import TorchInGraphFunctionVariable

    monkeypatch.setattr(torch.cuda, "synchronize", torch.npu.synchronize)
    assert TorchInGraphFunctionVariable._get_handlers.__wrapped__()


def test_generators():
    generator = torch.Generator("npu").manual_seed(3)
    assert generator.device.type == "npu"
    assert all(isinstance(each, torch.Generator) for each in (generator, torch.default_generator))
    drawn = torch.empty(4, device="npu").exponential_(generator=generator)
    on_cpu = torch.Generator().manual_seed(3)
    assert torch.equal(drawn.cpu(), torch.empty(4).exponential_(generator=on_cpu))
    assert torch.equal(generator.get_state(), on_cpu.get_state())
    assert torch.equal(pickle.loads(pickle.dumps(on_cpu)).get_state(), on_cpu.get_state())


def swiglu_in_child(results):
    try:
        results.put(torch_npu.npu_swiglu(torch.ones(2).npu()).tolist())
    except RuntimeError as error:
        results.put(str(error))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_operator_after_a_fork_raises_and_does_not_hang():
    torch_npu.npu_swiglu(torch.ones(2).npu())
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=swiglu_in_child, args=[results], daemon=True).start()
    assert "Use multiprocessing's 'spawn'" in results.get(timeout=60)


def test_a_new_tensor_in_a_format():
    install("ascend310p")
    cache = torch_npu.empty_with_format(size=(2, 4, 16, 16), dtype=torch.float16, acl_format=29)
    assert (cache.is_npu, cache.shape, torch_npu.get_npu_format(cache)) == (
        True,
        (2, 4, 16, 16),
        29,
    )


def test_a_dry_run_checks_calls_and_gives_zeros():
    install("ascend910b")
    x = torch.ones(2, 4, dtype=torch.float16, device="npu")
    with dry_run.skipping_arithmetic():
        assert torch_npu.npu_swiglu(x).tolist() == (x @ x.T).tolist() == [[0, 0], [0, 0]]
        with pytest.raises(RuntimeError, match="161002"):
            torch_npu.npu_dynamic_mx_quant(x)
        with pytest.raises(RuntimeError, match="same reduction dim"):
            x @ x
    assert torch_npu.npu_swiglu(x).all()
    assert (x @ x.T).all()


def test_a_missing_name_is_reported_briefly():
    with pytest.raises(MissingError) as caught:
        torch_npu.npu_lightning_indexer  # noqa: B018
    assert caught.value.operator == "torch_npu.npu_lightning_indexer"
    assert len(str(caught.value)) < 150
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args
