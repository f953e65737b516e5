"""What a kernel returns for an argument of which it changes only parts."""

import dataclasses

import jax

from jax_ascend.core.checks import Shape
from jax_ascend.native.overwriting import overwrite


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Update:
    """The parts of an argument that change, such as a token in a cache. All else keeps its bits.

    It costs only as much as the parts if the argument is donated, and either lies in row-major
    order or is in `Recipe.as_stored`. There `places` index the storage.

    Attributes:
      places: integers `[N, K]`, which index the first K axes. One that is negative or past the end
        is skipped, and of two that are equal the last wins.
      parts: what to put there: N of the argument's dtype, each with its other axes.
      shape: the shape that both refer to, if it is another of the same size.
    """

    places: jax.Array
    parts: jax.Array
    shape: Shape | None = dataclasses.field(default=None, metadata={"static": True})

    def applied_to(self, array: jax.Array, shape: Shape | None = None) -> jax.Array:
        """`shape` is that of the argument, where `array` holds its elements in another."""
        return overwrite(array, self.places, self.parts, self.shape or shape)
