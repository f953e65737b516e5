"""A device on which large tensors have shapes, strides and formats, but no values.

A large tensor is memory that was mapped and never touched, so it reads as zeros and costs the host
nothing. An operator that meets one only works out its results' shapes. Small tensors keep their
values, because a server reads lengths and positions back, as it could not from the meta device.
"""

import functools
import math
import mmap
from collections.abc import Callable
from typing import Any

import torch

from jax_ascend.torch_npu import backend, cpu_kernels, memory
from jax_ascend.torch_npu.backend import Op
from jax_ascend.torch_npu.memory import CPU, map_tensors, tensors_in

LARGE_BYTES = 1 << 20
# Linux counts a shared mapping against no limit, and with MAP_NORESERVE sets no swap aside for it.
_MAPPING = mmap.MAP_SHARED | getattr(mmap, "MAP_NORESERVE", 0x4000)
_META = torch.device("meta")
_UNINITIALISED = ("aten::empty", "aten::new_empty")
# These read one element, or none.
_ALWAYS_RUN = ("aten::set_", "aten::resize_", "aten::_local_scalar_dense")


def enable() -> None:
    """For the rest of this process. The chip's operators need `dry_run` too."""
    backend.wrap(cpu_kernels, "run_on_twins", _run)
    backend.wrap(torch.UntypedStorage, "resize_", _resize)


def _run(original: Callable[..., Any], op: Op, /, *args: Any, **kwargs: Any) -> Any:
    name = backend.schema(op).name
    if not _is_always_run(op) and _is_large(op, args, kwargs):
        try:
            return _outline(op, args, kwargs)
        except NotImplementedError:  # The result's shape depends on values.
            pass
    result = original(op, *args, **kwargs)
    if name.startswith(_UNINITIALISED):  # A kernel that is skipped must leave no wild index.
        result.untyped_storage().fill_(0)
    return result


@functools.cache
def _is_always_run(op: Op) -> bool:
    return backend.schema(op).name in _ALWAYS_RUN or torch.Tag.inplace_view in op.tags


def _is_large(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if any(tensor.nbytes >= LARGE_BYTES for tensor in tensors_in((args, kwargs))):
        return True
    size = backend.by_name(op, args, kwargs).get("size")
    itemsize = (kwargs.get("dtype") or torch.get_default_dtype()).itemsize
    return isinstance(size, list) and math.prod(size) * itemsize >= LARGE_BYTES


def _outline(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Makes torch's own checks on meta tensors. An argument that `op` writes stays as it is."""
    sources: dict[int, torch.Tensor] = {}

    def on_meta(tensor: torch.Tensor) -> torch.Tensor:
        twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)
        sources[id(twin)] = tensor
        return twin

    def on_host(result: torch.Tensor) -> torch.Tensor:
        given = sources.get(id(result))
        if given is not None and given.shape == result.shape:
            return given
        tensor = backend.empty_on_cpu(0, dtype=result.dtype, device=CPU) if given is None else given
        return tensor.set_(
            _zeros(result.untyped_storage().nbytes()), 0, result.shape, result.stride()
        )

    meta_args, meta_kwargs = map_tensors(on_meta, (args, kwargs))
    meta_kwargs.pop("generator", None)
    if "device" in meta_kwargs:
        meta_kwargs["device"] = _META
    return map_tensors(on_host, op(*meta_args, **meta_kwargs))


def _zeros(size: int) -> torch.UntypedStorage:
    if size < LARGE_BYTES:
        return torch.zeros(size, dtype=torch.uint8, device=CPU).untyped_storage()
    return torch.frombuffer(
        mmap.mmap(-1, size, flags=_MAPPING), dtype=torch.uint8
    ).untyped_storage()


def _resize(original: Callable[..., Any], storage: torch.UntypedStorage, size: int) -> Any:
    """A server frees a tensor early by shrinking it to nothing, which mapped memory refuses."""
    if size or not memory.is_on_device(storage):
        return original(storage, size)
    host = vars(storage)["npu_host"] = torch.UntypedStorage(0)
    memory.follow_resize(storage, host)
    return storage
