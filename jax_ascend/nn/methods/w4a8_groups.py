"""The method for int4 weights with two levels of scales, which no operator multiplies."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

from jax_ascend.nn.methods.w4a8 import W4A8
from jax_ascend.nn.quantized import STATIC, Quantized
from jax_ascend.numerics import exact


class GroupedW4A8(W4A8):
    """int8 inputs times the values that the weights stand for, as a float32 product on any chip.

    Attributes:
      group_scale: `[..., N, groups]`, if any. Each multiplies `group_size` weights along K.
    """

    group_scale: jax.Array | None
    group_size: int = dataclasses.field(metadata=STATIC)

    @classmethod
    def refining(
        cls, weights: W4A8, group_scale: jax.Array | None = None, group_size: int = 0
    ) -> Self:
        return cls(**vars(weights), group_scale=group_scale, group_size=group_size)

    def dequantize(self) -> jax.Array:
        if self.group_scale is None:
            return super().dequantize()
        factors = jnp.repeat(exact.widen(self.group_scale).mT, self.group_size, axis=-2)
        return super().dequantize() * factors[..., : self.weight.shape[-2], :]

    def matmul(self, inputs: Quantized, bias: jax.Array | None, **options: Any) -> jax.Array:
        sums = jnp.matmul(inputs.codes.astype(jnp.float32), self.dequantize(), precision="highest")
        return sums * inputs.scale[:, None]

    def product(self, inputs: Quantized) -> jax.Array:
        return self.plus_bias(self.matmul(inputs, None))
