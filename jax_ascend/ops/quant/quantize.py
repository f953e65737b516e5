"""`quantize`, which is two aclnn operators behind one name."""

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
from jax_ascend.core.checks import ACLNN, MAX_RANK, TORCH
from jax_ascend.core.dtypes import FP8, HIFLOAT8
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.storage_formats import TILED_FORMATS
from jax_ascend.kernels.quant import static
from jax_ascend.ops.quant.code_types import CODE_TYPES

_INTEGERS = ("int8", "uint8", "int32")


class _Chip(NamedTuple):
    zero_points: tuple[str, ...] = _INTEGERS  # Those of the operator that divides.
    codes: tuple[str, ...] = _INTEGERS  # Likewise.
    multiplying_axes: tuple[int, ...] = (-1, -2)  # There are none without that operator.


_CHIPS = {
    Arch.ASCEND910: _Chip(multiplying_axes=()),
    Arch.ASCEND310P: _Chip(multiplying_axes=(-1,)),
    Arch.A2: _Chip(zero_points=(*_INTEGERS, "bfloat16")),
    Arch.ASCEND950: _Chip(
        zero_points=(*_INTEGERS, "bfloat16", "float32"), codes=(*_INTEGERS, *FP8, HIFLOAT8)
    ),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, divides = args.input, args.div_mode
    dtype = "int4" if args.dtype == "int32" and not divides else args.dtype
    axis = (_check_dividing if divides else _check_multiplying)(soc, args, dtype)
    if args.zero_points:
        ACLNN.same_shape(args.zero_points, args.scales)
    ACLNN.rank(x, most=MAX_RANK)
    results = {"y": Result.codes(x.shape, dtype)}
    if x.is_empty:
        return Recipe(results)

    def kernel(arrays: Arguments) -> jax.Array:
        encode = static.GivenScales(dtype, divides, soc.divider_flushes)
        return static.quantize(arrays.input, arrays.scales, arrays.zero_points, axis, encode)

    name = "Quantize" if divides else "AscendQuantV2"
    return Recipe(results, kernel, launch(name, x, args.scales, args.zero_points))


def _check_dividing(soc: Soc, args: Arguments, dtype: str) -> int:
    """Returns the axis that the scales run along."""
    x, scales, chip = args.input, args.scales, _CHIPS[soc.arch]
    given = [tensor for tensor in (x, scales, args.zero_points) if tensor]
    ACLNN.dtype(x, soc.floats)
    ACLNN.dtype(scales, soc.floats)
    if args.zero_points:
        ACLNN.dtype(args.zero_points, chip.zero_points)
    if any(tensor.dtype == "bfloat16" for tensor in given[1:]):
        for tensor in given:
            remedy = "Pass float32 scales and integer zero points, or everything as bfloat16"
            ACLNN.dtype(tensor, ["bfloat16"], "when the scales or zero points are", remedy)
    ACLNN.one_of("dtype", dtype, chip.codes)
    for tensor in given:
        ACLNN.require(
            tensor.format not in TILED_FORMATS,
            tensor,
            f"`{tensor.name}` is {tensor.format}, which the dividing operator does not read",
            "Cast it to ND with `format_cast`",
        )
    ACLNN.rank(scales, 1, 1, remedy="Flatten it, and name the axis that it runs along in `axis`")
    if scales.size == 1:
        return 0
    axis = ACLNN.axis("axis", args.axis, x)
    remedy = "Name the axis that the scales run along in `axis`, whose default is 1"
    ACLNN.shape(scales, (x.shape[axis],), (1,), when=f"for axis {axis}", remedy=remedy)
    return axis


def _check_multiplying(soc: Soc, args: Arguments, dtype: str) -> int:
    x, scales, chip = args.input, args.scales, _CHIPS[soc.arch]
    TORCH.rank(x, 1)
    if dtype == "int4":
        TORCH.multiple(x, -1, 8, "to pack int4", "Pad it, with any scales that run along it")
    ACLNN.available(
        chip.multiplying_axes,
        "the operator that multiplies (`div_mode` False)",
        "div_mode",
        "Pass True, with the reciprocals of `scales` and with `axis=-1` for the last axis",
    )
    ACLNN.dtype(x, soc.floats)
    ACLNN.dtype(scales, soc.floats if x.dtype == "float32" else [x.dtype])
    if args.zero_points:
        ACLNN.same_dtype(args.zero_points, scales)
    ACLNN.one_of("dtype", dtype, CODE_TYPES[soc.arch], "with `div_mode` False")
    axis, remedy = min(args.axis, -1), "Move the axis that the scales run along last, and pass -1"
    ACLNN.one_of("axis", axis, chip.multiplying_axes, remedy=remedy)
    axis = ACLNN.axis("axis", axis, x)
    length = x.shape[axis]
    spread = tuple(length if a == axis else 1 for a in range(x.rank))
    ACLNN.shape(
        scales, (length,), (1,), spread, (1,) * x.rank, when=f"for axis {axis}", remedy=remedy
    )
    return axis


@operator(
    _contract,
    "y",
    aclnn=["Quantize", "AscendQuantV3"],
    aclnn_defaults={"AscendQuantV3": {"div_mode": False}},
    look_alikes=each(div_mode=(True, False)),
)
def quantize(
    input: Operand[Out],
    scales: Operand[Out],
    zero_points: Operand[Out] | None,
    dtype: DType,
    axis: int = 1,
    div_mode: bool = True,
    *,
    soc: str | None = None,
) -> Out:
    """`cast(input / scales + zero_points)`, or with `div_mode=False`, `input * scales + ...`.

    The cast comes after the addition. It saturates, and NaN gives code 0.

    Args:
      input: float16, bfloat16 or float32.
      scales: `[1]`, or one for each index of `axis`.
      zero_points: shaped like `scales`, or `None`.
      dtype: when dividing, int8, uint8 or int32. When multiplying, int8 or int4, and int32 also
        means packed int4. ascend950 adds FP8 and hifloat8 to both.
      axis: when multiplying, -2, or else the last axis whatever the number.
      div_mode: chooses between aclnnQuantize and aclnnAscendQuantV3.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> quantize(jnp.array([[1.25, 900.0]]), jnp.array([0.5]), None, "int8").tolist()
    [[2, 127]]
    """
    return dispatch(quantize, locals())
