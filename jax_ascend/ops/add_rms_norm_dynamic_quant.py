"""`add_rms_norm_dynamic_quant`."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jax_ascend.core.checks import ACLNN, MAX_RANK, TILING, TORCH
from jax_ascend.core.dtypes import DTYPES, DTypeLike, DTypeName
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.norms import add_norm_and_quantize
from jax_ascend.kernels.scaling import Dividing, Multiplying, Target
from jax_ascend.numerics.codecs import CODECS
from jax_ascend.ops.arguments import Operand, Result
from jax_ascend.ops.dispatch import dispatch, operator
from jax_ascend.ops.dynamic_quant import SUPPORT
from jax_ascend.ops.recipe import Recipe, launch


def _contract(
    soc: Soc,
    x1: Spec,
    x2: Spec,
    gamma: Spec,
    smooth_scale1: Spec | None,
    smooth_scale2: Spec | None,
    beta: Spec | None,
    epsilon: float,
    output_mask: tuple[bool, ...] | None,
    y_dtype: DTypeName | None,
) -> Recipe:
    dtype, smoothings = "int8" if y_dtype is None else y_dtype, (smooth_scale1, smooth_scale2)
    TORCH.require(
        not output_mask or (len(output_mask) == 2 and any(output_mask)),
        f"`output_mask` is {output_mask}, but must be two booleans with at least one true",
        "Pass [True, False] for one result",
    )
    TORCH.rank(x1, 2, MAX_RANK)
    TORCH.same_shape(x2, x1)
    if dtype == "int4":
        TORCH.multiple(x1, -1, 8, "to pack int4")
    if dtype not in DTYPES:
        TORCH.one_of("y_dtype", dtype, SUPPORT[soc.arch].dst_types)
    ACLNN.reporting("an unknown status").available(soc.arch >= Arch.A2)
    mask = output_mask or (True, all(smoothings))
    for number, (smooth, is_on) in enumerate(zip(smoothings, mask, strict=True), 1):
        ACLNN.require(
            is_on or smooth is None,
            f"`smooth_scale{number}` is given, but result {number} is off",
            "Switch it on with `output_mask`, or leave the scale out",
        )

    ys = [Spec.packed(x1.shape, dtype) if on else Spec.new((), dtype) for on in mask]
    scales = [Spec.new(x1.shape[:-1] if on else (), "float32") for on in mask]
    outputs = (*ys, x1.like(), *scales)
    if x1.is_empty:
        return Recipe(outputs)
    weights = [weight for weight in (gamma, beta, *smoothings) if weight]
    either = ACLNN.reporting("161002 or 561002")
    either.dtype(x1, soc.half_floats)
    for tensor in (x2, *weights):
        either.same_dtype(tensor, x1)
    either.one_of("y_dtype", dtype, SUPPORT[soc.arch].dst_types)
    for weight in weights:
        TILING.shape(weight, x1.shape[-1:], when="like a row of `x1`")
    TILING.require(
        soc.arch == Arch.ASCEND950 or not epsilon <= 0,
        f"`epsilon` is {epsilon}, but must be positive",
        "Pass 1e-6",
    )

    target = Target(dtype, CODECS[dtype].max_value)
    scaling = Dividing(target) if soc.arch == Arch.ASCEND950 else Multiplying(target, True)
    split = RowSplit.balanced(x1.size // gamma.size, soc.vector_cores)

    def kernel(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        a, b, gamma_values, *smooths, beta_values = arrays
        wanted = [smooth for smooth, on in zip(smooths, mask, strict=True) if on]
        total, computed = add_norm_and_quantize(
            a, b, gamma_values, beta_values, wanted, epsilon=epsilon, scaling=scaling, split=split
        )
        off = jnp.zeros((), DTYPES[dtype].storage), jnp.zeros((), jnp.float32)
        (y1, scale1), (y2, scale2) = (computed.pop(0) if on else off for on in mask)
        return y1, y2, total, scale1, scale2

    steps = launch("AddRmsNormDynamicQuant", x1, x2, *weights, outputs=1 + 2 * sum(mask))
    return Recipe(outputs, kernel, steps)


@operator(_contract, "y1", "y2", "x", "scale1", "scale2")
def add_rms_norm_dynamic_quant(
    x1: Operand,
    x2: Operand,
    gamma: Operand,
    *,
    smooth_scale1: Operand | None = None,
    smooth_scale2: Operand | None = None,
    beta: Operand | None = None,
    epsilon: float = 1e-6,
    output_mask: Sequence[bool] | None = None,
    y_dtype: DTypeLike = None,
    soc: str | None = None,
) -> tuple[Result, Result, Result, Result, Result]:
    """Adds a residual, applies RMS norm, and quantises per token, once or twice. From A2 on.

    The normalised values stay in float32, so the codes differ from those of `add_rms_norm`
    followed by `dynamic_quant`.

    Args:
      x1: float16 or bfloat16, `[..., D]`, as is `x2`.
      gamma: `[D]` in the input's dtype, as are `beta` and the smoothing scales.
      smooth_scale1: multiplies the values of result 1, and `smooth_scale2` those of result 2.
      epsilon: added to the mean square.
      output_mask: which results to make. By default the second needs both smoothing scales.
      y_dtype: int8 (the default) or int4; on ascend950 also FP8 or hifloat8.
      soc: the chip.

    Returns:
      `y1`, `y2`, the sum `x`, `scale1` and `scale2`. A result that is off is a rank-0 zero.
    """
    return dispatch(add_rms_norm_dynamic_quant, locals())
