"""Ordinary torch operators on the device: torch's CPU kernels, run on the tensors' CPU twins."""

import functools
from collections.abc import Collection
from typing import Any

import torch

from jax_ascend.torch_npu import allocation, backend
from jax_ascend.torch_npu.backend import AUTOGRAD_KEY, DEVICE_KEY, DEVICE_TYPE, Kernel, Op
from jax_ascend.torch_npu.memory import (
    CPU,
    Twins,
    check_device,
    check_on_device,
    host_of,
    is_on_device,
    map_tensors,
    tensors_in,
    to_device,
)

_CROSSING_DEVICES = ("aten::copy_", "aten::_to_copy", "aten::_foreach_copy_")
# Arguments that stay on the CPU in a call on any device.
_CPU_ARGUMENTS = {
    "indices": ("index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index"),
    "batch_sizes": ("lstm", "gru", "rnn_tanh", "rnn_relu"),
    "scalars": ("_foreach_addcdiv", "_foreach_addcdiv_", "_foreach_addcmul", "_foreach_addcmul_"),
}
# These are built from other operators, and choose which by the device. So they move to the CPU
# whole, above autograd.
_CHOOSING_BY_DEVICE = (
    "scaled_dot_product_attention",
    "lstm_cell",
    "gru_cell",
    *[f"{name}.{form}" for name in _CPU_ARGUMENTS["batch_sizes"] for form in ("input", "data")],
)
# One of its results belongs on the CPU, which its generic kernel knows.
_LEFT_GENERIC = ("_pack_padded_sequence",)

# Functions that run on the twins in place of an operator's CPU kernel.
substitutes: dict[Op, Kernel] = {}


def register(taken: Collection[str]) -> None:
    """Gives the device every operator but those `taken`, which get a kernel elsewhere."""
    aten = backend.library("aten", "IMPL")
    backend.library("_", "IMPL").fallback(run_on_host, DEVICE_KEY)
    # torch prefers its generic kernels to a fallback, and their bits are not always the CPU's.
    generic = backend.aten_names("CompositeExplicitAutograd")
    generic |= backend.aten_names("CompositeExplicitAutogradNonFunctional")
    for name in generic.difference(taken, _SPECIAL, _LEFT_GENERIC):
        if not _is_view(backend.aten_schema(name)):
            aten.impl(name, functools.partial(_run_by_name, name), DEVICE_KEY)
    for name, kernel in _SPECIAL.items():
        aten.impl(name, kernel, DEVICE_KEY)
    for name in ("view", "as_strided"):  # Most of a model's calls, which the fallback would slow.
        aten.impl(name, backend.cpu_kernel(backend.find_op("aten", name)), DEVICE_KEY)
    for key in (DEVICE_KEY, AUTOGRAD_KEY):
        aten.impl("_has_compatible_shallow_copy_type", _can_swap_data, key)
        for name in _CHOOSING_BY_DEVICE:
            aten.impl(name, functools.partial(_run_on_copies, backend.find_op("aten", name)), key)
    backend.library("_", "IMPL").fallback(_refuse_autocast, f"Autocast{DEVICE_KEY}")


