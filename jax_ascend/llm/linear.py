"""A linear layer under a scheme: the operator calls that vllm-ascend makes for it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jax_ascend as ja
from jax_ascend.core.dtypes import E8M0
from jax_ascend.llm.schemes import Scheme
from jax_ascend.numerics import exact

# Checkpoints are quantised ahead of time, so their codes do not depend on the serving chip.
_WEIGHT_SOC = "ascend950"
_MX_GROUP_SIZES = (1, 1, 32)


class Linear(NamedTuple):
    """Unquantised, `weight` is `[N, K]`. Quantised, it is `quant_matmul`'s `x2`, packed along K."""

    weight: Any
    scale: Any
    bias: Any


class Quantised(NamedTuple):
    """Activations, as codes and scales."""

    codes: Any
    scale: Any


def activation_quantiser(scheme: Scheme) -> functools.partial[Any]:
    if scheme.mx:
        return functools.partial(
            ja.dynamic_mx_quant, dst_type=scheme.activations, round_mode=scheme.round_mode
        )
    return functools.partial(
        ja.dynamic_quant, dst_type=scheme.activations, dst_type_max=scheme.dst_type_max
    )


def weight_quantiser(scheme: Scheme) -> functools.partial[Any]:
    if scheme.mx:
        return functools.partial(ja.dynamic_mx_quant, dst_type=scheme.weights, soc=_WEIGHT_SOC)
    return functools.partial(
        ja.dynamic_quant, dst_type=scheme.weights, dst_type_max=scheme.dst_type_max, soc=_WEIGHT_SOC
    )


def fused_norm(scheme: Scheme) -> functools.partial[Any]:
    if scheme.mx:
        return functools.partial(
            ja.add_rms_norm_dynamic_mx_quant,
            dst_type=scheme.activations,
            round_mode=scheme.round_mode,
        )
    return functools.partial(
        ja.add_rms_norm_dynamic_quant, y_dtype=scheme.activations, output_mask=(True, False)
    )


def matmul(scheme: Scheme, x: Quantised, linear: Linear) -> functools.partial[Any]:
    mx = {"scale_dtype": E8M0, "pertoken_scale_dtype": E8M0, "group_sizes": _MX_GROUP_SIZES}
    options: dict[str, Any] = mx if scheme.mx else {}
    return functools.partial(
        ja.quant_matmul,
        x.codes,
        linear.weight,
        linear.scale,
        pertoken_scale=x.scale,
        bias=None if scheme.bias == "after" else linear.bias,
        output_dtype=scheme.matmul_dtype or scheme.dtype,
        x1_dtype=scheme.activations,
        x2_dtype=scheme.weights,
        **options,
    )


def arrange(scheme: Scheme, codes: jax.Array, scale: jax.Array, bias: jax.Array | None) -> Linear:
    """Lays out quantised `[N, K]` weights and their bias as `quant_matmul` takes them."""
    scale = jnp.swapaxes(scale, 0, 1) if scheme.mx else scale.astype(scheme.scale_dtype)
    if bias is not None and scheme.bias == "float32":
        bias = bias.astype(jnp.float32)
    if bias is not None and scheme.bias == "row":
        bias = bias[None]
    return Linear(codes.T, scale, bias)


@jax.jit(static_argnums=0)
def quantise_weights(scheme: Scheme, linear: Linear) -> Linear:
    codes, scale = weight_quantiser(scheme)(linear.weight)
    return arrange(scheme, codes, scale, linear.bias)


def quantise(scheme: Scheme, x: jax.Array) -> Quantised:
    return Quantised(*activation_quantiser(scheme)(x))


def add_norm_quantise(
    scheme: Scheme, x: jax.Array, residual: jax.Array, gamma: jax.Array, epsilon: float
) -> tuple[Quantised, Any]:
    """The quantised norm of `x + residual`, and that sum."""
    if not scheme.fuse_norm:
        normed: Any
        normed, _, total = ja.add_rms_norm(x, residual, gamma, epsilon)
        return quantise(scheme, normed), total
    results = fused_norm(scheme)(x, residual, gamma, epsilon=epsilon)
    if scheme.mx:
        codes, total, scale, _ = results
    else:
        codes, _, total, scale, _ = results
    return Quantised(codes, scale), total


def apply(scheme: Scheme, linear: Linear, x: jax.Array | Quantised) -> jax.Array:
    """`x @ weight + bias`, in the scheme's dtype."""
    dtype = jnp.dtype(scheme.dtype)
    if linear.scale is None:
        assert not isinstance(x, Quantised)
        y, bias = float_product(x, linear.weight), linear.bias
    else:
        y = matmul(scheme, x if isinstance(x, Quantised) else quantise(scheme, x), linear)()
        if y.dtype != dtype:
            y = exact.narrow(exact.widen(y), dtype)
        bias = linear.bias if scheme.bias == "after" else None
    if bias is not None:
        y = exact.widen(y) + exact.widen(bias)[None]
    return y if y.dtype == dtype else exact.narrow(y, dtype)


def float_product(x: jax.Array, weight: jax.Array) -> jax.Array:
    """`x @ weight.T` in float32, where products of 16-bit floats are exact and CPUs are fast."""
    return jnp.einsum("mk,nk->mn", exact.widen(x), exact.widen(weight), precision="highest")
