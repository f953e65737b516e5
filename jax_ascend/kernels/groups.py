"""Groups of consecutive rows, whose sizes may be traced.

A chip never checks a group list, so every list means something here. A negative size counts as 0,
an end never lies before an earlier one, and groups are cut off at the last row.
"""

import math

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.checks import Shape


def ends_in_order(ends: jax.Array, row_count: int) -> jax.Array:
    """The running maximum of `ends`, within 0 to `row_count`, as int32.

    >>> ends_in_order(jnp.array([-1, 3, 2, 9]), 5).tolist()
    [0, 3, 3, 5]
    """
    chex.assert_rank(ends, 1)
    return lax.cummax(jnp.clip(ends, 0, row_count).astype(jnp.int32))


def ends_of_sizes(sizes: jax.Array, row_count: int) -> jax.Array:
    """The row at which each group ends, as int32.

    >>> ends_of_sizes(jnp.array([2, -1, 1, 9]), 5).tolist()
    [2, 2, 3, 5]
    """
    # The sum can wrap only after it has reached `row_count`, which the running maximum then keeps.
    totals = lax.cumsum(jnp.clip(sizes, 0, row_count).astype(jnp.uint32))
    return ends_in_order(totals, row_count)


def group_of_each_row(ends: jax.Array, leading: Shape) -> jax.Array:
    """For rows laid out as `leading`, the first group that ends after each, or else the last.

    >>> group_of_each_row(jnp.array([2, 2, 3]), (4,)).tolist()
    [0, 0, 2, 2]
    """
    groups = jnp.searchsorted(ends, _row_numbers(leading), side="right", method="scan_unrolled")
    # Without the barrier, a GPU would search again for every element of a row.
    return lax.optimization_barrier(jnp.minimum(groups, len(ends) - 1))


def is_in_a_group(ends: jax.Array, leading: Shape) -> jax.Array:
    """Which of the rows laid out as `leading` a chip writes.

    >>> is_in_a_group(jnp.array([2, 2, 3]), (4,)).tolist()
    [True, True, True, False]
    """
    return _row_numbers(leading) < ends.max(initial=0)


def rows_in_groups(sizes: jax.Array | None, leading: Shape) -> jax.Array | None:
    """`is_in_a_group` for groups of these `sizes`. Without groups all rows are, which is None."""
    if sizes is None:
        return None
    return is_in_a_group(ends_of_sizes(sizes, math.prod(leading)), leading)


def _row_numbers(leading: Shape) -> jax.Array:
    """The number of each row, in row-major order."""
    steps = [math.prod(leading[axis + 1 :]) for axis in range(len(leading))]
    terms = (lax.broadcasted_iota(jnp.int32, leading, a) * step for a, step in enumerate(steps))
    return sum(terms, jnp.zeros(leading, jnp.int32))
