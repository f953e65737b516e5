"""RMS norm, with or without a residual sum, fused with MX quantisation."""

import chex
import jax

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.mx import MxQuantizer
from jax_ascend.kernels.rms import Norm, as_weights
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.numerics.xla_hints import opaque


def normalise_and_quantize(
    terms: tuple[jax.Array, ...],
    gamma: jax.Array,
    beta: jax.Array | None,
    *,
    epsilon: float,
    quantizer: MxQuantizer,
    split: RowSplit,
) -> tuple[jax.Array, ...]:
    """Returns the elements, the scales, `rstd` and, of two terms, their rounded sum."""
    weights, dtype = as_weights(gamma, beta), terms[0].dtype
    chex.assert_type(list(terms), dtype)

    def kernel(*blocks: jax.Array) -> tuple[jax.Array, ...]:
        norm = Norm.of(blocks, weights, epsilon, refines_root=True)
        y, scales = quantizer.fused((blocks, weights), norm.apply, dtype, norm.may_underflow)
        copies = [opaque(block, norm.rstd) for block in blocks]  # Shares no step with the others.
        return y, scales, norm.rstd, *norm.sums(copies)

    return map_row_blocks(kernel, split, *terms)
