"""`quantize`, which is two aclnn operators behind one name."""

import functools

from jax_ascend.core.checks import ACLNN, MAX_RANK, TORCH
from jax_ascend.core.dtypes import FP8, HIFLOAT8, DTypeLike, DTypeName
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels import static_quant
from jax_ascend.ops.arguments import Operand, Result
from jax_ascend.ops.dispatch import dispatch, operator
from jax_ascend.ops.dynamic_quant import SUPPORT
from jax_ascend.ops.recipe import Recipe, launch

_INTEGERS = ("int8", "uint8", "int32")
_FLOAT_ZERO_POINTS = {Arch.A2: ("bfloat16",), Arch.ASCEND950: ("bfloat16", "float32")}


def _contract(
    soc: Soc,
    input: Spec,
    scales: Spec,
    zero_points: Spec | None,
    dtype: DTypeName,
    axis: int,
    div_mode: bool,
) -> Recipe:
    target = "int4" if dtype == "int32" and not div_mode else dtype
    check = _check_dividing if div_mode else _check_multiplying
    axis = check(soc, input, scales, zero_points, target, axis)
    if zero_points:
        ACLNN.same_shape(zero_points, scales)
    ACLNN.rank(input, most=MAX_RANK)
    outputs = (Spec.packed(input.shape, target),)
    if input.is_empty:
        return Recipe(outputs)
    kernel = functools.partial(static_quant.quantize, axis=axis, dtype=target, divides=div_mode)
    name = "Quantize" if div_mode else "AscendQuantV2"
    return Recipe(outputs, kernel, launch(name, input, scales, zero_points))


def _check_dividing(
    soc: Soc, input: Spec, scales: Spec, zero_points: Spec | None, dtype: str, axis: int
) -> int:
    """Returns the axis that the scales run along."""
    ACLNN.dtype(input, soc.floats)
    ACLNN.dtype(scales, soc.floats)
    given = [input, scales]
    if zero_points:
        ACLNN.dtype(zero_points, _INTEGERS + _FLOAT_ZERO_POINTS.get(soc.arch, ()))
        given.append(zero_points)
    if any(tensor.dtype == "bfloat16" for tensor in given[1:]):
        for tensor in given:
            ACLNN.dtype(tensor, ["bfloat16"], "when the scales or zero points are")
    floats = (*FP8, HIFLOAT8) if soc.arch == Arch.ASCEND950 else ()
    ACLNN.one_of("dtype", dtype, _INTEGERS + floats)
    ACLNN.rank(scales, 1, 1)
    if scales.size == 1:
        return 0
    axis = ACLNN.axis("axis", axis, input)
    ACLNN.shape(scales, (input.shape[axis],), (1,), when=f"for axis {axis}")
    return axis


def _check_multiplying(
    soc: Soc, input: Spec, scales: Spec, zero_points: Spec | None, dtype: str, axis: int
) -> int:
    TORCH.rank(input, 1)
    if dtype == "int4":
        TORCH.multiple(input, -1, 8, "to pack int4")
    ACLNN.require(
        soc.arch != Arch.ASCEND910, "`div_mode` is False, but this chip only divides", "Pass True"
    )
    ACLNN.dtype(input, soc.floats)
    ACLNN.dtype(scales, soc.floats if input.dtype == "float32" else [input.dtype])
    if zero_points:
        ACLNN.same_dtype(zero_points, scales)
    ACLNN.one_of("dtype", dtype, SUPPORT[soc.arch].dst_types, "with `div_mode` False")
    axis = min(axis, -1)
    ACLNN.one_of("axis", axis, [-1] if soc.arch == Arch.ASCEND310P else [-1, -2])
    axis = ACLNN.axis("axis", axis, input)
    length = input.shape[axis]
    spread = tuple(length if a == axis else 1 for a in range(input.rank))
    ACLNN.shape(scales, (length,), (1,), spread, (1,) * input.rank, when=f"for axis {axis}")
    return axis


@operator(_contract, "y")
def quantize(
    input: Operand,
    scales: Operand,
    zero_points: Operand | None,
    dtype: DTypeLike,
    axis: int = 1,
    div_mode: bool = True,
    *,
    soc: str | None = None,
) -> Result:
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
