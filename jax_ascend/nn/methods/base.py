"""What every linear method does."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Generic, Self, cast

import jax
import jax.numpy as jnp
from typing_extensions import TypeVar, dataclass_transform

import jax_ascend as ja
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.errors import UnfitSchemeError
from jax_ascend.nn.operands import rounded
from jax_ascend.nn.quantized import ANY_FORMAT_SOC, STATIC, Quantized, stored_bytes
from jax_ascend.nn.quantizers import Quantizer
from jax_ascend.nn.schemes import Scheme
from jax_ascend.nn.server import check_in_nz, like_a_server
from jax_ascend.numerics import exact

COPY = -1  # The `quant_mode` in which routing quantises nothing.
_FP4_STEP = 64

Result = TypeVar("Result")
# A layer's inputs as a method multiplies them: an array, or a `Quantized`. Code that serves every
# method writes a bare `Weights`, and only hands them from one call to the next.
Inputs = TypeVar("Inputs", default=Any)


@dataclass_transform(field_specifiers=(dataclasses.field,), frozen_default=True)
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Weights(abc.ABC, Generic[Inputs]):
    """A layer's weights as its operators take them. `prepare` makes them.

    It is a pytree whose leaves keep their stored size, and may have leading axes for layers or
    experts. Pass it to `linear` or `moe`, and read its `shape`, `nbytes`, `scheme` and
    `dequantize()`. The other members serve those layers, with a subclass for each linear method,
    and may change.

    Attributes:
      weight: the codes, laid out for the method's operator, with 4-bit types packed.
      scale: the weight's scales, if any.
      bias: the layer's bias, if any.
      scheme: the scheme, with its `dtype` settled.
    """

    weight: jax.Array
    scale: jax.Array | None
    bias: jax.Array | None
    scheme: Scheme = dataclasses.field(metadata=STATIC)
    # The zero inputs that `prepare` added to fill the last packed word.
    padding: int = dataclasses.field(default=0, metadata=STATIC, kw_only=True)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        jax.tree_util.register_dataclass(cls)

    @classmethod
    def prepare(
        cls,
        scheme: Scheme,
        weight: jax.Array,
        bias: jax.Array | None = None,
        calibration: jax.Array | None = None,
    ) -> Self:
        """Quantises float weights `[..., outputs, inputs]`. Only a static method needs typical
        inputs."""
        rows = cls.weight_quantizer(scheme)(rounded(weight, scheme.dtype))
        return cls.from_rows(scheme, rows, bias, calibration)

    @classmethod
    def from_rows(
        cls, scheme: Scheme, rows: Quantized, bias: jax.Array | None, calibration: jax.Array | None
    ) -> Self:
        """Takes what `weight_quantizer` gives."""
        return cls.arrange(scheme, rows.codes, rows.scale, bias)

    @classmethod
    @abc.abstractmethod
    def arrange(
        cls, scheme: Scheme, codes: jax.Array, scale: jax.Array, bias: jax.Array | None = None
    ) -> Self:
        """Lays out the stored codes and scales of an `[..., outputs, inputs]` weight for the
        operators."""

    @classmethod
    def weight_quantizer(cls, scheme: Scheme) -> Quantizer:
        assert scheme.weights is not None
        return Quantizer(
            scheme.weights,
            scheme.mx,
            block_size=scheme.block_size or None,
            scale_alg=scheme.scale_alg_of(scheme.weights),
            dst_type_max=scheme.dst_type_max,
            soc=ANY_FORMAT_SOC,
        )

    @abc.abstractmethod
    def dequantize(self) -> jax.Array:
        """The float32 `[..., inputs, outputs]` that the weights stand for, padding included."""

    def quantize(self, x: jax.Array) -> Inputs:
        """Inputs `[rows, inputs]` of the scheme's dtype, as `product` takes them."""
        return cast(Inputs, x)

    def add_norm(
        self, x: jax.Array, residual: jax.Array, gamma: jax.Array, epsilon: float
    ) -> tuple[Inputs, jax.Array]:
        """The norm of `x + residual` as `product` takes it, and that sum."""
        normed, _, total = ja.add_rms_norm(x, residual, gamma, epsilon)
        return self.quantize(normed), total

    @abc.abstractmethod
    def matmul(self, inputs: Inputs, bias: jax.Array | None) -> jax.Array:
        """The one operator call that multiplies."""

    def product(self, inputs: Inputs) -> jax.Array:
        """`inputs @ weight + bias`, in the scheme's dtype."""
        if self.scheme.bias != "after":
            return rounded(self.matmul(inputs, self.bias), self.scheme.dtype)
        return self.plus_bias(rounded(self.matmul(inputs, None), self.scheme.dtype))

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.product(self.quantize(x))

    def plus_bias(self, y: jax.Array) -> jax.Array:
        if self.bias is not None:
            y = exact.widen(y) + exact.widen(self.bias).reshape(1, -1)
        return rounded(y, self.scheme.dtype)

    def with_bias(self, bias: jax.Array | None) -> Self:
        """Rounds a bias `[..., outputs]` to the scheme's dtype, and stores it as the scheme passes
        it."""
        if bias is not None:
            bias = rounded(bias, self.scheme.dtype)
            bias = exact.widen(bias) if self.scheme.bias == "float32" else bias
            bias = jnp.expand_dims(bias, -2) if self.scheme.bias == "row" else bias
        return dataclasses.replace(self, bias=bias)

    def for_experts(self) -> "Weights":
        """The same weights `[experts, inputs, outputs]`, laid out for the grouped operators."""
        return self

    @property
    def routing_mode(self) -> int:
        """The `quant_mode` with which `moe_init_routing_v2` makes the experts' inputs."""
        return COPY

    def routed(self, rows: jax.Array, scale: jax.Array) -> Inputs:
        """That operator's results, as `grouped_product` takes them."""
        return self.quantize(rows)

    def grouped_product(self, inputs: Inputs, ends: jax.Array) -> jax.Array:
        """Each expert's rows times its weights, in the type that the operator gives.

        `ends` has the row at which each group ends.
        """
        raise UnfitSchemeError.because(
            f"The scheme {self.scheme.name} has no method for experts",
            "Use one with dynamic 8-bit or MX inputs, such as w8a8, or with float inputs",
        )

    def grouped_swiglu(self, inputs: Inputs, ends: jax.Array) -> Inputs:
        """The first half of each expert's MLP, as the second half takes it."""
        both = rounded(self.grouped_product(inputs, ends), self.scheme.dtype)
        return self.quantize(ja.swiglu(both))

    @property
    def shape(self) -> tuple[int, ...]:
        """`[..., inputs, outputs]`, as the float weights had it."""
        *batch, inputs, outputs = self._padded_shape()
        return (*batch, inputs - self.padding, outputs)

    @property
    def nbytes(self) -> int:
        """The size of all that it stores."""
        return stored_bytes(self)

    def __repr__(self) -> str:
        leaves = jax.tree.leaves(self)
        if not leaves or not all(hasattr(leaf, "dtype") for leaf in leaves):  # Placeholders.
            return f"Weights({self.scheme.name}, {leaves})"
        return f"Weights({list(self.shape)} for {self.scheme.name}, {self.nbytes:,} bytes)"

    def _padded_shape(self) -> tuple[int, ...]:
        *batch, words, outputs = self.weight.shape
        return (*batch, words * DTYPES[str(self.scheme.weights)].per_word, outputs)

    def _grouped_matmul(
        self, x: jax.Array, group_list: jax.Array, weight: jax.Array, **options: Any
    ) -> jax.Array:
        options = {"output_dtype": self.scheme.dtype, "split_item": 2, "group_type": 0} | options
        (y,) = ja.grouped_matmul([x], [weight], group_list=group_list, **options)
        return y

    @property
    def _is_served_in_nz(self) -> bool:
        """Whether a server casts the weight to NZ."""
        return False

    def _on_weight(self, call: Callable[[Any], Result]) -> Result:
        """`call(self.weight)`, with the refusals of NZ if those of a server are asked for."""
        if self._is_served_in_nz:
            check_in_nz(call, self.weight, is_transposed=self.scheme.mx)
        return call(self.weight)

    def _values(self, codes: jax.Array, scale: jax.Array) -> jax.Array:
        """Undoes `weight_quantizer`, and transposes."""
        rows = self.weight_quantizer(self.scheme).holding(codes, scale, jnp.float32)
        return rows.dequantize().mT


def held_in_bytes(dtype: str | None) -> str | None:
    """The dtype argument for a tensor: only uint8 storage needs its type named."""
    return dtype if dtype and DTYPES[dtype].storage == jnp.uint8 else None


def fp4_padding(size: int) -> int:
    """The zeros that experts with FP4 weights and wider inputs need along K or N."""
    return 0 if like_a_server.value else -size % _FP4_STEP


def check_whole_words(scheme: Scheme, outputs: int) -> None:
    """For the methods that pack their weights along N."""
    if outputs % 8:
        raise UnfitSchemeError.because(
            f"The scheme {scheme.name} packs eight outputs to a word, but the weights have "
            f"{outputs}",
            f"Pad them to {outputs + -outputs % 8}",
        )
