"""`add_rms_norm_quant`."""

import itertools
from typing import NamedTuple

import jax

from jax_ascend.calling import (
    Arguments,
    DType,
    Operand,
    Out,
    Recipe,
    Result,
    dispatch,
    each,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, LOOKUP, MAX_RANK, TILING, TORCH, not_implemented
from jax_ascend.core.dtypes import FP8, HIFLOAT8
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.norm import quantizing
from jax_ascend.kernels.norm.rms import Norm, over_rows
from jax_ascend.kernels.quant.static import GivenScales
from jax_ascend.numerics.variation import NORM_SUM
from jax_ascend.ops.norm.rules import NORMALISE_APART, USUAL_EPSILONS

_WIDEST_BUFFERED_ON_A2 = 12224  # Approximate: the exact width is not published.

# By the dtype of `x1`, those that a scale and its zero point may have.
_Pairs = dict[str, list[tuple[str, str]]]
_PAIRS: _Pairs = {"float16": [("float32", "int32")], "bfloat16": [("bfloat16", "bfloat16")]}
# The first scales are widened from float16, and their zero points from int8.
_WIDENED_PAIRS = _PAIRS | {
    "float16": list(itertools.product(("float32", "float16"), ("int32", "int8")))
}
_PAIRS_ON_950: _Pairs = {
    "float16": [("float16", "float16"), ("float32", "float32"), ("float32", "int32")],
    "bfloat16": [("bfloat16", "bfloat16"), ("float32", "float32"), ("float32", "int32")],
    "float32": [("float32", "float32")],
}


class _Chip(NamedTuple):
    inputs: tuple[str, ...]
    codes: tuple[str, ...] = ("int8",)
    first_pairs: _Pairs = _WIDENED_PAIRS
    second_pairs: _Pairs = _PAIRS
    narrowest_row: int = 1
    stays_in_float32: bool = False  # Nothing is rounded to 16 bits on the way to the codes.
    reshapes_scales: bool = False  # It takes any shape with as many elements as `gamma`.


_CHIPS = {
    Arch.ASCEND310P: _Chip(("float16",), narrowest_row=32),
    Arch.A2: _Chip(("float16", "bfloat16")),
    Arch.ASCEND950: _Chip(
        ("float16", "bfloat16", "float32"),
        codes=("int8", *FP8, HIFLOAT8),
        first_pairs=_PAIRS_ON_950,
        second_pairs=_PAIRS_ON_950,
        stays_in_float32=True,
        reshapes_scales=True,
    ),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, gamma = args.x1, args.gamma
    dtype = "int8" if args.dst_type is None else args.dst_type
    pairs = [(args.scales1, args.zero_points1), (args.scales2, args.zero_points2)]
    TORCH.one_of("axis", args.axis, [-1], remedy="Pass -1. The scales run along `gamma`")
    LOOKUP.chip(soc, _CHIPS)
    chip = _CHIPS[soc.arch]
    ACLNN.dtype(x, chip.inputs)
    for tensor in filter(None, (args.x2, gamma, args.beta)):
        ACLNN.same_dtype(tensor, x)
    _check_pair_dtypes(chip.first_pairs, x, *pairs[0])
    _check_pair_dtypes(chip.second_pairs, x, *pairs[1])
    ACLNN.one_of("dst_type", dtype, chip.codes)
    _check_shapes(chip, args)

    codes = Result.codes(x.shape, dtype).behind(NORM_SUM)
    results = {
        "y1": codes,
        "y2": codes.defined_if(bool(args.scales2)),
        "x": Result.values(x.shape, x.dtype),
    }
    if x.is_empty:
        return Recipe(results)
    TILING.require(
        gamma.size >= chip.narrowest_row,
        x,
        f"a row has {gamma.size} elements, but needs {chip.narrowest_row} or more",
        NORMALISE_APART,
    )
    split = RowSplit.balanced(x.size // gamma.size, soc.vector_cores)
    is_large = split.rows > soc.vector_cores or gamma.size > _WIDEST_BUFFERED_ON_A2
    keeps_wide_sum = chip.stays_in_float32 or (x.dtype == "bfloat16" and not args.beta and is_large)
    rounds_products = x.dtype == "float16" and not chip.stays_in_float32
    norm = Norm(
        args.epsilon,
        soc.divider_flushes,
        rounds_sum_for_rstd=not keeps_wide_sum,
        rounds_sum_for_y=not keeps_wide_sum,
        rounds_before_gamma=rounds_products,
        rounds_before_beta=rounds_products,
    )

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        second = (arrays.scales2, arrays.zero_points2) if args.scales2 else (None, None)
        rows = over_rows(
            quantizing.by_given_scales,
            split,
            [arrays.x1, arrays.x2],
            arrays.gamma,
            beta=arrays.beta,
            pairs=[(arrays.scales1, arrays.zero_points1), second],
            norm=norm,
            encode=GivenScales(dtype, args.div_mode, soc.divider_flushes),
        )
        return {name: result.reshape(x.shape) for name, result in rows.items()}

    inputs = x, args.x2, gamma, args.beta, *pairs[0], *pairs[1]
    return Recipe(results, kernel, launch("AddRmsNormQuant", *inputs, outputs=3))


def _check_pair_dtypes(
    pairs: _Pairs, x: Spec, scales: Spec | None, zero_points: Spec | None
) -> None:
    allowed, when = pairs[x.dtype], f"for {x.dtype} input"
    if scales:
        ACLNN.dtype(scales, [first for first, _ in allowed], when)
        allowed = [pair for pair in allowed if pair[0] == scales.dtype]
        when += f" and {scales.dtype} scales"
    if zero_points:
        ACLNN.dtype(zero_points, [second for _, second in allowed], when)


def _check_shapes(chip: _Chip, args: Arguments) -> None:
    x, gamma = args.x1, args.gamma
    TILING.same_shape(args.x2, x)
    TILING.rank(x, 1, MAX_RANK)
    TILING.rank(gamma, 1, MAX_RANK)
    TILING.shape(gamma, x.shape[-gamma.rank :], when="like the last axes of `x1`")
    if args.beta:
        TILING.same_shape(args.beta, gamma)
    for scales in filter(None, (args.scales1, args.scales2)):
        is_single = scales.size == 1 and args.beta
        is_reshaped = scales.size == gamma.size and chip.reshapes_scales
        if scales.shape != gamma.shape and (is_single or is_reshaped):
            not_implemented(
                scales,
                f"`{scales.name}` of shape {list(scales.shape)}",
                f"Pass the scales and zero points with shape {list(gamma.shape)}",
            )
    for tensor in filter(None, (args.scales1, args.zero_points1, args.scales2, args.zero_points2)):
        TILING.same_shape(tensor, gamma)


@operator(_contract, "y1", "y2", "x", look_alikes=[*each(div_mode=(True, False)), *USUAL_EPSILONS])
def add_rms_norm_quant(
    x1: Operand[Out],
    x2: Operand[Out],
    gamma: Operand[Out],
    scales1: Operand[Out],
    zero_points1: Operand[Out] | None,
    beta: Operand[Out] | None = None,
    scales2: Operand[Out] | None = None,
    zero_points2: Operand[Out] | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-6,
    div_mode: bool = True,
    dst_type: DType | None = None,
    soc: str | None = None,
) -> tuple[Out, Out, Out]:
    """`add_rms_norm` plus `beta`, and then `quantize` with one or two sets of scales.

    ascend910 lacks it. ascend950 rounds only the results. The other chips also round on the way,
    and for bfloat16 on A2 and A3 where they do depends on the shape.

    Args:
      x1: float16 or bfloat16. ascend950 also takes float32.
      x2: like `x1`.
      gamma: shaped like the axes to normalise, which are the last ones. So are all that follow.
      scales1: of the input's dtype, or float32. Only ascend950 takes float32 for bfloat16 input.
      zero_points1: int32 or int8 for float16 input, and bfloat16 for bfloat16. On ascend950 they
        are like the scales, or else int32 beside float32 scales and a 16-bit input.
      beta: of the input's dtype.
      scales2: for `y2`. Without them `y2` is undefined on a chip, and unscaled here. Before
        ascend950, float16 input needs float32 scales and int32 zero points in this pair.
      zero_points2: likewise.
      axis: must be -1.
      epsilon: added to the mean square.
      div_mode: whether to divide by the scales, or else to multiply.
      dst_type: int8. ascend950 also has FP8 and hifloat8.
      soc: the chip.

    Returns:
      The codes `y1` and `y2`, and the sum `x`.

    >>> import jax.numpy as jnp
    >>> x, ones = jnp.array([[1.0, -1.0]]), jnp.ones(2)
    >>> y1, _, total = add_rms_norm_quant(x, x, ones, ones / 100, None)
    >>> y1.tolist(), total.tolist()
    ([[100, -100]], [[2.0, -2.0]])
    """
    return dispatch(add_rms_norm_quant, locals())
