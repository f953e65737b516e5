"""MX elements times their scales."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.dtypes import DTYPES, FP4
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.mx_blocks import BLOCK_SIZE, grouped, has_unusual_scale, scale_runs
from jax_ascend.kernels.mx_scales import flatten_scales
from jax_ascend.numerics import exact, packing, subnormals, variation
from jax_ascend.numerics.bits import from_bits, to_bits
from jax_ascend.numerics.codecs import MX_SCALE
from jax_ascend.numerics.xla_hints import branch_per_row, materialised


def dequantize(x: jax.Array, paired_scales: jax.Array, source: str, target: str) -> jax.Array:
    """Dequantises a block of rows, with the chip's treatment of overflow, NaN and -0."""
    length, dtype = x.shape[1] * DTYPES[source].per_word, jnp.dtype(target)
    chex.assert_type(x, DTYPES[source].storage)
    chex.assert_shape(paired_scales, (len(x), ceil_div(length, 2 * BLOCK_SIZE), 2))
    flat = flatten_scales(paired_scales.view(jnp.uint8), 1)[:, : ceil_div(length, BLOCK_SIZE)]

    def values(keeps_subnormals: bool) -> jax.Array:
        # If both sides of the branch shared a load, the loop would not be vectorised.
        own_scales = materialised(flat) if keeps_subnormals else flat
        run, scales = scale_runs(own_scales, length, BLOCK_SIZE)
        elements = grouped(packing.values(x, source), run)
        product = subnormals.arithmetic(keeps_subnormals).multiply(
            elements, MX_SCALE.decode(scales)
        )
        if variation.skips_last_cast():
            return product.reshape(len(x), length)
        if target == "bfloat16" and not keeps_subnormals:
            # A normal product has at most four significant bits, so it needs no rounding.
            y = from_bits(to_bits(product) >> 16, dtype)
        else:
            y = exact.narrow(product, dtype)
        if target == "float16" or (target == "bfloat16" and source not in FP4):
            # The FP8 kernel merges its lanes by an addition, which loses the sign of a zero.
            y = _saturate(y, keeps_negative_zero=source in FP4)
        return y.reshape(len(x), length)

    return branch_per_row(has_unusual_scale(flat), values)


def _saturate(x: jax.Array, keeps_negative_zero: bool) -> jax.Array:
    """In a 16-bit float, NaN becomes 0 and infinity the largest finite value."""
    words, infinity = to_bits(x), int(np.array(np.inf, x.dtype).view(np.int16))
    magnitude = words & 0x7FFF
    is_kept = (magnitude <= infinity) & (keeps_negative_zero | (magnitude > 0))
    finite = words - (magnitude == infinity).astype(words.dtype)
    return from_bits(jnp.where(is_kept, finite, 0), x.dtype)
