"""The SwiGLU gates, plain and clipped, alone or before an MX quantiser."""

import dataclasses
from typing import Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.groups import ends_of_sizes, is_in_a_group
from jax_ascend.kernels.mx import MxQuantizer
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.numerics import exact, exponential
from jax_ascend.numerics.bits import from_bits, to_bits
from jax_ascend.numerics.variation import SIGMOID


class Clipping(NamedTuple):
    """`a` is capped at `limit`, under a sigmoid of slope `alpha`. `b` is clipped, plus `bias`."""

    limit: float
    alpha: float
    bias: float


@dataclasses.dataclass(frozen=True)
class Gate:
    """`silu(a) * b`, where `a` is the `activated` half of a row and `b` the other."""

    activated: Literal["left", "right", "even"]
    clipping: Clipping | None = None

    def halves(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The columns of `a` and those of `b`."""
        words = to_bits(x)  # Slicing bfloat16 itself would convert it to float32 and back.
        if self.activated == "even":
            a, b = words[..., 0::2], words[..., 1::2]
        else:
            left, right = jnp.split(words, 2, -1)
            a, b = (left, right) if self.activated == "left" else (right, left)
        return from_bits(a, x.dtype), from_bits(b, x.dtype)

    def __call__(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """The float32 result."""
        chex.assert_equal_shape([a, b])
        a, b, slope = exact.widen(a), exact.widen(b), 1.0
        if self.clipping:
            limit, slope, bias = self.clipping
            a, b = jnp.minimum(a, limit), jnp.maximum(jnp.minimum(b, limit), -limit)
            b = exact.add(b, bias)
        return SIGMOID.vary(exact.multiply(exponential.gate(a, slope), b))


def rows_in_groups(sizes: jax.Array | None, x: jax.Array, split: RowSplit) -> jax.Array | None:
    """Which rows of `x` lie in groups of these `sizes`. Without groups all do, which is None."""
    return None if sizes is None else is_in_a_group(ends_of_sizes(sizes, split.rows), x.shape[:-1])


def zero_unless(is_kept: jax.Array | None, rows: jax.Array) -> jax.Array:
    """`rows`, `[rows, ...]`, with zero bits in those that are not kept."""
    if is_kept is None:
        return rows
    is_kept = is_kept.reshape(-1, *[1] * (rows.ndim - 1))
    return from_bits(jnp.where(is_kept, to_bits(rows), 0), rows.dtype)


def gated(x: jax.Array, sizes: jax.Array | None, gate: Gate, split: RowSplit) -> jax.Array:
    """The gate of each row, in the dtype of `x`. Rows past groups of these `sizes` are zero."""

    def kernel(block: jax.Array, is_kept: jax.Array | None) -> jax.Array:
        return exact.narrow(zero_unless(is_kept, gate(*gate.halves(block))), x.dtype)

    return map_row_blocks(kernel, split, x, rows_in_groups(sizes, x, split))


def gated_to_mx(
    x: jax.Array, sizes: jax.Array | None, gate: Gate, quantizer: MxQuantizer, split: RowSplit
) -> tuple[jax.Array, jax.Array]:
    """The MX elements and scales of `gated`."""

    def kernel(block: jax.Array, is_kept: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        return quantizer.of_costly(
            gate.halves(block), lambda a, b: zero_unless(is_kept, gate(a, b)), x.dtype
        )

    return map_row_blocks(kernel, split, x, rows_in_groups(sizes, x, split))
