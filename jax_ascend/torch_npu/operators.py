"""`torch.ops.npu`: a schema and a kernel for each operator, derived from its signature."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from jax_ascend.calling import OPERATORS, Kind, Operator
from jax_ascend.torch_npu import backend, bridge, format_cast, gradients, weights
from jax_ascend.torch_npu.refusals import as_runtime_errors
from jax_ascend.torch_npu.tensor import KERNELS, check_on_device

_SCHEMA_TYPES = {
    Kind.TENSOR: "Tensor",
    Kind.TENSORS: "Tensor[]",
    Kind.SCALAR: "Scalar",
    Kind.DTYPE: "int",  # torch turns a `torch.dtype` into its integer.
    Kind.INT: "int",
    Kind.FLOAT: "float",
    Kind.BOOL: "bool",
    Kind.TEXT: "str",
    Kind.INTS: "int[]",
    Kind.BOOLS: "bool[]",
}


def register() -> dict[str, Any]:
    """Defines every operator, and returns them by name."""
    generated = {
        _schema(operator): functools.partial(_run, name)
        for name, operator in OPERATORS.items()
        if not (operator.in_torch.is_aten or operator.returns_tensor)
    }
    kernels = generated | format_cast.KERNELS | weights.KERNELS
    names = [_define(schema, kernel) for schema, kernel in kernels.items()]
    return {name: getattr(torch.ops.npu, name) for name in names}


def _schema(operator: Operator) -> str:
    positional: list[str] = []
    keywords: list[str] = []
    for name, parameter in operator.parameters.items():
        if name in operator.in_torch.hidden:
            continue
        declared = operator.signature.parameters[name]
        text = f"{_SCHEMA_TYPES[parameter.kind]}{'?' * parameter.optional} {name}"
        if declared.default is not inspect.Parameter.empty:
            text += f"={declared.default!r}"
        (keywords if declared.kind == declared.KEYWORD_ONLY else positional).append(text)
    arguments = ", ".join([*positional, "*", *keywords] if keywords else positional)
    results = ", ".join("Tensor[]" if is_list else "Tensor" for is_list in operator.returns_lists)
    return f"npu_{operator.name}({arguments}) -> ({results})"


def _run(name: str, /, **arguments: Any) -> Any:
    return bridge.run(name, arguments)


def _define(schema: str, implementation: Callable[..., Any]) -> str:
    library = backend.library("npu", "DEF")
    library.define(schema)
    full_name = schema.partition("(")[0]
    name, _, overload = full_name.partition(".")
    op = getattr(getattr(torch.ops.npu, name), overload or "default")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        arguments = backend.by_name(op, args, kwargs)
        check_on_device(name, arguments)
        with as_runtime_errors(name.removeprefix("npu_")):
            return implementation(**arguments)

    KERNELS[op] = kernel
    # A call without an npu tensor comes this way, and learns what is wrong with it.
    library.impl(full_name, kernel, "CompositeExplicitAutograd")
    library.impl(full_name, functools.partial(gradients.record, name, op), "Autograd")
    return name
