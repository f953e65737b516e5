"""The one `vmap` over row blocks, which mirrors a chip's split of rows among its cores."""

import math
from collections.abc import Callable
from typing import Any

import chex
import jax

from jax_ascend.core.sharding import may_be_sharded
from jax_ascend.core.tiling import RowSplit


def map_row_blocks(
    kernel: Callable[..., Any], split: RowSplit, *arrays: jax.Array | None, row_rank: int = 1
) -> Any:
    """Applies `kernel`, written for one block `[rows, ...]`, to all rows of `arrays`.

    A row is the last `row_rank` axes of the first array. The others, and the results, share its
    leading axes. Blocks are equal, so the split is a free reshape, and none straddles two cores.
    """
    assert arrays[0] is not None
    leading = arrays[0].shape[: arrays[0].ndim - row_rank]
    chex.assert_tree_shape_prefix(arrays, leading)
    blocks: tuple[int, ...]
    if may_be_sharded(arrays[0]):
        # Merging rows could move them between devices. A single row is on one device and one core.
        blocks = (*leading, 1)
    else:
        blocks = (math.prod(leading) // split.rows_per_block, split.rows_per_block)
    for _ in blocks[:-1]:
        kernel = jax.vmap(kernel)
    results = kernel(*jax.tree.map(lambda a: a.reshape(blocks + a.shape[len(leading) :]), arrays))
    return jax.tree.map(lambda r: r.reshape(leading + r.shape[len(blocks) :]), results)
