"""A pass whose values nobody reads, such as the one in which a server measures its memory."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from jax_ascend.torch_npu import backend, cpu_kernels
from jax_ascend.torch_npu.backend import Op
from jax_ascend.torch_npu.memory import CPU, map_tensors

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_is_on = False


def is_on() -> bool:
    return _is_on


@contextlib.contextmanager
def skipping_arithmetic() -> Iterator[None]:
    """The chip's operators and torch's matrix products make their checks, and then give zeros."""
    global _is_on
    was_on, before = _is_on, dict(cpu_kernels.substitutes)
    for name in _PRODUCTS:
        op = backend.find_op("aten", name)
        cpu_kernels.substitutes[op] = functools.partial(_zeros_for, op)
    _is_on = True
    try:
        yield
    finally:
        _is_on, cpu_kernels.substitutes = was_on, before


def _zeros_for(op: Op, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    outline = op(*map_tensors(lambda tensor: tensor.to("meta"), args), **kwargs)
    return torch.zeros_like(outline, device=CPU)
