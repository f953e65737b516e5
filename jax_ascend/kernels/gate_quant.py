"""Dequantising an int32 product, gating it and quantising it again, with tables for each group."""

import dataclasses
import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels import static_quant
from jax_ascend.kernels.gates import Gate, rows_in_groups, zero_unless
from jax_ascend.kernels.groups import ends_of_sizes, group_of_each_row
from jax_ascend.kernels.row_blocks import map_row_blocks
from jax_ascend.kernels.row_scalings import PeakScaling, quantize_copies
from jax_ascend.numerics import exact, packing
from jax_ascend.numerics.bits import from_bits, to_bits
from jax_ascend.numerics.xla_hints import for_two_passes, materialised


class Tables(NamedTuple):
    """Each has a row for each group. The first two span the input, and the others the result."""

    weight_scale: jax.Array | None
    bias: jax.Array | None
    quant_scale: jax.Array | None
    quant_offset: jax.Array | None


@dataclasses.dataclass(frozen=True)
class GivenScales:
    """Quantisation by the tables' scale and offset. Some kernels multiply by `1 / scale`."""

    dtype: str
    by_reciprocal: bool


class _Rows(NamedTuple):
    """A block of rows, with the scale and the group of each."""

    x: jax.Array
    scales: jax.Array | None
    groups: jax.Array | None


def dequantize_gate_and_quantize(
    x: jax.Array,
    row_scales: jax.Array | None,
    sizes: jax.Array | None,
    tables: Tables,
    *,
    gate: Gate,
    scaling: PeakScaling | GivenScales,
    split: RowSplit,
) -> tuple[jax.Array, jax.Array | None]:
    """The codes and, unless scales are given, each row's scale. Rows past the groups are zero."""
    chex.assert_shape(jax.tree.leaves(row_scales), x.shape[:-1])
    chex.assert_shape(jax.tree.leaves(tables), (1 if sizes is None else len(sizes), None))
    groups = None
    if sizes is not None and len(sizes) > 1:
        groups = group_of_each_row(ends_of_sizes(sizes, split.rows), x.shape[:-1])
    weight_scales, biases = (
        (None, None) if table is None else gate.halves(table) for table in tables[:2]
    )

    def gated(rows: _Rows) -> jax.Array:
        a, b = (
            _dequantized(
                half, _of_rows(scale, rows.groups), rows.scales, _of_rows(bias, rows.groups)
            )
            for half, scale, bias in zip(gate.halves(rows.x), weight_scales, biases, strict=True)
        )
        return gate(a, b)

    def smoothed(rows: _Rows) -> jax.Array:
        z, factors = gated(rows), _of_rows(tables.quant_scale, rows.groups)
        return materialised(z if factors is None else exact.multiply(z, factors))

    def kernel(
        x: jax.Array, scales: jax.Array | None, groups: jax.Array | None, is_kept: jax.Array | None
    ) -> tuple[jax.Array, jax.Array | None]:
        rows = _Rows(x, scales, groups)
        results: tuple[jax.Array, jax.Array | None]
        if isinstance(scaling, GivenScales):
            given = (_of_rows(table, rows.groups) for table in tables[2:])
            results = _with_given_scales(gated(rows), scaling, *given), None
        else:
            results = quantize_copies(scaling, *for_two_passes(smoothed, rows))
        return jax.tree.map(functools.partial(zero_unless, is_kept), results)

    return map_row_blocks(kernel, split, x, row_scales, groups, rows_in_groups(sizes, x, split))


def _of_rows(table: jax.Array | None, groups: jax.Array | None) -> jax.Array | None:
    """The row of `table` for each of `groups`, or its only row."""
    if table is None or groups is None:
        return table
    return from_bits(to_bits(table).at[groups].get(mode="promise_in_bounds"), table.dtype)


def _dequantized(
    x: jax.Array, scale: jax.Array | None, row_scales: jax.Array | None, bias: jax.Array | None
) -> jax.Array:
    """An int32 bias is added first, and a float one last. A float `x` has no scale."""
    if scale is None:
        return x
    if bias is not None and bias.dtype == jnp.int32:
        x, bias = x + bias, None
    values = exact.multiply(x.astype(jnp.float32), scale)
    if row_scales is not None:
        values = exact.multiply(values, row_scales[:, None])
    return values if bias is None else exact.add(exact.settled(values), exact.widen(bias))


def _with_given_scales(
    z: jax.Array, given: GivenScales, scale: jax.Array | None, offset: jax.Array | None
) -> jax.Array:
    if scale is None:
        return packing.cast(z, given.dtype)
    scale = exact.divide(1, scale) if given.by_reciprocal else scale
    quantize_row = functools.partial(
        static_quant.quantize, axis=0, dtype=given.dtype, divides=not given.by_reciprocal
    )
    per_row = jax.tree.map(lambda table: jnp.broadcast_to(table, z.shape), (scale, offset))
    return jax.vmap(quantize_row)(z, *per_row)
