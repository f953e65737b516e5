"""`torch.empty` gives zeros on the device, so that the host's leftovers reach no answer.

vllm-ascend reads parameters that it never wrote, such as compressed-tensors' static offsets.
"""

from typing import Any

import torch

from jax_ascend.torch_npu import allocation, backend, cpu_kernels
from jax_ascend.torch_npu.vllm import importing

_EMPTY = backend.find_op("aten", "empty.memory_format")


def prepare() -> None:
    importing.before("vllm_ascend", lambda _: cpu_kernels.substitutes.update({_EMPTY: cleared}))


def cleared(*args: Any, **kwargs: Any) -> torch.Tensor:
    tensor = _EMPTY(*args, **kwargs)
    if tensor.is_cpu:
        allocation.clear(tensor.untyped_storage())
    return tensor
