"""Lining MX elements up with their scales, along axis 1 of a block of rows."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.kernels.mx_scales import NAN_CODE
from jax_ascend.numerics.reductions import integer_extremes
from jax_ascend.numerics.xla_hints import materialised

BLOCK_SIZE = 32
SMALL_SCALE = 64  # Under larger scales, subnormals play no part.


def grouped(x: jax.Array, size: int) -> jax.Array:
    return x.reshape(x.shape[0], x.shape[1] // size, size, *x.shape[2:])


def scale_runs(
    scales: jax.Array, length: int, block_size: int, own_copy: bool = False
) -> tuple[int, jax.Array]:
    """Equal runs that each lie in one block, and their int32 scales. A short last block thus
    needs no padding, which would cost a copy."""
    run = math.gcd(length, block_size)
    if (
        own_copy
    ):  # A load that both sides of `branch_per_row` share keeps the loop from being vectorised.
        scales = materialised(scales)
    repeated = jnp.repeat(scales, block_size // run, axis=1)[:, : length // run]
    return run, lax.expand_dims(repeated.astype(jnp.int32) & 0xFF, [2])


def has_unusual_scale(scales: jax.Array) -> jax.Array:
    """For each row, whether a scale is small or NaN."""
    # Not `(scales + 1).min()`: XLA hands that to a library whose byte addition saturates.
    high, low = integer_extremes(scales, range(1, scales.ndim))
    return (high == NAN_CODE) | (low < SMALL_SCALE)
