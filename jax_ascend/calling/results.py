"""What a contract says of each result. `compare`, the command line and the stand-in read this."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jax_ascend.calling.parameters import Arguments
from jax_ascend.core.checks import Shape
from jax_ascend.core.spec import Spec
from jax_ascend.numerics.codecs import CODECS
from jax_ascend.numerics.variation import FreeStep


class Role(enum.Enum):
    CODES = "quantised elements"
    SCALE = "a factor for a row or block of elements"
    OFFSET = "what is added to scaled elements before they are rounded"
    VALUES = "computed numbers"
    INDEX = "positions or counts"
    COPY = "an argument's bits, moved"


@dataclasses.dataclass(frozen=True)
class Blocks:
    """How `count` runs of `size` elements along `axis` each share a scale, stored in pairs."""

    axis: int
    size: int
    count: int


@dataclasses.dataclass(frozen=True)
class Result:
    """One result of an accepted call.

    Attributes:
      spec: its shape and dtype. One that updates an argument gets that argument's view.
      round_mode: that of the saturating cast which makes it, or `None` if none does.
      blocks: set on MX elements and on their scales.
      covers: for a scale of a rectangular tile, that tile's extent along each axis of the codes.
      free_steps: the steps on the way to it whose last bits a chip may give otherwise.
      is_defined: false if the chip writes nothing meaningful to it. A kernel may then leave it out,
        which gives zeros.
      defined_part: for a result that the chip writes in part. It takes the arrays that a kernel
        gets, and returns booleans for the result's leading axes.
    """

    spec: Spec
    role: Role
    round_mode: str | None = None
    blocks: Blocks | None = None
    covers: Shape | None = None
    free_steps: tuple[FreeStep, ...] = ()
    is_defined: bool = True
    defined_part: Callable[[Arguments], jax.Array] | None = None

    @classmethod
    def codes(cls, shape: Shape, dtype: str, round_mode: str | None = None) -> "Result":
        """`shape` counts elements, and `round_mode` is by default the type's usual one."""
        usual = CODECS[dtype].round_modes[0] if dtype in CODECS else None
        return cls(Spec.packed(shape, dtype), Role.CODES, round_mode or usual)

    @classmethod
    def scale(cls, shape: Shape, dtype: str = "float32") -> "Result":
        return cls(Spec.new(shape, dtype), Role.SCALE)

    @classmethod
    def values(cls, shape: Shape, dtype: str) -> "Result":
        return cls(Spec.new(shape, dtype), Role.VALUES)

    @classmethod
    def index(cls, shape: Shape, dtype: str = "int32") -> "Result":
        return cls(Spec.new(shape, dtype), Role.INDEX)

    def behind(self, *steps: FreeStep) -> "Result":
        return dataclasses.replace(self, free_steps=self.free_steps + steps)

    def defined_if(self, is_defined: bool) -> "Result":
        return dataclasses.replace(self, is_defined=self.is_defined and is_defined)

    def defined_where(self, part: Callable[[Arguments], jax.Array] | None) -> "Result":
        return dataclasses.replace(self, defined_part=part)


def flattened(by_name: Mapping[str, Any]) -> dict[str, Any]:
    """The items of a list `y` become `y0`, `y1` and so on."""
    flat: dict[str, Any] = {}
    for name, value in by_name.items():
        if isinstance(value, list | tuple):
            flat |= {f"{name}{index}": item for index, item in enumerate(value)}
        else:
            flat[name] = value
    return flat
