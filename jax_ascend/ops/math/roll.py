"""`roll`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jax_ascend.calling import (
    Arguments,
    Destination,
    InTorch,
    Operand,
    Out,
    Recipe,
    Result,
    Role,
    dispatch,
    operator,
)
from jax_ascend.core.checks import ACLNN, MAX_RANK
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.math import rolling
from jax_ascend.ops.math.destination import check_result_shape

_DTYPES = ("float32", "float16", "int8", "uint8", "int32", "uint32", "int64", "bool")
_MORE_DTYPES = (*_DTYPES, "bfloat16", "int16")


class _Chip(NamedTuple):
    dtypes: tuple[str, ...]
    rolls_any_axis: bool = False  # The older kernel rolls only axis 0.


_CHIPS = {
    Arch.ASCEND910: _Chip(_DTYPES),
    Arch.ASCEND310P: _Chip(_DTYPES),
    Arch.A2: _Chip(_MORE_DTYPES),
    Arch.ASCEND950: _Chip(_MORE_DTYPES, rolls_any_axis=True),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, shifts, dims, chip = args.x, args.shifts, args.dims, _CHIPS[soc.arch]
    ACLNN.dtype(x, chip.dtypes)
    ACLNN.same_dtype(args.out or x, x)
    check_result_shape(x.shape, args.out)
    ACLNN.require(
        len(shifts) == (len(dims) or 1),
        "shifts",
        f"`shifts` is {list(shifts)} for `dims` {list(dims)}",
        "Give one shift for each dim, or a single shift and no dims",
    )
    ACLNN.rank(x, most=MAX_RANK)
    results = {"y": Result(args.out or x.like(), Role.COPY)}
    if x.is_empty:
        return Recipe(results)
    axes = [ACLNN.axis("dims", dim, x) for dim in dims]
    net_shifts = _net_shifts(x, shifts, axes)

    def kernel(arrays: Arguments) -> jax.Array:
        return rolling.roll(arrays.x, net_shifts)

    return Recipe(results, kernel, _steps(chip, x, axes), formula=kernel)


def _net_shifts(x: Spec, shifts: tuple[int, ...], axes: list[int]) -> tuple[int, ...]:
    """A shift for each axis up to the last that moves, where it counts elements."""
    if not axes:
        return (shifts[0] % x.size,)
    totals = [0] * x.rank
    for axis, shift in zip(axes, shifts, strict=True):
        totals[axis] = (totals[axis] + shift) % x.shape[axis]
    last = max((axis for axis, total in enumerate(totals) if total), default=0)
    return (*totals[:last], totals[last] * math.prod(x.shape[last + 1 :]))


def _steps(chip: _Chip, x: Spec, axes: list[int]) -> tuple[str, ...]:
    if x.rank == 0:
        return ("ViewCopy",)
    squeezes = x.rank == 2 and x.shape[0] == 1 and 1 in axes
    steps = []
    if chip.rolls_any_axis or not axes:
        steps = ["Roll"]
    else:
        for axis in [0] if squeezes else axes:
            steps += ["Contiguous", *(["Transpose", "Roll", "Transpose"] if axis else ["Roll"])]
    if squeezes:
        steps = ["SqueezeNd", *steps, "UnsqueezeNd"]
    if x.dtype == "bool":
        steps = ["Cast", *steps, "Cast"]
    return ("Contiguous", *steps, "ViewCopy")


@operator(_contract, "y", updates={"y": "out"}, in_torch=InTorch(is_aten=True))
def roll(
    x: Operand[Out],
    shifts: int | Sequence[int],
    dims: int | Sequence[int] = (),
    *,
    out: Destination[Out] | None = None,
    soc: str | None = None,
) -> Out:
    """Shifts elements around along `dims`, bit for bit as `torch.roll` does.

    Args:
      x: float64, complex, uint16, uint64 and 8-bit floats are refused.
      shifts: one for each dim. Shifts on a repeated dim add up.
      dims: empty to roll the flattened tensor. `None` is refused, as aclnn refuses a null.
      out: gives the result's view, and must have the dtype of `x`.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> roll(jnp.arange(6).reshape(2, 3), 1, 1).tolist()
    [[2, 0, 1], [5, 3, 4]]
    """
    return dispatch(roll, locals())
