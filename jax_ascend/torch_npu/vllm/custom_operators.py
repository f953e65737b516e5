"""`torch.ops._C_ascend`: vllm-ascend's own C++ operators, each made of torch_npu's nearest one.

So they have that one's refusals and last bits, which the real ones may not share.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from jax_ascend.torch_npu import missing

NAMESPACE = "_C_ascend"
_npu = torch.ops.npu


def npu_add_rms_norm_bias(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    y, rstd, x = _npu.npu_add_rms_norm(x1, x2, gamma, epsilon)
    return y if beta is None else y.add_(beta), rstd, x


def npu_gemma_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    return _npu.npu_gemma_rms_norm(x, gamma, epsilon)


def moe_gating_top_k(
    x: Tensor,
    k: int,
    k_group: int,
    group_count: int,
    group_select_mode: int,
    renorm: int,
    norm_type: int,
    out_flag: bool,
    routed_scaling_factor: float,
    eps: float,
    bias_opt: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    return _npu.npu_moe_gating_top_k(
        x,
        k,
        bias=bias_opt,
        k_group=k_group,
        group_count=group_count,
        group_select_mode=group_select_mode,
        renorm=renorm,
        norm_type=norm_type,
        out_flag=out_flag,
        routed_scaling_factor=routed_scaling_factor,
        eps=eps,
    )


def grouped_matmul_swiglu_quant_weight_nz(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    x_scale: Tensor,
    group_list: Tensor,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
    swiglu_limit: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    _refuse_limit("grouped_matmul_swiglu_quant_weight_nz", swiglu_limit)
    return _npu.npu_grouped_matmul_swiglu_quant(
        x, weight, group_list, weight_scale, x_scale, bias=bias, offset=offset
    )


def grouped_matmul_swiglu_quant_v2(
    x: Tensor,
    weight: list[Tensor],
    weight_scale: list[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    weight_assist_matrix: list[Tensor] | None = None,
    dequant_mode: int = 0,
    group_list_type: int = 0,
    swiglu_limit: float = 0.0,
) -> tuple[Tensor, Tensor]:
    _refuse_limit("grouped_matmul_swiglu_quant_v2", swiglu_limit)
    return _npu.npu_grouped_matmul_swiglu_quant_v2(
        x,
        weight,
        weight_scale,
        x_scale,
        group_list,
        weight_assist_matrix=weight_assist_matrix,
        dequant_mode=dequant_mode,
        group_list_type=group_list_type,
    )


def npu_dequant_swiglu_quant(
    x: Tensor,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = True,
    quant_mode: int = 0,
    swiglu_mode: int = 0,
    clamp_limit: float = 0.0,
    glu_alpha: float = 1.0,
    glu_bias: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Its mode 1 gates halves, so with no limit, alpha or bias it is torch_npu's mode 0."""
    if swiglu_mode and (clamp_limit, glu_alpha, glu_bias) != (0, 1, 0):
        missing.refuse(f"torch.ops.{NAMESPACE}.npu_dequant_swiglu_quant with a clipped SwiGLU")
    return _npu.npu_dequant_swiglu_quant(
        x,
        weight_scale=weight_scale,
        activation_scale=activation_scale,
        bias=bias,
        quant_scale=quant_scale,
        quant_offset=quant_offset,
        group_index=group_index,
        activate_left=activate_left,
        quant_mode=quant_mode,
    )


def _refuse_limit(name: str, limit: float) -> None:
    if limit:
        missing.refuse(f"torch.ops.{NAMESPACE}.{name} with a `swiglu_limit`")


OPERATORS: tuple[Callable[..., object], ...] = (
    npu_add_rms_norm_bias,
    npu_gemma_rms_norm,
    moe_gating_top_k,
    grouped_matmul_swiglu_quant_weight_nz,
    grouped_matmul_swiglu_quant_v2,
    npu_dequant_swiglu_quant,
)


@functools.cache
def register() -> None:
    """They are plain functions, as only graph mode needs them to be operators of torch's."""
    namespace = getattr(torch.ops, NAMESPACE)
    vars(namespace).update({function.__name__: function for function in OPERATORS})

    class Namespace(type(namespace)):  # type: ignore[misc]
        def __getattr__(self, name: str) -> object:
            try:
                return super().__getattr__(name)  # One that the user has defined.
            except AttributeError:
                pass
            missing.refuse(f"torch.ops.{NAMESPACE}.{name}")

    namespace.__class__ = Namespace
