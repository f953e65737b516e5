"""The quantised matrix product: unpacking, the sum, and the output stage."""

import dataclasses
import enum

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.kernels.mx_dequant import scale_blocks
from jax_ascend.numerics import exact, packing
from jax_ascend.numerics.bits import from_bits, to_bits
from jax_ascend.numerics.codecs import CODECS, INTEGERS
from jax_ascend.numerics.variation import PRODUCT_SUM


class Epilogue(enum.Enum):
    """What happens to the sums."""

    NONE = enum.auto()  # int32 results, and MX, whose scales come first.
    SCALE = enum.auto()  # The vector unit multiplies by each scale in turn.
    CUT_SCALE = enum.auto()  # The matrix unit multiplies by one scale, of 10 fraction bits.


@dataclasses.dataclass(frozen=True)
class Matmul:
    left: str
    right: str
    output: str
    right_packed_along_k: bool
    is_mx: bool
    epilogue: Epilogue

    def __call__(
        self,
        x1: jax.Array,
        x2: jax.Array,
        scale: jax.Array,
        row_scale: jax.Array | None,
        bias: jax.Array | None,
    ) -> jax.Array:
        a = _elements(x1, self.left, -1)
        b = _elements(x2, self.right, -2 if self.right_packed_along_k else -1)
        if self.is_mx:
            assert row_scale is not None
            a, b = scale_blocks(a, row_scale), scale_blocks(b[None], scale[None])[0]
        integer = self.left in INTEGERS

        def product(a: jax.Array, b: jax.Array) -> jax.Array:
            return jnp.matmul(
                lax.broadcast_to_rank(a, max(a.ndim, b.ndim)),
                lax.broadcast_to_rank(b, max(a.ndim, b.ndim)),
                precision="highest",
                preferred_element_type=jnp.int32 if integer else jnp.float32,
            )

        sums = product(a, b)
        if not integer:
            sums = PRODUCT_SUM.vary_sum(sums, lambda: product(abs(a), abs(b)))
        if bias is not None and bias.dtype == jnp.int32:
            sums, bias = sums + lax.broadcast_to_rank(bias, sums.ndim), None
        if self.output == "int32":
            return sums
        y = self._scale(sums.astype(jnp.float32), _as_float32(scale), row_scale)
        if bias is not None:
            y = exact.add(exact.settled(y), exact.widen(bias))
        return exact.narrow(y, jnp.dtype(self.output))

    def _scale(self, y: jax.Array, scale: jax.Array, row_scale: jax.Array | None) -> jax.Array:
        if self.epilogue == Epilogue.NONE:
            return y
        if self.epilogue == Epilogue.CUT_SCALE:
            combined = scale if row_scale is None else exact.multiply(scale, row_scale)
            return exact.multiply(y, cut_scale(combined))
        y = exact.multiply(y, scale)
        return y if row_scale is None else exact.multiply(y, row_scale[:, None])


def cut_scale(scale: jax.Array) -> jax.Array:
    """Keeps the 10 fraction bits that the matrix unit's output stage can hold."""
    return from_bits(to_bits(scale) & ~0x1FFF)


def _as_float32(scale: jax.Array) -> jax.Array:
    """A 64-bit scale carries a float32's bits in its low half."""
    return from_bits(scale) if scale.dtype.itemsize == 8 else scale.astype(jnp.float32)


def _elements(storage: jax.Array, dtype: str, packed_axis: int) -> jax.Array:
    """int8 or float32 values, one per element."""
    if dtype == "int8":
        return storage
    codes = packing.unpack(storage, dtype, packed_axis)
    if dtype in INTEGERS:
        return INTEGERS[dtype].extend(codes).astype(jnp.int8)
    return CODECS[dtype].decode(codes)
