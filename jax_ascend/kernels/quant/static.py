"""Quantisation with given scales."""

import dataclasses

import chex
import jax

from jax_ascend.core.dtypes import DTYPES
from jax_ascend.kernels.row_blocks import map_elements, map_rows
from jax_ascend.numerics import exact, mistakes, packing


@dataclasses.dataclass(frozen=True)
class GivenScales:
    """`cast((x / scale) + zero_point)`, or with `x * scale`. Absent terms are skipped."""

    dtype: str
    divides: bool
    flushes: bool = False

    def __call__(
        self, x: jax.Array, scale: jax.Array | None, zero_point: jax.Array | None
    ) -> jax.Array:
        if self.divides and scale is not None:
            x, scale = exact.divide(x, scale, self.flushes), None
        scaled = mistakes.SCALED.absent(exact.scale_and_shift(x, scale, zero_point), "float16")
        return packing.cast(scaled, self.dtype)


def quantize(
    x: jax.Array, scales: jax.Array, zero_points: jax.Array | None, axis: int, kernel: GivenScales
) -> jax.Array:
    """There is one scale, or one for each place along `axis`."""
    chex.assert_type([x, scales], float)
    shape = [scales.size if a == axis else 1 for a in range(x.ndim)]
    along_axis = jax.tree.map(lambda vector: vector.reshape(shape), (scales, zero_points))
    if DTYPES[kernel.dtype].per_word > 1:  # Neighbours share a word.
        return map_rows(kernel, None, x, *along_axis)
    return map_elements(kernel, x, *along_axis)
