"""Plays the first of many ranks, as if each of the others did just what this one does."""

import datetime
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from jax_ascend.torch_npu import backend, collectives


class LoneGroup(collectives.ProcessGroupHCCL):
    """It fills what it gathers, because a server takes sizes from there."""

    def connect(self, store: dist.Store, timeout: datetime.timedelta) -> None:
        return None

    def exchange(self, name: str, /, *args: Any, **kwargs: Any) -> dist.Work:
        if name == "_allgather_base":
            args[0].view(self.size(), -1).copy_(args[1].reshape(1, -1))
        elif name == "allgather":
            for gathered in args[0][0]:
                gathered.copy_(args[1][0])
        return backend.finished_work([])


def join(ranks: int) -> None:
    """Makes the default group. No group opens a port."""
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(ranks))
    dist.Backend.register_backend(
        collectives.BACKEND, LoneGroup, devices=[backend.DEVICE_TYPE, "cpu"]
    )
    dist.init_process_group(collectives.BACKEND, store=dist.HashStore(), rank=0, world_size=ranks)
    backend.wrap(dist, "new_group", _new_group)


def _new_group(original: Callable[..., Any], ranks: list[int], **options: Any) -> Any:
    return original(ranks, **options | {"backend": collectives.BACKEND})


def keep_vllm_from_waiting() -> None:
    """Replaces the exchanges in which a rank needs to hear something that it does not know."""
    from vllm.config import parallel
    from vllm.distributed import parallel_state
    from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
    from vllm_ascend.worker.model_runner_v1 import NPUModelRunner

    backend.wrap(parallel_state, "_node_count", lambda *_: 1)
    backend.wrap(MessageQueue, "create_from_process_group", lambda *_, **__: None)
    backend.wrap(parallel, "get_open_ports_list", lambda _, count: [0] * count)
    backend.wrap(NPUModelRunner, "_sync_metadata_across_dp", _with_equal_batches)
    # Only under an external launcher does vLLM count the data-parallel copies twice in this.
    parallel.ParallelConfig.world_size_across_dp = property(lambda config: config.world_size)


def _with_equal_batches(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    most, counts, mode = original(*args, **kwargs)
    return most, counts if counts is None else torch.full_like(counts, most), mode
