"""`linear`, and its straight-through gradient."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

import jax_ascend as ja
from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.core.sharding import call_with_auto_axes
from jax_ascend.nn.fitting import fit
from jax_ascend.nn.methods import Weights
from jax_ascend.nn.operands import (
    ArrayOrWrapper,
    as_rows,
    choose_soc,
    float_array,
    padded,
    rounded,
    with_leading_axes,
)
from jax_ascend.nn.preparing import (
    AnyWeights,
    WeightsLike,
    as_weights,
    describe_weights,
    scheme_for,
)
from jax_ascend.nn.quantized import Quantized
from jax_ascend.nn.schemes import Scheme

_Operands = tuple[jax.Array, AnyWeights, jax.Array | None]  # `x`, `w` and `bias`.


def linear(
    x: ArrayOrWrapper,
    w: WeightsLike,
    scheme: str | Scheme | None = None,
    *,
    bias: ArrayOrWrapper | None = None,
    soc: str | None = None,
) -> jax.Array:
    """`x @ w + bias`, by the operator calls that a serving stack makes for a scheme.

    The layer works in one 16-bit type: that of prepared weights, or else the scheme's, or else
    that of `x`. For float32 `x` it is bfloat16, or float16 on a chip without. `x`, `w` and `bias`
    are rounded to it, and the result is converted back to the dtype of `x`.

    Gradients pass straight through the quantisers: they are those of the float product of the
    dequantised operands.

    Args:
      x: `[..., inputs]`.
      w: `[inputs, outputs]`: floats, the result of `prepare`, or that of `quantize` along axis 0.
        An `nnx.Param` may hold any of them.
      scheme: a name in `SCHEMES`, or a `Scheme`. Prepared weights know theirs.
      bias: `[outputs]`.
      soc: the chip. One that lacks the scheme raises `AclnnError`.

    >>> x, w = jnp.array([[1.0, 127.0]]), jnp.array([[127.0], [0.6]])
    >>> linear(x, w, "w8a8").tolist()
    [[254.0]]
    """
    x, w, soc = float_array("linear", "x", x), describe_weights("linear", "w", w), choose_soc(soc)
    if len(w.shape) != 2 or x.shape[-1:] != w.shape[:1]:
        raise UserValueError(
            f"linear: `x` has shape {list(x.shape)} and `w` has shape {list(w.shape)}, but they "
            "must be [..., K] and [K, N]. Transpose a weight that is stored as [N, K]."
        )
    if bias is not None:
        bias = float_array("linear", "bias", bias)
        if bias.shape != w.shape[1:]:
            raise UserValueError(
                f"linear: `bias` has shape {list(bias.shape)}, but must be [{w.shape[1]}]."
            )
        if isinstance(w, Weights) and w.bias is not None:
            raise UserValueError("linear: `w` already holds a bias. Leave `bias` out.")
    return _linear(scheme_for("linear", scheme, x.dtype, w), soc, x, w, bias)


@jax.jit(static_argnums=(0, 1))
def _linear(
    scheme: Scheme, soc: str, x: jax.Array, w: AnyWeights, bias: jax.Array | None
) -> jax.Array:
    fitted = fit(dataclasses.replace(scheme, fuse_norm=False), soc)
    rows = as_rows(x)
    (y,) = call_with_auto_axes(
        lambda *operands: [_straight_through(fitted, soc, *operands)],
        [rows, w, bias],
        [(len(rows), w.shape[1])],
    )
    return with_leading_axes(y, x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _straight_through(
    scheme: Scheme, soc: str, x: jax.Array, w: AnyWeights, bias: jax.Array | None
) -> jax.Array:
    return _forward(scheme, soc, x, w, bias)[0]


def _forward(
    scheme: Scheme, soc: str, x: jax.Array, w: AnyWeights, bias: jax.Array | None
) -> tuple[jax.Array, jax.Array | Quantized, Weights]:
    """The result, and the two operands of the product."""
    with ja.use_soc(soc):
        # The chip that weights were prepared under may have taken the bias in another way.
        weights = dataclasses.replace(as_weights(scheme, w), scheme=scheme)
        weights = weights if bias is None else weights.with_bias(bias)
        inputs = weights.quantize(padded(rounded(x, scheme.dtype), weights.padding))
        return rounded(weights.product(inputs), x.dtype), inputs, weights


@functools.partial(_straight_through.defjvp, symbolic_zeros=True)
def _tangent(
    scheme: Scheme, soc: str, primals: _Operands, tangents: _Operands
) -> tuple[jax.Array, jax.Array]:
    (x, w, bias), (dx, dw, dbias) = primals, tangents
    y, inputs, weights = _forward(scheme, soc, x, w, bias)
    dy, width = jnp.zeros_like(y, jnp.float32), x.shape[1]
    if _varies(dx):
        dy += dx.astype(jnp.float32) @ weights.dequantize()[:width]
    if _varies(dw):
        if isinstance(dw, Weights | Quantized):
            raise UserTypeError(
                "linear: `w` is already quantised, so it has no gradient. Pass the float weights "
                "to train them, or wrap `w` in `jax.lax.stop_gradient`."
            )
        values = inputs.dequantize() if isinstance(inputs, Quantized) else inputs
        dy += values[:, :width].astype(jnp.float32) @ dw.astype(jnp.float32)
    if dbias is not None and _varies(dbias):
        dy += dbias.astype(jnp.float32)[None]
    return y, dy.astype(y.dtype)


def _varies(tangent: object) -> bool:
    return any(type(leaf) is not SymbolicZero for leaf in jax.tree.leaves(tangent))
