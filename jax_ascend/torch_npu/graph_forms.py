"""The forms of an attention operator that a captured graph needs: `.out`, and a workspace's size.

Both are composites of the operator itself, so they need no kernels of their own.
"""

from typing import Any

import jax
import numpy as np
import torch

from jax_ascend.calling import Kind, Operator
from jax_ascend.core.checks import TILING
from jax_ascend.torch_npu import backend, bridge, schemas
from jax_ascend.torch_npu.backend import Op
from jax_ascend.torch_npu.refusals import as_runtime_errors

WORKSPACE_DOC = "Checks the call as for any lengths, and returns a workspace of one element."


def define_out(operator: Operator, plain: Op) -> None:
    names = operator.in_torch.out_names

    def into(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
        arguments = backend.by_name(op, args, kwargs)
        named = [arguments.pop(name) for name in names]
        targets, _ = arguments.pop("out") or named, arguments.pop("workspace")
        if len(targets) != len(names) or any(target is None for target in targets):
            raise RuntimeError(f"{op} needs `out=[{', '.join(names)}]`.")
        results = plain(**arguments)
        # A statistic that was not asked for is neither checked nor written.
        wanted = [
            (*each,) for each in zip(names, targets, results, strict=True) if each[2].ndim > 1
        ]
        with as_runtime_errors(operator.name):
            for name, target, result in wanted:
                given, needed = (
                    f"{x.dtype} {list(x.shape)} on {x.device}" for x in (target, result)
                )
                rule = f"`{name}` is {given}, but must be {needed}"
                TILING.require(given == needed, name, rule, "Pass such a tensor: none is resized")
        for _, target, result in wanted:
            target.copy_(result)
        return tuple(targets)

    library = backend.library("npu")
    library.define(schemas.out(operator))
    op = plain.overloadpacket.out
    library.impl(op, into, "CompositeImplicitAutograd")


def define_workspace_size(operator: Operator) -> Op:
    def workspace(*args: Any, **kwargs: Any) -> torch.Tensor:
        arguments = backend.by_name(op, args, kwargs)
        unknown = {
            name: jax.ShapeDtypeStruct((len(value),), np.int32)
            for name, value in arguments.items()
            if operator.parameters[name].kind == Kind.INTEGERS and value is not None
        }
        with as_runtime_errors(operator.name):
            bridge.check(operator, arguments | unknown)
        return arguments["query"].new_empty(1).detach()

    library = backend.library("npu")
    op = backend.find_op("npu", library.define(schemas.workspace_size(operator)))
    library.impl(op, workspace, "CompositeImplicitAutograd")
    return op
