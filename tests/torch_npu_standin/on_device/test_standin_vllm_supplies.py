"""What vLLM is given, without vLLM. validation/suites/vllm runs the real one."""

import importlib
import itertools
import sys
import types

import pytest
import torch

from jax_ascend.torch_npu import cpu_kernels, install
from jax_ascend.torch_npu.missing import MissingError
from jax_ascend.torch_npu.vllm import (
    compressed_masks,
    custom_operators,
    guards,
    host_costs,
    importing,
    new_memory,
    triton,
)

GIB = 1 << 30


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a mock of one of vLLM's modules, under the guards."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(importing, "_after", type(importing._after)(list))
    guards.prepare()
    importing.watch()

    def load(name, source):
        path = tmp_path.joinpath(*name.split(".")).with_suffix(".py")
        path.parent.mkdir(parents=True)
        path.write_text(f"def harm(*args): raise SystemExit('harmed')\n{source}")
        return importlib.import_module(name)

    yield load
    for name in [name for name in sys.modules if name.startswith("vllm")]:
        del sys.modules[name]


def test_binding_does_nothing_and_its_parts_refuse(load):
    binding = load("vllm_ascend.cpu_binding", "bind_cpus = CpuAlloc = execute_command = harm")
    assert binding.bind_cpus(0, npu_id=0) is None
    for part in (binding.CpuAlloc, binding.execute_command):
        with pytest.raises(RuntimeError, match="binding and its commands are off"):
            part(["true"])


@pytest.mark.parametrize(
    ("module", "name", "answer"),
    [
        ("vllm.usage.usage_lib", "is_usage_stats_enabled", False),
        ("vllm.utils.network_utils", "get_ip", "127.0.0.1"),
        ("vllm_ascend.distributed.weight_transfer.npu_ipc_engine", "get_ip", "127.0.0.1"),
        ("vllm_ascend.profiling_config", "generate_service_profiling_config", None),
    ],
)
def test_nothing_reaches_out(load, module, name, answer):
    assert getattr(load(module, f"{name} = harm"), name)() == answer


def test_a_guard_that_finds_nothing_to_disarm_stops_the_import(load):
    with pytest.raises(AttributeError, match="bind_cpus"):
        load("vllm_ascend.cpu_binding", "bind_under_another_name = harm")


@pytest.mark.parametrize(
    ("longest", "cards", "given", "expected"),
    [
        (GIB // 8, 1, None, GIB),
        (3 * GIB, 1, None, 6 * GIB),
        (20 * GIB, 1, None, 8 * GIB),
        (3 * GIB, 2, None, 4 * GIB),
        (GIB // 8, 1, 12 * GIB, 12 * GIB),
    ],
)
def test_the_cache_fits_the_host(monkeypatch, longest, cards, given, expected):
    sizing = types.SimpleNamespace(max_memory_usage_bytes=lambda config, specs: longest)
    monkeypatch.setitem(sys.modules, "vllm.v1.core.kv_cache_utils", sizing)
    monkeypatch.setattr(host_costs, "host_memory", lambda: 16 * GIB)
    monkeypatch.setattr(host_costs.chip, "cards", lambda: cards)
    config = types.SimpleNamespace(cache_config=types.SimpleNamespace(kv_cache_memory_bytes=given))
    executor = types.SimpleNamespace(vllm_config=config, get_kv_cache_specs=lambda: [{}])
    assert host_costs._limit_cache(lambda _: [58 * GIB, 5], executor) == [expected, 5]


@pytest.mark.parametrize("rows", [1, 2])
def test_a_product_leaves_torchs_setting_as_it_was(rows):
    x, weight = torch.randn(rows, 64).bfloat16(), torch.randn(96, 64).bfloat16().T
    torch.testing.assert_close(host_costs._multiply(x, weight), x @ weight)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        host_costs._multiply(x, weight.T)
    assert torch.backends.mkldnn.enabled


def test_new_memory_holds_no_leftovers(monkeypatch):
    empty = torch.ops.aten.empty.memory_format
    monkeypatch.setitem(cpu_kernels.substitutes, empty, new_memory.cleared)
    for _ in range(5):
        tensor = torch.empty(1000, dtype=torch.int8, device="npu")
        assert not tensor.any()
        tensor.fill_(7)
        del tensor


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [-torch.inf, 0.0])
def test_a_compressed_mask_is_causal_or_not(hidden):
    install("ascend310p")
    query, key, value, out = tensors = torch.randn(4, 130, 1, 16).half().npu()
    tiled = torch.full([32, 32], hidden).triu(1).view(1, 32, 2, 16).transpose(1, 2).half().npu()
    call = {"query": query, "key": key, "value": value, "out": out, "scale_value": 0.25}
    heads = {"num_heads": 1, "num_kv_heads": 1}
    lengths = torch.tensor([130], dtype=torch.int32)
    compressed_masks.flash_attention(mask=tiled, mask_type=3, seq_len=lengths, **call, **heads)
    *inputs, got = tensors.cpu().float().transpose(1, 2)
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=bool(hidden))
    torch.testing.assert_close(got, expected, rtol=0, atol=0.01)


