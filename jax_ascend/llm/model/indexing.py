"""Reading part of a large weight array inside a loop.

To index narrow floats on a CPU, XLA widens them first, and it would move that out of the loop as
a float32 copy of the whole array. A barrier that ties the array to the index keeps it inside.
"""

import jax
from jax import lax


def take(array: jax.Array, index: jax.Array) -> jax.Array:
    array, index = lax.optimization_barrier((array, index))
    return array[index]


def take_rows(array: jax.Array, start: jax.Array, count: int) -> jax.Array:
    array, start = lax.optimization_barrier((array, start))
    return lax.dynamic_slice_in_dim(array, start, count)
