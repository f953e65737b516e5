"""The methods that find their inputs' scales on every call: per token, MX, and in blocks."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

import jax_ascend as ja
from jax_ascend.core.dtypes import E2M1, E4M3, E5M2, E8M0, FP8
from jax_ascend.core.soc import Arch
from jax_ascend.nn.methods.base import COPY, Weights, fp4_padding, held_in_bytes
from jax_ascend.nn.operands import current_arch, padded, rounded
from jax_ascend.nn.quantized import MX_BLOCK, Quantized
from jax_ascend.nn.quantizers import Quantizer
from jax_ascend.nn.schemes import Scheme

# Values of `moe_init_routing_v2`'s `quant_mode`.
DYNAMIC_INT8 = 1
_FUSING_INT8_SWIGLU = (Arch.A2,)  # Only there does a server call the fused operator for int8.
_MX_ROUTING_MODES = {E5M2: 2, E4M3: 3}


class Dynamic(Weights[Quantized]):
    """A quantiser, and then `quant_matmul` with both operands' scales."""

    scale: jax.Array

    @property
    def input_quantizer(self) -> Quantizer:
        scheme = self.scheme
        assert scheme.activations is not None
        return Quantizer(
            scheme.activations,
            scheme.mx,
            block_size=scheme.block_size or None,
            round_mode=scheme.round_mode,
            scale_alg=scheme.scale_alg_of(scheme.activations),
            dst_type_max=scheme.dst_type_max,
        )

    def quantize(self, x: jax.Array) -> Quantized:
        return self.input_quantizer(x)

    def matmul(self, inputs: Quantized, bias: jax.Array | None, **options: Any) -> jax.Array:
        options.setdefault("scale", self.scale)
        return self._on_weight(
            lambda weight: ja.quant_matmul(
                inputs.codes,
                weight,
                pertoken_scale=inputs.scale,
                bias=bias,
                output_dtype=self.scheme.matmul_dtype or self.scheme.dtype,
                x1_dtype=self.scheme.activations,
                x2_dtype=self.scheme.weights,
                **options,
            )
        )

    def routed(self, rows: jax.Array, scale: jax.Array) -> Quantized:
        if self.routing_mode == COPY:
            return self.quantize(rows)
        return self._inputs(rows, scale)

    def grouped_product(self, inputs: Quantized, ends: jax.Array, **options: Any) -> jax.Array:
        if self.scheme.activations == "int4":
            return super().grouped_product(inputs, ends)
        operands = {
            "scale": [self.scale],
            "per_token_scale": [inputs.scale],
            "x_dtype": held_in_bytes(self.scheme.activations),
            "weight_dtype": held_in_bytes(self.scheme.weights),
        }
        return self._on_weight(
            lambda weight: self._grouped_matmul(inputs.codes, ends, weight, **operands | options)
        )

    def _inputs(self, codes: jax.Array, scale: jax.Array) -> Quantized:
        return self.input_quantizer.holding(codes, scale, self.scheme.dtype)


class PerToken(Dynamic):
    """One float scale for each token and one for each output channel."""

    @classmethod
    def arrange(
        cls, scheme: Scheme, codes: jax.Array, scale: jax.Array, bias: jax.Array | None = None
    ) -> Self:
        """`codes` is `[..., N, K]`, with int4 packed along K, and `scale` is `[..., N]`."""
        return cls(codes.mT, rounded(scale, scheme.scale_dtype), None, scheme).with_bias(bias)

    def dequantize(self) -> jax.Array:
        return self._values(self.weight.mT, self.scale)

    def add_norm(
        self, x: jax.Array, residual: jax.Array, gamma: jax.Array, epsilon: float
    ) -> tuple[Quantized, jax.Array]:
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
        return self._inputs(codes, scale), total

    @property
    def routing_mode(self) -> int:
        return DYNAMIC_INT8 if self.scheme.activations == "int8" else COPY

    def grouped_product(self, inputs: Quantized, ends: jax.Array, **options: Any) -> jax.Array:
        if self.scheme.activations in FP8:  # A server does so even in a float16 model.
            options |= {"output_dtype": "bfloat16"}
        return super().grouped_product(inputs, ends, **options)

    def grouped_swiglu(self, inputs: Quantized, ends: jax.Array) -> Quantized:
        weight_scale = rounded(self.scale, "float32")
        if self.scheme.activations in FP8:
            codes, scale = ja.grouped_matmul_swiglu_quant_v2(
                inputs.codes,
                [self.weight],
                [weight_scale],
                inputs.scale,
                ends,
                dequant_dtype="float32",
                quant_dtype=self.scheme.activations,
            )
        elif current_arch() in _FUSING_INT8_SWIGLU:
            codes, scale, _ = ja.grouped_matmul_swiglu_quant(
                inputs.codes, self.weight, ends, weight_scale, inputs.scale
            )
        else:
            return super().grouped_swiglu(inputs, ends)
        return self._inputs(codes, scale)

    @property
    def _is_served_in_nz(self) -> bool:
        return self.scheme.weights == "int8"


