"""The method whose inputs all share one calibrated scale and offset."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

import jax_ascend as ja
from jax_ascend.core.errors import UserValueError
from jax_ascend.nn.methods.base import Weights
from jax_ascend.nn.operands import padded, rounded
from jax_ascend.nn.quantized import ANY_FORMAT_SOC, Quantized
from jax_ascend.nn.schemes import Scheme
from jax_ascend.numerics import exact

_LARGEST_BIAS = 2.0**30  # It leaves half of an int32 for the sum.


class Static(Weights[jax.Array]):
    """`quantize`, and then `quant_matmul` with the product of both operands' scales.

    Attributes:
      input_scale: `[..., 1]`, as stored.
      input_offset: `[..., 1]`, as stored.
      quant_bias: int32 `[..., N]`, if any. It undoes the offset, and may hold the bias.
    """

    scale: jax.Array
    input_scale: jax.Array
    input_offset: jax.Array
    quant_bias: jax.Array | None

    @classmethod
    def from_rows(
        cls, scheme: Scheme, rows: Quantized, bias: jax.Array | None, calibration: jax.Array | None
    ) -> Self:
        """Spreads the codes over the range of `calibration`, widened to hold zero."""
        if calibration is None:
            raise UserValueError(
                f"The scheme {scheme.name} is static, so it must see typical inputs first. "
                "Pass `prepare(w, scheme, calibration=x)` as the weights."
            )
        values = padded(rounded(calibration, scheme.dtype).reshape(1, -1), 1)
        _, step, offset = ja.dynamic_quant_asymmetric(
            values, dst_type=scheme.activations, soc=ANY_FORMAT_SOC
        )
        shape = (*rows.scale.shape[:-1], 1)
        step, offset = (jnp.broadcast_to(value, shape) for value in (step, jnp.rint(offset)))
        row_sums = rows.codes.sum(-1, dtype=jnp.int32)
        quant_bias = -offset.astype(jnp.int32) * row_sums
        scale = exact.multiply(step, rows.scale)
        weights = cls.arrange(scheme, rows.codes, scale, quant_bias, step, offset)
        return weights.with_bias(bias)

    @classmethod
    def arrange(
        cls,
        scheme: Scheme,
        codes: jax.Array,
        scale: jax.Array,
        bias: jax.Array | None = None,
        input_scale: jax.Array | None = None,
        input_offset: jax.Array | None = None,
    ) -> Self:
        """`scale` is `deq_scale`, as a float. An int32 `bias` is `quant_bias`."""
        assert input_scale is not None
        offset = jnp.zeros_like(input_scale) if input_offset is None else input_offset
        is_integer = bias is not None and bias.dtype == jnp.int32
        quant_bias, bias = (bias, None) if is_integer else (None, bias)
        scale = rounded(scale, scheme.scale_dtype)
        return cls(codes.mT, scale, None, scheme, input_scale, offset, quant_bias).with_bias(bias)

    def with_bias_in_sums(self) -> Self:
        """The same layer with its bias in `quant_bias`, which is all that a server adds."""
        codes, scale = jnp.asarray(self.weight), exact.widen(jnp.asarray(self.scale))
        bias = jnp.zeros_like(scale) if self.bias is None else exact.widen(jnp.asarray(self.bias))
        # A bias beside weights that are almost zero would not fit, so those get a coarser scale.
        coarser = jnp.maximum(scale, jnp.abs(bias) / _LARGEST_BIAS)
        divisor = jnp.where(coarser == 0, 1, coarser)
        shrunk = jnp.rint(codes.astype(jnp.float32) * (scale / divisor)[..., None, :])
        codes = shrunk.astype(codes.dtype)
        offset = jnp.asarray(self.input_offset).astype(jnp.int32)
        sums = jnp.rint(bias / divisor).astype(jnp.int32) - offset * codes.sum(-2, dtype=jnp.int32)
        scale = rounded(coarser, self.scale.dtype)
        return dataclasses.replace(self, weight=codes, scale=scale, bias=None, quant_bias=sums)

    def dequantize(self) -> jax.Array:
        scale = exact.divide(exact.widen(self.scale), exact.widen(self.input_scale))
        return self._values(self.weight.mT, scale)

    def quantize(self, x: jax.Array) -> jax.Array:
        step = exact.widen(rounded(self.input_scale, x.dtype))
        multiplier = rounded(exact.divide(1.0, step), x.dtype)
        offset = self.input_offset.astype(jnp.int8).astype(x.dtype)
        scales, zero_points = (jnp.broadcast_to(v, x.shape[-1:]) for v in (multiplier, offset))
        return ja.quantize(x, scales, zero_points, self.scheme.activations, -1, False)

    def matmul(self, inputs: jax.Array, bias: jax.Array | None) -> jax.Array:
        dtype = self.scheme.matmul_dtype or self.scheme.dtype
        return self._on_weight(
            lambda weight: ja.quant_matmul(
                inputs, weight, self.scale, bias=bias, output_dtype=dtype
            )
        )

    def product(self, inputs: jax.Array) -> jax.Array:
        if self.quant_bias is None:
            return super().product(inputs)
        return self.plus_bias(self.matmul(inputs, self.quant_bias))

    @property
    def _is_served_in_nz(self) -> bool:
        return self.scheme.weights == "int8"
