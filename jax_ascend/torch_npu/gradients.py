"""Backward passes, by `jax.vjp` of the operators.

An operator without a gradient raises there, so none is lost in silence.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import torch
from torch.autograd import forward_ad

from jax_ascend.calling import Operator, Role
from jax_ascend.calling.call import Call
from jax_ascend.torch_npu import backend, bridge
from jax_ascend.torch_npu.backend import Op
from jax_ascend.torch_npu.bridge import Arguments
from jax_ascend.torch_npu.memory import map_tensors, tensors_in

Tensors = Sequence[torch.Tensor]
Cotangents = Sequence[torch.Tensor | None]
# Takes the results' gradients, a flag for each tensor argument, and the call's arguments by name.
# Returns the gradients of the flagged tensors.
Backward = Callable[..., list[torch.Tensor]]


def pull_back(
    operator: Operator, /, cotangents: Cotangents, is_wanted: list[bool], **arguments: Any
) -> list[torch.Tensor]:
    """The `Backward` of an operator."""
    call, operands = bridge.prepare(operator, arguments, _dense)
    if call.recipe.kernel and not (call.recipe.formula or call.recipe.has_gradient):
        raise NotImplementedError(
            f"{operator.torch_name} has no backward pass for this call. Detach its inputs or its "
            "results, or call it under `torch.no_grad()`."
        )
    names = [name for name, parameter in operator.parameters.items() if parameter.holds_tensors]
    arrays, outline = jax.tree.flatten([operands[name] for name in names])
    pairs = zip(_on_the_tape(operator, call), cotangents, strict=True)
    given = {name: _dense(each) for name, each in pairs if each is not None}

    def function(varying: dict[int, jax.Array]) -> dict[str, jax.Array]:
        values = jax.tree.unflatten(
            outline, [varying.get(i, array) for i, array in enumerate(arrays)]
        )
        results = call.run(operands | dict(zip(names, values, strict=True)))
        return {name: y for name, y in zip(call.results, results, strict=True) if name in given}

    with jax.enable_x64(True):
        point = {i: array for i, array in enumerate(arrays) if is_wanted[i]}
        # torch's gradient of a complex function is the conjugate of JAX's.
        (gradients,) = jax.vjp(function, point)[1]({n: c.conj() for n, c in given.items()})
        return [bridge.to_device(gradients[i].conj()) for i in point]


def infer_gradients(
    cotangents: Cotangents, is_wanted: list[bool], **arguments: Any
) -> list[torch.Tensor]:
    """The `Backward` for tensors that have no values."""
    pairs = zip(tensors_in(arguments), is_wanted, strict=True)
    return [tensor.new_empty(tensor.shape) for tensor, wanted in pairs if wanted]


def refuse_second_order(operator: Operator, /, *args: Any, **kwargs: Any) -> NoReturn:
    """The `Backward` of a backward pass."""
    raise NotImplementedError(
        f"{operator.torch_name} has no second-order gradient. Write it with torch's own operators."
    )


def by_products(operator: Operator, arguments: Arguments, results: Tensors) -> Tensors:
    """The results that a device's backward pass ignores: scales, such as a norm's `rstd`."""
    call = bridge.check(operator, arguments)
    pairs = list(
        zip(results, map(call.results.__getitem__, _on_the_tape(operator, call)), strict=True)
    )
    if any(tensor.shape != result.spec.shape for tensor, result in pairs):
        raise NotImplementedError(
            f"{operator.torch_name} fills its results by `requires_grad`, which this back end of "
            'torch.compile hides from it. Pass `backend="eager"`.'
        )
    return [
        tensor
        for name, (tensor, result) in zip(_on_the_tape(operator, call), pairs, strict=True)
        if name in operator.in_torch.constants
        or (result.role == Role.SCALE and call.recipe.formula)
    ]


def _on_the_tape(operator: Operator, call: Call) -> list[str]:
    """The results as autograd has them: those that torch returns, and then those it only writes."""
    tensors = [name for name in call.results if name not in operator.in_torch.integers]
    return sorted(tensors, key=lambda name: not bridge.is_returned(operator, name))


def _dense(tensor: torch.Tensor) -> Any:
    return bridge.to_operand(tensor.contiguous())


class Recorder:
    """The autograd kernel of `op`: it runs `op`, and puts it on the tape if that is needed."""

    def __init__(
        self,
        op: Op,
        backward: Backward,
        constant_results: Callable[[Arguments, Tensors], Tensors] = lambda *_: (),
        written: Sequence[str] = (),
    ) -> None:
        self.op, self.backward = op, backward
        self.constant_results, self.written = constant_results, written

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = backend.by_name(self.op, args, kwargs)
        tensors = list(tensors_in(arguments))
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise NotImplementedError(f"{self.op} has no forward-mode gradient. Use `backward()`.")
        if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)):
            return self.run(arguments)
        if backend.is_in_torch_func():
            raise NotImplementedError(f"{self.op} has no `torch.func` gradient. Use `backward()`.")
        outline: list[Any] = []
        recorded = iter(NpuOperator.apply(self, arguments, outline, *tensors))
        return map_tensors(lambda _: next(recorded), outline.pop())

    def run(self, arguments: Arguments) -> Any:
        with backend.below_autograd():
            return self.op(**arguments)


class NpuOperator(torch.autograd.Function):
    """autograd sees only flat tensors, so `outline` receives the results in their own shape."""

    @staticmethod
    def forward(
        ctx: Any, recorder: Recorder, arguments: Arguments, outline: list[Any], *tensors: Any
    ) -> tuple[torch.Tensor, ...]:
        written = dict.fromkeys(tensors_in([arguments[name] for name in recorder.written]))
        ctx.save_for_backward(*[each.clone() if each in written else each for each in tensors])
        # Holding the tensors a second time would keep them alive after the backward pass.
        ctx.arguments = map_tensors(lambda _: torch.empty(0, device="cpu"), arguments)
        ctx.recorder = recorder
        outline.append(recorder.run(arguments))
        returned = tuple(tensors_in(outline))
        results = (*returned, *[each for each in written if each not in set(returned)])
        ctx.mark_dirty(*written)
        ctx.mark_non_differentiable(*recorder.constant_results(arguments, results))
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        saved = iter(ctx.saved_tensors)
        arguments = map_tensors(lambda _: next(saved), ctx.arguments)
        is_wanted = list(ctx.needs_input_grad[3:])
        gradients = iter(ctx.recorder.backward(list(cotangents), is_wanted, **arguments))
        return tuple(next(gradients) if wanted else None for wanted in ctx.needs_input_grad)
