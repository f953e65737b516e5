"""A residual sum and an RMS norm, fused with quantisation by given scales."""

from collections.abc import Sequence

import chex
import jax

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels import static_quant
from jax_ascend.kernels.rms import Norm, as_weights
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.numerics import exact, packing
from jax_ascend.numerics.xla_hints import fresh_copies

ScalesAndZeroPoints = tuple[jax.Array | None, jax.Array | None]


def add_norm_and_quantize_statically(
    terms: tuple[jax.Array, jax.Array],
    gamma: jax.Array,
    beta: jax.Array | None,
    pairs: Sequence[ScalesAndZeroPoints],
    *,
    epsilon: float,
    rounds_sum: bool,
    rounds_products: bool,
    dtype: str,
    divides: bool,
    split: RowSplit,
) -> list[jax.Array]:
    """The codes for each of `pairs`, and then the sum of `terms`.

    The sum, and the products with `rstd` and `gamma`, may be rounded to the terms' dtype.
    """
    chex.assert_equal_shape(jax.tree.leaves([gamma, beta, pairs]))
    shape, weights = terms[0].shape, as_weights(gamma, beta)

    def normalised(norm: Norm, blocks: Sequence[jax.Array]) -> jax.Array:
        if not rounds_products:
            return norm.apply(False, blocks, weights, rounds_sum)
        gamma, beta = weights
        product = norm.apply(False, blocks, (gamma, None), rounds_sum, round_unit=True)
        product = exact.round_to(product, gamma.dtype)
        return product if beta is None else exact.add(product, exact.widen(beta))

    def encode(z: jax.Array, scales: jax.Array | None, zero_points: jax.Array | None) -> jax.Array:
        if scales is None:
            return packing.cast(z, dtype)
        return static_quant.quantize(z, scales, zero_points, axis=1, dtype=dtype, divides=divides)

    def kernel(*blocks: jax.Array) -> list[jax.Array]:
        copies = fresh_copies(blocks)
        norm = Norm.of(next(copies), weights, epsilon, rounds_sum)
        codes = [encode(normalised(norm, next(copies)), *pair) for pair in pairs]
        return [*codes, *norm.sums(blocks)]

    rows = [term.reshape(*shape[: len(shape) - gamma.ndim], gamma.size) for term in terms]
    return [result.reshape(shape) for result in map_row_blocks(kernel, split, *rows)]
