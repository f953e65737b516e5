"""`add_rms_norm_dynamic_mx_quant` and `rms_norm_dynamic_mx_quant`."""

import jax
import jax.numpy as jnp

from jax_ascend.core.checks import TILING, TORCH
from jax_ascend.core.dtypes import DTYPES, E8M0, FP4, DTypeLike, DTypeName
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.mx import MxQuantizer
from jax_ascend.kernels.norm_mx import normalise_and_quantize
from jax_ascend.numerics.codecs import MX_ELEMENTS
from jax_ascend.ops.arguments import Operand, Result
from jax_ascend.ops.dispatch import dispatch, operator
from jax_ascend.ops.dynamic_mx_quant import (
    MAX_MX_RANK,
    check_mx_chip,
    check_round_mode,
    floor_or_ceiling,
    paired_shape,
)
from jax_ascend.ops.recipe import Recipe, launch


def _contract(
    soc: Soc,
    x1: Spec,
    x2: Spec,
    gamma: Spec,
    beta: Spec | None,
    epsilon: float,
    scale_alg: int,
    round_mode: str,
    dst_type: DTypeName,
    output_rstd: bool,
) -> Recipe:
    if beta and beta.is_empty:
        beta = None
    return _recipe(
        soc, (x1, x2), gamma, beta, epsilon, scale_alg, round_mode, dst_type, output_rstd
    )


def _contract_without_add(
    soc: Soc,
    x: Spec,
    gamma: Spec,
    beta: Spec | None,
    epsilon: float,
    scale_alg: int,
    round_mode: str,
    dst_type: DTypeName,
    output_rstd: bool,
) -> Recipe:
    return _recipe(soc, (x,), gamma, beta, epsilon, scale_alg, round_mode, dst_type, output_rstd)


