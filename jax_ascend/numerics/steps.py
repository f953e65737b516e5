"""Steps: operations that XLA would alter or compute badly, and that a processor does at once.

Inside a row kernel a step is a primitive, which `native` turns into an instruction or a loop.
Anywhere else it is its definition: plain JAX code that gives the same bytes on every platform.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive

Function = Callable[..., jax.Array]

DEFINITIONS: dict[Primitive, Function] = {}

_are_primitives = contextvars.ContextVar("steps_are_primitives", default=False)


def step(result_type: Callable[..., ShapedArray]) -> Callable[[Function], Function]:
    """Declares a step. It takes arrays by position, and static options by keyword."""

    def declare(definition: Function) -> Function:
        primitive = Primitive(definition.__name__)
        primitive.def_abstract_eval(result_type)
        DEFINITIONS[primitive] = definition

        @functools.wraps(definition)
        def apply(*operands: Any, **options: Any) -> jax.Array:
            return (primitive.bind if _are_primitives.get() else definition)(*operands, **options)

        return apply

    return declare


def elementwise(*operands: ShapedArray, dtype: Any = None) -> ShapedArray:
    """The result type of a step whose operands broadcast."""
    shape = jnp.broadcast_shapes(*(operand.shape for operand in operands))
    return ShapedArray(shape, operands[0].dtype if dtype is None else dtype)


@contextlib.contextmanager
def as_primitives() -> Iterator[None]:
    """What is traced in this block has a primitive for each step, and no nested calls."""
    token = _are_primitives.set(True)
    try:
        with jax.disable_jit():
            yield
    finally:
        _are_primitives.reset(token)
