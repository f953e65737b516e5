"""The parts of a server's trial that need no vLLM."""

import datetime
import resource

import pytest
import torch
import torch.distributed as dist
import torch_npu

from jax_ascend.llm.deployment.parallelism import Split
from jax_ascend.llm.deployment.trials import Stage, Trial
from jax_ascend.torch_npu import cpu_kernels, dry_run, hollow, install
from jax_ascend.torch_npu.vllm import custom_operators
from jax_ascend.torch_npu.vllm.trial import one_rank, weights
from jax_ascend.torch_npu.vllm.trial.failures import Failure

WORKER, QUANTISER = "vllm_ascend.worker.runner", "vllm_ascend.quantization.configs"
BUILDING, RUNNING = Stage.CONFIGURATION, Stage.CACHE_SIZING


@pytest.fixture
def _hollow(monkeypatch):
    for owner, name in ((cpu_kernels, "run_on_twins"), (torch.UntypedStorage, "resize_")):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    hollow.enable()
    with dry_run.skipping_arithmetic():
        yield


@pytest.mark.usefixtures("_hollow")
def test_large_tensors_take_the_cards_memory_but_not_the_hosts():
    def host_bytes():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10

    torch.ones(1024, 1024, device="npu").t().mul(2)  # Loads torch's meta kernels.
    host, card = host_bytes(), torch.npu.memory_allocated()
    weight = torch.ones(1 << 17, 1 << 16, dtype=torch.bfloat16, device="npu")
    doubled = weight.t().mul(2).add_(1)
    assert (doubled.shape, doubled.stride()) == ((1 << 16, 1 << 17), (1, 1 << 16))
    assert torch.npu.memory_allocated() - card == 32 << 30
    assert weight.sum(0).tolist() == [0] * (1 << 16)
    with pytest.raises(RuntimeError, match="broadcast"):
        weight + doubled
    weight.untyped_storage().resize_(0)
    assert torch.npu.memory_allocated() - card == 16 << 30
    assert host_bytes() - host < 1 << 28


@pytest.mark.usefixtures("_hollow")
def test_small_tensors_and_small_parts_keep_their_values():
    for size, value in ((hollow.LARGE_BYTES - 1, 1), (hollow.LARGE_BYTES, 0)):
        table = torch.ones(size, dtype=torch.uint8, device="npu")
        assert table[-1].item() == value
    table[:3] = torch.arange(3)
    assert table[:4].cumsum(0).tolist() == [0, 1, 3, 3]
    assert table.nonzero().tolist() == [[1], [2]]
    torch.full((64,), 7, device="npu")
    assert not torch.empty(64, dtype=torch.int64, device="npu").any()


def test_a_rank_alone_gathers_its_own_values():
    group = one_rank.LoneGroup(dist.HashStore(), 0, 3, datetime.timedelta(1))
    own, whole = torch.tensor([4, 5], device="npu"), torch.zeros(6, dtype=torch.int64, device="npu")
    group.all_gather_single(whole, own).wait()
    parts = [torch.zeros_like(own) for _ in range(3)]
    group.allgather([parts], [own]).wait()
    assert whole.tolist() == torch.cat(parts).tolist() == [4, 5] * 3


def test_only_experts_that_repeat_the_first_are_left_out():
    shapes = {"a.experts.0.up": 1, "a.experts.1.up": 1, "a.experts.10.up": 2, "a.experts.1.odd": 1}
    kept = dict(weights.without_repeated_experts(list(shapes.items())))
    assert shapes.keys() - kept.keys() == {"a.experts.1.up"}


def failure(tmp_path, module, body, reached, tensor=None):
    """What becomes of running `body` in a layer's method, in a module of that name."""
    path = tmp_path / "server.py"
    path.write_text(
        "class Layer(torch.nn.Module):\n"
        "    def run(self, prefix='model.layers.3.mlp', cards=3):\n"
        "        self.heads, x = 64, torch.ones(4, 8, device='npu')\n"
        f"        {body}\n"
    )
    names = {"__name__": module, "torch": torch, "torch_npu": torch_npu, "own": custom_operators}
    exec(compile(path.read_text(), path, "exec"), names)
    install("ascend910b")
    try:
        names["Layer"]().run()
    except Exception as error:
        return Failure(error, Trial(tmp_path, "ascend910b", Split(3), None, 1), reached, tensor)
    raise AssertionError(f"{body} did not fail.")


@pytest.mark.parametrize(
    ("module", "body", "reached", "reason", "way_out"),
    [
        (
            WORKER,
            "torch_npu.npu_rms_norm(x, x[0, :3])",
            RUNNING,
            "rms_norm: `gamma`",
            "another chip",
        ),
        (
            "vllm.models",
            "assert self.heads % cards == 0",
            BUILDING,
            "Layer.run: it needs `heads % cards == 0`, but heads is 64 and cards is 3.",
            "another split",
        ),
        (
            WORKER,
            "raise NotImplementedError('No\\n  such')",
            RUNNING,
            "run: No such.",
            "another split",
        ),
        (QUANTISER, "{}[prefix + '.weight']", BUILDING, "no label for model.layers.3", "FLOAT"),
        (QUANTISER, "x.view(5, -1)", BUILDING, "invalid for input of size 32", "another label"),
    ],
)
def test_refusals(module, body, reached, reason, way_out, tmp_path):
    found = failure(tmp_path, module, body, reached)
    assert found.is_refusal
    problem = found.problem
    assert reason in problem.reason
    assert way_out in problem.way_out
    assert problem.layers == ("model.layers.3.mlp",)


@pytest.mark.parametrize(
    ("module", "body", "reached", "reason"),
    [
        (WORKER, "torch_npu.npu_new(x)", RUNNING, "torch_npu.npu_new is not implemented"),
        (WORKER, "torch_npu.npu_rms_norm(x, x[0], new=1)", RUNNING, "could not run Layer.run"),
        (WORKER, "own.npu_add_rms_norm_bias(x, x, x[0, :3])", RUNNING, "its own operator"),
        (WORKER, "x.view(5, -1)", RUNNING, "could not run"),
        (WORKER, "torch.ops.vllm.fused(x)", RUNNING, "fused"),
        (WORKER, "import triton_ascend", BUILDING, "triton_ascend"),
        (WORKER, "raise ValueError('No.') from ImportError()", BUILDING, "No."),
        (WORKER, "raise MemoryError", BUILDING, "MemoryError."),
        (QUANTISER, "torch.empty(1 << 60, dtype=torch.uint8)", BUILDING, "allocate"),
        (QUANTISER, "x.to('npu:9')", BUILDING, "npu:9"),
        ("vllm.models", "x.view(5, -1)", BUILDING, "could not run"),
        (WORKER, "x.to_sparse()", BUILDING, "sparse"),
        ("vllm.tokenizers.hf", "raise ValueError('No tokenizer')", BUILDING, "No tokenizer."),
        ("vllm.v1.engine", "raise ValueError('It only embeds')", RUNNING, "It only embeds."),
        ("jax_ascend.torch_npu", "assert False", BUILDING, "could not run"),
    ],
)
def test_a_gap_is_never_a_refusal(module, body, reached, reason, tmp_path):
    found = failure(tmp_path, module, body, reached)
    assert not found.is_refusal
    assert reason in found.problem.reason


@pytest.mark.parametrize("body", ["{}['head']", "self.head"])
def test_a_spare_tensor_is_named(body, tmp_path):
    found = failure(tmp_path, "vllm.models", body, BUILDING, "v_head.weight")
    problem = found.problem
    assert "no place for the tensor v_head.weight" in problem.reason
    assert problem.layers == ("v_head.weight",)
