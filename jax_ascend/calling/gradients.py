"""Derivatives for kernels, which work on bits and so have none of their own."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from jax_ascend.core.errors import UnimplementedError

Function = Callable[[Any], Any]  # From one pytree of arrays to another.


def with_derivatives_of(formula: Function, kernel: Function) -> Function:
    """`kernel`'s values, with the derivatives of a `formula` that has the same result types."""
    function = jax.custom_jvp(kernel)

    def rule(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
        inputs, structure = jax.tree.flatten(primals[0])
        # An input that does not vary is left out, since zero times an infinite slope is NaN.
        varying = {
            index: tangent
            for index, tangent in enumerate(jax.tree.leaves(tangents[0]))
            if not isinstance(tangent, SymbolicZero)
        }

        def of_varying(values: dict[int, jax.Array]) -> Any:
            leaves = [values.get(index, fixed) for index, fixed in enumerate(inputs)]
            return formula(jax.tree.unflatten(structure, leaves))

        point = {index: inputs[index] for index in varying}
        return function(*primals), jax.jvp(of_varying, (point,), (varying,))[1]

    function.defjvp(rule, symbolic_zeros=True)
    return function


def with_gradient_of(formula: Function, kernel: Function) -> Function:
    """Like `with_derivatives_of`, for a `formula` that has only reverse mode."""
    # JAX traces the rules later, when a call that turned x64 on has turned it off again.
    has_x64 = jax.enable_x64.value

    def forward(arrays: Any) -> tuple[Any, Any]:
        with jax.enable_x64(has_x64):
            return kernel(arrays), arrays

    def backward(arrays: Any, cotangents: Any) -> Any:
        with jax.enable_x64(has_x64):
            return jax.vjp(formula, arrays)[1](cotangents)

    function = jax.custom_vjp(kernel)
    function.defvjp(forward, backward)
    return function


def without_gradient(name: str, kernel: Function) -> Function:
    """Makes `jax.grad` raise. Bit operations would otherwise give a silent zero."""

    def backward(*_: Any) -> Any:
        raise UnimplementedError(
            f"{name} has no gradient. Wrap its inputs in `jax.lax.stop_gradient`, use "
            "`nn.fake_quantize` or `nn.linear`, which pass gradients straight through, or give it "
            "a rule with `jax.custom_vjp`."
        )

    function = jax.custom_vjp(kernel)
    function.defvjp(lambda arrays: (kernel(arrays), None), backward)
    return function
