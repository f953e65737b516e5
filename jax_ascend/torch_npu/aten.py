"""torch's own operators on the device: allocation, copies, and those with a chip's rules."""

import functools
from typing import Any

import torch

from jax_ascend.calling import OPERATORS
from jax_ascend.torch_npu import backend, bridge
from jax_ascend.torch_npu.backend import Op
from jax_ascend.torch_npu.refusals import as_runtime_errors
from jax_ascend.torch_npu.tensor import KERNELS, check_on_device, host_of, run_on_host


def register() -> None:
    backend.register_device_fallback(run_on_host)
    backend.register_device_kernel("_copy_from", _copy_from)
    for name in (name for name, operator in OPERATORS.items() if operator.in_torch.is_aten):
        overloads = getattr(torch.ops.aten, name)
        for op in [overloads.default, *([] if name.endswith("_") else [overloads.out])]:
            KERNELS[op] = functools.partial(_run_on_chip, name, op)


def _copy_from(source: torch.Tensor, target: torch.Tensor, non_blocking: bool = False) -> Any:
    host_of(target).copy_(host_of(source))
    return target


def _run_on_chip(name: str, op: Op, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    given = backend.by_name(op, args, kwargs)
    target = given["self"] if name.endswith("_") else given.get("out")
    check_on_device(name, given, written=("self", "out") if name.endswith("_") else ("out",))
    inputs = [host_of(v) for k, v in given.items() if k != "out" and isinstance(v, torch.Tensor)]
    shape = torch.broadcast_tensors(*inputs)[0].shape  # torch's error comes before aclnn's.

    # torch's parameters are the operator's, in the same order.
    arguments = dict(zip(OPERATORS[name].parameters, given.values(), strict=False))
    with as_runtime_errors(name):
        if "out" in given:
            arguments["out"] = bridge.describe(shape, given["out"].dtype)
        result = bridge.run(name, arguments)
    if target is None:
        return result
    if target.shape != shape:
        target.host.resize_(shape)
        target.follow_host()
    target.host.copy_(result.host)
    return target
