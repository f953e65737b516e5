"""Calling an operator with torch tensors.

They cross as NumPy arrays, which the operators never narrow from 64 bits as JAX would.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import jax
import ml_dtypes
import numpy as np
import torch

from jax_ascend.calling import Kind, Operator, Update
from jax_ascend.calling.call import Call
from jax_ascend.core.checks import TORCH, Shape
from jax_ascend.core.dtypes import DTYPES, dtype_name
from jax_ascend.core.storage_formats import TILED_FORMATS, Tiles, can_tile, storage_shape
from jax_ascend.core.tensor import Tensor
from jax_ascend.core.views import View
from jax_ascend.torch_npu import backend, chip, dry_run, forking, memory
from jax_ascend.torch_npu.memory import host_of, label_of, map_tensors, tensors_in
from jax_ascend.torch_npu.patching import patch

Arguments = dict[str, Any]


def run(operator: Operator, arguments: Arguments) -> Any:
    """Calls an operator on the current chip. A result is a new npu tensor or a written argument."""
    if dry_run.is_on():
        return infer(operator, arguments, memory.DEVICE)
    forking.before_running()
    # Outside ATB, a label changes what a chip accepts, but no value. So only the checks see it, and
    # nothing is tiled. torch's own functions convert a tiled tensor before they call aclnn.
    sees_tiles = not operator.in_torch.is_aten and any(map(_is_tiled, tensors_in(arguments)))
    labelled = check(operator, arguments) if sees_tiles else None
    call, operands = prepare(operator, arguments, _with_label if operator.atb_name else to_operand)
    labelled = labelled or call
    _check_in_torch(labelled)
    for name in call.recipe.inspected:
        _spare_inspection(arguments[name], operands[name])
    with jax.enable_x64(True):
        returned = call(operands | dict.fromkeys(call.patched))  # A cache never enters JAX.
        results = jax.tree.leaves(returned, lambda value: isinstance(value, Tensor | Update))
        # The operands share torch's memory, so nothing is written while the call may be running.
        tensors = list(map(_delivered, jax.block_until_ready(results), _targets(call, arguments)))
    _label_results(labelled, tensors)
    return _returned(operator, call, tensors, int)


def _spare_inspection(tensor: torch.Tensor, operand: object) -> None:
    """A server gives every layer one mask of 4 MB. A contract inspects a JAX array only once."""
    if isinstance(operand, np.ndarray):
        memory.keep_snapshot(tensor, jax.device_put(operand.copy()))


def _delivered(result: jax.Array | Tensor | Update, target: torch.Tensor | None) -> torch.Tensor:
    if isinstance(result, Update):
        assert target is not None
        return patch(target, result)
    return to_device(result) if target is None else target.copy_(to_device(result))


def infer(operator: Operator, arguments: Arguments, device: torch.device) -> Any:
    """Like `run`, for tensors that have no values."""
    call = check(operator, arguments)
    # A fake tensor has lost its format, so its call is judged when run.
    if device.type == "meta" or dry_run.is_on():
        _check_in_torch(call)
    specs = [result.spec for result in call.results.values()]
    tensors = [
        torch.zeros(spec.shape, dtype=_torch_dtype(spec.storage_dtype), device=device)
        if target is None
        else target
        for spec, target in zip(specs, _targets(call, arguments), strict=True)
    ]
    _label_results(call, tensors)
    return _returned(operator, call, tensors, lambda _: 0)


def check(operator: Operator, arguments: Arguments) -> Call:
    """Makes the chip's checks, which see each tensor's strides and tiled format."""
    return prepare(operator, arguments, _described)[0]


def _check_in_torch(call: Call) -> None:
    if call.recipe.torch_checks:
        call.recipe.torch_checks()


def _label_results(call: Call, tensors: list[torch.Tensor]) -> None:
    """A written argument keeps the label that it has."""
    for result, tensor in zip(call.results.values(), tensors, strict=True):
        if result.spec.format in TILED_FORMATS and not _is_tiled(tensor):
            memory.set_label(tensor, memory.Label(result.spec.format, result.spec.shape))


def prepare(
    operator: Operator, arguments: Arguments, convert: Callable[[torch.Tensor], Any]
) -> tuple[Call, Arguments]:
    """The checked call, and its arguments with `convert(tensor)` for each tensor."""
    operands = _defaults(operator) | {"soc": chip.current().name}
    for name, value in arguments.items():
        if value is not None:
            operands[name] = map_tensors(convert, value)
        elif not none_means_default(operator, name):
            operands[name] = None
    if rules := operator.in_torch.rules:
        requiring_grad = frozenset(
            name
            for name, value in arguments.items()
            if any(tensor.requires_grad for tensor in tensors_in(value))
        )
        operands |= rules(operator.describe(operands), requiring_grad)
    with jax.enable_x64(True):  # So that counts have a device's type.
        return operator.prepare(operands), operands


@functools.cache
def _defaults(operator: Operator) -> Arguments:
    declared = operator.signature.parameters.values()
    return {each.name: each.default for each in declared if each.default is not each.empty}


@functools.cache
def none_means_default(operator: Operator, name: str) -> bool:
    """torch_npu declares many integers optional, such as all those of `npu_grouped_matmul`.

    Any that has a default is taken to be one, so that no call which a device runs is turned away.
    """
    parameter, declared = operator.parameters[name], operator.signature.parameters[name]
    is_integer = parameter.kind in (Kind.INT, Kind.DTYPE)
    return is_integer and not parameter.optional and declared.default is not declared.empty


def written(operator: Operator) -> tuple[str, ...]:
    """The arguments that it writes, in the order of their results."""
    return tuple(operator.updates.values())


def is_returned(operator: Operator, result: str) -> bool:
    return operator.in_torch.returns_updated or result not in operator.updates


def _targets(call: Call, arguments: Arguments) -> list[torch.Tensor | None]:
    """For each result, the argument that receives it, if one does."""
    return [
        arguments[call.updates[name]] if name in call.updates else None for name in call.results
    ]


def _returned(
    operator: Operator,
    call: Call,
    tensors: list[torch.Tensor],
    integer: Callable[[torch.Tensor], int],
) -> Any:
    """Puts results into the tuple and the lists that torch_npu returns."""
    grouped = _outline(call).unflatten(tensors)
    pairs = zip(operator.results, grouped if len(operator.results) > 1 else [grouped], strict=True)
    kept = tuple(
        integer(value) if name in operator.in_torch.integers else value
        for name, value in pairs
        if is_returned(operator, name)
    )
    return kept[0] if len(kept) == 1 else kept or None


@functools.cache
def _outline(call: Call) -> Any:
    return jax.tree.structure(call.wrap([0] * len(call.results)), lambda x: isinstance(x, Tensor))


def to_operand(tensor: torch.Tensor) -> np.ndarray | Tensor:
    """The tensor's memory, shared. A strided view stays one, since some checks read strides."""
    if tensor.is_conj() or tensor.is_neg():
        tensor = host_of(tensor).detach().resolve_conj().resolve_neg()
    snapshot = memory.snapshot_of(tensor)
    return _viewed(tensor, memory.as_array) if snapshot is None else snapshot


