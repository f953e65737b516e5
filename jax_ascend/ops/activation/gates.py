"""What the operators with a SwiGLU gate and groups of rows share."""

import math
from collections.abc import Mapping

import jax

from jax_ascend.calling import Arguments, Result
from jax_ascend.core.checks import ACLNN, TILING, TORCH, Shape
from jax_ascend.core.dtypes import count_dtype
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.activation.gates import Clipping, Gate
from jax_ascend.kernels.groups import ends_of_sizes, is_in_a_group
from jax_ascend.numerics.variation import SIGMOID

PLAIN, CLIPPED_PAIRS, CLIPPED_HALVES = range(3)  # The values of `swiglu_mode`.
JOIN_HALVES = "Join two halves of one size"


def check_clipping(args: Arguments) -> None:
    """torch_npu checks these in every mode."""
    for name in ("clamp_limit", "glu_alpha", "glu_bias"):
        value = getattr(args, name)
        TORCH.require(
            math.isfinite(value),
            name,
            f"`{name}` is {value}, but must be finite",
            "Pass a finite float32, such as 3e38 for no limit",
        )
    TORCH.require(
        args.clamp_limit > 0,
        "clamp_limit",
        f"`clamp_limit` is {args.clamp_limit}, but must be positive",
        "Pass a positive limit, or leave it out if the mode does not clip",
    )


def gate_of(soc: Soc, mode: int, args: Arguments) -> Gate:
    clipping = None if mode == PLAIN else Clipping(args.clamp_limit, args.glu_alpha, args.glu_bias)
    if mode == CLIPPED_PAIRS:
        return Gate("even", soc.divider_flushes, clipping)
    return Gate("left" if args.activate_left else "right", soc.divider_flushes, clipping)


def check_group_sizes(group_index: Spec, takes_int32: bool, most: int | None = None) -> None:
    """With `most`, there must also be from 1 to that many groups."""
    allowed = ["int64", "int32" if takes_int32 else count_dtype()]
    ACLNN.dtype(group_index, allowed, remedy=f"Convert it to {count_dtype()}")
    TILING.rank(group_index, 1, 1, remedy="Pass the number of rows in each group")
    TILING.require(
        most is None or 1 <= group_index.size <= most,
        "group_index",
        f"`group_index` has {group_index.size} groups, but must have from 1 to {most}",
        "Only their total counts here, so pass that as one group",
    )


def behind_gate(
    results: Mapping[str, Result], args: Arguments, leading: Shape
) -> dict[str, Result]:
    """`results`, whose rows are laid out as `leading` and are written only within the groups."""

    def is_written(arrays: Arguments) -> jax.Array:
        return is_in_a_group(ends_of_sizes(arrays.group_index, math.prod(leading)), leading)

    part = is_written if args.group_index else None
    return {
        name: result.behind(SIGMOID).defined_where(part) if result.is_defined else result
        for name, result in results.items()
    }
