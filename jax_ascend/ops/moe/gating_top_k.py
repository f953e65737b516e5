"""`moe_gating_top_k`."""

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
from jax_ascend.core.checks import ACLNN, LOOKUP, TILING, TORCH, not_implemented, refused_earlier
from jax_ascend.core.soc import FROM_A2, Arch, Soc
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.moe import gating
from jax_ascend.numerics.variation import NORM_SUM, SIGMOID

_SOFTMAX, _SIGMOID = 0, 1
_MOST_EXPERTS = 2048
_EXPERTS_BEFORE_CANN_8_3 = 256
_SORTED_AT_ONCE = 32  # A chip pads each group to a multiple of this.
# These do not pad groups that make no difference: one group, single experts, or all of them kept.
_SKIPPING_IDLE_GROUPS = (Arch.A2,)


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, bias = args.x, args.bias
    TORCH.rank(x, 2, 2)
    if bias:
        remedy = "Pass both as float32, which keeps their values"
        TORCH.dtype(bias, [x.dtype], "like `x`", remedy)
        TORCH.shape(bias, x.shape[1:], when="like a row of `x`")
    TORCH.require(
        bool(args.input_ids) == bool(args.tid2eid),
        "input_ids",
        "only one of `input_ids` and `tid2eid` is given",
        "Pass both or neither",
    )
    LOOKUP.chip(soc, FROM_A2)
    ACLNN.dtype(x, soc.floats)
    _check_tiling(soc, args)
    if args.input_ids:
        not_implemented("input_ids", "routing by `input_ids` and `tid2eid`")
    if args.norm_type not in (_SOFTMAX, _SIGMOID):
        not_implemented("norm_type", "`norm_type` 2")

    shape, is_sigmoid = (x.shape[0], args.k), args.norm_type == _SIGMOID
    behind_scores = [SIGMOID] if is_sigmoid else [SIGMOID, NORM_SUM]
    results = {
        "y": Result.values(shape, x.dtype).behind(SIGMOID, NORM_SUM),
        "expert_idx": Result.index(shape).behind(*behind_scores),
        "out": Result.values(x.shape, "float32").behind(*behind_scores).defined_if(args.out_flag),
    }
    if x.is_empty:
        return Recipe(results)
    groups = gating.Groups(args.group_count, args.k_group, scored_by=args.group_select_mode + 1)

    def kernel(arrays: Arguments) -> dict[str, jax.Array | None]:
        x, flushes = arrays.x, soc.divider_flushes
        if is_sigmoid:
            scores = gating.sigmoid(x, flushes=flushes)
        else:
            scores = gating.softmax(x, by_reciprocal=True, flushes=flushes)
        picks = gating.top_k(gating.steered(scores, arrays.bias), args.k, groups)
        y = gating.weights(
            gating.picked(scores, picks),
            epsilon=args.eps if is_sigmoid or args.renorm else None,
            factor=args.routed_scaling_factor,
            dtype=x.dtype,
            flushes=flushes,
        )
        return {"y": y, "expert_idx": picks, "out": scores if args.out_flag else None}

    return Recipe(
        results, kernel, launch("MoeGatingTopK", x, bias, outputs=3), notes=_notes(x.shape[1])
    )


def _notes(experts: int) -> tuple[str, ...]:
    if experts == _EXPERTS_BEFORE_CANN_8_3:
        return ()
    what = f"{experts} experts, or any other number than {_EXPERTS_BEFORE_CANN_8_3}"
    return (refused_earlier(what, "those before 8.3"),)


def _check_tiling(soc: Soc, args: Arguments) -> None:
    experts, count, kept = args.x.shape[1], args.group_count, args.k_group
    TILING.require(
        experts <= _MOST_EXPERTS,
        "x",
        f"`x` has {experts} experts, but may have {_MOST_EXPERTS} at most",
        "Use fewer experts, or `moe_gating_top_k_softmax`, which has no such limit",
    )
    TILING.require(
        count >= 1 and experts % count == 0,
        "group_count",
        f"`group_count` is {count}, but must be positive and divide the {experts} experts",
        "Pass the number of equal groups, or 1 for none",
    )
    TILING.require(
        1 <= kept <= count,
        "k_group",
        f"`k_group` is {kept}, but must be from 1 to {count}, the `group_count`",
        "Pass the number of groups that a token may use",
    )
    size = experts // count
    TILING.require(
        1 <= args.k <= kept * size,
        "k",
        f"`k` is {args.k}, but must be from 1 to {kept * size}, the experts in `k_group` groups",
        "Pass a `k` in that range, or keep more groups",
    )
    TILING.one_of("group_select_mode", args.group_select_mode, [0, 1])
    TILING.one_of("renorm", args.renorm, [0, 1])
    if size < 2:
        TILING.one_of("group_select_mode", args.group_select_mode, [0], "for groups of one expert")
    TILING.one_of("norm_type", args.norm_type, range(3))
    padded = count * ceil_div(size, _SORTED_AT_ONCE) * _SORTED_AT_ONCE
    is_unpadded = soc.arch in _SKIPPING_IDLE_GROUPS and count in (1, experts, kept)
    TILING.require(
        padded <= _MOST_EXPERTS or is_unpadded,
        "group_count",
        f"{count} groups of {size} experts, each padded to a multiple of {_SORTED_AT_ONCE}, "
        f"take {padded} places, but may take {_MOST_EXPERTS} at most",
        "Use fewer and larger groups",
    )


@operator(
    _contract,
    "y",
    "expert_idx",
    "out",
    look_alikes=each(renorm=(0, 1), norm_type=(0, 1), group_select_mode=(0, 1)),
)
def moe_gating_top_k(
    x: Operand[Out],
    k: int,
    *,
    bias: Operand[Out] | None = None,
    input_ids: Operand[Out] | None = None,
    tid2eid: Operand[Out] | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
    soc: str | None = None,
) -> tuple[Out, Out, Out]:
    """Each token's `k` best experts among its best groups, as in DeepSeek-V3. From A2 on.

    Of equal scores the lower expert or group comes first.

    Args:
      x: logits `[tokens, experts]`, with at most 2048 experts.
      k: the number of experts for each token.
      bias: `[experts]`, of the dtype of `x`. It is added to the scores to choose, but not to weigh.
      input_ids: for routing by a hash, which is not implemented.
      tid2eid: likewise.
      k_group: the number of groups that a token may use.
      group_count: the number of equal groups of consecutive experts.
      group_select_mode: a group scores its best expert (0), or the sum of its two best (1).
      renorm: 1 divides the weights by their sum plus `eps`. A sigmoid's always are.
      norm_type: the scores are a softmax (0) or a sigmoid (1) of the logits.
      out_flag: whether to return all the scores.
      routed_scaling_factor: multiplies the weights last.
      eps: see `renorm`.
      soc: the chip.

    Returns:
      The weights and the int32 experts, both `[tokens, k]`, and the float32 scores
      `[tokens, experts]`.

    >>> import jax.numpy as jnp
    >>> y, experts, _ = moe_gating_top_k(jnp.array([[1.0, 3.0, 2.0, 3.0]]), 2, renorm=1)
    >>> y.tolist(), experts.tolist()
    ([[0.5, 0.5]], [[1, 3]])
    """
    return dispatch(moe_gating_top_k, locals())
