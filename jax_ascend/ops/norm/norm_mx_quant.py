"""`add_rms_norm_dynamic_mx_quant` and `rms_norm_dynamic_mx_quant`."""

import functools

import jax
import jax.numpy as jnp

from jax_ascend.calling import (
    Arguments,
    DType,
    InTorch,
    Operand,
    Out,
    Recipe,
    Result,
    Role,
    dispatch,
    each,
    launch,
    operator,
)
from jax_ascend.core.checks import TILING, TORCH
from jax_ascend.core.dtypes import DTYPES, FP4
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.norm import quantizing
from jax_ascend.kernels.norm.rms import Norm, over_rows
from jax_ascend.kernels.quant.mx import MxQuantizer, in_pairs
from jax_ascend.numerics.codecs import MX_ELEMENTS
from jax_ascend.numerics.variation import NORM_SUM
from jax_ascend.ops.norm.rules import NORMALISE_APART, USUAL_EPSILONS, rstd_result
from jax_ascend.ops.quant.mx_rules import (
    MAX_MX_RANK,
    check_mx_chip,
    check_round_mode,
    floor_or_ceiling,
    mx_results,
)

_LOOK_ALIKES = [*each(scale_alg=(0, 1)), *USUAL_EPSILONS]


def _contract(soc: Soc, args: Arguments, *, adds: bool) -> Recipe:
    terms = (args.x1, args.x2) if adds else (args.x,)
    x, gamma, dtype = terms[0], args.gamma, args.dst_type
    # Only the operator with the sum takes an empty `beta` for none.
    beta = None if adds and args.beta and args.beta.is_empty else args.beta
    for term in terms:
        TORCH.rank(term, 1, MAX_MX_RANK)
        TORCH.same_shape(term, x)
    if dtype in FP4:
        TORCH.multiple(x, -1, 2, "to pack FP4", NORMALISE_APART)
    if dtype not in DTYPES:
        TORCH.one_of("dst_type", dtype, MX_ELEMENTS)
    if args.output_rstd:
        TORCH.rank(gamma, most=x.rank)
    check_mx_chip(soc)

    y, mxscale = (result.behind(NORM_SUM) for result in mx_results(x.shape, dtype, args.round_mode))
    rstd = rstd_result(x, gamma)
    results = {"y": y, "mxscale": mxscale, "rstd": rstd if args.output_rstd else Result.scale((0,))}
    if adds:
        results["x"] = Result(x.like(), Role.VALUES)
    if rstd.spec.is_empty:
        return Recipe(results)

    weights = [gamma, beta] if beta else [gamma]
    _check_tiling(soc, args, terms, weights)
    name = "AddRmsNormDynamicMxQuant" if adds else "RmsNormDynamicMxQuant"
    steps = launch(name, *terms, *weights, outputs=len(results) - (not args.output_rstd))
    if x.is_empty:  # The mean of no squares is NaN.
        return Recipe(
            results, lambda _: {"rstd": jnp.full(rstd.spec.shape, jnp.nan, "float32")}, steps
        )
    quantizer = MxQuantizer(dtype, floor_or_ceiling(dtype, args.scale_alg), args.round_mode)
    split = RowSplit.greedy(x.size // x.shape[-1], soc.vector_cores)

    def kernel(arrays: Arguments) -> dict[str, jax.Array | None]:
        rows = over_rows(
            quantizing.to_mx,
            split,
            [getattr(arrays, term.name) for term in terms],
            arrays.gamma,
            beta=arrays.beta if beta else None,
            norm=Norm(args.epsilon, soc.divider_flushes, refines_root=True),
            quantizer=quantizer,
        )
        return rows | {"mxscale": in_pairs(rows["mxscale"]), "rstd": rows["rstd"][..., None]}

    return Recipe(results, kernel, steps, split if adds else None)


def _check_tiling(soc: Soc, args: Arguments, terms: tuple[Spec, ...], weights: list[Spec]) -> None:
    x, dtype, tiling = terms[0], args.dst_type, TILING.reporting("561103")
    for weight in weights:
        tiling.shape(weight, x.shape[-1:], when=f"like a row of `{x.name}`")
    tiling.dtype(x, soc.half_floats)
    tiling.same_dtype(terms[-1], x)
    tiling.dtype(args.gamma, (x.dtype, "float32"))
    tiling.same_dtype(weights[-1], args.gamma)
    tiling.one_of("dst_type", dtype, MX_ELEMENTS)
    check_round_mode(tiling, args.round_mode, dtype)
    tiling.one_of("scale_alg", args.scale_alg, [0] if dtype in FP4 else [0, 1], f"for {dtype}")


def _rstd_for_gradients(args: Arguments, requiring_grad: frozenset[str]) -> dict[str, object]:
    flags = {name in requiring_grad for name in ("x", "x1", "x2") if getattr(args, name, None)}
    TORCH.require(
        len(flags) < 2,
        "x1",
        "`x1` and `x2` differ in `requires_grad`, which decides whether `rstd` is filled",
        "Set it on both or on neither",
    )
    return {"output_rstd": True in flags}


_IN_TORCH = InTorch(hidden=("output_rstd",), rules=_rstd_for_gradients)


@operator(
    functools.partial(_contract, adds=True),
    "y",
    "x",
    "mxscale",
    "rstd",
    look_alikes=_LOOK_ALIKES,
    in_torch=_IN_TORCH,
)
def add_rms_norm_dynamic_mx_quant(
    x1: Operand[Out],
    x2: Operand[Out],
    gamma: Operand[Out],
    *,
    beta: Operand[Out] | None = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: DType = 296,
    output_rstd: bool = False,
    soc: str | None = None,
) -> tuple[Out, Out, Out, Out]:
    """Adds a residual, applies RMS norm and quantises to MX along the last axis. ascend950 only.

    With `u = x1 + x2` in float32, it rounds `u * rstd * gamma + beta` to the input's dtype and
    quantises that as `dynamic_mx_quant` does. The norm sees the unrounded `u`, so this is not
    `rms_norm_dynamic_mx_quant(x1 + x2, ...)`.

    Args:
      x1: float16 or bfloat16, `[..., width]`.
      x2: like `x1`.
      gamma: `[width]`, in float32 or the input's dtype.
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


@operator(
    functools.partial(_contract, adds=False),
    "y",
    "mxscale",
    "rstd",
    look_alikes=_LOOK_ALIKES,
    in_torch=_IN_TORCH,
)
def rms_norm_dynamic_mx_quant(
    x: Operand[Out],
    gamma: Operand[Out],
    *,
    beta: Operand[Out] | None = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: DType = 296,
    output_rstd: bool = False,
    soc: str | None = None,
) -> tuple[Out, Out, Out]:
    """`add_rms_norm_dynamic_mx_quant` without the sum. Returns `y`, `mxscale` and `rstd`.

    >>> x, gamma = jnp.zeros((1, 64), jnp.bfloat16), jnp.ones(64, jnp.bfloat16)
    >>> rms_norm_dynamic_mx_quant(x, gamma, output_rstd=True)[2].tolist()
    [[1000.0]]
    """
    return dispatch(rms_norm_dynamic_mx_quant, locals())
