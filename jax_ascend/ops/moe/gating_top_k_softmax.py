"""`moe_gating_top_k_softmax`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_ascend.calling import Arguments, Operand, Out, Recipe, Result, dispatch, launch, operator
from jax_ascend.core.checks import ACLNN, LOOKUP, TILING, TORCH
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.kernels.moe import gating
from jax_ascend.numerics import exact
from jax_ascend.numerics.variation import NORM_SUM, SIGMOID

_MOST_PICKS = 1024
_FLOATS = ("float16", "bfloat16", "float32")


class _Chip(NamedTuple):
    inputs: tuple[str, ...] = _FLOATS
    ranks_in_float16: bool = False  # For float16 input of most shapes.
    most_reliable_tokens: int | None = None  # By a public report.


_CHIPS = {
    Arch.ASCEND310P: _Chip(("float16",), most_reliable_tokens=1024),
    Arch.A2: _Chip(ranks_in_float16=True),
    Arch.ASCEND950: _Chip(),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, finished, k = args.x, args.finished, args.k
    TORCH.rank(x, 2, 3)
    TORCH.dtype(x, _FLOATS)
    *leading, experts = x.shape
    TORCH.require(
        0 <= k <= experts,
        "k",
        f"`k` is {k}, but must be from 0 to {experts}, the number of experts",
        "Pass the number of experts that each token gets",
    )
    if finished:
        TORCH.dtype(finished, ["bool"], remedy="Pass `finished != 0`")
        TORCH.shape(finished, x.shape[:-1], when="like the rows of `x`")
    LOOKUP.chip(soc, _CHIPS)
    chip = _CHIPS[soc.arch]
    ACLNN.dtype(x, chip.inputs)
    shape = (*leading, k)
    results = {
        "y": Result.values(shape, x.dtype).behind(SIGMOID, NORM_SUM),
        "expert_idx": Result.index(shape).behind(SIGMOID, NORM_SUM),
        "row_idx": Result.index(shape),
    }
    if k == 0 or x.is_empty:
        return Recipe(results)
    TILING.require(
        k <= _MOST_PICKS,
        "k",
        f"`k` is {k}, but must be {_MOST_PICKS} or less",
        "Pick fewer experts",
    )
    rounds_first = chip.ranks_in_float16 and x.dtype == "float16" and not _sorts_float32(experts, k)

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        scores = gating.softmax(arrays.x, by_reciprocal=False, flushes=soc.divider_flushes)
        scores = exact.round_to(scores, jnp.float16) if rounds_first else scores
        picks = gating.top_k(scores, k)
        y = exact.narrow(gating.picked(scores, picks), arrays.x.dtype)
        if finished:
            picks = jnp.where(arrays.finished[..., None], experts, picks)
        row_idx = jnp.arange(math.prod(shape), dtype=jnp.int32).reshape(k, *leading)
        return {"y": y, "expert_idx": picks, "row_idx": jnp.moveaxis(row_idx, 0, -1)}

    steps = launch("MoeGatingTopKSoftmax", x, finished, outputs=3)
    return Recipe(results, kernel, steps, notes=_notes(chip, math.prod(leading)))


def _notes(chip: _Chip, tokens: int) -> tuple[str, ...]:
    most = chip.most_reliable_tokens or tokens
    if tokens <= most:
        return ()
    return (
        f"This chip has been reported to give Inf above {most} tokens. Splitting the {tokens} "
        "tokens between calls gives the same weights and experts.",
    )


def _sorts_float32(experts: int, k: int) -> bool:
    """Whether A2 has a kernel for this shape that ranks float16 input before rounding."""
    return experts < 8 or (experts % 8 == 0 and experts <= 1024 and k <= 8)


@operator(_contract, "y", "expert_idx", "row_idx")
def moe_gating_top_k_softmax(
    x: Operand[Out], finished: Operand[Out] | None = None, k: int = 1, *, soc: str | None = None
) -> tuple[Out, Out, Out]:
    """The `k` most probable experts of each token, by a float32 softmax. ascend910 lacks it.

    Of equal probabilities the lower expert comes first. For most shapes, A2 and A3 round those of
    float16 input before ranking them, so that near values tie.

    Args:
      x: logits `[..., experts]`, of rank 2 or 3.
      finished: bool `[...]`. Such a token's experts are all reported as the number of experts.
      k: at most the number of experts, and at most 1024.
      soc: the chip.

    Returns:
      Three arrays `[..., k]`: the probabilities, the experts, and `j * rows + row` for pick `j`.

    >>> y, experts, _ = moe_gating_top_k_softmax(jnp.array([[-200.0, 3.0, 3.0]]), k=2)
    >>> y.tolist(), experts.tolist()
    ([[0.5, 0.5]], [[1, 2]])
    """
    return dispatch(moe_gating_top_k_softmax, locals())
