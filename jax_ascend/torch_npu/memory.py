"""Device memory, which is host memory under another name.

An npu tensor is a plain `torch.Tensor`. Its storage borrows the bytes of a CPU storage, and keeps
that one alive. So each npu tensor has a CPU twin that shares its values, for kernels to work on.
"""

import ctypes
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from jax_ascend.core.checks import Shape
from jax_ascend.torch_npu import backend, chip
from jax_ascend.torch_npu.allocation import Allocation
from jax_ascend.torch_npu.backend import DEVICE_TYPE

DEVICE = torch.device("privateuseone", 0)  # Its name until the stand-in is installed.
CPU = torch.device("cpu")

_PLAIN = frozenset({type(None), bool, int, float, str, torch.dtype, torch.device, torch.layout})
_FORMAT_BY_RANK = {4: "NCHW", 5: "NCDHW"}


class Label(NamedTuple):
    """A storage's format, and the shape that it was made for. The values stay in logical order."""

    format: str
    shape: Shape

    @classmethod
    def new(cls, shape: Shape) -> "Label":
        return cls(_FORMAT_BY_RANK.get(len(shape), "ND"), tuple(shape))


def label_of(tensor: torch.Tensor) -> Label:
    """It is kept on the storage, so views share it."""
    notes = vars(tensor.untyped_storage())
    return notes.get("npu_label") or Label.new(notes.get("npu_first_shape", tensor.shape))


def format_set_on(tensor: torch.Tensor) -> str | None:
    """Quicker than `label_of`, since it works out no plain format for a tensor that has none."""
    label = vars(tensor.untyped_storage()).get("npu_label")
    return label and label.format


def set_label(tensor: torch.Tensor, label: Label) -> None:
    vars(tensor.untyped_storage())["npu_label"] = label


def snapshot_of(tensor: torch.Tensor) -> Any:
    """What `keep_snapshot` got, or `None` if anything has reached the tensor's memory since."""
    view, snapshot = vars(tensor.untyped_storage()).get("npu_snapshot", (None, None))
    return snapshot if view and view == (tensor.dtype, *_geometry(tensor)) else None


def keep_snapshot(tensor: torch.Tensor, snapshot: object) -> None:
    """`host_storage` and `as_array` are the two ways to the memory, and each drops it."""
    vars(tensor.untyped_storage())["npu_snapshot"] = (tensor.dtype, *_geometry(tensor)), snapshot


def is_on_device(value: torch.Tensor | torch.UntypedStorage) -> bool:
    return value.device == DEVICE


def device_storage(host: torch.UntypedStorage) -> torch.UntypedStorage:
    storage = backend.borrowed_storage(host, DEVICE)
    vars(storage).update(npu_host=host, npu_allocation=Allocation(host.nbytes()))
    return storage


def follow_resize(storage: torch.UntypedStorage, host: torch.UntypedStorage) -> None:
    """Points `storage` at the memory that its host has now."""
    backend.repoint(storage, host)
    vars(storage)["npu_allocation"] = Allocation(host.nbytes())


