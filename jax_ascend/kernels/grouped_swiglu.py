"""A grouped product, the SwiGLU gate and a quantiser."""

import jax
import jax.numpy as jnp

from jax_ascend.kernels.grouped import Experts, Groups, over_groups, picked
from jax_ascend.kernels.matmul import Product
from jax_ascend.kernels.mx import MxQuantizer
from jax_ascend.kernels.row_scalings import PeakScaling, quantize_rows
from jax_ascend.numerics import exact, exponential
from jax_ascend.numerics.variation import SIGMOID


def gate_and_quantize(
    product: Product,
    quantizer: PeakScaling | MxQuantizer,
    groups: Groups,
    experts: Experts,
    x: jax.Array,
    row_scale: jax.Array,
    smooth: jax.Array | None,
) -> tuple[jax.Array, jax.Array]:
    """The codes and the scales, which are zero past the last group.

    The left half of the unrounded product gates the right one. That, times its expert's entry of
    `smooth`, is rounded to `product.output` and quantised.
    """

    def gated(expert: jax.Array, x: jax.Array, row_scale: jax.Array) -> jax.Array:
        weight, index = picked(experts, expert)
        a, b = jnp.split(product.unrounded(x, weight, row_scale, index), 2, 1)
        values = SIGMOID.vary(exact.multiply(exponential.gate(a), b))
        if smooth is not None:
            values = exact.multiply(values, smooth[expert])
        return exact.narrow(values, jnp.dtype(product.output))

    values = over_groups(gated, groups, x, row_scale)
    if isinstance(quantizer, MxQuantizer):
        return quantizer(values)
    return quantize_rows(quantizer, lambda stored: stored, values)
