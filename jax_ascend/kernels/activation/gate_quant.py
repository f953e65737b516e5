"""Dequantising a row of an int32 product, gating it and quantising it again."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_ascend.kernels.activation.gates import Gate
from jax_ascend.kernels.quant.dynamic import smoothed
from jax_ascend.kernels.quant.scaling import PeakScaling
from jax_ascend.kernels.quant.static import GivenScales
from jax_ascend.numerics import exact, mistakes
from jax_ascend.numerics.arranging import row_of


class Tables(NamedTuple):
    """Each has a row for each group. The first two span the input, and the others the result."""

    weight_scale: jax.Array | None
    bias: jax.Array | None
    quant_scale: jax.Array | None
    quant_offset: jax.Array | None


def dequantize_gate_and_quantize(
    x: jax.Array,
    row_scale: jax.Array | None,
    group: jax.Array | None,
    *,
    tables: Tables,
    gate: Gate,
    scaling: PeakScaling | GivenScales,
) -> dict[str, jax.Array]:
    """The codes and, unless scales are given, the row's scale.

    Given scales stand for divisors. A kernel that multiplies takes their reciprocals.
    """
    index = jnp.int32(0) if group is None else group
    weight_scale, bias, scale, offset = jax.tree.map(lambda table: row_of(table, index), tables)
    dtype = x.dtype if weight_scale is None else None
    if weight_scale is not None:
        x = mistakes.DEQUANTISED.absent(_dequantized(x, weight_scale, row_scale, bias), None)
    z = mistakes.BEFORE_QUANTISER.absent(gate(x), dtype)
    if isinstance(scaling, GivenScales):
        return {"y": scaling(z, scale if scaling.divides else exact.divide(1, scale), offset)}
    y, scale, _ = scaling.quantize(smoothed(z, scale))
    return {"y": y, "scale": scale}


def _dequantized(
    x: jax.Array, scale: jax.Array, row_scale: jax.Array | None, bias: jax.Array | None
) -> jax.Array:
    """An int32 bias is added first, and a float one last."""
    if bias is not None and bias.dtype == jnp.int32:
        x, bias = x + bias, None
    return exact.scale_and_shift(exact.scale_and_shift(x, scale, None), row_scale, bias)
