"""Elements that take an offset and a scale before they are multiplied."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import to_bits
from jax_ascend.numerics.codecs import MX_SCALE


@dataclasses.dataclass(frozen=True)
class Expansion:
    """`(element + offset) * scale`, rounded to `dtype`.

    Attributes:
      group_size: how many neighbours along K share an entry of the tables. 0 means all.
      rounds_twice: whether the sum is rounded to `dtype` too.
    """

    group_size: int
    dtype: str = "float32"
    rounds_twice: bool = False

    def __call__(
        self, elements: jax.Array, scale: jax.Array, offset: jax.Array | None = None
    ) -> jax.Array:
        values, dtype = elements.astype(jnp.float32), jnp.dtype(self.dtype)
        if offset is not None:
            values = (
                exact.round_to(values + offset, dtype) if self.rounds_twice else values + offset
            )
        return exact.round_to(values * scale, dtype)

    def along(self, axis: int, elements: jax.Array, tables: Sequence[jax.Array]) -> jax.Array:
        """Expands an array in which K is `axis`, given its scales and any offsets as stored.

        The axis is split into equal runs that each lie in one group. A short last group thus needs
        no padding, which would cost a copy.
        """
        shape, length = elements.shape, elements.shape[axis]
        size = self.group_size or length
        run = math.gcd(length, size)
        runs = elements.reshape(*shape[:axis], length // run, run, *shape[axis + 1 :])
        repeated = [jnp.repeat(table_values(table), size // run, axis) for table in tables]
        per_run = [lax.slice_in_dim(table, 0, length // run, axis=axis) for table in repeated]
        return self(runs, *(jnp.expand_dims(table, axis + 1) for table in per_run)).reshape(shape)


def table_values(stored: jax.Array) -> jax.Array:
    """The float32 values of floats, or of E8M0 codes."""
    return MX_SCALE.decode(to_bits(stored)) if stored.dtype.itemsize == 1 else exact.widen(stored)
