"""A grouped product, the SwiGLU gate and a quantiser."""

import jax
import jax.numpy as jnp

from jax_ascend.kernels.activation.gates import Gate
from jax_ascend.kernels.matmul.grouped import Experts, Groups, by_rows
from jax_ascend.kernels.matmul.product import Product
from jax_ascend.kernels.quant import mx
from jax_ascend.kernels.quant.dynamic import smoothed
from jax_ascend.kernels.quant.scaling import PeakScaling
from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.numerics import exact


def gate_and_quantize(
    product: Product,
    gate: Gate,
    quantizer: PeakScaling | mx.MxQuantizer,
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
        factors = None if smooth is None else smooth[expert]
        return map_rows(_gated, None, both, smooth=factors, gate=gate, dtype=product.output)

    values = by_rows(product, groups, experts, x, row_scale, gated)
    if isinstance(quantizer, mx.MxQuantizer):
        return mx.quantize(values, 1, quantizer, None)
    return map_rows(quantizer.quantize, None, values)[:2]


def _gated(row: jax.Array, *, smooth: jax.Array | None, gate: Gate, dtype: str) -> jax.Array:
    return exact.narrow(smoothed(gate(row), smooth), jnp.dtype(dtype))
