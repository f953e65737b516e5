"""Spares the host what only a card can afford: a cache of most of its memory, and a full batch."""

import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from jax_ascend.torch_npu import backend, chip, cpu_kernels, dry_run
from jax_ascend.torch_npu.vllm import importing
from jax_ascend.torch_npu.vllm.settings import say

if TYPE_CHECKING:
    from vllm.v1.executor import Executor

_GIB = 1 << 30
_USUAL_CACHE = _GIB
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def prepare() -> None:
    importing.after("vllm.v1.executor.abstract", _on_executor)
    importing.after("vllm_ascend.worker.model_runner_v1", _on_runner)


def _on_executor(module: ModuleType) -> None:
    backend.wrap(module.Executor, "determine_available_memory", _limit_cache)


def _limit_cache(original: Callable[["Executor"], list[int]], executor: "Executor") -> list[int]:
    """Takes each card's room for the cache, as vLLM works it out."""
    from vllm.v1.core.kv_cache_utils import max_memory_usage_bytes

    rooms, config = original(executor), executor.vllm_config
    if given := config.cache_config.kv_cache_memory_bytes:
        return [min(room, given) for room in rooms]  # The 310P's worker ignores the option.
    specs = executor.get_kv_cache_specs()
    limit = cache_limit(max(max_memory_usage_bytes(config, each.values()) for each in specs))
    if limit < min(rooms):
        say(
            f"a card would have {min(rooms) / _GIB:.1f} GiB for the KV cache. It gets "
            f"{limit / _GIB:.1f} GiB of this host's memory; --kv-cache-memory-bytes changes that."
        )
    return [min(room, limit) for room in rooms]


def cache_limit(longest_request: int) -> int:
    """The bytes of one card's cache. They do not vary between runs, since a new size compiles."""
    return min(max(_USUAL_CACHE, 2 * longest_request), host_memory() // 2 // chip.cards())


def host_memory() -> int:
    limits = [path.read_text().strip() for path in map(Path, _CGROUP_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def _on_runner(module: ModuleType) -> None:
    backend.wrap(module.NPUModelRunner, "profile_run", _without_values)
    cpu_kernels.substitutes[backend.find_op("aten", "mm")] = _multiply


def _multiply(rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """For the one row of a decode step, torch's own loop is twice as fast as oneDNN's."""
    one_dnn: Any = torch.backends.mkldnn
    was_enabled = one_dnn.enabled
    one_dnn.enabled = was_enabled and rows.shape[:1] != (1,)
    try:
        return torch.mm(rows, weight)
    finally:
        one_dnn.enabled = was_enabled


def _without_values(original: Callable[[object], None], runner: object) -> None:
    """vLLM runs its largest batch only to see the memory that it takes. That would be minutes."""
    with dry_run.skipping_arithmetic():
        original(runner)
