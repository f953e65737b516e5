"""`torch.ops.npu`: each operator with its kernels for values, for shapes and for autograd."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from jax_ascend.calling import OPERATORS, Operator
from jax_ascend.core.soc import Arch
from jax_ascend.torch_npu import backend, bridge, chip, format_cast, gradients, graph_forms, schemas
from jax_ascend.torch_npu.backend import Kernel, Op
from jax_ascend.torch_npu.memory import (
    DEVICE,
    check_on_device,
    check_on_host,
    is_on_device,
    map_tensors,
    tensors_in,
)
from jax_ascend.torch_npu.refusals import as_runtime_errors

_PRIVATE = "jax_ascend"  # The namespace of the operators that torch_npu does not have.
_defined: dict[str, Any] = {}


def define_all() -> dict[str, Any]:
    """Defines the operators that torch does not know yet, and returns all of them by name."""
    if not _defined:
        _define_casts()
    for operator in OPERATORS.values():
        if operator.torch_name not in _defined and not operator.in_torch.is_aten:
            _define_operator(operator)
    return _defined


def _define_operator(operator: Operator) -> None:
    def run(**arguments: Any) -> Any:
        return bridge.run(operator, arguments)

    def infer(**arguments: Any) -> Any:
        return bridge.infer(operator, arguments, _device_of(arguments))

    written, namespace = bridge.written(operator), "atb" if operator.atb_name else "npu"
    op = _define(
        namespace, schemas.forward(operator), run, infer, written, operator.in_torch.on_host
    )
    # An operator of its own, so that torch can trace a backward pass without running it.
    backward = _define(
        _PRIVATE,
        schemas.backward(operator),
        functools.partial(gradients.pull_back, operator),
        gradients.infer_gradients,
    )
    refusal = functools.partial(gradients.refuse_second_order, operator)
    backend.library(_PRIVATE).impl(backward, gradients.Recorder(backward, refusal), "Autograd")
    constant_results = functools.partial(gradients.by_products, operator)
    recorder = gradients.Recorder(op, backward, constant_results, written)
    backend.library(namespace).impl(op, recorder, "Autograd")
    doc = inspect.getdoc(operator.function) or ""
    origin = f"This is `jax_ascend.{operator.name}` on npu tensors, and `install` chooses the chip."
    _publish(op, schemas.signature(operator), f"{origin}\n\n{doc}")
    if operator.in_torch.functional:
        _define_functional(operator, op)
    if operator.in_torch.out_names:
        graph_forms.define_out(operator, op)
        sizing = graph_forms.define_workspace_size(operator)
        _publish(sizing, schemas.signature(operator), graph_forms.WORKSPACE_DOC)


def _define_functional(operator: Operator, writing: Op) -> None:
    """For an operator whose results are all arguments that it writes."""

    def on_copies(*args: Any, **kwargs: Any) -> Any:
        arguments = backend.by_name(op, args, kwargs)
        copies = map_tensors(torch.clone, {n: arguments[n] for n in bridge.written(operator)})
        writing(**arguments | copies)
        return tuple(copies.values()) if len(copies) > 1 else copies.popitem()[1]

    library = backend.library("npu")
    op = backend.find_op("npu", library.define(schemas.functional(operator)))
    library.impl(op, on_copies, "CompositeImplicitAutograd")
    doc = (
        f"This is `{operator.torch_name}` on copies of the tensors that it writes. It returns them."
    )
    _publish(op, schemas.signature(operator), doc)


def _define_casts() -> None:
    for schema, kernel in format_cast.KERNELS.items():
        op = _define("npu", schema, kernel, kernel)
        # A cast in place changes only a label, so the tensor's history still holds.
        is_in_place = backend.schema(op).is_mutable
        recorder = gradients.Recorder(op, format_cast.backward)
        autograd = torch.library.fallthrough_kernel if is_in_place else recorder
        backend.library("npu").impl(op, autograd, "Autograd")
        _publish(op, format_cast.SIGNATURE, inspect.getdoc(kernel) or "")


def _define(
    namespace: str,
    schema: str,
    run: Kernel,
    infer: Kernel,
    written: tuple[str, ...] = (),
    on_host: Mapping[str, tuple[Arch, ...]] | None = None,
) -> Op:
    """`run` and `infer` take the arguments by name. `infer` is for meta and fake tensors."""
    library = backend.library(namespace)
    library.define(schema)
    op = backend.find_op(namespace, schema.partition("(")[0])
    name = op.overloadpacket.__name__

    def check_devices(arguments: dict[str, Any]) -> None:
        hosted = [key for key, chips in (on_host or {}).items() if chip.current().arch in chips]
        others = {key: value for key, value in arguments.items() if key not in hosted}
        check_on_device(name, others, written, _device_of(arguments))
        check_on_host(name, {key: arguments[key] for key in hosted})

    def checked(implementation: Kernel) -> Callable[..., Any]:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            arguments = backend.by_name(op, args, kwargs)
            if on_host or not all(map(is_on_device, tensors_in(arguments))):
                check_devices(arguments)
            with as_runtime_errors(name.removeprefix("_").removeprefix("npu_")):
                return implementation(**arguments)

        return kernel

    # For every device, so that a call without an npu tensor learns what is wrong with it.
    library.impl(op, checked(run), "CompositeExplicitAutograd")
    torch.library.register_fake(op, checked(infer), lib=library)
    return op


def _device_of(arguments: dict[str, Any]) -> torch.device:
    is_meta = any(tensor.device.type == "meta" for tensor in tensors_in(arguments))
    return torch.device("meta") if is_meta else DEVICE


def _publish(op: Op, signature: inspect.Signature, doc: str) -> None:
    """`help` shows no signature for a callable object, so its docstring starts with one."""
    packet = _defined[op.overloadpacket.__name__] = op.overloadpacket
    packet.__signature__, packet.__doc__ = signature, f"{packet.__name__}{signature}\n\n{doc}"