def test_slots_follow_the_block_table():
    @triton.jit(do_not_specialize=["tokens"])
    def _compute_slot_mapping_kernel(): ...

    table = [[7, 2, 5], [0, 0, 0], [4, 9, 1], [3, 3, 3]]
    positions = [[2, 3, 4, 5], [], [11]]
    starts = [0, *itertools.accumulate(map(len, positions)), 99]
    padded = [*itertools.chain(*positions), 0, 0, 0]
    starts, padded, on_device = (torch.tensor(x).int().npu() for x in (starts, padded, table))
    slots = torch.full([8], 77, dtype=torch.int32, device="npu")
    _compute_slot_mapping_kernel[(4,)](
        5, 7, starts, padded, on_device, 3, 4, slots, PAD_ID=-1, TOTAL_CP_WORLD_SIZE=1
    )
    assert slots.tolist() == [30, 31, 8, 9, 7, -1, -1, 77]


@pytest.mark.parametrize("mode", ["half", "interleave"])
def test_the_rotation_has_the_bits_of_mrope(mode):
    positions, table = torch.tensor([5, 0, 2]).npu(), torch.randn(6, 32).bfloat16().npu()
    query, key, _ = torch.randn(3, 256).bfloat16().npu().split([128, 64, 64], 1)
    expected = torch.ops.npu.npu_mrope(positions, query, key, table, 64, rotary_mode=mode)
    got = triton.rotate(positions, query, key, table, 64, 32, mode == "half")
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_what_is_missing_raises_by_name():
    @triton.jit
    def fused_gdn_gating_kernel(): ...

    custom_operators.register()
    with pytest.raises(MissingError, match=r"^The Triton kernel fused_gdn_gating_kernel is not"):
        fused_gdn_gating_kernel[(1,)]()
    with pytest.raises(MissingError, match=r"^torch\.ops\._C_ascend\.mla_preprocess is not"):
        torch.ops._C_ascend.mla_preprocess()
    with pytest.raises(MissingError, match="clipped SwiGLU"):
        torch.ops._C_ascend.npu_dequant_swiglu_quant(torch.ones(2), swiglu_mode=1, clamp_limit=7)


def test_a_norm_with_a_bias():
    install("ascend910b")
    custom_operators.register()
    x1, x2, (gamma, beta) = torch.randn(3, 2, 32)
    y, _, x = torch.ops._C_ascend.npu_add_rms_norm_bias(*(t.npu() for t in (x1, x2, gamma, beta)))
    torch.testing.assert_close(x.cpu(), x1 + x2)
    torch.testing.assert_close(y.cpu(), torch.rms_norm(x1 + x2, [32], gamma, 1e-6) + beta)
