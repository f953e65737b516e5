"""Rotating heads by their tokens' positions, which are looked up in a table."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.kernels.activation.rotary import Rotation
from jax_ascend.kernels.row_blocks import map_elements
from jax_ascend.numerics.arranging import concatenate, interleave, parts, row_of
from jax_ascend.numerics.bits import choose


@dataclasses.dataclass(frozen=True)
class TableRotation:
    """A row of the table holds R/2 cosines and then R/2 sines. It turns R elements of each head.

    `exact` and `plain` take `positions` as `[axes, N]`, which are clamped to the table, and
    `tensors` whose elements are N tokens of whole heads.

    Attributes:
      rotation: in mode half or interleave.
      axis_of_column: if a token has a position on several axes, the one that each angle follows.
    """

    rotation: Rotation
    head_size: int
    axis_of_column: tuple[int, ...] = ()

    def exact(self, positions: jax.Array, table: jax.Array, *tensors: jax.Array) -> list[jax.Array]:
        rows = _clamped(positions, table)[..., None]
        axes = np.array(self.axis_of_column * 2, np.int32) if self.axis_of_column else None
        cos, sin = map_elements(_angles, *rows, table=table, axes=axes, mode=self.rotation.mode)
        heads = (x.reshape(len(cos), -1, self.head_size) for x in tensors)
        turned = (self.rotation.exact(x, cos, sin) for x in heads)
        return [y.reshape(x.shape) for x, y in zip(tensors, turned, strict=True)]

    def plain(self, positions: jax.Array, table: jax.Array, *tensors: jax.Array) -> list[jax.Array]:
        """The same in ordinary float32, which JAX can differentiate."""
        half = table.shape[1] // 2
        columns = np.arange(half)
        columns = np.tile(columns, 2) if self.rotation.mode == "half" else columns.repeat(2)
        rows = _clamped(positions, table).T[
            :, None, np.array(self.axis_of_column or [0] * half, np.int32)
        ]
        cos, sin = (table[rows[..., columns], (columns + at)[None, None]] for at in (0, half))
        heads = (x.reshape(len(cos), -1, self.head_size) for x in tensors)
        turned = (self.rotation.plain(x, cos, sin) for x in heads)
        return [y.reshape(x.shape) for x, y in zip(tensors, turned, strict=True)]


def _clamped(positions: jax.Array, table: jax.Array) -> jax.Array:
    return jnp.clip(positions, 0, len(table) - 1).astype(jnp.int32)


def _angles(
    *positions: jax.Array, table: jax.Array, axes: jax.Array | None, mode: str
) -> list[jax.Array]:
    """One token's cosines and sines, with an entry for each element that turns."""
    row, *others = (row_of(table, position) for position in positions)
    for axis, other in enumerate(others, 1):
        assert axes is not None
        row = choose(axes == axis, other, row)
    lay_out = concatenate if mode == "half" else interleave
    return [lay_out(half, half) for half in parts(row, 2)]
