"""The back end "hccl" of `torch.distributed`: gloo, on the tensors' CPU twins."""

import datetime
import functools
from typing import Any

import torch
import torch.distributed as dist

from jax_ascend.torch_npu import backend
from jax_ascend.torch_npu.memory import check_on_device, host_of, map_tensors, tensors_in

BACKEND = "hccl"
# By a process group's method, gloo's name for it. The first argument of each is its result.
_COLLECTIVES = {
    **{name: name for name in ("allreduce", "allreduce_coalesced", "reduce", "reduce_scatter")},
    **{name: name for name in ("broadcast", "allgather", "gather", "scatter", "alltoall")},
    **{name: name for name in ("barrier", "send", "recv", "recv_anysource")},
    **dict.fromkeys(["all_gather_single", "_allgather_base"], "_allgather_base"),
    **dict.fromkeys(["reduce_scatter_single", "_reduce_scatter_base"], "_reduce_scatter_base"),
    **dict.fromkeys(["all_to_all_single", "alltoall_base"], "alltoall_base"),
}
# Two ranks may each start a send before either receives, so these must not wait.
_BETWEEN_TWO = ("send", "recv", "recv_anysource")


class ProcessGroupHCCL(dist.ProcessGroup):
    """A group of ranks. A subclass may move the data otherwise, by overriding `exchange`."""

    class Options:
        """HCCL's buffer sizes and the like, which have no effect here."""

        def __init__(self) -> None:
            self.hccl_config: dict[str, object] = {}

    def __init__(
        self, store: dist.Store, rank: int, size: int, timeout: datetime.timedelta
    ) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._gloo = self.connect(store, timeout)
        self._name = ""

    def connect(self, store: dist.Store, timeout: datetime.timedelta) -> object:
        return dist.ProcessGroupGloo(store, self.rank(), self.size(), timeout)

    def exchange(self, name: str, /, *args: Any, **kwargs: Any) -> dist.Work:
        """Runs the collective that gloo calls `name`."""
        check_on_device(f"{BACKEND} {name}", {"tensor": args})
        twins = map_tensors(host_of if "reduce" in name else _movable, args)
        work = getattr(self._gloo, name)(*twins, **kwargs)
        if name in _BETWEEN_TWO:
            return work
        work.wait()
        return backend.finished_work(list(tensors_in(args[:1])))

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    @property
    def _device_types(self) -> list[torch.device]:
        """Where torch puts the bytes of Python objects, to send them."""
        return [torch.device(backend.DEVICE_TYPE)]

    def _get_backend(self, device: torch.device) -> "ProcessGroupHCCL":  # type: ignore[override]
        return self

    def get_hccl_comm_name(self, rank: int, init_comm: bool = True) -> str:
        """What operators that communicate by themselves take for a group."""
        return self._name


def _movable(tensor: torch.Tensor) -> torch.Tensor:
    """gloo knows no float of one byte, but can move its bits."""
    twin = host_of(tensor)
    return twin.view(torch.uint8) if twin.is_floating_point() and twin.itemsize == 1 else twin


def register() -> None:
    for method, name in _COLLECTIVES.items():
        setattr(ProcessGroupHCCL, method, functools.partialmethod(_exchange, name))
    dist.Backend.register_backend(BACKEND, ProcessGroupHCCL, devices=[backend.DEVICE_TYPE])
    vars(dist)["is_hccl_available"] = lambda: True


def _exchange(group: ProcessGroupHCCL, name: str, /, *args: Any, **kwargs: Any) -> dist.Work:
    return group.exchange(name, *args, **kwargs)
