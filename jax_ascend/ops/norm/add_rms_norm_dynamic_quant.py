"""`add_rms_norm_dynamic_quant`."""

from collections.abc import Sequence
from typing import NamedTuple

import jax

from jax_ascend.calling import (
    Arguments,
    DType,
    Operand,
    Out,
    Recipe,
    Result,
    Role,
    dispatch,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, LOOKUP, MAX_RANK, TILING, TORCH, refused_earlier
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.norm import quantizing
from jax_ascend.kernels.norm.rms import Norm, over_rows
from jax_ascend.kernels.quant.scaling import CodeFormula, PeakScaling, ScaleFormula, Target
from jax_ascend.numerics.variation import NORM_SUM
from jax_ascend.ops.norm.rules import NORMALISE_APART, USUAL_EPSILONS
from jax_ascend.ops.quant.code_types import CODE_TYPES

_REFUSED_EARLIER = refused_earlier(
    "two results with no smoothing scales", "reported on ascend950 in May 2026"
)


class _Chip(NamedTuple):
    formulas: tuple[ScaleFormula, CodeFormula]
    takes_any_epsilon: bool = False
    refines_root: bool = False
    notes_on_two_plain_results: tuple[str, ...] = ()


_CHIPS = {
    Arch.A2: _Chip(("1 / (Q / a)", "x * (Q / a)")),
    Arch.ASCEND950: _Chip(
        ("a * (1 / Q)", "x / scale"),
        takes_any_epsilon=True,
        refines_root=True,
        notes_on_two_plain_results=(_REFUSED_EARLIER,),
    ),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, dtype = args.x1, "int8" if args.y_dtype is None else args.y_dtype
    smoothings = {1: args.smooth_scale1, 2: args.smooth_scale2}
    TORCH.require(
        not args.output_mask or (len(args.output_mask) == 2 and any(args.output_mask)),
        "output_mask",
        f"`output_mask` is {args.output_mask}, but must be two booleans with at least one true",
        "Pass [True, False] for one result",
    )
    TORCH.rank(x, 2, MAX_RANK)
    TORCH.same_shape(args.x2, x)
    if dtype == "int4":
        TORCH.multiple(x, -1, 8, "to pack int4", NORMALISE_APART)
    if dtype not in DTYPES:
        TORCH.one_of("y_dtype", dtype, CODE_TYPES[soc.arch])
    LOOKUP.chip(soc, _CHIPS)
    chip = _CHIPS[soc.arch]
    mask = args.output_mask or (True, all(smoothings.values()))
    wanted = [number for number in smoothings if mask[number - 1]]

    results = {"x": Result(x.like(), Role.VALUES)}
    for number, smooth in smoothings.items():
        ACLNN.require(
            number in wanted or smooth is None,
            f"smooth_scale{number}",
            f"`smooth_scale{number}` is given, but result {number} is off",
            "Switch it on with `output_mask`",
        )
        if number in wanted:
            results[f"y{number}"] = Result.codes(x.shape, dtype).behind(NORM_SUM)
            results[f"scale{number}"] = Result.scale(x.shape[:-1]).behind(NORM_SUM)
        else:
            results[f"y{number}"] = Result(Spec.new((), dtype), Role.CODES, is_defined=False)
            results[f"scale{number}"] = Result.scale(()).defined_if(False)
    if x.is_empty:
        return Recipe(results)

    weights = [weight for weight in (args.gamma, args.beta, *smoothings.values()) if weight]
    either = ACLNN.reporting("161002 or 561002")
    either.dtype(x, soc.half_floats)
    for tensor in (args.x2, *weights):
        either.same_dtype(tensor, x)
    either.one_of("y_dtype", dtype, CODE_TYPES[soc.arch])
    for weight in weights:
        TILING.shape(weight, x.shape[-1:], when="like a row of `x1`")
    TILING.require(
        chip.takes_any_epsilon or not args.epsilon <= 0,
        "epsilon",
        f"`epsilon` is {args.epsilon}, but must be positive",
        "Pass 1e-6",
    )

    scaling = PeakScaling(Target.filling(dtype), *chip.formulas, flushes=soc.divider_flushes)
    norm = Norm(args.epsilon, soc.divider_flushes, refines_root=chip.refines_root)
    split = RowSplit.balanced(x.size // x.shape[-1], soc.vector_cores)

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        return over_rows(
            quantizing.per_token,
            split,
            [arrays.x1, arrays.x2],
            arrays.gamma,
            beta=arrays.beta,
            smoothings={number: getattr(arrays, f"smooth_scale{number}") for number in wanted},
            norm=norm,
            scaling=scaling,
        )

    steps = launch("AddRmsNormDynamicQuant", x, args.x2, *weights, outputs=1 + 2 * len(wanted))
    are_plain = all(mask) and not any(smoothings.values())
    return Recipe(
        results, kernel, steps, notes=chip.notes_on_two_plain_results if are_plain else ()
    )


@operator(_contract, "y1", "y2", "x", "scale1", "scale2", look_alikes=USUAL_EPSILONS)
def add_rms_norm_dynamic_quant(
    x1: Operand[Out],
    x2: Operand[Out],
    gamma: Operand[Out],
    *,
    smooth_scale1: Operand[Out] | None = None,
    smooth_scale2: Operand[Out] | None = None,
    beta: Operand[Out] | None = None,
    epsilon: float = 1e-6,
    output_mask: Sequence[bool] | None = None,
    y_dtype: DType | None = None,
    soc: str | None = None,
) -> tuple[Out, Out, Out, Out, Out]:
    """Adds a residual, applies RMS norm, and quantises per token, once or twice. From A2 on.

    The normalised values stay in float32, so the codes differ from those of `add_rms_norm`
    followed by `dynamic_quant`.

    Args:
      x1: float16 or bfloat16, `[..., width]`, as is `x2`.
      gamma: `[width]` in the input's dtype, as are `beta` and the smoothing scales.
      smooth_scale1: multiplies the values of result 1, and `smooth_scale2` those of result 2.
      epsilon: added to the mean square.
      output_mask: which results to make. By default the second needs both smoothing scales.
      y_dtype: int8 (the default) or int4; on ascend950 also FP8 or hifloat8.
      soc: the chip.

    Returns:
      `y1`, `y2`, the sum `x`, `scale1` and `scale2`. A result that is off is a rank-0 zero.
    """
    return dispatch(add_rms_norm_dynamic_quant, locals())
