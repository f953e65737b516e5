"""One call for a card, and what jax_ascend says to it when it comes from torch."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jax_ascend.calling import OPERATORS, Kind, Operator
from jax_ascend.calling.call import Call
from jax_ascend.core.checks import Refusal, Shape
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.errors import AclnnError
from jax_ascend.core.soc import Soc
from jax_ascend.core.storage_formats import Tiles
from jax_ascend.core.tensor import Tensor
from jax_ascend.files.notation import parse_type

ARRAYS = (Kind.TENSOR, Kind.TENSORS, Kind.INTEGERS)
NZ = "NZ"
# `NZ`, or the axis that has changed places in memory with the next.
Layout = str | int


class Purpose(enum.StrEnum):
    VALUES = "values"
    CHOICE = "choice"
    LIMIT = "limit"  # Only whether the card takes it counts, and the results' shapes.


@dataclasses.dataclass(frozen=True)
class Blank:
    """A tensor that has no values yet. Those that it gets must lie within `bounds`, if given."""

    dtype: np.dtype
    shape: Shape
    bounds: tuple[float, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """A call of `op`, whose tensors are dense NumPy arrays or `Blank`s.

    Attributes:
      label: for a Choice its row in the manual. The two sides of a limit share theirs.
      layouts: by argument, how it lies on the card if not in row-major order.
    """

    op: str
    purpose: Purpose
    label: str
    arguments: Mapping[str, Any]
    layouts: Mapping[str, Layout] = dataclasses.field(default_factory=dict)

    @classmethod
    def spelled(cls, op: str, purpose: Purpose, label: str, given: Mapping[str, Any]) -> "Trial":
        """A tensor may be text, such as `bf16[4,64]`, `int8[32,64]@NZ` or `f32[8] 0.5 2`."""
        layouts: dict[str, Layout] = {}

        def tensor(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return [tensor(name, item) for item in value]
            if not isinstance(value, str):
                return value
            text, *bounds = value.split()
            type = parse_type(text)
            layouts.update({name: NZ} if type.format else {})
            return Blank(DTYPES[type.dtype].storage, type.shape or (), tuple(map(float, bounds)))

        parameters = OPERATORS[op].parameters
        arguments = {
            name: tensor(name, value) if parameters[name].kind in ARRAYS else value
            for name, value in given.items()
        }
        return cls(op, purpose, label, arguments, layouts)

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.op]

    def bound(self, soc: Soc) -> dict[str, Any]:
        """Every argument, as the operator takes it."""
        given = {
            name: jax.tree.map(lambda x, name=name: _operand(x, self.layouts.get(name)), value)
            for name, value in self.arguments.items()
        }
        return self.operator.bind(**given, soc=soc)

    def checked(self, soc: Soc) -> Call | AclnnError:
        """The call or its refusal, after the rules that only torch tensors meet. Needs x64."""
        operator, arguments = self.operator, self.bound(soc)
        try:
            if rules := operator.in_torch.rules:
                arguments |= rules(operator.describe(arguments), frozenset())
            call = operator.prepare(arguments)
            if call.recipe.torch_checks:
                call.recipe.torch_checks()
        except Refusal as refusal:
            return refusal.error(self.op, soc.name)
        except AclnnError as error:
            return error
        return call


def _operand(value: Any, layout: Layout | None) -> Any:
    def stored(arrange: Callable[[Any], Any]) -> Any:
        if isinstance(value, np.ndarray):
            return arrange(value)
        return jax.eval_shape(arrange, jax.ShapeDtypeStruct(value.shape, value.dtype))

    if not isinstance(value, Blank | np.ndarray):
        return value
    if layout is None:
        return (
            value
            if isinstance(value, np.ndarray)
            else jax.ShapeDtypeStruct(value.shape, value.dtype)
        )
    if isinstance(layout, str):
        tiles = Tiles("FRACTAL_NZ", value.shape, value.dtype.itemsize)
        return Tensor(stored(tiles.laid_out), shape=value.shape, format=NZ)
    words = stored(lambda x: x.swapaxes(layout, layout + 1).copy())
    strides = np.empty(words.shape, np.uint8).swapaxes(layout, layout + 1).strides
    return Tensor(words, shape=value.shape, strides=strides)
