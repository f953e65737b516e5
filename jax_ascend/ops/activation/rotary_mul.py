"""`rotary_mul`."""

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
from jax_ascend.core.checks import ACLNN, TILING, TORCH
from jax_ascend.core.promotion import promote
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.activation import rotary
from jax_ascend.ops.activation.rotary_rules import WIDEST_ON_950, check_tables, check_width

_MODES = ("half", "interleave", "quarter", "interleave-half")
_WIDEST_ON_A2 = 896
_BLOCK_BYTES = 32


class _Chip(NamedTuple):
    max_widths: dict[str, int | None]  # By mode.
    is_fused: bool = True  # Whether one kernel rounds once.
    takes_matrix: bool = True
    limits_sharing: bool = False  # Whether only some of the input's axes may share the tables.


_CHIPS = {
    Arch.ASCEND910: _Chip({"half": None}, is_fused=False),
    Arch.ASCEND310P: _Chip({"half": None}, is_fused=False),
    Arch.A2: _Chip({"half": _WIDEST_ON_A2, "interleave": None}, limits_sharing=True),
    Arch.ASCEND950: _Chip(dict.fromkeys(_MODES, WIDEST_ON_950), takes_matrix=False),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, cos, sin, mode, chip = args.input, args.r1, args.r2, args.rotary_mode, _CHIPS[soc.arch]
    reorder = "Choose one of those, and reorder the last axis of all three tensors to suit it"
    TORCH.one_of("rotary_mode", mode, chip.max_widths, remedy=reorder)
    for tensor in (x, cos, sin):
        ACLNN.dtype(tensor, soc.floats)
    ACLNN.available(
        args.rotate is None or chip.takes_matrix,
        "a rotation matrix (`rotate`)",
        "rotate",
        "Leave it out, and pass the `rotary_mode` that moves the elements as it does",
    )
    if x.is_empty and chip.is_fused:
        return Recipe({"y": Result.values(x.shape, x.dtype)})
    TILING.rank(x, 3 if chip.is_fused else 4, 4)
    matrix = args.rotate if chip.is_fused else None
    shape, dtype = x.shape, x.dtype
    if not chip.is_fused and shape[-1] % 64:  # torch_npu composes plain operators.
        shape = TORCH.broadcast(x, cos, sin)
        dtype = promote(dtype, promote(cos.dtype, sin.dtype))
        steps: tuple[str, ...] = ("Chunk", "Neg", "Concat", "Mul", "Mul", "Add")
    else:
        check_tables(x, cos, sin)
        name = "RotaryPositionEmbedding" if chip.is_fused else "RotaryMul"
        steps = launch(name, x, cos, sin, matrix)
    TILING.multiple(x, -1, 4 if mode == "quarter" else 2, f"for mode {mode}")
    check_width(x, _WIDEST_ON_A2 if matrix else chip.max_widths[mode])
    if matrix:
        ACLNN.same_dtype(matrix, x)
        TILING.rank(x, 4, 4, "with `rotate`")
        TILING.shape(matrix, x.shape[-1:] * 2)
    if chip.limits_sharing and mode == "interleave":
        _check_sharing_in_interleave(x, cos)
    elif chip.limits_sharing and not matrix:
        _check_sharing_in_half(x, cos, soc.vector_cores)

    results = {"y": Result.values(shape, dtype)}
    if 0 in shape:
        return Recipe(results)
    rotation = rotary.Rotation(mode, chip.is_fused, dtype, rounds_tables=True)

    def operands(arrays: Arguments) -> tuple[jax.Array, ...]:
        return arrays.input, arrays.r1, arrays.r2, *([arrays.rotate] if matrix else [])

    return Recipe(
        results,
        lambda arrays: rotation.exact(*operands(arrays)),
        steps,
        formula=lambda arrays: rotation.plain(*operands(arrays)),
    )


def _leading_sizes(tensor: Spec) -> tuple[int, ...]:
    return (1, *tensor.shape)[-4:-1]


def _check_sharing_in_interleave(x: Spec, cos: Spec) -> None:
    a, b, c = _leading_sizes(x)
    TILING.require(
        _leading_sizes(cos) in ((a, 1, 1), (1, b, 1), (1, 1, c)),
        "r1",
        f"`r1` has shape {list(cos.shape)} for an `input` of {list(x.shape)}, but in mode "
        "interleave it must match one leading axis, and have size 1 on the others",
        "Broadcast the tables to the input's shape, and reshape all three to [1, 1, rows, D]",
    )


def _check_sharing_in_half(x: Spec, cos: Spec, cores: int) -> None:
    (a, b, c), tables, width = _leading_sizes(x), _leading_sizes(cos), x.shape[-1]
    if min(a, b, c) == 1:
        return
    if tables == (1, b, c):
        holds, rule = False, "they cannot be shared by the first axis alone"
    elif tables != (1, 1, c):
        return
    elif width // 2 * x.storage_dtype.itemsize % _BLOCK_BYTES == 0:
        holds, rule = a * b <= 8 * c, f"at most {8 * c} rows may share them, not {a * b}"
    else:
        most = ceil_div(c, cores) // 2
        holds = width >= 80 or a * b <= most
        rule = f"with this last axis at most {most} rows may share them, not {a * b}"
    TILING.require(
        holds,
        "input",
        f"the tables have shape {list(cos.shape)} for an `input` of {list(x.shape)}, but {rule}",
        "Broadcast `r1` and `r2` to the shape of `input`",
    )


@operator(_contract, "y", aclnn=["RotaryPositionEmbedding"], look_alikes=each(rotary_mode=_MODES))
def rotary_mul(
    input: Operand[Out],
    r1: Operand[Out],
    r2: Operand[Out],
    rotary_mode: str = "half",
    rotate: Operand[Out] | None = None,
    *,
    soc: str | None = None,
) -> Out:
    """The rotary position embedding: `input * r1 + rotated(input) * r2`.

    From A2 on, the tables are rounded to the input's dtype and the result is rounded once. The two
    early chips round each product instead, and unless 64 divides the width they promote the dtypes.

    Args:
      input: rank 4, or from A2 on also rank 3, with an even last axis, the width.
      r1: the cosines, with the input's rank and width. They broadcast over the other axes, but A2
        and A3 refuse some broadcasts, among them `[1, 1, positions, width]` for
        `[batch, heads, positions, width]` if `batch * heads > 8 * positions`.
      r2: the sines, shaped like `r1`.
      rotary_mode: "half"; from A2 on "interleave"; on ascend950 "quarter" and "interleave-half".
      rotate: on A2 and A3, at rank 4, a `[width, width]` matrix with
        `rotated(input) = input @ rotate`.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> x = jnp.array([[[1.0, 2.0, 3.0, 4.0]]])
    >>> rotary_mul(x, jnp.zeros_like(x), jnp.ones_like(x)).tolist()
    [[[-3.0, -4.0, 1.0, 2.0]]]
    """
    return dispatch(rotary_mul, locals())
