"""Moving tensors between torch and the operators.

They cross as NumPy arrays, which the operators never narrow from 64 bits as JAX would.
"""

from typing import Any

import jax
import ml_dtypes
import numpy as np
import torch

from jax_ascend.core.checks import TORCH, Shape
from jax_ascend.core.dtypes import DTYPES, dtype_name
from jax_ascend.core.tensor import Tensor
from jax_ascend.core.views import View
from jax_ascend.ops.dispatch import OPERATORS
from jax_ascend.torch_npu import chip
from jax_ascend.torch_npu.tensor import NpuTensor, host_of


def run(name: str, arguments: dict[str, Any]) -> Any:
    """Calls an operator on the current chip, with torch tensors in and new npu tensors out."""
    operands = {
        key: to_operand(value) if isinstance(value, torch.Tensor) else value
        for key, value in arguments.items()
    }
    result = OPERATORS[name].function(**operands, soc=chip.current().name)
    return tuple(map(to_device, result)) if isinstance(result, tuple) else to_device(result)


def to_operand(tensor: torch.Tensor) -> np.ndarray | Tensor:
    """The tensor's memory, shared. A strided view stays one, since some checks read strides."""
    host = host_of(tensor).detach().resolve_conj().resolve_neg()
    view = View(tuple(host.shape), host.stride(), 0)
    span = host.as_strided([view.reach[1] + 1 if host.numel() else 0], [1])
    word = _word(host.dtype)
    # Not `.numpy()`, after which torch would never resize this storage.
    words = np.from_dlpack(span.view(torch.uint8)).view(word)
    if host.dtype == torch.float4_e2m1fn_x2:
        return Tensor(words, shape=view.shape, strides=view.strides, dtype=host.dtype)
    if view.is_contiguous:
        return words.reshape(view.shape)
    return Tensor(words, shape=view.shape, strides=view.strides)


def describe(shape: Shape, dtype: torch.dtype) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(tuple(shape), _word(dtype))


def to_device(result: jax.Array | np.ndarray | Tensor) -> NpuTensor:
    """Waits for a result and copies it, so that torch may write to it and resize it."""
    values = np.asarray(result)
    host = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), device="cpu")
    host.view(-1).view(torch.uint8).copy_(torch.from_numpy(values.flatten().view(np.uint8)))
    return NpuTensor(host)


def _word(dtype: torch.dtype) -> np.dtype:
    if dtype == torch.float4_e2m1fn_x2:
        return np.dtype(np.uint8)
    name = str(dtype).removeprefix("torch.")
    TORCH.require(
        dtype_name(dtype) == name and name in DTYPES,
        f"a tensor has dtype {dtype}, which no operator here takes",
        "Convert it",
    )
    return np.dtype(getattr(ml_dtypes, name, name))
