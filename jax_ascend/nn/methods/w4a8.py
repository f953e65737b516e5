"""The method for int8 inputs and int4 weights, which serving stacks use for experts."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp

import jax_ascend as ja
from jax_ascend.core.soc import Arch
from jax_ascend.nn.methods.base import check_whole_words
from jax_ascend.nn.methods.dynamic import DYNAMIC_INT8, Dynamic
from jax_ascend.nn.operands import current_arch, rounded
from jax_ascend.nn.quantized import Quantized
from jax_ascend.nn.schemes import Scheme
from jax_ascend.nn.server import like_a_server
from jax_ascend.numerics import exact

# Without an offset, these chips refuse experts that have one scale for each channel.
_NEEDING_AN_OFFSET = (Arch.ASCEND950,)
_FUSING_SWIGLU = (Arch.A2,)  # Only there does the fused operator take int4 weights.


class W4A8(Dynamic):
    """A scale for each token and each output channel, with the weights packed along N.

    Attributes:
      scale_bias: float32 `[..., N]`, eight times the sum of the real weights along K. The kernel
        takes 8 from every input, and this puts it back.
    """

    scale_bias: jax.Array

    @classmethod
    def from_rows(
        cls, scheme: Scheme, rows: Quantized, bias: jax.Array | None, calibration: jax.Array | None
    ) -> Self:
        elements = ja.formats.unpack(rows.codes, "int4")
        sums = ja.formats.decode(elements, "int4").sum(-1)
        weight = _packed_along_n(scheme, elements.mT)
        scale_bias = exact.multiply(8 * sums, rows.scale)
        return cls(weight, rows.scale, None, scheme, scale_bias).with_bias(bias)

    @classmethod
    def arrange(
        cls,
        scheme: Scheme,
        codes: jax.Array,
        scale: jax.Array,
        bias: jax.Array | None = None,
        scale_bias: jax.Array | None = None,
    ) -> Self:
        """`codes` is int8 `[..., N / 2, K]`, two to a byte. Both scales are `[..., N]`."""
        assert scale_bias is not None
        pairs = jnp.asarray(codes).view(jnp.uint8).mT
        # Nibbles lie in a byte as FP4's do.
        weight = _packed_along_n(scheme, ja.formats.unpack(pairs, "float4_e2m1fn"))
        return cls(weight, rounded(scale, "float32"), None, scheme, scale_bias).with_bias(bias)

    def dequantize(self) -> jax.Array:
        elements = ja.formats.decode(ja.formats.unpack(self.weight, "int4"), "int4")
        return exact.multiply(elements, self.scale[..., None, :])

    def matmul(self, inputs: Quantized, bias: jax.Array | None, **options: Any) -> jax.Array:
        return super().matmul(inputs, bias, scale=_words(self.scale), offset=self.scale_bias)

    @property
    def routing_mode(self) -> int:
        return DYNAMIC_INT8

    def grouped_product(self, inputs: Quantized, ends: jax.Array, **options: Any) -> jax.Array:
        product = functools.partial(
            super().grouped_product,
            inputs,
            _sizes(ends),
            group_list_type=1,
            scale=[_words(self.scale[:, None])],
            bias=[self.scale_bias],
        )
        if current_arch() not in _NEEDING_AN_OFFSET or like_a_server.value:
            return product(output_dtype="bfloat16")
        # With an offset the result is float16, which could not hold all that bfloat16 does. It
        # holds the unit's running sum exactly, so the tokens' scales are applied afterwards.
        sums = product(
            offset=[jnp.zeros_like(self.scale[:, None])],
            per_token_scale=[jnp.ones_like(inputs.scale)],
            output_dtype="float16",
        )
        return rounded(exact.multiply(exact.widen(sums), inputs.scale[:, None]), "bfloat16")

    def grouped_swiglu(self, inputs: Quantized, ends: jax.Array) -> Quantized:
        if current_arch() not in _FUSING_SWIGLU:
            return super().grouped_swiglu(inputs, ends)
        codes, scale = ja.grouped_matmul_swiglu_quant_v2(
            inputs.codes,
            [self.weight],
            [_words(self.scale)],
            inputs.scale,
            _sizes(ends),
            weight_assist_matrix=[self.scale_bias],
            group_list_type=1,
        )
        return self._inputs(codes, scale)

    @property
    def _is_served_in_nz(self) -> bool:
        return True

    def _padded_shape(self) -> tuple[int, ...]:
        return (*self.weight.shape[:-1], self.scale.shape[-1])


def _words(scale: jax.Array) -> jax.Array:
    """The 64-bit scales that the operators take, which are pairs of words while x64 is off."""
    words = ja.trans_quant_param(scale.ravel())
    return words.reshape(scale.shape + words.shape[1:])


def _sizes(ends: jax.Array) -> jax.Array:
    return jnp.diff(ends, prepend=jnp.zeros_like(ends[:1]))


def _packed_along_n(scheme: Scheme, elements: jax.Array) -> jax.Array:
    check_whole_words(scheme, elements.shape[-1])
    return ja.formats.pack(elements, "int4")