def host_storage(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """A storage that torch itself made, such as a slice of another, has only an address."""
    vars(storage).pop("npu_snapshot", None)
    host = vars(storage).get("npu_host")
    return backend.borrowed_storage(storage, CPU) if host is None else host


def host_of(tensor: torch.Tensor) -> torch.Tensor:
    """The CPU twin of an npu tensor. Any other tensor is returned as it is."""
    return _twin(tensor, host_storage(tensor.untyped_storage())) if is_on_device(tensor) else tensor


def _twin(tensor: torch.Tensor, host: torch.UntypedStorage) -> torch.Tensor:
    # In two steps, so that a storage which was shrunk is refused, and not grown.
    twin = backend.empty_on_cpu(0, dtype=tensor.dtype, device=CPU).set_(host)
    twin.as_strided_(tensor.shape, tensor.stride(), tensor.storage_offset())
    backend.copy_lazy_signs(twin, tensor)
    return twin


def as_array(tensor: torch.Tensor, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """The memory from `tensor`'s first element on, shared."""
    if 0 in shape:
        return np.empty(shape, dtype)
    storage, offset = tensor.untyped_storage(), int(tensor.storage_offset())
    if (offset + math.prod(shape)) * dtype.itemsize > storage.nbytes():
        raise RuntimeError("A tensor is out of bounds for its storage, which was shrunk.")
    vars(storage).pop("npu_snapshot", None)
    lent: Any = _Bytes.from_address(tensor.data_ptr())
    lent.storage = storage
    return np.ndarray(shape, dtype, lent)


class _Bytes(ctypes.Array[ctypes.c_char]):
    """Lends a storage to NumPy. `.numpy()` would forbid resizing it, and DLPack is slow."""

    _type_, _length_ = ctypes.c_char, sys.maxsize
    storage: torch.UntypedStorage


def to_device(host: torch.Tensor) -> torch.Tensor:
    """An npu tensor that takes over the memory of a new CPU tensor."""
    tensor, storage = backend.empty_on_device(host.dtype), device_storage(host.untyped_storage())
    vars(storage)["npu_first_shape"] = host.shape
    backend.set_view(tensor, storage, host)
    return tensor


class Twins:
    """The pairs of npu and CPU objects in one call. What is shared on one side is on the other."""

    def __init__(self) -> None:
        self.has_others = False  # Whether it has met a storage, or a tensor of another device.
        # By `id`, since a tensor hashes in Python. Each of these two keeps the other's keys alive.
        self._hosts: dict[int, torch.Tensor] = {}
        self._tensors: dict[int, torch.Tensor] = {}
        self._storages: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def on_host(self, value: Any) -> Any:
        """An argument, with the twin in place of each npu tensor or storage in it."""
        if type(value) in _PLAIN:
            return value
        if isinstance(value, torch.Tensor) and is_on_device(value):
            twin = self._hosts.get(id(value))
            if twin is None:
                twin = _twin(value, self._storage_on_host(value.untyped_storage()))
                self._hosts[id(value)], self._tensors[id(twin)] = twin, value
            return twin
        if isinstance(value, list | tuple):
            return [self.on_host(item) for item in value]
        self.has_others |= isinstance(value, torch.Tensor | torch.UntypedStorage)
        is_storage = isinstance(value, torch.UntypedStorage) and is_on_device(value)
        return self._storage_on_host(value) if is_storage else value

    def _storage_on_host(self, storage: torch.UntypedStorage) -> torch.UntypedStorage:
        self._storages[host := host_storage(storage)] = storage
        return host

    def on_device(self, host: torch.Tensor) -> torch.Tensor:
        if id(host) in self._tensors:
            return self._tensors[id(host)]
        tensor = backend.empty_on_device(host.dtype)
        backend.set_view(tensor, self._storage_of(host), host)
        return tensor

    def follow(self, tensor: torch.Tensor) -> None:
        """Takes over what a kernel did to the shape, strides or storage of `tensor`'s twin."""
        host, size = self._hosts[id(tensor)], tensor.numel()
        storage, owner = self._storage_of(host), host.untyped_storage()
        if (storage.data_ptr(), storage.nbytes()) != (owner.data_ptr(), owner.nbytes()):
            follow_resize(storage, owner)
        is_resized = storage is tensor.untyped_storage() and size != host.numel()
        if storage is not tensor.untyped_storage() or _geometry(host) != _geometry(tensor):
            backend.set_view(tensor, storage, host)
        if is_resized and owner.nbytes() == host.nbytes:
            set_label(tensor, Label.new(host.shape))

    def _storage_of(self, host: torch.Tensor) -> torch.UntypedStorage:
        owner = host.untyped_storage()
        storage = self._storages.get(owner)
        if storage is None:
            storage = self._storages[owner] = device_storage(owner)
            vars(storage)["npu_first_shape"] = host.shape
        return storage


def _geometry(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def check_device(device: torch.device | str | int | None) -> int | None:
    """Refuses a card that the machine lacks. Returns the card's index, if `device` has one."""
    if device is None:
        return None
    named = torch.device(DEVICE_TYPE, device) if isinstance(device, int) else torch.device(device)
    if named.type != DEVICE_TYPE:
        raise RuntimeError(f"The device is {device}, but must be an npu, such as npu:0.")
    if named.index and named.index >= (cards := chip.visible_cards()):
        raise RuntimeError(
            f"The device is {named}, but the stand-in has only npu:0"
            f"{f' to npu:{cards - 1}' * (cards > 1)}. For more, give `install` its `cards`, or "
            "`jax-ascend launch` its --cards."
        )
    return named.index


def check_on_device(
    name: str,
    arguments: dict[str, Any],
    written: tuple[str, ...] = (),
    device: torch.device = DEVICE,
) -> None:
    """Refuses tensors on another device, but for a CPU scalar that is only read."""
    tensors = [(key, each) for key, value in arguments.items() for each in tensors_in(value)]
    strays = [(key, tensor) for key, tensor in tensors if tensor.device != device]
    for key, tensor in strays:
        is_scalar = tensor.is_cpu and tensor.ndim == 0 and key not in written
        if not is_scalar or len(strays) == len(tensors):
            raise RuntimeError(
                f"{name}: Expected all tensors to be on the same device, {device}, but `{key}` "
                f"is on {tensor.device}. Move it with `.to({device.type!r})`."
            )


def check_on_host(name: str, arguments: dict[str, Any]) -> None:
    """Refuses lengths on the device, where ATB reads them on the host."""
    for key, value in arguments.items():
        if any(tensor.device.type == DEVICE.type for tensor in tensors_in(value)):
            raise RuntimeError(f"{name}: `{key}` must be a CPU tensor here. Move it with `.cpu()`.")


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """The tensors in an argument or a result, or in lists and dicts of those."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) is torch.Tensor:
                yield item
            elif type(item) not in _PLAIN:
                yield from tensors_in(item)


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each of `tensors_in(value)`, in that order."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value
