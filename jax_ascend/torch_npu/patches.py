"""What torch's Python classes must do differently for the device. Other devices see no change."""

import functools
from typing import Any

import torch

from jax_ascend.torch_npu import backend, memory, runtime
from jax_ascend.torch_npu.backend import DEVICE_TYPE
from jax_ascend.torch_npu.memory import Label, is_on_device, label_of, set_label

# The attribute under which a saved tensor carries its label. Without the stand-in it is inert.
_SAVED_LABEL = "_npu_label"
_AS_IN_TORCH_NPU = (
    "synchronize",
    "empty_cache",
    "memory_allocated",
    "max_memory_allocated",
    "memory_reserved",
    "max_memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
    "reset_accumulated_memory_stats",
)
_RENAMED = {
    "get_memory_info": "mem_get_info",
    "device_count": "device_count",
    "set_device_index": "set_device",
    "current_device_index": "current_device",
}


def apply() -> None:
    backend.wrap(torch.UntypedStorage, "__new__", _new_storage)
    backend.wrap(torch.UntypedStorage, "new", _new_empty_storage)
    backend.wrap(torch.UntypedStorage, "resize_", _resize_storage)
    backend.wrap(torch.Tensor, "record_stream", _record_stream)
    backend.wrap(torch.Tensor, "__reduce_ex__", _reduce)
    backend.wrap(torch.Tensor, "__deepcopy__", _deep_copy)
    backend.wrap(torch.nn.Parameter, "__deepcopy__", _deep_copy)
    setattr(torch.Tensor, _SAVED_LABEL, property(fset=_restore_label))
    # These would ask for an allocator or a stream, which only C++ can supply.
    for name, own in {**{name: name for name in _AS_IN_TORCH_NPU}, **_RENAMED}.items():
        backend.wrap(torch.accelerator, name, functools.partial(_ask_runtime, own))


def _ask_runtime(name: str, original: object, *args: Any, **kwargs: Any) -> Any:
    """Each name keeps a function of its own, since Dynamo fails if two of them share one."""
    return getattr(runtime, name)(*args, *kwargs.values())


def _new_storage(original: Any, cls: type, *args: Any, **kwargs: Any) -> Any:
    """torch would ask the device's allocator, and crash, since Python cannot supply one."""
    device = kwargs.get("device")
    if device is None or torch.device(device).type != DEVICE_TYPE:
        return original(cls, *args, **kwargs)
    memory.check_device(device)
    return memory.device_storage(original(cls, *args, **kwargs | {"device": "cpu"}))


def _new_empty_storage(original: Any, storage: torch.UntypedStorage) -> Any:
    return type(storage)(device=storage.device) if is_on_device(storage) else original(storage)


def _resize_storage(original: Any, storage: torch.UntypedStorage, size: int) -> Any:
    if not is_on_device(storage):
        return original(storage, size)
    memory.follow_resize(storage, original(memory.host_storage(storage), size))
    return storage


def _record_stream(original: Any, tensor: torch.Tensor, stream: Any) -> None:
    """Every operator has finished when it returns, so there is nothing to record."""
    if not is_on_device(tensor):
        original(tensor, stream)


def _reduce(original: Any, tensor: torch.Tensor, protocol: int) -> Any:
    """Adds the label to the tensor's Python state, in a form that `weights_only` accepts."""
    if not is_on_device(tensor) or label_of(tensor).format == Label.new(tensor.shape).format:
        return original(tensor, protocol)
    state = vars(tensor) | {_SAVED_LABEL: tuple(label_of(tensor))}
    return backend.pickled_with_state(tensor, protocol, state)


def _restore_label(tensor: torch.Tensor, saved: tuple[Any, ...]) -> None:
    if is_on_device(tensor):
        set_label(tensor, Label(*saved))


def _deep_copy(original: Any, tensor: torch.Tensor, memo: dict[int, Any]) -> Any:
    twin = original(tensor, memo)
    if is_on_device(tensor):
        set_label(twin, label_of(tensor))
    return twin