class Mx(Dynamic):
    """One power of two for every 32 elements along K, in both operands."""

    @classmethod
    def arrange(
        cls, scheme: Scheme, codes: jax.Array, scale: jax.Array, bias: jax.Array | None = None
    ) -> Self:
        """`codes` is `[..., N, K]`, with FP4 packed along K, and `scale` `[..., N, pairs, 2]`."""
        return cls(codes.mT, jnp.swapaxes(scale, -3, -2), None, scheme).with_bias(bias)

    def dequantize(self) -> jax.Array:
        return self._values(self.weight.mT, jnp.swapaxes(self.scale, -3, -2))

    def add_norm(
        self, x: jax.Array, residual: jax.Array, gamma: jax.Array, epsilon: float
    ) -> tuple[Quantized, jax.Array]:
        if not self.scheme.fuse_norm:
            return super().add_norm(x, residual, gamma, epsilon)
        codes, total, scale, _ = ja.add_rms_norm_dynamic_mx_quant(
            x,
            residual,
            gamma,
            epsilon=epsilon,
            scale_alg=self.input_quantizer.scale_alg,
            round_mode=self.scheme.round_mode,
            dst_type=self.scheme.activations,
        )
        return self._inputs(codes, scale), total

    def matmul(self, inputs: Quantized, bias: jax.Array | None, **options: Any) -> jax.Array:
        return super().matmul(
            inputs, bias, scale_dtype=E8M0, pertoken_scale_dtype=E8M0, group_sizes=(1, 1, MX_BLOCK)
        )

    @property
    def routing_mode(self) -> int:
        if self.scheme.scale_alg:  # Routing and the fused product can only round scales down.
            return COPY
        return _MX_ROUTING_MODES.get(str(self.scheme.activations), COPY)

    def routed(self, rows: jax.Array, scale: jax.Array) -> Quantized:
        if self.routing_mode == COPY:  # Unlike a dense layer, it rounds ties to even.
            return dataclasses.replace(self.input_quantizer, round_mode="rint")(rows)
        return self._inputs(rows, ja.formats.pair_scales(scale))

    def grouped_product(self, inputs: Quantized, ends: jax.Array, **options: Any) -> jax.Array:
        options |= {"per_token_scale_dtype": E8M0}
        if not self._is_mixed:
            return super().grouped_product(inputs, ends, scale_dtype=E8M0, **options)
        # The scales are in pairs, so they already span the padded K.
        _, depth, width = self._padded_shape()
        rows, columns = fp4_padding(depth), fp4_padding(width)
        weight = padded(padded(self.weight, rows // 2, -2), columns)
        options |= {"scale": None, "antiquant_scale": [padded(self.scale, columns, -2)]}
        inputs = dataclasses.replace(inputs, codes=padded(inputs.codes, rows))
        whole = dataclasses.replace(self, weight=weight)
        return Dynamic.grouped_product(whole, inputs, ends, **options)[:, :width]

    def grouped_swiglu(self, inputs: Quantized, ends: jax.Array) -> Quantized:
        element = self.scheme.activations
        if self._is_mixed:  # The fused operator takes operands of one width.
            both = self.grouped_product(inputs, ends, output_dtype="bfloat16")
            rule = self.input_quantizer.scale_alg
            return self._inputs(
                *ja.swiglu_mx_quant(both, activate_left=True, dst_type=element, scale_alg=rule)
            )
        if self.scheme.scale_alg:
            return super().grouped_swiglu(inputs, ends)
        codes, scale = ja.grouped_matmul_swiglu_quant_v2(
            inputs.codes,
            [self.weight],
            [self.scale],
            inputs.scale,
            ends,
            dequant_mode=2,
            dequant_dtype="float32",
            quant_mode=2,
            quant_dtype=element,
            x_dtype=held_in_bytes(element),
            weight_dtype=held_in_bytes(self.scheme.weights),
            weight_scale_dtype=E8M0,
            x_scale_dtype=E8M0,
        )
        return self._inputs(codes, scale)

    @property
    def _is_mixed(self) -> bool:
        return self.scheme.weights == E2M1 != self.scheme.activations

    @property
    def _is_served_in_nz(self) -> bool:
        return self._is_mixed


class Blocks(Dynamic):
    """DeepSeek's FP8: a float scale for each square of the weight and each run of a token."""

    @classmethod
    def weight_quantizer(cls, scheme: Scheme) -> Quantizer:
        square = (scheme.block_size, scheme.block_size)
        return dataclasses.replace(super().weight_quantizer(scheme), block_size=square)

    @classmethod
    def arrange(
        cls, scheme: Scheme, codes: jax.Array, scale: jax.Array, bias: jax.Array | None = None
    ) -> Self:
        """`codes` is `[..., N, K]`, and `scale` has one element for each square of it."""
        return cls(codes.mT, rounded(scale, scheme.scale_dtype).mT, None, scheme).with_bias(bias)

    def dequantize(self) -> jax.Array:
        return self._values(self.weight.mT, self.scale.mT)

    def matmul(self, inputs: Quantized, bias: jax.Array | None, **options: Any) -> jax.Array:
        size = self.scheme.block_size
        return super().matmul(inputs, bias, group_sizes=(1, size, size))
