"""Device memory, which is host memory under another name.

An npu tensor is a plain `torch.Tensor`. Its storage borrows the bytes of a CPU storage, and keeps
that one alive. So each npu tensor has a CPU twin that shares its values, for kernels to work on.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from jax_ascend.core.checks import Shape
from jax_ascend.torch_npu import backend
from jax_ascend.torch_npu.backend import DEVICE_TYPE

DEVICE = torch.device("privateuseone", 0)  # Its name until the stand-in is installed.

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
    return vars(tensor.untyped_storage()).get("npu_label") or Label.new(tensor.shape)


def set_label(tensor: torch.Tensor, label: Label) -> None:
    vars(tensor.untyped_storage())["npu_label"] = label


def is_on_device(value: torch.Tensor | torch.UntypedStorage) -> bool:
    return value.device == DEVICE


def device_storage(host: torch.UntypedStorage) -> torch.UntypedStorage:
    storage = backend.borrowed_storage(host, DEVICE)
    vars(storage)["npu_host"] = host
    return storage


def host_storage(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """A storage that torch itself made, such as a slice of another, has only an address."""
    host = vars(storage).get("npu_host")
    return backend.borrowed_storage(storage, torch.device("cpu")) if host is None else host


def host_of(tensor: torch.Tensor) -> torch.Tensor:
    """The CPU twin of an npu tensor. Any other tensor is returned as it is."""
    return Twins().on_host(tensor)


def to_device(host: torch.Tensor) -> torch.Tensor:
    """An npu tensor that takes over the memory of a new CPU tensor."""
    return Twins().on_device(host)


class Twins:
    """The pairs of npu and CPU objects in one call. What is shared on one side is on the other."""

    def __init__(self) -> None:
        self._hosts: dict[torch.Tensor, torch.Tensor] = {}
        self._tensors: dict[torch.Tensor, torch.Tensor] = {}
        self._storages: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def on_host(self, value: Any) -> Any:
        """Takes a tensor or a storage."""
        if not is_on_device(value):
            return value
        if isinstance(value, torch.UntypedStorage):
            self._storages[host := host_storage(value)] = value
            return host
        if value not in self._hosts:
            twin = torch.empty(0, dtype=value.dtype, device="cpu")
            # In two steps, so that a storage which was shrunk is refused, and not grown.
            twin.set_(self.on_host(value.untyped_storage()))
            twin.as_strided_(value.shape, value.stride(), value.storage_offset())
            backend.copy_lazy_signs(twin, value)
            self._hosts[value], self._tensors[twin] = twin, value
        return self._hosts[value]

    def on_device(self, host: torch.Tensor) -> torch.Tensor:
        if host in self._tensors:
            return self._tensors[host]
        tensor = backend.empty_on_device(host.dtype)
        backend.set_view(tensor, self._storage_of(host), host)
        return tensor

    def follow(self, tensor: torch.Tensor) -> None:
        """Takes over what a kernel did to the shape, strides or storage of `tensor`'s twin."""
        host, size = self._hosts[tensor], tensor.numel()
        storage, owner = self._storage_of(host), host.untyped_storage()
        if (storage.data_ptr(), storage.nbytes()) != (owner.data_ptr(), owner.nbytes()):
            backend.repoint(storage, owner)
        is_resized = storage is tensor.untyped_storage() and size != host.numel()
        backend.set_view(tensor, storage, host)
        if is_resized and owner.nbytes() == host.nbytes:
            set_label(tensor, Label.new(host.shape))

    def _storage_of(self, host: torch.Tensor) -> torch.UntypedStorage:
        owner = host.untyped_storage()
        if owner not in self._storages:
            self._storages[owner] = device_storage(owner)
            vars(self._storages[owner])["npu_label"] = Label.new(host.shape)
        return self._storages[owner]


def check_device(device: torch.device | str | int | None) -> None:
    """Accepts the spellings of the one device that there is."""
    if device is not None and str(device) not in ("0", DEVICE_TYPE, str(DEVICE)):
        raise RuntimeError(f"The device is {device}, but the stand-in has only npu:0. Use that.")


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


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """The tensors in an argument or a result, or in lists and dicts of those."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each of `tensors_in(value)`, in that order."""
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value) if isinstance(value, torch.Tensor) else value