def _with_label(tensor: torch.Tensor) -> np.ndarray | Tensor:
    """`to_operand`, with the tiled format. A labelled cache is in order, so it is still shared."""
    operand, format = to_operand(tensor), label_of(tensor).format
    if not _is_tiled(tensor):
        return operand
    tiles = Tiles(format, operand.shape, tensor.itemsize)
    return Tensor(tiles.laid_out(np.asarray(operand)), shape=operand.shape, format=format)


def _described(tensor: torch.Tensor) -> jax.ShapeDtypeStruct | Tensor:
    if not _is_tiled(tensor):
        return _viewed(tensor, lambda _, shape, word: jax.ShapeDtypeStruct(shape, word))
    view, format = view_of(tensor), label_of(tensor).format
    is_transposed = format == "FRACTAL_NZ" and view.strides[-2] < view.strides[-1]
    if is_transposed:
        return describe_storage(view.swapped.shape, tensor.dtype, format).mT
    return describe_storage(view.shape, tensor.dtype, format)


def describe_storage(shape: Shape, dtype: torch.dtype, format: str) -> Tensor:
    """A whole tensor in `format`, without values."""
    storage = jax.ShapeDtypeStruct(storage_shape(format, shape, dtype.itemsize), _word(dtype))
    return Tensor(storage, shape=shape, format=format, dtype=dtype if _is_fp4(dtype) else None)


def _is_tiled(tensor: torch.Tensor) -> bool:
    format = memory.format_set_on(tensor)
    return format in TILED_FORMATS and can_tile(format, tensor.ndim)


def view_of(tensor: torch.Tensor) -> View:
    """`int` makes a symbolic size concrete, as the checks need it."""
    return View(tuple(map(int, tensor.shape)), tuple(map(int, tensor.stride())), 0)


def _viewed(tensor: torch.Tensor, words: Callable[[torch.Tensor, Shape, np.dtype], Any]) -> Any:
    """A plain array where one says all there is to say. `words` makes the array under a view."""
    word, logical = _word(tensor.dtype), tensor.dtype if _is_fp4(tensor.dtype) else None
    if tensor.is_contiguous() and logical is None:
        return words(tensor, tuple(map(int, tensor.shape)), word)
    view = view_of(tensor)
    span = words(tensor, (0 if 0 in view.shape else view.reach[1] + 1,), word)
    return Tensor(span, shape=view.shape, strides=view.strides, dtype=logical)


def to_device(result: jax.Array | np.ndarray | Tensor) -> torch.Tensor:
    """Waits for a result and copies it, so that torch may write to it and resize it."""
    is_in_memory = isinstance(result, jax.Array) and _is_one_cpu(result.sharding)
    values: Any = result if is_in_memory else np.asarray(result)
    host = backend.empty_on_cpu(values.shape, dtype=_torch_dtype(values.dtype), device=memory.CPU)
    if isinstance(values, jax.Array):  # Making a NumPy array of it would cost more than the rest.
        address = values.block_until_ready().unsafe_buffer_pointer()
        ctypes.memmove(host.data_ptr(), address, host.nbytes)
    else:
        memory.as_array(host, values.shape, values.dtype)[...] = values
    return memory.to_device(host)


@functools.cache
def _is_one_cpu(sharding: jax.sharding.Sharding) -> bool:
    devices: set[Any] = sharding.device_set
    return [device.platform for device in devices] == ["cpu"]


def _is_fp4(dtype: torch.dtype) -> bool:
    return dtype == torch.float4_e2m1fn_x2


@functools.cache
def _torch_dtype(word: np.dtype) -> torch.dtype:
    return getattr(torch, word.name)


@functools.cache
def _word(dtype: torch.dtype) -> np.dtype:
    if _is_fp4(dtype):
        return np.dtype(np.uint8)
    name = str(dtype).removeprefix("torch.")
    TORCH.require(
        dtype_name(dtype) == name and name in DTYPES,
        None,
        f"a tensor has dtype {dtype}, which no operator here takes",
        "Convert it",
    )
    return np.dtype(getattr(ml_dtypes, name, name))
