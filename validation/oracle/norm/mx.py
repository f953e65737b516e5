"""RMS normalisation fused with MX quantisation."""

import math

import numpy as np

from validation.oracle.codecs import stored_zeros
from validation.oracle.dtypes import Array, DtypeArgument, dtype_name
from validation.oracle.floats import f32, flushed, quiet, round_to
from validation.oracle.norm.rms import padded_mean_square, refined_root
from validation.oracle.quant.mx import dynamic_mx_quant


@quiet
def rms_norm_dynamic_mx_quant(
    x: Array,
    gamma: Array,
    *,
    beta: Array | None = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: DtypeArgument = 296,
    output_rstd: bool = False,
    soc: str = "ascend950",
    rstd: Array | None = None,
) -> tuple[Array, Array, Array]:
    """Returns `(y, mxscale, rstd)`."""
    u = f32(x)
    rstd = _rstd(u, epsilon, rstd)
    y, mxscale = _quantise(u, rstd, gamma, beta, x.dtype.name, dst_type, round_mode, scale_alg)
    return y, mxscale, rstd if output_rstd else np.zeros(0, np.float32)


@quiet
def add_rms_norm_dynamic_mx_quant(
    x1: Array,
    x2: Array,
    gamma: Array,
    *,
    beta: Array | None = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: DtypeArgument = 296,
    output_rstd: bool = False,
    soc: str = "ascend950",
    rstd: Array | None = None,
) -> tuple[Array, Array, Array, Array]:
    """Returns `(y, x, mxscale, rstd)`. The norm sees the sum before it is rounded to `x`."""
    if beta is not None and beta.size == 0:
        beta = None
    dtype = x1.dtype.name
    u = f32(x1) + f32(x2)
    rstd = _rstd(u, epsilon, rstd)
    y, mxscale = _quantise(u, rstd, gamma, beta, dtype, dst_type, round_mode, scale_alg)
    return y, round_to(u, dtype), mxscale, rstd if output_rstd else np.zeros(0, np.float32)


def _rstd(u: Array, epsilon: float, given: Array | None) -> Array:
    if given is not None:
        return f32(given).reshape(*u.shape[:-1], 1)
    return refined_root(flushed(padded_mean_square(u, 1, epsilon)))


def _quantise(
    u: Array,
    rstd: Array,
    gamma: Array,
    beta: Array | None,
    input_dtype: str,
    dst_type: DtypeArgument,
    round_mode: str,
    scale_alg: int,
) -> tuple[Array, Array]:
    if u.size == 0:  # The other arguments may then be anything.
        mxscale = np.zeros((*u.shape[:-1], math.ceil(u.shape[-1] / 64), 2), np.uint8)
        return stored_zeros(u.shape, dtype_name(dst_type, "float4_e2m1fn")), mxscale
    normalised = (u * rstd) * f32(gamma)
    if beta is not None:
        normalised = normalised + f32(beta)
    return dynamic_mx_quant(
        round_to(normalised, input_dtype),
        dst_type=dst_type,
        round_mode=round_mode,
        scale_alg=scale_alg,
    )