def run_on_host(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    name, written, is_view = _traits(op)
    if is_view:
        return backend.cpu_kernel(op)(*args, **kwargs)
    twins = Twins()
    host_args = [twins.on_host(value) for value in args]
    host_kwargs = {key: twins.on_host(value) for key, value in kwargs.items()} if kwargs else kwargs
    arguments = backend.by_name(op, args, kwargs) if written or twins.has_others else {}
    if twins.has_others:
        _check_devices(name, arguments, written)
    target = kwargs.get("device")
    stays = target is None or target.type == DEVICE_TYPE
    if target is not None and stays:
        check_device(target)
        host_kwargs["device"] = CPU
    if kwargs.get("pin_memory"):
        host_kwargs["pin_memory"] = False

    changed = [tensor for key in written for tensor in tensors_in(arguments[key])]
    try:
        result = run_on_twins(op, *host_args, **host_kwargs)
    finally:  # A kernel may move a tensor's memory, and then fail.
        for tensor in filter(is_on_device, changed):
            twins.follow(tensor)

    def moved(host: torch.Tensor) -> torch.Tensor:
        if host.layout is not torch.strided or host.is_quantized or host.is_nested:
            raise NotImplementedError(
                f"{name} makes a sparse, quantised or nested tensor, which the stand-in's device "
                "cannot hold. Call it on the CPU."
            )
        return host if id(host) in map(id, changed) else twins.on_device(host)

    return map_tensors(moved, result) if stays else result


def run_on_twins(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """The one step that touches values. `hollow` wraps it."""
    return (substitutes.get(op) or op)(*args, **kwargs)


def _run_by_name(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return run_on_host(backend.find_op("aten", name), *args, **kwargs)


def _check_devices(name: str, arguments: dict[str, Any], written: tuple[str, ...]) -> None:
    if name in _CROSSING_DEVICES or (arguments.get("device") is not None and not written):
        return
    for key, value in arguments.items():
        if isinstance(value, torch.UntypedStorage) and value.device != arguments["self"].device:
            raise RuntimeError(f"{name}: `{key}` is on {value.device}. Move it to the same device.")
    checked = {
        key: value
        for key, value in arguments.items()
        if name.removeprefix("aten::") not in _CPU_ARGUMENTS.get(key, ())
    }
    check_on_device(name, checked, written)


@functools.cache
def _traits(op: Op) -> tuple[str, tuple[str, ...], bool]:
    """An operator's name, the arguments that it writes, and whether it is a view of torch's own."""
    schema = backend.schema(op)
    written = tuple(a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write)
    return schema.name, written, op.namespace == "aten" and _is_view(schema)


def _is_view(schema: torch.FunctionSchema) -> bool:
    return any(each.alias_info and not each.alias_info.is_write for each in schema.arguments)


def _run_on_copies(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    _check_devices(backend.schema(op).name, backend.by_name(op, args, kwargs), ())
    args, kwargs = map_tensors(torch.Tensor.cpu, (args, kwargs))
    return map_tensors(lambda result: result.to(DEVICE_TYPE), op(*args, **kwargs))


def _can_swap_data(tensor: torch.Tensor, source: torch.Tensor) -> bool:
    """Allows `tensor.data = source` across the two devices, which `Module.to` relies on."""
    if type(tensor) is type(source) and tensor.device == source.device:
        return True
    return all(
        each.layout == torch.strided
        and not (each.is_quantized or each.is_nested)
        and type(each).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and each.device.type in ("cpu", DEVICE_TYPE)
        for each in (tensor, source)
    )


def _refuse_autocast(*args: Any, **kwargs: Any) -> None:
    raise NotImplementedError('The stand-in has no `torch.autocast("npu")`. Cast the tensors.')


def _histc(input: torch.Tensor, *args: Any) -> torch.Tensor:
    """Accelerators count integers too, and models rely on it. The CPU's kernel does not."""
    host = host_of(input)
    counts = torch.histc(host if host.is_floating_point() else host.double(), *args)
    return to_device(counts.to(input.dtype))


def _zeros(*args: Any, **kwargs: Any) -> torch.Tensor:
    tensor = _run_by_name("empty.memory_format", *args, **kwargs)
    allocation.clear(tensor.untyped_storage())
    return tensor


_SPECIAL: dict[str, Kernel] = {
    "zeros": _zeros,
    "histc": _histc,
    "histc.out": lambda *args, out: out.resize_as_(counts := _histc(*args)).copy_(counts),
    # The CPU's results have no memory of their own, or none until they are written.
    "_efficientzerotensor": functools.partial(_run_by_name, "zeros"),
    "_lazy_clone": functools.partial(_run_by_name, "clone"),
}
