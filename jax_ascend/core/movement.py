"""Moving data without touching its bits."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def bit_for_bit(move: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """`move(*arrays)`, for a `move` that only rearranges elements of one dtype.

    XLA's CPU back end moves narrow floats by way of float32, which rewrites NaNs. So they travel
    as integers, and only their tangents as floats.
    """
    dtype = arrays[0].dtype
    if not jnp.issubdtype(dtype, jnp.floating) or dtype.itemsize > 2:
        return move(*arrays)

    @jax.custom_jvp
    def moved(*arrays: jax.Array) -> jax.Array:
        words = [lax.bitcast_convert_type(array, f"uint{8 * dtype.itemsize}") for array in arrays]
        return lax.bitcast_convert_type(move(*words), dtype)

    @moved.defjvp
    def tangent(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        return moved(*primals), move(*tangents)

    return moved(*arrays)
