"""A tensor on the stand-in's device, and how ordinary torch operators run on it."""

import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from jax_ascend.core.checks import Shape
from jax_ascend.torch_npu import backend
from jax_ascend.torch_npu.backend import DEVICE_TYPE, Kernel, Op

# The operators that do not simply run on the held CPU tensors.
KERNELS: dict[Op, Kernel] = {}

_FORMAT_BY_RANK = {4: "NCHW", 5: "NCDHW"}
_CROSSING_DEVICES = ("aten::copy_", "aten::_to_copy")
_TAKING_CPU_INDICES = (
    "aten::index",
    "aten::index_put",
    "aten::index_put_",
    "aten::_index_put_impl_",
)


@dataclasses.dataclass(frozen=True)
class Label:
    """A storage's format, and the shape that it was made for. The values stay in logical order."""

    format: str
    shape: Shape

    @classmethod
    def new(cls, shape: Shape) -> "Label":
        return cls(_FORMAT_BY_RANK.get(len(shape), "ND"), tuple(shape))


# By storage, so that views share their label.
_labels: weakref.WeakKeyDictionary[torch.UntypedStorage, Label] = weakref.WeakKeyDictionary()


class NpuTensor(torch.Tensor):
    """Reports `npu:0`, and keeps its values in `host`: a CPU tensor of equal shape and strides."""

    host: torch.Tensor
    __torch_function__ = backend.no_torch_function()

    def __new__(cls, host: torch.Tensor) -> "NpuTensor":
        tensor = backend.new_wrapper(cls, host)
        tensor.host = host
        _labels.setdefault(host.untyped_storage(), Label.new(host.shape))
        return tensor

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Op, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op in KERNELS:
            return KERNELS[op](*args, **kwargs)
        # Under `inference_mode` composite operators arrive whole, and may hide one of KERNELS.
        result = op.decompose(*args, **kwargs)
        return run_on_host(op, *args, **kwargs) if result is NotImplemented else result

    @property
    def format_label(self) -> Label:
        return _labels[self.host.untyped_storage()]

    @format_label.setter
    def format_label(self, label: Label) -> None:
        _labels[self.host.untyped_storage()] = label

    @property
    def data(self) -> torch.Tensor:
        return super().data

    @data.setter
    def data(self, new: torch.Tensor) -> None:
        if not isinstance(new, NpuTensor):
            raise RuntimeError(
                "The `.data` of an npu tensor can only be set to another npu tensor. Move the "
                "values with `.npu()`, or make a new Parameter."
            )
        self._hold(new.host.detach())  # Not `new.host` itself, which `new.t_()` would change.

    def _hold(self, host: torch.Tensor) -> None:
        # On this device torch copies metadata only between tensors made in the same mode.
        with torch.inference_mode(self.is_inference()):
            backend.set_metadata(self, NpuTensor(host))
        self.host = host

    def follow_host(self) -> None:
        """Takes over a change that an in-place operator made to the shape or strides of `host`."""
        host = self.host
        if _geometry(self) != _geometry(host):
            if self.numel() != host.numel() and host.untyped_storage().nbytes() == host.nbytes:
                self.format_label = Label.new(host.shape)
            self._hold(host)

    def tolist(self) -> Any:
        return self.host.tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError(
                f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() to "
                "copy the tensor to host memory first."
            )
        return self.detach().cpu().numpy()

    def record_stream(self, stream: Any) -> None:
        """Does nothing, since every operator has finished when it returns."""

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        gradient = ", requires_grad=True" if self.requires_grad else ""
        return f"{repr(self.host).removesuffix(')')}, device='{self.device}'{gradient})"

    def __format__(self, format_spec: str) -> str:
        return format(self.item() if self.ndim == 0 else repr(self), format_spec)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return backend.pickled(self.detach().cpu(), self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "NpuTensor":
        if not self.is_leaf:
            raise RuntimeError("Only a leaf of the autograd graph can be deep-copied. Detach it.")
        state = copy.deepcopy(self.__dict__, memo)
        twin = NpuTensor(state["host"])
        twin.__dict__.update(state)
        twin.format_label = self.format_label
        twin.requires_grad_(self.requires_grad).grad = copy.deepcopy(self.grad, memo)
        return twin


def check_device(device: torch.device | str | int | None) -> None:
    """Accepts the spellings of the one device that there is."""
    if device is not None and str(device) not in ("0", DEVICE_TYPE, f"{DEVICE_TYPE}:0"):
        raise RuntimeError(f"The device is {device}, but the stand-in has only npu:0. Use that.")


def check_on_device(name: str, arguments: dict[str, Any], written: tuple[str, ...] = ()) -> None:
    """Refuses CPU tensors, except for one of rank 0 that is only read, beside an npu tensor."""
    tensors = [(key, each) for key, value in arguments.items() for each in _tensors(value)]
    takes_scalars = any(isinstance(tensor, NpuTensor) for _, tensor in tensors)
    for key, tensor in tensors:
        is_scalar = takes_scalars and tensor.ndim == 0 and key not in written
        if not isinstance(tensor, NpuTensor) and not is_scalar:
            raise RuntimeError(
                f"{name}: Expected all tensors to be on the same device, npu:0, but `{key}` is on "
                f"{tensor.device}. Move it with `.npu()`."
            )


def host_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.host if isinstance(tensor, NpuTensor) else tensor


def run_on_host(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """Runs torch's CPU kernel on the held tensors, and wraps what it returns."""
    name, written, is_view = _traits(op)
    arguments = backend.by_name(op, args, kwargs)
    if name not in _CROSSING_DEVICES:
        is_indexing = name in _TAKING_CPU_INDICES and isinstance(args[0], NpuTensor)
        exempt = "indices" if is_indexing else None
        check_on_device(name, {k: v for k, v in arguments.items() if k != exempt}, written)

    target = kwargs.get("device")
    stays = target is None or target.type == DEVICE_TYPE
    if target is not None and stays:
        check_device(target)
        kwargs = {**kwargs, "device": torch.device("cpu")}
    result = op(*_map(host_of, args), **{k: _map(host_of, v) for k, v in kwargs.items()})

    changed = {id(host_of(each)): each for key in written for each in _tensors(arguments[key])}
    for tensor in changed.values():
        if isinstance(tensor, NpuTensor):
            tensor.follow_host()

    def wrap(host: torch.Tensor) -> torch.Tensor:
        if id(host) in changed:
            return changed[id(host)]
        return NpuTensor(host) if stays else host

    if not is_view:
        return _map(wrap, result)
    # A view shares its base's version counter, which inference tensors lack.
    with torch.inference_mode(args[0].is_inference()):
        return _map(wrap, result)


@functools.cache
def _traits(op: Op) -> tuple[str, tuple[str, ...], bool]:
    """An operator's name, the arguments that it writes, and whether it returns a view."""
    schema = backend.schema(op)
    aliased = {each.name: each.alias_info for each in schema.arguments if each.alias_info}
    written = tuple(name for name, alias in aliased.items() if alias.is_write)
    return schema.name, written, bool(aliased) and not written


def _geometry(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    items = value if isinstance(value, list | tuple) else [value]
    return (item for item in items if isinstance(item, torch.Tensor))


def _map(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_map(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value) if isinstance(value, torch.Tensor) else value
