"""The two helpers that prepare weights and scales for `npu_quant_matmul`."""

import jax.numpy as jnp
import numpy as np
import torch

from jax_ascend import formats
from jax_ascend.core.checks import ACLNN, NULL, TORCH
from jax_ascend.core.spec import Spec
from jax_ascend.core.storage_formats import TILED_FORMATS
from jax_ascend.kernels.matmul import cut_scale
from jax_ascend.torch_npu import bridge
from jax_ascend.torch_npu.backend import Kernel
from jax_ascend.torch_npu.memory import label_of

_MARKER_BIT, _OFFSET_SHIFT, _OFFSET_BITS = 46, 37, 9


def _trans_quant_param(
    scale: torch.Tensor, offset: torch.Tensor | None, round_mode: int | None
) -> torch.Tensor:
    scales, spec = _values("scale", scale)
    ACLNN.dtype(spec, ["float32"])
    ACLNN.rank(spec, 1, 2)
    if round_mode:
        raise NotImplementedError(
            f"npu_trans_quant_param: `round_mode` {round_mode} is not implemented. Leave it at 0."
        )
    bits = np.asarray(cut_scale(jnp.asarray(scales))).view(np.uint32)
    words = bits.astype(np.int64) | 1 << _MARKER_BIT
    if offset is not None:
        offsets, offset_spec = _values("offset", offset)
        ACLNN.dtype(offset_spec, ["float32"])
        ACLNN.broadcast("`scale` and `offset`", spec.shape, offset_spec.shape)
        field = _signed("npu_trans_quant_param: `offset`", offsets, _OFFSET_BITS)
        words = words | field << _OFFSET_SHIFT
    return bridge.to_device(words)


def _convert_weight_to_int4pack(weight: torch.Tensor, inner_k_tiles: int) -> torch.Tensor:
    name = "npu_convert_weight_to_int4pack"
    values, spec = _values("weight", weight)
    if inner_k_tiles or spec.dtype == "float32" or label_of(weight).format in TILED_FORMATS:
        raise NotImplementedError(
            f"{name}: FP4 weights in float32, tiled formats and `inner_k_tiles` are not "
            "implemented. Pass int32 values in ND."
        )
    ACLNN.dtype(spec, ["int32"])
    TORCH.rank(spec, 2, 3)
    TORCH.multiple(spec, -1, 8, "to pack int4")
    codes = _signed(f"{name}: `weight`", values, 4).astype(np.uint8)
    return bridge.to_device(formats.pack(codes, "int4"))


def _values(name: str, tensor: torch.Tensor | None) -> tuple[np.ndarray, Spec]:
    if tensor is None:
        NULL.refuse(f"`{name}` is None, but is required", "Pass a value for it")
    values = np.asarray(bridge.to_operand(tensor))
    return values, Spec.of(name, values)


def _signed(subject: str, values: np.ndarray, bits: int) -> np.ndarray:
    """Two's complement fields of `bits` bits."""
    low, high = -(1 << bits - 1), (1 << bits - 1) - 1
    if not np.array_equal(values, np.clip(np.rint(values), low, high)):
        raise NotImplementedError(
            f"{subject} holds values other than the integers from {low} to {high}, and what a "
            "chip makes of those is not known. Round and clamp it first."
        )
    return values.astype(np.int64) & (1 << bits) - 1


KERNELS: dict[str, Kernel] = {
    "npu_trans_quant_param(Tensor scale, Tensor? offset=None, int? round_mode=0) -> Tensor": (
        _trans_quant_param
    ),
    "npu_convert_weight_to_int4pack(Tensor weight, int inner_k_tiles=0) -> Tensor": (
        _convert_weight_to_int4pack
    ),
}
