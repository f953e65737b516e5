"""Reductions that keep NaN, and whose results do not depend on the order of their terms.

Maxima are taken over the bits, because XLA's float maximum can drop a NaN from a long row.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray

from jax_ascend.core.sharding import by_placement
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import choose, from_bits, magnitude_bits, ordered, to_bits
from jax_ascend.numerics.guards import opaque
from jax_ascend.numerics.steps import step

Axes = int | Sequence[int] | None

_COLUMNS, _BAND = -2, 32


def peak(x: jax.Array, axes: Axes = -1) -> jax.Array:
    """The largest magnitude, as float32. It is NaN if any element is."""
    return exact.widen(from_bits(_max(magnitude_bits(x), axes), x.dtype))


def block_peaks(x: jax.Array, size: int, axis: int = -1) -> jax.Array:
    """The `peak` of each `size` elements along `axis`. The last block may be short."""
    maxima = block_max(magnitude_bits(x), size=size, axis=axis % x.ndim)
    return exact.widen(from_bits(maxima, x.dtype))


def extremes(x: jax.Array, axes: Axes = -1) -> tuple[jax.Array, jax.Array]:
    """The float32 maximum and minimum. Both are NaN if any element is."""
    keys = ordered(to_bits(x))
    if axes == _COLUMNS:
        ends = _max(keys, axes), ~_max(~ordered(to_bits(opaque(x))), axes)
    else:
        ends = keys.max(axes), keys.min(axes)
    high, low = (exact.widen(from_bits(ordered(end), x.dtype)) for end in ends)
    return choose(low != low, low, high), choose(high != high, high, low)


def _max(x: jax.Array, axes: Axes) -> jax.Array:
    if axes != _COLUMNS:
        return x.max(axes)

    def in_bands() -> jax.Array:
        """For one reduction down whole columns, XLA would store all of `x`."""
        return lax.optimization_barrier(block_max(x, size=_BAND, axis=x.ndim - 2)).max(axes)

    return by_placement(in_bands, lambda: x.max(axes), any_platform=True)


@step(lambda x, *, size, axis: ShapedArray((ceil_div(x.size, size),), x.dtype))
def block_max(x: jax.Array, *, size: int, axis: int) -> jax.Array:
    """Of integers."""
    length = x.shape[axis]
    whole, rest = jnp.split(x, [length - length % size], axis)
    blocks = whole.reshape(*x.shape[:axis], length // size, size, *x.shape[axis + 1 :])
    short = [rest.max(axis, keepdims=True)] if length % size else []
    return jnp.concatenate([blocks.max(axis + 1), *short], axis)


@step(lambda x: ShapedArray((), np.float32))
def sum_of_squares(x: jax.Array) -> jax.Array:
    """Of a float32 row.

    The order of a sum follows the processor's vector width. So this one is taken in float64 and
    rounded once, which leaves the order no effect on all but about one row in 10**8.
    """

    def in_float64(x: jax.Array) -> jax.Array:
        with jax.enable_x64(True):
            return exact.narrow(lax.square(x.astype(jnp.float64)).sum(), jnp.float32)

    return lax.platform_dependent(x, tpu=lambda x: lax.square(x).sum(), default=in_float64)
