"""From the weights that a caller has to those that a method applies."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.tensor import unwrapped
from jax_ascend.nn.fitting import settled
from jax_ascend.nn.methods import Weights, method_of
from jax_ascend.nn.operands import (
    HALF_FLOATS,
    ArrayOrWrapper,
    choose_soc,
    compiled_without_gradient,
    float_array,
    padded,
)
from jax_ascend.nn.quantized import ANY_FORMAT_SOC, Quantized, format_name, with_axis_last
from jax_ascend.nn.schemes import SCHEMES, Scheme, find_scheme

_PACKED_MULTIPLE = 8  # Every product of 4-bit weights takes a K that this divides.

# The three kinds of weights that a layer takes.
AnyWeights = jax.Array | Weights | Quantized
WeightsLike = ArrayOrWrapper | Weights | Quantized


def prepare(
    w: ArrayOrWrapper | Quantized,
    scheme: str | Scheme,
    *,
    calibration: ArrayOrWrapper | None = None,
    soc: str | None = None,
) -> Weights:
    """Quantises weights once, and lays them out for `linear` or `moe`.

    Args:
      w: `[..., inputs, outputs]`: floats, or the result of `quantize` along the inputs. Leading
        axes are layers to `scan` over, or experts.
      scheme: a name in `SCHEMES`, or a `Scheme`. Unless it has a `dtype`, the layer will work in
        that of `w`; for float32 that means bfloat16, or float16 on a chip without.
      calibration: for a static scheme, typical inputs.
      soc: the chip, which only decides that type. The codes are the same for every chip.

    >>> prepare(jnp.ones((64, 16)), "mxfp4")
    Weights([64, 16] for mxfp4, 544 bytes)
    """
    given = describe_weights("prepare", "w", w)
    if len(given.shape) < 2:
        raise UserValueError(
            f"prepare: `w` has shape {list(given.shape)}, but must be [..., K, N]."
        )
    dtype = given.weight.dtype if isinstance(given, Weights) else given.dtype
    chosen = settled(scheme_for("prepare", scheme, dtype, given), choose_soc(soc))
    if calibration is not None:
        calibration = float_array("prepare", "calibration", calibration)
        if not chosen.static:
            raise UserValueError(
                f"prepare: `calibration` is given, but {chosen.name} is not static. Leave it out."
            )
    return as_weights(chosen, given, calibration)


def describe_weights(function: str, name: str, w: WeightsLike) -> AnyWeights:
    """A wrapper such as `nnx.Param` may hold quantised weights as well as floats."""
    held = unwrapped(w)
    return held if isinstance(held, Weights | Quantized) else float_array(function, name, held)


def scheme_for(
    function: str, scheme: str | Scheme | None, dtype: jnp.dtype, w: AnyWeights
) -> Scheme:
    """The scheme that `w` was prepared for, or else the one given, in `dtype` if it has none."""
    if isinstance(w, Weights):
        given = w.scheme if scheme is None else find_scheme(scheme)
        if scheme is not None and _settled_like(given, w.scheme) != w.scheme:
            raise UserValueError(
                f"{function}: the weights were prepared for {w.scheme.name} in {w.scheme.dtype}, "
                f"but `scheme` is another ({given.name}). Leave `scheme` out, or prepare the "
                "float weights again."
            )
        return w.scheme
    if scheme is None:
        raise UserValueError(
            f"{function}: the weights are not prepared, so `scheme` is needed. Choose from "
            f"{', '.join(SCHEMES)}."
        )
    return _working_in(find_scheme(scheme), dtype)


@functools.cache
def _settled_like(scheme: Scheme, other: Scheme) -> Scheme:
    return settled(dataclasses.replace(scheme, dtype=scheme.dtype or other.dtype), ANY_FORMAT_SOC)


@functools.cache
def _working_in(scheme: Scheme, dtype: jnp.dtype) -> Scheme:
    is_decided = scheme.dtype is not None or dtype.name not in HALF_FLOATS
    return scheme if is_decided else dataclasses.replace(scheme, dtype=dtype.name)


@compiled_without_gradient("nn.prepare", static=1)
def as_weights(scheme: Scheme, w: AnyWeights, calibration: jax.Array | None = None) -> Weights:
    """Takes a settled scheme, and any of the three kinds of weights."""
    if isinstance(w, Weights):
        return w
    method, inputs = method_of(scheme), w.shape[-2]
    per_word = DTYPES[scheme.weights].per_word if scheme.weights else 1
    padding = -inputs % _PACKED_MULTIPLE if per_word > 1 else 0
    if isinstance(w, Quantized):
        rows = _rows(scheme, w)
        codes = padded(rows.codes, (inputs + padding) // per_word - rows.codes.shape[-1])
        rows = dataclasses.replace(rows, codes=codes, _padding=0)
        weights = method.from_rows(scheme, rows, None, calibration)
    else:
        weights = method.prepare(scheme, padded(w.mT, padding), None, calibration)
    weights = dataclasses.replace(weights, padding=padding)
    return weights.for_experts() if len(w.shape) > 2 else weights


def _rows(scheme: Scheme, w: Quantized) -> Quantized:
    """The transpose of `w`, once it is known to be what the scheme would have made."""
    if scheme.weights is None:
        raise UserValueError(
            f"The scheme {scheme.name} takes float weights. Pass `w.dequantize()`."
        )
    size = method_of(scheme).weight_quantizer(scheme).elements_per_scale
    is_square = isinstance(size, tuple)
    name, axis = format_name(scheme.weights, scheme.mx), -1 if is_square else -2
    if (w.format, w.axis, w.block_size) != (name, axis, size):
        blocks = f", block_size={size}" if size else ""
        raise UserValueError(
            f"The weights are {w.format} with axis {w.axis} and block size {w.block_size}, which "
            f"the scheme {scheme.name} does not take. Make them with "
            f"`quantize(w, {name!r}, axis={axis}{blocks})`, or with `prepare`."
        )
    if is_square:
        return dataclasses.replace(w, codes=w.codes.mT, scale=w.scale.mT)
    return with_axis_last(w)
