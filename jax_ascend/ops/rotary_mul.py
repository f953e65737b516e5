"""`rotary_mul`."""

from typing import NamedTuple

from jax_ascend.core.checks import ACLNN, TILING, TORCH
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels import activations
from jax_ascend.ops.arguments import Operand, Result
from jax_ascend.ops.dispatch import dispatch, operator
from jax_ascend.ops.recipe import Recipe, launch


class _Support(NamedTuple):
    modes: tuple[str, ...] = ("half",)
    least_rank: int = 4
    max_width: int | None = None


_SUPPORT = {
    Arch.ASCEND950: _Support(("half", "interleave", "quarter", "interleave-half"), 3, 1024),
    Arch.A2: _Support(("half", "interleave"), 3, 895),
    Arch.ASCEND310P: _Support(),
    Arch.ASCEND910: _Support(),
}


def _contract(
    soc: Soc, input: Spec, r1: Spec, r2: Spec, rotary_mode: str, rotate: Spec | None
) -> Recipe:
    support, fused = _SUPPORT[soc.arch], soc.arch >= Arch.A2
    TORCH.one_of("rotary_mode", rotary_mode, support.modes)
    for tensor in (input, r1, r2):
        ACLNN.dtype(tensor, soc.floats)
    ACLNN.require(
        rotate is None or soc.arch != Arch.ASCEND950,
        "`rotate` is given, but this chip takes no rotation matrix",
        "Choose a `rotary_mode` instead",
    )
    TILING.rank(input, support.least_rank, 4)
    TILING.rank(r1, input.rank, input.rank, "like `input`")
    TILING.same_shape(r2, r1)
    width = input.shape[-1]
    TILING.require(
        r1.shape[-1] == width
        and all(n in (1, m) for n, m in zip(r1.shape, input.shape, strict=True)),
        f"`r1` has shape {list(r1.shape)}, but must have the last axis of `input`, "
        f"{list(input.shape)}, and broadcast to it",
        "Repeat half-width tables to the full width",
    )
    TILING.multiple(input, -1, 4 if rotary_mode == "quarter" else 2, f"for mode {rotary_mode}")
    TILING.require(
        width <= (support.max_width or width),
        f"the last axis of `input` has size {width}, but must be at most {support.max_width}",
        "Split the heads first",
    )
    matrix = rotate if fused else None
    if matrix:
        ACLNN.same_dtype(matrix, input)
        TILING.shape(matrix, (width, width))
    if input.is_empty:
        return Recipe((input.like(),))
    composed = ("Chunk", "Neg", "Concat", "Mul", "Mul", "Add")
    return Recipe(
        (input.like(),),
        lambda x, cos, sin, turn: activations.rotary_mul(
            x, cos, sin, turn if matrix else None, mode=rotary_mode, fused=fused
        ),
        launch("RotaryPositionEmbedding" if fused else "RotaryMul", input, r1, r2, matrix)
        if fused or width % 64 == 0
        else composed,
    )


@operator(_contract, "y")
def rotary_mul(
    input: Operand,
    r1: Operand,
    r2: Operand,
    rotary_mode: str = "half",
    rotate: Operand | None = None,
    *,
    soc: str | None = None,
) -> Result:
    """The rotary position embedding: `input * r1 + rotated(input) * r2`.

    From A2 on, the tables are rounded to the input's dtype and the result is rounded once. The two
    early chips round each product instead.

    Args:
      input: rank 4, or from A2 on also rank 3, with an even last axis D.
      r1: the cosines, with the input's rank and D. They broadcast over the other axes.
      r2: the sines, shaped like `r1`.
      rotary_mode: "half"; from A2 on "interleave"; on ascend950 "quarter" and "interleave-half".
      rotate: on A2 and A3, a `[D, D]` matrix that gives `rotated(input) = input @ rotate`.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> x = jnp.array([[[1.0, 2.0, 3.0, 4.0]]])
    >>> rotary_mul(x, jnp.zeros_like(x), jnp.ones_like(x)).tolist()
    [[[-3.0, -4.0, 1.0, 2.0]]]
    """
    return dispatch(rotary_mul, locals())
