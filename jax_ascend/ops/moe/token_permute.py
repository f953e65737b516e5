"""`moe_token_permute`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_ascend.calling import Arguments, Operand, Out, Recipe, Result, dispatch, launch, operator
from jax_ascend.calling.domains import picks_among
from jax_ascend.core.checks import ACLNN, LOOKUP, TILING, TORCH
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.kernels.moe.routing import places_of, sort_positions, take_rows
from jax_ascend.ops.moe.rules import check_not_padded, copied_rows


class _Chip(NamedTuple):
    most_picks: float = math.inf
    most_positions: float = math.inf


_CHIPS = {Arch.A2: _Chip(most_picks=512, most_positions=2**24 - 2), Arch.ASCEND950: _Chip()}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    tokens, indices, wanted = args.tokens, args.indices, args.num_out_tokens or 0
    TORCH.rank(tokens, 2, 2)
    TORCH.rank(indices, 1, 2, remedy="Reshape it to [tokens, picks for each token]")
    positions, picks = indices.size, indices.shape[1] if indices.rank == 2 else 1
    rows = min(wanted, positions) if wanted > 0 else positions + wanted
    TORCH.require(
        rows >= 0,
        "num_out_tokens",
        f"`num_out_tokens` is {wanted}, but there are only {positions} rows to drop",
        f"Pass {-positions} or more, or None to keep all",
    )
    LOOKUP.chip(soc, _CHIPS)
    chip = _CHIPS[soc.arch]
    ACLNN.dtype(tokens, (*soc.floats, "int8"))
    ACLNN.dtype(indices, ("int32", "int64"))
    TILING.shape(indices, (tokens.shape[0], *indices.shape[1:]), when="to match `tokens`")
    check_not_padded(args.padded_mode)
    TILING.require(
        picks <= chip.most_picks,
        "indices",
        f"`indices` has {picks} picks for each token, but may have {chip.most_picks} at most",
        "Pick fewer experts",
    )
    TILING.require(
        positions <= chip.most_positions,
        "indices",
        f"`indices` has {positions} elements, but may have {chip.most_positions} at most",
        "Route the tokens in smaller batches",
    )
    results = {
        "permuted_tokens": copied_rows(tokens, (rows, tokens.shape[1])),
        "sorted_indices": Result.index((positions,)),
    }
    if indices.is_empty:
        return Recipe(results)

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        _, order = sort_positions(arrays.indices.astype(jnp.float32).astype(jnp.int32))
        permuted = take_rows(arrays.tokens, order[:rows] // picks)
        return {"permuted_tokens": permuted, "sorted_indices": places_of(order, positions)}

    steps = launch("MoeTokenPermute", tokens, indices, outputs=2)
    # Any number names an expert here, so the domain is only a likely one.
    return Recipe(results, kernel, steps, domains={"indices": picks_among(8 * picks)})


@operator(_contract, "permuted_tokens", "sorted_indices")
def moe_token_permute(
    tokens: Operand[Out],
    indices: Operand[Out],
    num_out_tokens: int | None = None,
    padded_mode: bool = False,
    *,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """Copies each token once for each of its experts, and sorts the copies stably by expert.

    From A2 on. The experts are compared as float32, so those past `2**24` can tie.

    Args:
      tokens: `[tokens, width]`, of a float type or int8.
      indices: the experts, int32 or int64, `[tokens, picks]` or `[tokens]`.
      num_out_tokens: the most rows to return or, if negative, how many to drop from the end.
      padded_mode: must be False.
      soc: the chip.

    Returns:
      The rows, and the int32 row of each pick, `[tokens * picks]`, which `moe_token_unpermute`
      takes.

    >>> rows, places = moe_token_permute(jnp.array([[1.0], [2.0]]), jnp.array([[2, 0], [0, 1]]))
    >>> rows.tolist(), places.tolist()
    ([[1.0], [2.0], [2.0], [1.0]], [3, 0, 1, 2])
    """
    return dispatch(moe_token_permute, locals())
