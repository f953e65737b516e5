"""Backward passes. An operator without one raises there, so no gradient is lost in silence.

A gradient is that of the operator's formula, taken in float32 on the CPU. It is not a chip's bytes.
"""

from collections.abc import Callable
from typing import Any

import torch

from jax_ascend.torch_npu import backend, bridge
from jax_ascend.torch_npu.backend import Op


def _rms_norm(input: torch.Tensor, gamma: torch.Tensor, epsilon: float) -> torch.Tensor:
    return torch.nn.functional.rms_norm(input, gamma.shape, gamma, epsilon)


def _swiglu(input: torch.Tensor, dim: int) -> torch.Tensor:
    gate, up = input.chunk(2, dim)
    return torch.nn.functional.silu(gate) * up


def _rotary_mul(
    input: torch.Tensor,
    r1: torch.Tensor,
    r2: torch.Tensor,
    rotary_mode: str,
    rotate: torch.Tensor | None,
) -> torch.Tensor:
    if rotate is not None:
        raise NotImplementedError(
            "npu_rotary_mul has no backward pass with `rotate`. Use a `rotary_mode` instead."
        )
    # The operator is linear, so the identity shows how each mode moves the elements.
    identity = torch.eye(input.shape[-1], dtype=input.dtype, device="cpu")[None, None]
    one, zero = torch.ones_like(identity), torch.zeros_like(identity)

    def moved(cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        arguments = {"input": identity, "r1": cos, "r2": sin, "rotary_mode": rotary_mode}
        return input @ bridge.run("rotary_mul", arguments).host[0, 0]

    return moved(one, zero) * r1 + moved(zero, one) * r2


# The first result of each, as a function that torch can differentiate.
_FORMULAS: dict[str, Callable[..., torch.Tensor]] = {
    "npu_rms_norm": _rms_norm,
    "npu_swiglu": _swiglu,
    "npu_rotary_mul": _rotary_mul,
    "npu_format_cast": lambda input, **_: input,
}


def record(name: str, op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """Runs `op`, and puts it on autograd's tape if an argument asks for a gradient."""

    def call() -> Any:
        with backend.below_autograd():
            return op(*args, **kwargs)

    arguments = backend.by_name(op, args, kwargs)
    is_wanted = any(getattr(value, "requires_grad", False) for value in arguments.values())
    # A cast in place changes only a label, so the tensor's history still holds.
    if not (is_wanted and torch.is_grad_enabled()) or name == "npu_format_cast_":
        return call()
    return NpuOperator.apply(name, call, list(arguments), *arguments.values())


class NpuOperator(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, call: Callable[[], Any], keys: list[str], *values: Any) -> Any:
        result = call()
        ctx.operator, ctx.keys = name, keys
        if name in _FORMULAS:
            ctx.options = [None if isinstance(v, torch.Tensor) else v for v in values]
            ctx.save_for_backward(*[v if isinstance(v, torch.Tensor) else None for v in values])
            if isinstance(result, tuple):
                ctx.mark_non_differentiable(*result[1:])
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor, *_: torch.Tensor) -> tuple[Any, ...]:
        if ctx.operator not in _FORMULAS:
            raise NotImplementedError(
                f"{ctx.operator} has no backward pass. Detach its inputs or its results, or call "
                "it under `torch.no_grad()`."
            )
        saved = ctx.saved_tensors
        leaves = {
            key: tensor.detach().to("cpu", torch.float32).requires_grad_()
            for key, tensor in zip(ctx.keys, saved, strict=True)
            if tensor is not None
        }
        with torch.enable_grad():
            y = _FORMULAS[ctx.operator](**dict(zip(ctx.keys, ctx.options, strict=True)) | leaves)
        parts = torch.autograd.grad(y, leaves, gradient.to(y), allow_unused=True)
        gradients = [
            None if parts.get(key) is None else parts[key].to(tensor)
            for key, tensor in zip(ctx.keys, saved, strict=True)
        ]
        return None, None, None, *gradients
