"""A quantised array, and the way back to floats."""

import dataclasses
import types
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_ascend as ja
from jax_ascend.core.dtypes import DTYPES, E1M2, E2M1, E4M3, E5M2, HIFLOAT8
from jax_ascend.core.sharding import call_with_auto_axes
from jax_ascend.kernels.row_blocks import map_elements
from jax_ascend.nn.operands import compiled_without_gradient, padded
from jax_ascend.numerics import exact

MX_BLOCK = 32
STATIC = types.MappingProxyType({"static": True})
# Stored weights, and the values that codes stand for, do not depend on the serving chip.
ANY_FORMAT_SOC = "ascend950"


class Format(NamedTuple):
    """An element type, and whether its scales are MX's powers of two or floats."""

    element: str
    mx: bool = False


FORMATS = {
    "int8": Format("int8"),
    "int4": Format("int4"),
    "fp8": Format(E4M3),
    "fp8-e5m2": Format(E5M2),
    "hif8": Format(HIFLOAT8),
    "mxfp8": Format(E4M3, mx=True),
    "mxfp8-e5m2": Format(E5M2, mx=True),
    "mxfp4": Format(E2M1, mx=True),
    "mxfp4-e1m2": Format(E1M2, mx=True),
}


def stored_bytes(tree: object) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Quantized:
    """An array as codes and scales. `quantize` makes one.

    It is a pytree with two leaves. No static field depends on the leading axes, so `scan` and
    `vmap` can add or remove them.

    Attributes:
      codes: the elements, in the operators' storage. int4 is packed along `axis`, and FP4 along
        the last axis.
      scale: float32, or for MX, E8M0 codes in pairs, as the operator returns them.
      format: the format's name.
      dtype: the float type that it was made from.
      axis: the axis along which elements share a scale, counted from the end. `None` means all.
      block_size: how many share one, if not the whole axis. A pair spans the last two axes.
    """

    codes: jax.Array
    scale: jax.Array
    format: str = dataclasses.field(metadata=STATIC)
    dtype: jnp.dtype = dataclasses.field(metadata=STATIC)
    axis: int | None = dataclasses.field(default=-1, metadata=STATIC)
    block_size: int | tuple[int, int] | None = dataclasses.field(default=None, metadata=STATIC)
    # The zeros that fill the last word of a packed axis.
    _padding: int = dataclasses.field(default=0, metadata=STATIC)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array that it stands for."""
        shape, axis = list(self.codes.shape), self._packed_axis
        shape[axis] = shape[axis] * DTYPES[self._element].per_word - self._padding
        return tuple(shape)

    @property
    def nbytes(self) -> int:
        """The size of the codes and the scales."""
        return stored_bytes(self)

    def dequantize(self) -> jax.Array:
        """Each element times its scale, rounded once to `dtype`. For MX, `anti_mx_quant`."""
        return _dequantize(self)

    def __repr__(self) -> str:
        # JAX and Orbax build trees whose leaves are shardings, paths or other placeholders.
        if not all(hasattr(leaf, "dtype") for leaf in (self.codes, self.scale)):
            return f"Quantized({self.format}, codes={self.codes!r}, scale={self.scale!r})"
        blocks = f", block_size={self.block_size}" if self.block_size else ""
        return (
            f"Quantized({self.dtype}{list(self.shape)} as {self.format}, axis={self.axis}"
            f"{blocks}, {self.nbytes:,} bytes)"
        )

    @property
    def _element(self) -> str:
        return FORMATS[self.format].element

    @property
    def _packed_axis(self) -> int:
        return packed_axis(FORMATS[self.format].mx, self.axis)


def packed_axis(mx: bool, axis: int | None) -> int:
    """The MX operator takes any axis and packs the last. The others need `axis` moved there."""
    return -1 if mx or axis is None else axis


def format_name(element: str | None, mx: bool) -> str:
    """The name of a format that an operator has accepted."""
    return next(name for name, known in FORMATS.items() if known == (element, mx))


def with_axis_last(q: Quantized) -> Quantized:
    """The same values, with `axis` moved to the end and packed along it."""
    if q.axis is None or q.axis == -1:
        return q
    codes, scale, padding = jnp.moveaxis(q.codes, q.axis, -1), q.scale, q._padding
    if FORMATS[q.format].mx:
        scale = lax.slice_in_dim(scale, 0, q.shape[-1], axis=-2)
        scale = jnp.moveaxis(scale, q.axis - 1, -2)
    elif q.block_size:
        scale = jnp.moveaxis(scale, q.axis, -1)
    if q._packed_axis != q.axis and DTYPES[q._element].per_word > 1:
        elements = ja.formats.unpack(q.codes, q._element)[..., : q.shape[-1]]
        padding = -q.shape[q.axis] % DTYPES[q._element].per_word
        codes = ja.formats.pack(padded(jnp.moveaxis(elements, q.axis, -1), padding), q._element)
    return dataclasses.replace(q, codes=codes, scale=scale, axis=-1, _padding=padding)


@compiled_without_gradient("Quantized.dequantize")
def _dequantize(q: Quantized) -> jax.Array:
    rows = with_axis_last(q)
    values = (_mx_values if FORMATS[q.format].mx else _scaled_values)(rows)
    return jnp.moveaxis(values[..., : rows.shape[-1]], -1, q.axis or -1)


def _mx_values(q: Quantized) -> jax.Array:
    scale = q.scale
    if q.block_size != MX_BLOCK:  # The operator takes only blocks of 32.
        assert isinstance(q.block_size, int)
        flat = jnp.repeat(ja.formats.flatten_scales(scale), q.block_size // MX_BLOCK, -1)
        scale = ja.formats.pair_scales(flat[..., : -(-q.shape[-1] // MX_BLOCK)])
    return ja.anti_mx_quant(
        q.codes, scale, src_type=q._element, dst_type=q.dtype, soc=ANY_FORMAT_SOC
    )


def _scaled_values(q: Quantized) -> jax.Array:
    elements = ja.formats.decode(ja.formats.unpack(q.codes, q._element), q._element)
    scale = q.scale.reshape(q.scale.shape + (1,) * (elements.ndim - q.scale.ndim))
    sizes = (q.block_size,) if isinstance(q.block_size, int) else q.block_size or ()
    for axis, size in enumerate(sizes, elements.ndim - len(sizes)):
        scale = lax.slice_in_dim(jnp.repeat(scale, size, axis), 0, elements.shape[axis], axis=axis)
    (values,) = call_with_auto_axes(
        lambda *arrays: [map_elements(_scaled, *arrays, dtype=q.dtype)],
        (elements, scale),
        [elements.shape],
    )
    return values


def _scaled(element: jax.Array, scale: jax.Array, *, dtype: np.dtype) -> jax.Array:
    return exact.narrow(exact.multiply(element, scale), dtype)
