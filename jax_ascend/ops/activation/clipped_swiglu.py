"""`clipped_swiglu`."""

import math
from typing import NamedTuple

import jax

from jax_ascend.calling import (
    Arguments,
    Operand,
    Out,
    Recipe,
    Result,
    dispatch,
    each,
    launch,
    operator,
)
from jax_ascend.calling.domains import group_sizes
from jax_ascend.core.checks import ACLNN, LOOKUP, TILING, TORCH
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.activation.gates import Clipping, Gate, gated
from jax_ascend.kernels.groups import rows_in_groups
from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.ops.activation.gates import JOIN_HALVES, behind_gate, check_group_sizes


class _Chip(NamedTuple):
    most_groups: int | None = None
    needs_positive_limit: bool = False


_CHIPS = {Arch.A2: _Chip(), Arch.ASCEND950: _Chip(most_groups=8192, needs_positive_limit=True)}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x = args.x
    axis = TORCH.axis("dim", args.dim, x)
    LOOKUP.chip(soc, _CHIPS)
    chip = _CHIPS[soc.arch]
    ACLNN.dtype(x, soc.floats)
    TILING.multiple(x, args.dim, 2, "to split in halves", JOIN_HALVES)
    if args.group_index:
        check_group_sizes(args.group_index, takes_int32=False, most=chip.most_groups)
    TILING.require(
        not (chip.needs_positive_limit and args.limit <= 0),
        "limit",
        f"`limit` is {args.limit}, but must be positive",
        "Pass a positive limit, or infinity for none",
    )
    leading = x.shape[:axis]
    shape = (*leading, x.shape[axis] // 2, *x.shape[axis + 1 :])
    results = behind_gate({"y": Result.values(shape, x.dtype)}, args, leading)
    if x.is_empty:
        return Recipe(results)
    clipping = Clipping(args.limit, args.alpha, args.bias)
    gate = Gate("even" if args.interleaved else "left", soc.divider_flushes, clipping)
    split = RowSplit.balanced(math.prod(leading), soc.vector_cores)

    def kernel(arrays: Arguments) -> jax.Array:
        rows, is_kept = arrays.x.reshape(*leading, -1), rows_in_groups(arrays.group_index, leading)
        return map_rows(gated, split, rows, where=is_kept, gate=gate).reshape(shape)

    steps = launch("ClippedSwiglu", x, args.group_index)
    domains = {"group_index": group_sizes(split.rows, may_overrun=True)}
    return Recipe(results, kernel, steps, domains=domains)


@operator(_contract, "y", look_alikes=each(interleaved=(True, False)))
def clipped_swiglu(
    x: Operand[Out],
    *,
    group_index: Operand[Out] | None = None,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
    soc: str | None = None,
) -> Out:
    """`a * sigmoid(alpha * a) * (b + bias)`, with `a` capped at `limit` and `b` within `±limit`.

    From A2 on. It is computed in float32 and rounded once. The axes from `dim` on form one row.

    Args:
      x: float16, bfloat16 or float32, with an even size along `dim`.
      group_index: the number of rows in each group: int64, or also int32 while x64 is off. Rows
        past their total are undefined on a chip, and zero here.
      dim: the axis that is halved.
      alpha: the gate's slope.
      limit: positive on ascend950.
      bias: see above.
      interleaved: whether `a` and `b` are a row's even and odd elements, or else its two halves.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> clipped_swiglu(jnp.array([[99.0, -50.0, 0.0, 1.0]]), limit=20.0).tolist()
    [[-380.0, 0.0]]
    """
    return dispatch(clipped_swiglu, locals())
