"""Products whose weight has batch axes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.kernels.matmul.product import Product, Sum, Weight

# The rank of one matrix's scales, in the sums whose scales have the batch axes of their operand.
_SCALE_RANKS = {Sum.MX: 3, Sum.SQUARE_BLOCKS: 2}


def over_batches(
    product: Product, x: jax.Array, weight: Weight, row_scale: jax.Array | None = None
) -> jax.Array:
    """Applies `product` to operands whose batch axes broadcast. A bias may have them too."""
    if weight.codes.ndim == product.right.rank:
        return product(x, weight, row_scale)
    arrays, structure = jax.tree.flatten((x, weight, row_scale), is_leaf=lambda a: a is None)
    scale_rank = _SCALE_RANKS.get(product.sum)
    ranks = [2, product.right.rank, scale_rank, None, 2, scale_rank]
    batches = [
        () if array is None or rank is None else array.shape[:-rank]
        for array, rank in zip(arrays, ranks, strict=True)
    ]

    def one(*leaves: jax.Array) -> jax.Array:
        return product(*jax.tree.unflatten(structure, leaves))

    mapped: Callable[..., jax.Array] = one
    shape = jnp.broadcast_shapes(*batches)
    for axis in range(-1, -len(shape) - 1, -1):
        in_axes = [0 if len(batch) >= -axis and batch[axis] != 1 else None for batch in batches]
        mapped = jax.vmap(mapped, tuple(in_axes), axis_size=shape[axis])
    ones = [[axis for axis, size in enumerate(batch) if size == 1] for batch in batches]
    return mapped(
        *(lax.squeeze(a, axes) if axes else a for a, axes in zip(arrays, ones, strict=True))
    )
