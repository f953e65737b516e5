"""Pinned memory, which here is ordinary memory with a mark.

torch would ask the device for an allocator, and only C++ can supply one.
"""

from collections.abc import Callable

import torch

from jax_ascend.torch_npu import backend

_SHAPED = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
_FACTORIES = (
    *_SHAPED,
    *[f"{name}_like" for name in _SHAPED],
    *("tensor", "arange", "linspace", "eye", "randperm", "empty_strided"),
)


def register() -> None:
    for name in _FACTORIES:
        backend.wrap_builtin(name, _make)
    aten = backend.library("aten", "IMPL")
    aten.impl("_pin_memory", lambda tensor, device=None: _marked(tensor.clone()), "CPU")
    aten.impl("is_pinned", _is_pinned, "CPU")


def _make(factory: Callable[..., torch.Tensor], /, *args: object, **kwargs: object) -> torch.Tensor:
    if not kwargs.get("pin_memory"):
        return factory(*args, **kwargs)
    return _marked(factory(*args, **kwargs | {"pin_memory": False}))


def _marked(tensor: torch.Tensor) -> torch.Tensor:
    vars(tensor.untyped_storage())["npu_is_pinned"] = True
    return tensor


def _is_pinned(tensor: torch.Tensor, device: torch.device | None = None) -> bool:
    return "npu_is_pinned" in vars(tensor.untyped_storage())
