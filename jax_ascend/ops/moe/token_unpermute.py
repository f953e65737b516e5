"""`moe_token_unpermute`."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jax_ascend.calling import Arguments, Operand, Out, Recipe, Result, dispatch, launch, operator
from jax_ascend.calling.domains import Reader
from jax_ascend.core.checks import ACLNN, LOOKUP, TILING, TORCH
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.kernels.moe.combining import Picks, Summing, combine
from jax_ascend.ops.moe.rules import check_not_padded, row_indices


class _Chip(NamedTuple):
    summing: Summing
    lowest_index: int  # Every chip skips an index past the last row, but only some skip -1.


_BEFORE_950 = _Chip(Summing(starts_from_zero=False, skips_zero_weights=True), lowest_index=0)
_CHIPS = {
    Arch.ASCEND310P: _BEFORE_950,
    Arch.A2: _BEFORE_950,
    Arch.ASCEND950: _Chip(Summing(starts_from_zero=True), lowest_index=-1),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    rows, indices, probs = args.permuted_tokens, args.sorted_indices, args.probs
    TORCH.rank(rows, 2, 2)
    TORCH.rank(indices, 1, 1, remedy="Flatten it, with each token's picks side by side")
    if probs:
        TORCH.rank(probs, 2, 2, remedy="Reshape it to [tokens, picks for each token]")
        TORCH.require(
            probs.shape[1] > 0,
            "probs",
            "`probs` has no picks for a token",
            "Give each token at least one",
        )
    LOOKUP.chip(soc, _CHIPS)
    ACLNN.dtype(rows, soc.floats)
    ACLNN.dtype(indices, ["int32"])
    check_not_padded(args.padded_mode)
    if probs:
        ACLNN.dtype(probs, soc.floats)
        TILING.require(
            probs.size == indices.size,
            "probs",
            f"`probs` has {probs.size} elements, but `sorted_indices` has {indices.size}",
            "Pass one weight for each index",
        )
    tokens, picks = probs.shape if probs else (indices.size, 1)
    results = {"y": Result.values((tokens, rows.shape[1]), rows.dtype)}
    if results["y"].spec.is_empty:
        return Recipe(results)
    summing, lowest_index = _CHIPS[soc.arch]

    def kernel(arrays: Arguments) -> jax.Array:
        places = arrays.sorted_indices.reshape(tokens, picks)
        weights = arrays.probs.T if probs else None
        return combine(arrays.permuted_tokens, Picks(places.T, weights), summing)

    steps = launch("MoeTokenUnpermute", rows, indices, probs)
    domain = row_indices(indices, rows).within(
        lowest_index,
        is_used=_has_weight if probs and summing.skips_zero_weights else None,
    )
    return Recipe(results, kernel, steps, domains={"sorted_indices": domain})


def _has_weight(read: Reader) -> np.ndarray:
    return read("probs").reshape(-1) != 0


@operator(_contract, "y")
def moe_token_unpermute(
    permuted_tokens: Operand[Out],
    sorted_indices: Operand[Out],
    probs: Operand[Out] | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
    *,
    soc: str | None = None,
) -> Out:
    """The weighted sum of each token's rows, in float32 and in the order of its picks.

    ascend910 lacks it. An index that names no row, such as -1, is skipped. Before ascend950 so is
    a pick of weight 0, which hides a NaN in its row.

    Args:
      permuted_tokens: `[rows, width]`.
      sorted_indices: int32 `[tokens * picks]`, with each pick's row at `token * picks + pick`.
      probs: the weights `[tokens, picks]`, of any float type. Without them each token has one pick.
      padded_mode: must be False.
      restore_shape: ignored.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> rows, places = jnp.array([[1.0], [10.0]]), jnp.array([1, 0], jnp.int32)
    >>> moe_token_unpermute(rows, places, jnp.array([[0.5, 0.25]])).tolist()
    [[5.25]]
    """
    return dispatch(moe_token_unpermute, locals())
