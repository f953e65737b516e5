"""The methods that find their inputs' scales on every call: per token, MX, and in blocks."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

import jax_ascend as ja
from jax_ascend.core.dtypes import E8M0
from jax_ascend.nn.methods.base import Weights
from jax_ascend.nn.operands import rounded
from jax_ascend.nn.quantized import MX_BLOCK, Quantized
from jax_ascend.nn.quantizers import Quantizer
from jax_ascend.nn.schemes import Scheme


class Dynamic(Weights):
    """A quantiser, and then `quant_matmul` with both operands' scales."""

    @property
    def input_quantizer(self) -> Quantizer:
        scheme = self.scheme
        assert scheme.activations is not None
        return Quantizer(
            scheme.activations,
            scheme.mx,
            block_size=scheme.block_size or None,
            round_mode=scheme.round_mode,
            dst_type_max=scheme.dst_type_max,
        )

    def quantize(self, x: jax.Array) -> Quantized:
        return self.input_quantizer(x)

    def matmul(self, inputs: Quantized, bias: jax.Array | None, **options: Any) -> jax.Array:
        return ja.quant_matmul(
            inputs.codes,
            self.weight,
            self.scale,
            pertoken_scale=inputs.scale,
            bias=bias,
            output_dtype=self.scheme.matmul_dtype or self.scheme.dtype,
            x1_dtype=self.scheme.activations,
            x2_dtype=self.scheme.weights,
            **options,
        )


class PerToken(Dynamic):
    """One float scale for each token and one for each output channel."""

    @classmethod
    def arrange(cls, scheme: Scheme, codes: jax.Array, scale: Any, bias: Any = None) -> Self:
        """`codes` is `[..., N, K]`, with int4 packed along K, and `scale` is `[..., N]`."""
        return cls(codes.mT, rounded(scale, scheme.scale_dtype), None, scheme).with_bias(bias)

    def dequantize(self) -> jax.Array:
        return self._values(self.weight.mT, self.scale)

    def add_norm(
        self, x: jax.Array, residual: jax.Array, gamma: jax.Array, epsilon: float
    ) -> tuple[Any, jax.Array]:
        if not self.scheme.fuse_norm:
            return super().add_norm(x, residual, gamma, epsilon)
        codes, _, total, scale, _ = ja.add_rms_norm_dynamic_quant(
            x,
            residual,
            gamma,
            epsilon=epsilon,
            output_mask=(True, False),
            y_dtype=self.scheme.activations,
        )
        return self.input_quantizer.holding(codes, scale, x.dtype), total


class Mx(Dynamic):
    """One power of two for every 32 elements along K, in both operands."""

    @classmethod
    def arrange(cls, scheme: Scheme, codes: jax.Array, scale: Any, bias: Any = None) -> Self:
        """`codes` is `[..., N, K]`, with FP4 packed along K, and `scale` `[..., N, pairs, 2]`."""
        return cls(codes.mT, jnp.swapaxes(scale, -3, -2), None, scheme).with_bias(bias)

    def dequantize(self) -> jax.Array:
        return self._values(self.weight.mT, jnp.swapaxes(self.scale, -3, -2))

    def add_norm(
        self, x: jax.Array, residual: jax.Array, gamma: jax.Array, epsilon: float
    ) -> tuple[Any, jax.Array]:
        if not self.scheme.fuse_norm:
            return super().add_norm(x, residual, gamma, epsilon)
        codes, total, scale, _ = ja.add_rms_norm_dynamic_mx_quant(
            x,
            residual,
            gamma,
            epsilon=epsilon,
            round_mode=self.scheme.round_mode,
            dst_type=self.scheme.activations,
        )
        return self.input_quantizer.holding(codes, scale, x.dtype), total

    def matmul(self, inputs: Quantized, bias: jax.Array | None, **options: Any) -> jax.Array:
        return super().matmul(
            inputs, bias, scale_dtype=E8M0, pertoken_scale_dtype=E8M0, group_sizes=(1, 1, MX_BLOCK)
        )


class Blocks(Dynamic):
    """DeepSeek's FP8: a float scale for each square of the weight and each run of a token."""

    @classmethod
    def weight_quantizer(cls, scheme: Scheme) -> Quantizer:
        square = (scheme.block_size, scheme.block_size)
        return dataclasses.replace(super().weight_quantizer(scheme), block_size=square)

    @classmethod
    def arrange(cls, scheme: Scheme, codes: jax.Array, scale: Any, bias: Any = None) -> Self:
        """`codes` is `[..., N, K]`, and `scale` has one element for each square of it."""
        return cls(codes.mT, rounded(scale, scheme.scale_dtype).mT, None, scheme).with_bias(bias)

    def dequantize(self) -> jax.Array:
        return self._values(self.weight.mT, self.scale.mT)

    def matmul(self, inputs: Quantized, bias: jax.Array | None, **options: Any) -> jax.Array:
        size = self.scheme.block_size
        return super().matmul(inputs, bias, group_sizes=(1, size, size))
