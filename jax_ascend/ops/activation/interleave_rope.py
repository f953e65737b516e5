"""`interleave_rope`."""

from typing import NamedTuple

from jax_ascend.calling import Arguments, Operand, Out, Recipe, Result, dispatch, launch, operator
from jax_ascend.core.checks import ACLNN, LOOKUP, TILING
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.activation.rotary import Rotation
from jax_ascend.ops.activation.rotary_rules import WIDEST_ON_950, check_tables, check_width


class _Chip(NamedTuple):
    dtypes: tuple[str, ...]
    only_width: int | None  # Without one, the shapes are those of `rotary_mul`.


_CHIPS = {
    Arch.A2: _Chip(("float16", "bfloat16"), only_width=64),
    Arch.ASCEND950: _Chip(("float16", "bfloat16", "float32"), only_width=None),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    LOOKUP.chip(soc, _CHIPS)
    x, cos, sin, chip = args.x, args.cos, args.sin, _CHIPS[soc.arch]
    ACLNN.dtype(x, chip.dtypes)
    for table in (cos, sin):
        ACLNN.same_dtype(table, x)
    results = {"y": Result.values(x.shape, x.dtype)}
    if chip.only_width:
        _check_fixed_shapes(x, cos, sin, chip.only_width)
    elif x.is_empty:
        return Recipe(results)
    else:
        TILING.rank(x, 3, 4)
        check_tables(x, cos, sin)
        TILING.multiple(x, -1, 2, "to be read in pairs")
        check_width(x, WIDEST_ON_950)
    rotation = Rotation("interleave-half", True, x.dtype)
    return Recipe(
        results,
        lambda arrays: rotation.exact(arrays.x, arrays.cos, arrays.sin),
        launch("InterleaveRope", x, cos, sin),
        formula=lambda arrays: rotation.plain(arrays.x, arrays.cos, arrays.sin),
    )


def _check_fixed_shapes(x: Spec, cos: Spec, sin: Spec, width: int) -> None:
    TILING.rank(x, 4, 4)
    TILING.not_empty(x)
    batch, heads, length, _ = x.shape
    by_hand = "Put each row's even elements before its odd ones, and call `rotary_mul`"
    TILING.shape(x, (batch, heads, length, width), remedy=by_hand)
    TILING.shape(cos, (batch, 1, length, width), (batch, 1, 1, width))
    TILING.same_shape(sin, cos)


@operator(_contract, "y")
def interleave_rope(
    x: Operand[Out], cos: Operand[Out], sin: Operand[Out], *, soc: str | None = None
) -> Out:
    """DeepSeek's rotation, from A2 on. It reads neighbours as pairs, and writes them as halves.

    Args:
      x: float16 or bfloat16 `[B, N, S, 64]`. ascend950 also takes float32, and the shapes of
        `rotary_mul`.
      cos: `[B, 1, S, 64]` or `[B, 1, 1, 64]` in the same dtype, with the angles twice end to end.
      sin: like `cos`.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> x = jnp.array([[[1.0, 2.0, 3.0, 4.0]]])
    >>> interleave_rope(x, jnp.ones_like(x), jnp.zeros_like(x)).tolist()
    [[[1.0, 3.0, 2.0, 4.0]]]
    """
    return dispatch(interleave_rope, locals())
