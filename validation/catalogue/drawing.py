"""Random calls, drawn by Hypothesis. It shrinks every choice toward the first option."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from hypothesis import strategies

import jax_ascend as ja
from jax_ascend.core.soc import FAMILIES
from validation.catalogue.notation import (
    ASCEND950,
    E4M3,
    E5M2,
    FLOATS,
    Arguments,
    filled,
    is_tensor,
    is_wrapped,
    tensor,
)

Option = TypeVar("Option")

ANY_DTYPE = (*FLOATS, "float64", "int8", "uint8", "int32", "int64", "bool", "complex64", E4M3, E5M2)
_ODD_NUMBERS = (-1, 0, 3, 296, 2**70, 1.5, np.nan, True)
_JUNK: Sequence[Any] = (None, *_ODD_NUMBERS, "", "int8", "floor", [], [1, 2], {}, object())


class Draw:
    """The choices that an entry's `random` makes."""

    def __init__(self, draw: strategies.DrawFn) -> None:
        self._draw = draw

    def choice(self, options: Sequence[Option]) -> Option:
        return options[self._draw(strategies.integers(0, len(options) - 1))]

    def one_in(self, count: int) -> bool:
        return self.choice(range(count)) == count // 2

    def maybe(self, value: Option) -> Option | None:
        return self.choice([None, value])

    def some(self, **options: Sequence[Any]) -> Arguments:
        """For each argument, one of its options or nothing."""
        return {name: self.choice(values) for name, values in options.items() if self.one_in(2)}

    def shape(self, least_rank: int = 2, multiple: int | None = None) -> tuple[int, ...]:
        """A small shape of rank 4 at most, now and then empty, whose last size is a `multiple`."""
        rank = self.choice(range(least_rank, 5))
        shape = [self.choice([2, 1, 3, 5]) for _ in range(rank - 1)]
        shape.append((multiple or self.choice([32, 8, 2, 1])) * self.choice(range(1, 12)))
        if self.one_in(8):
            shape[self.choice(range(rank))] = 0
        return tuple(shape)


@dataclasses.dataclass(frozen=True)
class RandomCall:
    """`views` names the arguments to pass behind strides. Only a call that `can_run` has results
    that the oracle defines."""

    arguments: Arguments
    views: list[str]
    can_run: bool

    def with_values(self) -> Arguments:
        given = filled(self.arguments)
        return given | {name: jax.tree.map(_as_view, given[name]) for name in self.views}


@strategies.composite
def random_calls(
    source: strategies.DrawFn, random: Callable[[Draw], Arguments], parameters: Sequence[str]
) -> RandomCall:
    """The calls that `random` draws, on any chip, and some of them spoiled."""
    draw, can_run = Draw(source), True
    arguments = {"soc": draw.choice([*[ASCEND950] * 4, *FAMILIES]), **random(draw)}
    plain = [
        name
        for name, value in arguments.items()
        if is_tensor(value) and not any(map(is_wrapped, jax.tree.leaves(value, is_wrapped)))
    ]
    views = [name for name in plain if draw.one_in(4)]
    if plain and draw.one_in(6):
        name = draw.choice(plain)
        (first, *others), structure = jax.tree.flatten(arguments[name])
        arguments[name] = jax.tree.unflatten(structure, [_spoiled(draw, first), *others])
        can_run = not isinstance(first, np.ndarray)  # Its values were chosen, and are now lost.
    if draw.one_in(5):
        name = draw.choice(parameters)
        arguments[name], can_run = draw.choice(_JUNK), False
    return RandomCall(arguments, views, can_run)


def _spoiled(draw: Draw, array: Any) -> jax.ShapeDtypeStruct:
    if draw.one_in(2):
        return tensor(draw.choice(ANY_DTYPE), *array.shape)
    shapes = [(), array.shape[1:], (*array.shape, 1), (1,) * 9, draw.shape()]
    return tensor(array.dtype.name, *draw.choice(shapes))


def _as_view(value: Any) -> Any:
    """The same values behind reversed, transposed strides."""
    if not isinstance(value, np.ndarray) or value.size < 2:
        return value
    storage = np.flip(value.T).copy()
    strides = [-stride // value.itemsize for stride in storage.T.strides]
    return ja.Tensor(storage, shape=value.shape, strides=strides, offset=value.size - 1)
