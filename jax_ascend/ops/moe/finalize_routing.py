"""`moe_finalize_routing`."""

import math
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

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
from jax_ascend.calling.domains import Reader, picks_among
from jax_ascend.core.checks import ACLNN, LOOKUP, TILING, not_implemented
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.kernels.moe.combining import Picks, Summing, combine
from jax_ascend.ops.moe.rules import row_indices

_PADDED_MODES, _PICK_MAJOR_MODES = (1, 3), (0, 1)


class _Chip(NamedTuple):
    is_implemented: bool = True
    takes_any_float_scales: bool = False
    skips_picks_anywhere: bool = False  # Otherwise only a padded mode may have picks with no row.
    starts_from_zero: bool = False
    sums_in_float16: bool = False  # If the rows are float16.


_CHIPS = {
    Arch.ASCEND310P: _Chip(is_implemented=False),
    Arch.A2: _Chip(sums_in_float16=True),
    Arch.ASCEND950: _Chip(
        takes_any_float_scales=True, skips_picks_anywhere=True, starts_from_zero=True
    ),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    rows, indices, scales = args.expanded_permuted_rows, args.expanded_src_to_dst_row, args.scales
    LOOKUP.chip(soc, _CHIPS)
    chip = _CHIPS[soc.arch]
    if args.k != 1:
        not_implemented("k", "a `k` other than 1", "Use `moe_token_unpermute`")
    if not chip.is_implemented:
        not_implemented(None, "this chip's version", "Use `moe_token_unpermute`")
    _check_dtypes(soc, args)
    tokens, picks = _check_shapes(chip, args)
    results = {"y": Result.values((tokens, rows.shape[-1]), rows.dtype)}
    if results["y"].spec.is_empty:
        return Recipe(results)
    summing = Summing(
        starts_from_zero=chip.starts_from_zero,
        in_float16=rows.dtype == "float16" and chip.sums_in_float16,
    )
    order: Literal["C", "F"] = "C" if args.drop_pad_mode in _PICK_MAJOR_MODES else "F"

    def has_row(read: Reader) -> np.ndarray:
        return read("expanded_src_to_dst_row").reshape(picks, tokens, order=order).T >= 0

    def kernel(arrays: Arguments) -> jax.Array:
        places = arrays.expanded_src_to_dst_row.reshape(picks, tokens, order=order)
        weights, experts = jax.tree.map(
            jnp.transpose, (arrays.scales, arrays.export_for_source_row)
        )
        flat = arrays.expanded_permuted_rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
        skips = jax.tree.leaves([arrays.skip1, arrays.skip2])
        return combine(flat, Picks(places, weights, experts), summing, skips, arrays.bias)

    inputs = rows, indices, args.skip1, args.skip2, args.bias, scales, args.export_for_source_row
    lowest = -1 if chip.skips_picks_anywhere or args.drop_pad_mode in _PADDED_MODES else 0
    last_row = math.prod(rows.shape[:-1]) - 1
    domains = {
        "expanded_src_to_dst_row": row_indices(indices, rows).within(lowest, last_row),
        "export_for_source_row": picks_among(picks),
    }
    if args.bias:
        count = args.bias.shape[0]
        domains["export_for_source_row"] = picks_among(count).within(0, count - 1, has_row)
    return Recipe(results, kernel, launch("MoeFinalizeRoutingV2", *inputs), domains=domains)


def _check_dtypes(soc: Soc, args: Arguments) -> None:
    rows = args.expanded_permuted_rows
    ACLNN.dtype(rows, soc.floats)
    for tensor in filter(None, (args.skip1, args.skip2, args.bias)):
        ACLNN.same_dtype(tensor, rows)
    for tensor in filter(None, (args.expanded_src_to_dst_row, args.export_for_source_row)):
        ACLNN.dtype(tensor, ["int32"])
    if args.scales:
        like_rows = [rows.dtype, "float32"] if rows.dtype == "bfloat16" else [rows.dtype]
        allowed = soc.floats if _CHIPS[soc.arch].takes_any_float_scales else like_rows
        ACLNN.dtype(args.scales, allowed, f"with rows of {rows.dtype}")


def _check_shapes(chip: _Chip, args: Arguments) -> tuple[int, int]:
    """Returns the number of tokens, and of picks for each."""
    rows, indices, scales = args.expanded_permuted_rows, args.expanded_src_to_dst_row, args.scales
    mode, bias, experts = args.drop_pad_mode, args.bias, args.export_for_source_row
    TILING.one_of("drop_pad_mode", mode, range(4))
    rank = 3 if mode in _PADDED_MODES else 2
    remedy = "Pass [rows, H] in modes 0 and 2, and [experts, capacity, H] in modes 1 and 3"
    TILING.rank(rows, rank, rank, f"with `drop_pad_mode` {mode}", remedy)
    TILING.rank(indices, 1, 1, remedy="Flatten it")
    if scales:
        TILING.rank(scales, 2, 2, remedy="Reshape it to [tokens, picks for each token]")
        TILING.shape(indices, (scales.size,), when="to match `scales`")
    tokens, picks = scales.shape if scales else (indices.size, 1)
    width = rows.shape[-1]
    if not chip.skips_picks_anywhere and mode not in _PADDED_MODES:
        TILING.shape(rows, (indices.size, width), when="to have a row for each index")
    TILING.require(
        args.skip1 or not args.skip2,
        "skip2",
        "`skip2` is given without `skip1`",
        "Pass it as `skip1`",
    )
    for skip in filter(None, (args.skip1, args.skip2)):
        TILING.shape(skip, (tokens, width), when="like the result")
    if experts:
        TILING.shape(experts, (tokens, picks), when="to name an expert for each pick")
    if bias:
        TILING.rank(bias, 2, 2, remedy="Pass a row for each expert")
        TILING.shape(bias, (bias.shape[0], width), when="to be as wide as the rows")
        if mode in _PADDED_MODES:
            TILING.shape(bias, (rows.shape[0], width), when="to have the experts of the rows")
        TILING.require(
            bias.shape[0] >= picks,
            "bias",
            f"`bias` has rows for {bias.shape[0]} experts, but each token picks {picks}",
            "Pass a row for every expert",
        )
        TILING.require(
            experts,
            "bias",
            "`bias` is given without `export_for_source_row`",
            "Pass each pick's expert there",
        )
    return tokens, picks


@operator(_contract, "y", aclnn=["MoeFinalizeRoutingV2"], look_alikes=each(drop_pad_mode=range(4)))
def moe_finalize_routing(
    expanded_permuted_rows: Operand[Out],
    skip1: Operand[Out] | None,
    skip2: Operand[Out] | None,
    bias: Operand[Out] | None,
    scales: Operand[Out] | None,
    expanded_src_to_dst_row: Operand[Out],
    export_for_source_row: Operand[Out] | None,
    drop_pad_mode: int = 0,
    k: int = 1,
    *,
    soc: str | None = None,
) -> Out:
    """`skip1 + skip2`, plus `(row + bias[expert]) * scale` for each of a token's picks in turn.

    From A2 on. It is computed in float32, except that A2 and A3 round every step of float16. A pick
    whose index names no row, such as -1, is skipped. One whose expert is out of range has no bias.

    Args:
      expanded_permuted_rows: `[tokens * picks, width]`, or `[experts, capacity, width]` in modes 1
        and 3.
      skip1: `[tokens, width]`.
      skip2: likewise, and only with `skip1`.
      bias: `[experts, width]`.
      scales: the weights `[tokens, picks]`. Without them each token has one pick.
      expanded_src_to_dst_row: int32 `[tokens * picks]`, the row of each pick.
      export_for_source_row: int32 `[tokens, picks]`, the expert of each pick. The spelling is
        torch_npu's.
      drop_pad_mode: a pick's index is at `pick * tokens + token` in modes 0 and 1. In modes 2 and 3
        it is at `token * picks + pick`, which is how `moe_init_routing_v2` gives it.
      k: only 1 is implemented.
      soc: the chip.

    >>> rows, skip, weights = jnp.array([[1.0], [10.0]]), jnp.ones((1, 1)), jnp.array([[0.5, 2.0]])
    >>> places = jnp.array([1, 0], jnp.int32)
    >>> moe_finalize_routing(rows, skip, None, None, weights, places, None).tolist()
    [[8.0]]
    """
    return dispatch(moe_finalize_routing, locals())
