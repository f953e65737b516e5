"""The rules of torch_npu that read what only a torch tensor has, so no operator can hold them."""

from typing import Any

import torch

from jax_ascend.core.checks import TORCH
from jax_ascend.core.dtypes import DTYPES, E2M1, dtype_name
from jax_ascend.ops.dispatch import OPERATORS

# Arguments of the operators that torch_npu works out for itself.
DERIVED_ARGUMENTS = ("output_rstd",)


def apply_torch_rules(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Checks a call of `npu_<name>`, and returns the arguments for the operator."""
    if "output_rstd" in OPERATORS[name].parameters:
        return {**arguments, "output_rstd": _wants_rstd(arguments)}
    if name == "anti_mx_quant":
        TORCH.require(
            getattr(arguments["x"], "dtype", None) != torch.float4_e2m1fn_x2,
            "`x` has dtype float4_e2m1fn_x2, but FP4 must come as uint8",
            "Pass `x.view(torch.uint8)`",
        )
        if arguments["src_type"] is None:
            # A strided `x` crosses as a `Tensor`, whose own dtype would be taken instead.
            return {**arguments, "src_type": E2M1}
    if name == "quant_matmul":
        _check_packing(arguments)
        _check_transposed_alike(arguments, "x1", "pertoken_scale")
        _check_transposed_alike(arguments, "x2", "scale")
    return arguments


def _wants_rstd(arguments: dict[str, Any]) -> bool:
    terms = [arguments.get(name) for name in ("x", "x1", "x2")]
    flags = {term.requires_grad for term in terms if term is not None}
    TORCH.require(
        len(flags) < 2,
        "`x1` and `x2` differ in `requires_grad`, which decides whether `rstd` is filled",
        "Set it on both or on neither",
    )
    return True in flags


def _check_packing(arguments: dict[str, Any]) -> None:
    """The operator tells from the shape of `x2` how it is packed, but torch from its strides."""
    x1, x2 = arguments["x1"], arguments["x2"]
    transposed, per_word = _is_transposed(x2), _per_word(arguments, "x2")
    if transposed is None or per_word == 1 or x1 is None or x1.ndim < 2 or _is_transposed(x1):
        return
    k = x1.shape[-1] * _per_word(arguments, "x1")
    rows = x2.shape[-2] * (per_word if transposed else 1)
    TORCH.require(
        rows == k,
        f"`x1` has K = {k}, but `x2` has K = {rows}, since its strides say that it is packed "
        f"along {'K' if transposed else 'N'}",
        f"Pass a contiguous [K, N/{per_word}], or the transposed view of an [N, K/{per_word}]",
    )


def _check_transposed_alike(arguments: dict[str, Any], operand: str, scale: str) -> None:
    scales = arguments[scale]
    if scales is None or scales.ndim != 3 or scales.element_size() != 1:  # Not MX.
        return
    TORCH.require(
        {_is_transposed(arguments[operand]), _is_transposed(scales, axis=0)} != {True, False},
        f"only one of `{operand}` and `{scale}` is a transposed view, but MX needs them alike",
        "Transpose both, or make both contiguous",
    )


def _is_transposed(tensor: torch.Tensor | None, axis: int = -2) -> bool | None:
    """Whether `axis` and the next have changed places in memory. `None` if nothing shows it."""
    if tensor is None or tensor.ndim < 2 or min(tensor.size(axis), tensor.size(axis + 1)) < 2:
        return None
    return 0 < tensor.stride(axis) < tensor.stride(axis + 1)


def _per_word(arguments: dict[str, Any], operand: str) -> int:
    tensor, named = arguments[operand], arguments[f"{operand}_dtype"]
    if tensor is None:
        return 1
    name = dtype_name(tensor.dtype if named is None else named)
    info = DTYPES.get("int4" if name == "int32" else name)
    return info.per_word if info else 1
