"""Mapping a kernel of one row over the blocks of rows that a chip gives to its cores.

A row kernel is a JAX function of vectors and scalars. It may use element-wise operations on
integers, and for floats and reductions the functions of `numerics`. It closes over no array.
"""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.tiling import RowSplit
from jax_ascend.native.primitive import by_rows
from jax_ascend.numerics import variation


def map_rows(
    kernel: Callable[..., Any],
    split: RowSplit | None,
    *per_row: Any,
    where: jax.Array | None = None,
    **shared: Any,
) -> Any:
    """`kernel(*rows, **shared)` for each row, with the results stacked like the rows.

    Args:
      split: the chip's, if it is known. Blocks are equal, and none straddles two cores.
      per_row: pytrees of arrays. A row of the first array is its last axis. The others start with
        the same leading axes, or with size 1 where they broadcast.
      where: which rows to compute. The results of the others are zero bits.
      shared: pytrees that every row gets whole. Their leaves are arrays, or else hashable.
    """
    leading = jax.tree.leaves(per_row)[0].ndim - 1
    return _map(kernel, per_row, lambda x: x.ndim - leading, shared, split, where)


def map_elements(kernel: Callable[..., Any], *arrays: Any, **shared: Any) -> Any:
    """`map_rows` for a kernel of scalars, over arrays that broadcast as in NumPy."""
    return _map(kernel, arrays, lambda x: 0, shared, None, None)


def _map(
    kernel: Callable[..., Any],
    per_row: tuple[Any, ...],
    row_rank: Callable[[jax.Array], int],
    shared: dict[str, Any],
    split: RowSplit | None,
    where: jax.Array | None,
) -> Any:
    if inspect.ismethod(kernel):  # Methods of equal objects are not equal themselves.
        per_row, kernel = (kernel.__self__, *per_row), kernel.__func__
    leaves, structure = jax.tree.flatten((per_row, shared, variation.current()))
    arrays = [jnp.asarray(leaf) for leaf in leaves if _is_array(leaf)]
    mapped = sum(map(_is_array, jax.tree.leaves(per_row)))
    ranks = [row_rank(x) if index < mapped else x.ndim for index, x in enumerate(arrays)]
    statics = tuple(None if _is_array(leaf) else leaf for leaf in leaves)
    conditions = [] if where is None else [where]
    return by_rows(
        _Flattened(kernel, structure, statics, repr(statics)),
        arrays + conditions,
        ranks + [0] * len(conditions),
        rows_per_block=split.rows_per_block if split else 1,
        has_condition=where is not None,
    )


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray)


@dataclasses.dataclass(frozen=True)
class _Flattened:
    """A kernel as a function of its arrays alone. Equal ones are traced and compiled once."""

    kernel: Callable[..., Any]
    structure: Any
    statics: tuple[Any, ...]  # A leaf of the arguments, or None for each array.
    spelling: str  # Of `statics`. It tells 0.0 from -0.0.

    def __call__(self, *arrays: jax.Array) -> Any:
        given = iter(arrays)
        leaves = [next(given) if leaf is None else leaf for leaf in self.statics]
        rows, shared, varied = self.structure.unflatten(leaves)
        with variation.varied(varied):
            return self.kernel(*rows, **shared)

    def __repr__(self) -> str:
        return getattr(self.kernel, "__qualname__", type(self.kernel).__name__)
