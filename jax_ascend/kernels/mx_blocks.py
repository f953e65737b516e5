"""Lining MX elements up with their scales, along axis 1 of a block of rows."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.kernels.mx_scales import NAN_CODE
from jax_ascend.numerics.reductions import integer_extremes

BLOCK_SIZE = 32
# From this scale code up, a subnormal input is far too small to get any code but zero.
SMALL_SCALE = 64


def grouped(x: jax.Array, size: int) -> jax.Array:
    """Splits axis 1 into groups of `size`."""
    return x.reshape(x.shape[0], x.shape[1] // size, size, *x.shape[2:])


def scale_runs(scales: jax.Array, length: int, block_size: int) -> tuple[int, jax.Array]:
    """The size of equal runs that each lie in one block, and the int32 scale code of each run.

    With these, a short last block needs no padding, which would cost a copy.
    """
    run = math.gcd(length, block_size)
    repeated = jnp.repeat(scales, block_size // run, axis=1)[:, : length // run]
    return run, lax.expand_dims(repeated.astype(jnp.int32) & 0xFF, [2])


def has_unusual_scale(scales: jax.Array) -> jax.Array:
    """For each row, whether a scale is small or NaN."""
    # `(scales + 1).min()` would be wrong: XLA hands it to a library whose byte addition saturates.
    high, low = integer_extremes(scales, range(1, scales.ndim))
    return (high == NAN_CODE) | (low < SMALL_SCALE)
