"""The methods that leave their inputs as floats: unquantised, and weight-only."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import lax

import jax_ascend as ja
from jax_ascend.core.dtypes import E2M1
from jax_ascend.core.errors import UserValueError
from jax_ascend.kernels.matmul.dots import Codes, dot
from jax_ascend.kernels.matmul.storage import Storage
from jax_ascend.nn.methods.base import Weights, check_whole_words, fp4_padding, held_in_bytes
from jax_ascend.nn.operands import padded, rounded
from jax_ascend.nn.quantized import MX_BLOCK
from jax_ascend.nn.schemes import Scheme
from jax_ascend.numerics import exact


def float_product(x: jax.Array, weight: jax.Array) -> jax.Array:
    """`x @ weight.T` in float32, where products of 16-bit floats are exact and CPUs are fast."""
    return jnp.einsum("mk,nk->mn", exact.widen(x), exact.widen(weight), precision="highest")


def stored_product(x: jax.Array, weight: jax.Array) -> jax.Array:
    """`float_product` of one dtype, with no gradient. For few rows it never widens the weight."""
    storage = Storage(weight.dtype.name, is_transposed=True)
    return dot(exact.widen(x), Codes(storage, weight, None))


class Unquantized(Weights[jax.Array]):
    """A float product, with one rounding after the bias."""

    @classmethod
    def prepare(
        cls,
        scheme: Scheme,
        weight: jax.Array,
        bias: jax.Array | None = None,
        calibration: jax.Array | None = None,
    ) -> Self:
        return cls.arrange(scheme, weight, None, bias)

    @classmethod
    def arrange(
        cls,
        scheme: Scheme,
        codes: jax.Array,
        scale: jax.Array | None,
        bias: jax.Array | None = None,
    ) -> Self:
        """`codes` is the float weight, and there is no `scale`."""
        return cls(rounded(codes, scheme.dtype), None, None, scheme).with_bias(bias)

    def dequantize(self) -> jax.Array:
        return exact.widen(self.weight).mT

    def matmul(self, inputs: jax.Array, bias: jax.Array | None) -> jax.Array:
        return stored_product(inputs, self.weight)

    def product(self, inputs: jax.Array) -> jax.Array:
        return self.plus_bias(self.matmul(inputs, None))

    def _padded_shape(self) -> tuple[int, ...]:
        *batch, outputs, inputs = self.weight.shape
        return (*batch, inputs, outputs)

    def for_experts(self) -> Weights:
        return UnquantizedExperts(self.weight.mT, None, self.bias, self.scheme)


class UnquantizedExperts(Unquantized):
    """Kept as `[..., K, N]`, since transposing on each call would copy every expert."""

    def dequantize(self) -> jax.Array:
        return exact.widen(self.weight)

    def matmul(self, inputs: jax.Array, bias: jax.Array | None) -> jax.Array:
        return float_product(inputs, self.weight.T)

    def for_experts(self) -> Weights:
        return self

    def grouped_product(self, inputs: jax.Array, ends: jax.Array) -> jax.Array:
        return self._grouped_matmul(inputs, ends, self.weight)

    def _padded_shape(self) -> tuple[int, ...]:
        return self.weight.shape


class WeightOnly(Weights[jax.Array]):
    """`weight_quant_batchmatmul`, with a scale for each output channel or each block along K."""

    scale: jax.Array

    @classmethod
    def arrange(
        cls, scheme: Scheme, codes: jax.Array, scale: jax.Array, bias: jax.Array | None = None
    ) -> Self:
        """`codes` is `[..., N, K]`, int4 packed along K. `scale` is `[..., N]`, or per block."""
        scale = rounded(scale.mT if scheme.block_size else scale, scheme.dtype)
        return cls(codes.mT, scale, None, scheme).with_bias(bias)

    def dequantize(self) -> jax.Array:
        return self._values(self.weight.mT, self.scale.mT if self.scheme.block_size else self.scale)

    def matmul(self, inputs: jax.Array, bias: jax.Array | None) -> jax.Array:
        return self._on_weight(
            lambda weight: ja.weight_quant_batchmatmul(
                inputs,
                weight,
                self.scale,
                bias=bias,
                antiquant_group_size=self.scheme.block_size,
                weight_dtype=held_in_bytes(self.scheme.weights),
            )
        )

    def grouped_product(self, inputs: jax.Array, ends: jax.Array) -> jax.Array:
        zeros = jnp.zeros_like(self.scale)  # A2 wants an offset.
        return self._grouped_matmul(
            inputs, ends, self.weight, antiquant_scale=[self.scale], antiquant_offset=[zeros]
        )

    @property
    def _is_served_in_nz(self) -> bool:
        return self.scheme.weights == "int8" and not self.scheme.block_size


class MxWeightOnly(Weights[jax.Array]):
    """FP4 weights with MX scales. The operators want them packed along N, in float32 words."""

    scale: jax.Array

    @classmethod
    def arrange(
        cls, scheme: Scheme, codes: jax.Array, scale: jax.Array, bias: jax.Array | None = None
    ) -> Self:
        """Takes what `Mx.arrange` does."""
        if scheme.weights != E2M1:
            raise UserValueError(
                f"The scheme {scheme.name} has MX weights of {scheme.weights}, but beside float "
                f"inputs the operators take only {E2M1}. Use that, or give `activations`."
            )
        check_whole_words(scheme, codes.shape[-2])
        along_n = _repacked(codes)
        blocks = -(-along_n.shape[-2] // MX_BLOCK)
        flat = ja.formats.flatten_scales(scale, blocks=blocks)
        return cls(along_n, flat.mT, None, scheme).with_bias(bias)

    def dequantize(self) -> jax.Array:
        return self._values(_repacked(self.weight), ja.formats.pair_scales(self.scale.mT))

    def matmul(self, inputs: jax.Array, bias: jax.Array | None) -> jax.Array:
        return ja.weight_quant_batchmatmul(
            inputs, _words(self.weight), self.scale, bias=bias, antiquant_group_size=MX_BLOCK
        )

    def grouped_product(self, inputs: jax.Array, ends: jax.Array) -> jax.Array:
        _, depth, width = self._padded_shape()
        rows, columns = fp4_padding(depth), fp4_padding(width)
        weight = padded(padded(self.weight, rows, -2), columns // 2)
        scale = padded(padded(self.scale, rows // MX_BLOCK, -2), columns)
        y = self._grouped_matmul(
            padded(inputs, rows), ends, _words(weight), antiquant_scale=[scale]
        )
        return y[:, :width]

    def _padded_shape(self) -> tuple[int, ...]:
        return (*self.weight.shape[:-1], 2 * self.weight.shape[-1])


def _words(storage: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(storage.reshape(*storage.shape[:-1], -1, 4), "f4")


def _repacked(storage: jax.Array) -> jax.Array:
    """The transpose of an FP4 matrix, packed along its own last axis."""
    return ja.formats.pack(ja.formats.unpack(storage, E2M1).mT, E2M1)
