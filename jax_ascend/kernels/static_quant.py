"""Quantisation with given scales."""

import chex
import jax
import jax.numpy as jnp

from jax_ascend.numerics import exact, packing


def quantize(
    x: jax.Array,
    scales: jax.Array,
    zero_points: jax.Array | None,
    *,
    axis: int,
    dtype: str,
    divides: bool,
) -> jax.Array:
    """Divides or multiplies by `scales`, adds `zero_points`, and casts to `dtype`."""
    chex.assert_type([x, scales], float)
    if scales.size > 1:
        chex.assert_size(jax.tree.leaves([scales, zero_points]), x.shape[axis])

    def along_axis(vector: jax.Array) -> jax.Array:
        shape = [vector.size if a == axis else 1 for a in range(x.ndim)]
        return vector.astype(jnp.float32).reshape(shape)

    scale_by = exact.divide if divides else exact.multiply
    scaled = scale_by(exact.widen(x), along_axis(scales))
    if zero_points is not None:
        scaled = exact.add(scaled if divides else exact.settled(scaled), along_axis(zero_points))
    return packing.cast(scaled, dtype)
