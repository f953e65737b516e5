"""An operator's signature, as torch's dispatcher and `help` want it."""

import inspect
import json
from collections.abc import Sequence
from typing import Any

from jax_ascend.calling import Kind, Operator
from jax_ascend.core.dtypes import TORCH_NPU_BASE, resolve_dtype
from jax_ascend.core.storage_formats import FORMAT_CODES, format_name
from jax_ascend.torch_npu import bridge

_TYPES = {
    Kind.TENSOR: "Tensor",
    Kind.TENSORS: "Tensor[]",
    Kind.INTEGERS: "SymInt[]",  # torch also makes such a list of an integer tensor.
    Kind.SCALAR: "Scalar",
    Kind.DTYPE: "int",  # torch turns a `torch.dtype` into its integer.
    Kind.FORMAT: "int",
    Kind.INT: "int",
    Kind.FLOAT: "float",
    Kind.BOOL: "bool",
    Kind.TEXT: "str",
    Kind.INTS: "int[]",
    Kind.BOOLS: "bool[]",
}


def signature(operator: Operator) -> inspect.Signature:
    """The operator's own, without what torch_npu does not take, and with torch's defaults."""
    return inspect.Signature(
        [
            declared.replace(default=_default(operator.parameters[name].kind, declared.default))
            for name, declared in operator.signature.parameters.items()
            if name in operator.parameters and name not in operator.in_torch.hidden
        ]
    )


def forward(operator: Operator) -> str:
    """A result that updates an argument is that argument, if torch returns it."""
    aliases = {name: f"Tensor({name}!)" for name in bridge.written(operator)}
    results = [
        aliases[operator.updates[name]]
        if name in operator.updates
        else "int"
        if name in operator.in_torch.integers
        else f"Tensor{'[]' * is_list}"
        for name, is_list in zip(operator.results, operator.returns_lists, strict=True)
        if bridge.is_returned(operator, name)
    ]
    return f"{operator.torch_name}({_arguments(operator, aliases)}) -> ({', '.join(results)})"


def functional(operator: Operator) -> str:
    results = ", ".join("Tensor" for _ in operator.results)
    return f"{operator.in_torch.functional}({_arguments(operator, {})}) -> ({results})"


def out(operator: Operator) -> str:
    """The targets come as the list `out`, or else each by its name."""
    names = operator.in_torch.out_names
    targets = ", ".join(f"Tensor({name}!)? {name}=None" for name in names)
    extra = f"Tensor? workspace=None, Tensor(out!)[]? out=None, {targets}"
    results = ", ".join("Tensor" for _ in names)
    return f"{operator.torch_name}.out({_arguments(operator, {})}, {extra}) -> ({results})"


def workspace_size(operator: Operator) -> str:
    return f"_{operator.torch_name}_get_max_workspace({_arguments(operator, {})}) -> Tensor"


def backward(operator: Operator) -> str:
    """Takes the results' gradients and a flag for each tensor argument, and then the arguments."""
    arguments = f"Tensor?[] cotangents, bool[] is_wanted, {_arguments(operator, {})}"
    return f"{operator.torch_name}_backward({arguments}) -> Tensor[]"


def _arguments(operator: Operator, types: dict[str, str]) -> str:
    positional: list[str] = []
    keywords: list[str] = []
    types = dict.fromkeys(operator.in_torch.on_host, "Tensor") | types
    for name, declared in signature(operator).parameters.items():
        parameter = operator.parameters[name]
        is_optional = parameter.optional or bridge.none_means_default(operator, name)
        text = f"{types.get(name, _TYPES[parameter.kind])}{'?' * is_optional} {name}"
        if declared.default is not declared.empty:
            is_text = isinstance(declared.default, str)
            text += f"={json.dumps(declared.default) if is_text else declared.default}"
        (keywords if declared.kind == declared.KEYWORD_ONLY else positional).append(text)
    return ", ".join([*positional, "*", *keywords] if keywords else positional)


def _default(kind: Kind, value: Any) -> Any:
    if value is None or value is inspect.Parameter.empty:
        return value
    match kind:
        case Kind.DTYPE if isinstance(value, int):
            return int(value)
        case Kind.DTYPE:
            return TORCH_NPU_BASE + resolve_dtype(value).acl_code
        case Kind.FORMAT:
            return FORMAT_CODES[format_name(value)]
        case Kind.FLOAT:
            return float(value)
        case Kind.INTS | Kind.INTEGERS | Kind.BOOLS | Kind.TENSORS:
            return list(value) if isinstance(value, Sequence) else [value]
    return value
