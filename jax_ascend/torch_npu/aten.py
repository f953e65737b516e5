"""torch's own functions that are operators here, and so have a chip's rules."""

import functools
from typing import Any

import torch

from jax_ascend.calling import OPERATORS, Operator
from jax_ascend.torch_npu import backend, bridge
from jax_ascend.torch_npu.backend import Kernel, Op
from jax_ascend.torch_npu.memory import check_on_device, host_of, tensors_in
from jax_ascend.torch_npu.refusals import as_runtime_errors


def register() -> list[str]:
    """Returns the names of the overloads that now have a kernel."""
    kernels: dict[str, Kernel] = {}
    for operator in OPERATORS.values():
        if operator.in_torch.is_aten:
            takes_out = "out" in operator.parameters
            for name in [operator.name, *[f"{operator.name}.out"] * takes_out]:
                kernels[name] = functools.partial(_run, operator, backend.find_op("aten", name))
    for name, kernel in kernels.items():
        backend.library("aten", "IMPL").impl(name, kernel, backend.DEVICE_KEY)
    return list(kernels)


def _run(operator: Operator, op: Op, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    given = backend.by_name(op, args, kwargs)
    # torch's parameters are the operator's, in the same order.
    arguments = dict(zip(operator.parameters, given.values(), strict=False))
    check_on_device(operator.name, arguments, bridge.written(operator))
    out = arguments.pop("out", None)
    # torch broadcasts, and resizes `out`, before aclnn sees the call.
    shape = torch.broadcast_tensors(*map(host_of, tensors_in(arguments)))[0].shape
    with as_runtime_errors(operator.name):
        if out is None:
            return bridge.run(operator, arguments)
        result = bridge.run(operator, arguments | {"out": out.new_empty(shape)})
    return (out if out.shape == shape else out.resize_(shape)).copy_(result)
