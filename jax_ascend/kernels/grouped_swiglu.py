"""A grouped product, the SwiGLU gate and a quantiser."""

import jax
import jax.numpy as jnp

from jax_ascend.kernels.gates import Gate
from jax_ascend.kernels.grouped import Experts, Groups, by_rows
from jax_ascend.kernels.matmul import Product
from jax_ascend.kernels.mx import MxQuantizer
from jax_ascend.kernels.row_scalings import PeakScaling, quantize_rows
from jax_ascend.numerics import exact

_GATE = Gate("left")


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

    def gated(both: jax.Array, expert: jax.Array) -> jax.Array:
        values = _GATE(*_GATE.halves(both))
        if smooth is not None:
            values = exact.multiply(values, smooth[expert])
        return exact.narrow(values, jnp.dtype(product.output))

    values = by_rows(product, groups, experts, x, row_scale, gated)
    if isinstance(quantizer, MxQuantizer):
        return quantizer(values)
    return quantize_rows(quantizer, lambda stored: stored, values)