def _recipe(
    soc: Soc,
    terms: tuple[Spec, ...],
    gamma: Spec,
    beta: Spec | None,
    epsilon: float,
    scale_alg: int,
    round_mode: str,
    dst_type: str,
    output_rstd: bool,
) -> Recipe:
    x, adds = terms[0], len(terms) == 2
    for term in terms:
        TORCH.rank(term, 1, MAX_MX_RANK)
        TORCH.same_shape(term, x)
    if dst_type in FP4:
        TORCH.multiple(x, -1, 2, "to pack FP4")
    if dst_type not in DTYPES:
        TORCH.one_of("dst_type", dst_type, MX_ELEMENTS)
    if output_rstd:
        TORCH.rank(gamma, most=x.rank)
    check_mx_chip(soc)

    leading = x.shape[: max(x.rank - gamma.rank, 0)]
    rstd_shape = (*leading, *[1] * gamma.rank) if output_rstd else (0,)
    outputs = (
        Spec.packed(x.shape, dst_type) if dst_type in FP4 else Spec.new(x.shape, dst_type),
        *([x.like()] if adds else []),
        Spec.new(paired_shape(x.shape, -1), E8M0),
        Spec.new(rstd_shape, "float32"),
    )
    if 0 in leading:
        return Recipe(outputs)

    tiling = TILING.reporting("561103")
    weights = [gamma, beta] if beta else [gamma]
    for weight in weights:
        tiling.shape(weight, x.shape[-1:], when=f"like a row of `{x.name}`")
    tiling.dtype(x, soc.half_floats)
    tiling.same_dtype(terms[-1], x)
    tiling.dtype(gamma, (x.dtype, "float32"))
    tiling.same_dtype(weights[-1], gamma)
    tiling.one_of("dst_type", dst_type, MX_ELEMENTS)
    check_round_mode(tiling, round_mode, dst_type)
    tiling.one_of("scale_alg", scale_alg, [0] if dst_type in FP4 else [0, 1], f"for {dst_type}")

    name = "AddRmsNormDynamicMxQuant" if adds else "RmsNormDynamicMxQuant"
    steps = launch(name, *terms, *weights, outputs=len(outputs) - (not output_rstd))
    if x.is_empty:  # The mean of no squares is NaN.
        empty = [jax.ShapeDtypeStruct(o.shape, o.storage_dtype) for o in outputs[:-1]]
        return Recipe(
            outputs,
            lambda *_: [*map(jnp.zeros_like, empty), jnp.full(rstd_shape, jnp.nan, jnp.float32)],
            steps,
        )
    quantizer = MxQuantizer(dst_type, floor_or_ceiling(dst_type, scale_alg), round_mode)
    split = RowSplit.greedy(x.size // x.shape[-1], soc.vector_cores)

    def kernel(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        xs, (gamma_values, beta_values) = arrays[:-2], arrays[-2:]
        y, mxscale, rstd, *total = normalise_and_quantize(
            xs,
            gamma_values,
            beta_values if beta else None,
            epsilon=epsilon,
            quantizer=quantizer,
            split=split,
        )
        return y, *total, mxscale, rstd if output_rstd else jnp.zeros(0, jnp.float32)

    return Recipe(outputs, kernel, steps, split if adds else None)


@operator(_contract, "y", "x", "mxscale", "rstd")
def add_rms_norm_dynamic_mx_quant(
    x1: Operand,
    x2: Operand,
    gamma: Operand,
    *,
    beta: Operand | None = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: DTypeLike = 296,
    output_rstd: bool = False,
    soc: str | None = None,
) -> tuple[Result, Result, Result, Result]:
    """Adds a residual, applies RMS norm and quantises to MX along the last axis. ascend950 only.

    With `u = x1 + x2` in float32, it rounds `u * rstd * gamma + beta` to the input's dtype and
    quantises that as `dynamic_mx_quant` does. The norm sees the unrounded `u`, so this is not
    `rms_norm_dynamic_mx_quant(x1 + x2, ...)`.

    Args:
      x1: float16 or bfloat16, `[..., N]`.
      x2: like `x1`.
      gamma: `[N]`, in float32 or the input's dtype.
      beta: like `gamma`.
      epsilon: added to the mean square.
      scale_alg: 0, or for FP8 also 1. This and the next two are as in `dynamic_mx_quant`.
      round_mode: "rint", or for FP4 also "round" or "floor".
      dst_type: float4_e2m1fn (296, the default), float4_e1m2, float8_e4m3fn or float8_e5m2.
      output_rstd: whether to fill `rstd`. torch_npu takes this from `requires_grad`.
      soc: the chip.

    Returns:
      `y`; `x`, the sum in the input's dtype; `mxscale`; and float32 `rstd`, `[..., 1]` or `[0]`.

    >>> x, gamma = jnp.ones((4, 128), jnp.bfloat16), jnp.ones(128, jnp.bfloat16)
    >>> results = add_rms_norm_dynamic_mx_quant(x, x, gamma, dst_type="float8_e4m3fn")
    >>> [str(jax.typeof(result)) for result in results]
    ['float8_e4m3fn[4,128]', 'bfloat16[4,128]', 'uint8[4,2,2]', 'float32[0]']
    """
    return dispatch(add_rms_norm_dynamic_mx_quant, locals())


@operator(_contract_without_add, "y", "mxscale", "rstd")
def rms_norm_dynamic_mx_quant(
    x: Operand,
    gamma: Operand,
    *,
    beta: Operand | None = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: DTypeLike = 296,
    output_rstd: bool = False,
    soc: str | None = None,
) -> tuple[Result, Result, Result]:
    """`add_rms_norm_dynamic_mx_quant` without the sum. Returns `y`, `mxscale` and `rstd`.

    >>> x, gamma = jnp.zeros((1, 64), jnp.bfloat16), jnp.ones(64, jnp.bfloat16)
    >>> rms_norm_dynamic_mx_quant(x, gamma, output_rstd=True)[2].tolist()
    [[1000.0]]
    """
    return dispatch(rms_norm_dynamic_mx_quant, locals())
