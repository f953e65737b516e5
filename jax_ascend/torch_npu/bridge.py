"""Moving tensors between torch and the operators.

They cross as NumPy arrays, which the operators never narrow from 64 bits as JAX would.
"""

from typing import Any

import jax
import ml_dtypes
import numpy as np
import torch

from jax_ascend.calling import OPERATORS
from jax_ascend.core.checks import TORCH, Shape
from jax_ascend.core.dtypes import DTYPES, dtype_name
from jax_ascend.core.tensor import Tensor
from jax_ascend.core.views import View
from jax_ascend.torch_npu import chip
from jax_ascend.torch_npu.tensor import NpuTensor, host_of


def run(name: str, arguments: dict[str, Any]) -> Any:
    """Calls an operator on the current chip, with torch tensors in and new npu tensors out."""
    operator = OPERATORS[name]
    operands = {key: _crossed(value) for key, value in arguments.items()}
    if rules := operator.in_torch.rules:
        requiring_grad = [k for k, value in arguments.items() if getattr(value, "requires_grad", 0)]
        operands |= rules(operator.describe(operator.bind(**operands)), frozenset(requiring_grad))
    with jax.enable_x64(True):  # So that counts have a device's type.
        result = operator.function(**operands, soc=chip.current().name)
        return jax.tree.map(to_device, result, is_leaf=lambda value: isinstance(value, Tensor))


def _crossed(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_crossed, value))
    return to_operand(value) if isinstance(value, torch.Tensor) else value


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
