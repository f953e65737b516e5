"""RMS norm, with or without a residual sum, fused with MX quantisation."""

import jax

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.mx import MxQuantizer
from jax_ascend.kernels.rms import Affine, lifted_sum, reciprocal_rms
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.numerics import exact


def normalise_and_quantize(
    terms: tuple[jax.Array, ...],
    gamma: jax.Array,
    beta: jax.Array | None,
    *,
    epsilon: float,
    quantizer: MxQuantizer,
    split: RowSplit,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the elements, the scales and `rstd` for the unrounded sum of `terms`."""
    affine, dtype = Affine.of(gamma, beta), terms[0].dtype

    def kernel(*blocks: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        rstd = reciprocal_rms(*blocks, epsilon=epsilon)

        def normalise(*operands: jax.Array) -> jax.Array:
            unit = exact.multiply(lifted_sum(*operands[: len(blocks)]), rstd)
            return affine.apply(unit, *operands[len(blocks) :])

        operands = [*blocks, *affine.columns]
        return *quantizer.fused(operands, normalise, lambda n: affine.lower(n, dtype)), rstd

    return map_row_blocks(kernel, split, *terms)
