"""The ways in which `grouped_matmul` pairs rows with weights."""

import enum
import math
from typing import NamedTuple

from jax_ascend.calling import Arguments
from jax_ascend.core.checks import ACLNN, TORCH, not_implemented
from jax_ascend.core.soc import Arch
from jax_ascend.ops.matmul import strides
from jax_ascend.ops.matmul.grouped import rules
from jax_ascend.ops.matmul.operands import Matrix, require_extent

_NO_GROUPS, _BY_ROWS, _BY_DEPTH = -1, 0, 2
_MAX_TENSORS = 128


class Layout(enum.Enum):
    """The value completes the phrase "a call with ..."."""

    STACKED = "one `x` and a stack of weights"
    LISTED = "one `x` and a list of weights"
    JOINED = "a list of `x` and one result"
    SEPARATE = "separate products"
    ALONG_K = "groups along K"


class _Chip(NamedTuple):
    layouts: tuple[Layout, ...] = tuple(Layout)
    most_float_tensors: int = _MAX_TENSORS
    limits_inner_axis: bool = True
    column_multiple: int = 1


CHIPS = {
    Arch.ASCEND310P: _Chip(layouts=(Layout.STACKED,), column_multiple=16),
    Arch.A2: _Chip(),
    Arch.ASCEND950: _Chip(most_float_tensors=rules.MAX_GROUPS, limits_inner_axis=False),
}


def check_in_torch(args: Arguments) -> None:
    remedy = "Pass 0 to group the rows of `x`, 2 to group K, or -1 for separate products"
    TORCH.one_of("group_type", args.group_type, (_NO_GROUPS, _BY_ROWS, _BY_DEPTH), remedy=remedy)
    for name in ("x", "weight"):
        TORCH.require(getattr(args, name), name, f"`{name}` is an empty list", "Skip the call")
    TORCH.one_of("split_item", args.split_item, range(4), remedy=_split_remedy(args))


def choose_layout(arch: Arch, args: Arguments) -> Layout:
    rows, weights = len(args.x), len(args.weight)
    if args.group_type == _NO_GROUPS:
        layout = Layout.SEPARATE
    elif args.group_type == _BY_DEPTH:
        layout = Layout.ALONG_K
    else:
        layout = Layout.JOINED if rows > 1 else Layout.LISTED if weights > 1 else Layout.STACKED
    when = f"for a call with {layout.value}"
    ACLNN.available(
        layout in CHIPS[arch].layouts,
        f"a call with {layout.value}",
        "group_type",
        f"Pass {Layout.STACKED.value}, with `group_type=0`",
    )
    if layout == Layout.ALONG_K:
        rules.require_length("x", args.x, 1, "Join them along K")
        if weights > 1:
            not_implemented("weight", "a list of weights with groups along K")
    allowed = (0, 1) if layout == Layout.SEPARATE else (2, 3)
    ACLNN.one_of("split_item", args.split_item, allowed, when, _split_remedy(args))
    if layout in (Layout.JOINED, Layout.SEPARATE):
        rules.require_length("weight", args.weight, rows, "Pass a matrix for each tensor of `x`")
    return layout


def check_counts(arch: Arch, layout: Layout, args: Arguments, is_quantised: bool) -> None:
    """Checks the length of the lists and `group_list`."""
    most = _MAX_TENSORS if is_quantised else CHIPS[arch].most_float_tensors
    ACLNN.require(
        len(args.weight) <= most,
        "weight",
        f"`weight` holds {len(args.weight)} tensors, but may hold at most {most}",
        "Split the experts between calls",
    )
    if layout == Layout.SEPARATE:
        ACLNN.require(
            not args.group_list,
            "group_list",
            "`group_list` is given, but `group_type` is -1, which means no groups",
            "Leave it out, or pass `group_type=0` and `split_item=2` to group the rows of `x`",
        )
    elif layout != Layout.JOINED:
        ACLNN.require(
            args.group_list, "group_list", "`group_list` is None, but is required", "Pass one"
        )
    if args.group_list:
        count = args.weight[0].shape[0] if layout == Layout.STACKED else len(args.weight)
        experts = None if layout == Layout.ALONG_K else count
        rules.check_group_list(args.group_list, args.group_list_type, experts)
        ACLNN.require(
            not args.group_list.is_empty, "group_list", "there are no groups", "Skip the call"
        )


def check_lists(layout: Layout, args: Arguments, tables: list[str]) -> None:
    """`tables` names the lists that have a tensor for each one of `weight`."""
    if layout == Layout.ALONG_K:
        rules.require_absent(args, ["bias"], f"with {layout.value}")
    rules.require_length("per_token_scale", args.per_token_scale, 1, "Join them, as `x` is joined")
    for name in tables:
        remedy = "Pass one for each tensor of `weight`. Where that is a stack, stack these too"
        rules.require_length(name, getattr(args, name), len(args.weight), remedy)
    for name in ("x", "weight", *tables):
        first, *others = getattr(args, name)
        for tensor in others:
            ACLNN.same_dtype(tensor, first)
            if layout == Layout.LISTED:
                ACLNN.same_shape(tensor, first)


def check_tuning(args: Arguments) -> None:
    rows = max(math.prod(x.shape[:-1]) for x in args.x)
    expected = args.tuning_config[0] if args.tuning_config else 0
    ACLNN.require(
        0 <= expected <= rows,
        "tuning_config",
        f"`tuning_config` expects {expected} rows for each expert, but must expect 0 to {rows}",
        "Pass 0 as its first entry, which changes no result",
    )


def pair_operands(
    arch: Arch, layout: Layout, args: Arguments, dtypes: tuple[str, str]
) -> list[tuple[Matrix, Matrix]]:
    """Checks the operands' shapes, and gives each tensor of `weight` with its `x`."""
    when, rank = f"for a call with {layout.value}", 3 if layout == Layout.STACKED else 2
    remedy = "Pass one `[E, K, N]` with `group_type=0`. Any other call takes matrices `[K, N]`"
    chip, pairs = CHIPS[arch], []
    for index, spec in enumerate(args.weight):
        x = Matrix(args.x[index % len(args.x)], dtypes[0])
        ACLNN.rank(x.spec, 2, 6 if layout == Layout.SEPARATE else 2, when)
        if spec.rank == rank + 2 and spec.shape[-2] == 16:
            not_implemented(
                spec,
                "a weight given as NZ bytes",
                "Pass the plain array, or the `Tensor` that `format_cast` makes of it",
            )
        ACLNN.rank(spec, rank, rank, when, remedy)
        weight = Matrix.weight(spec, dtypes[1], x, ACLNN)
        if layout != Layout.ALONG_K:
            rules.check_depth(x, weight)
        if chip.limits_inner_axis:
            _check_inner_extents(layout, x, weight)
        padding = "Pad N with zeros, and drop those results"
        ACLNN.multiple(spec, -1, chip.column_multiple, remedy=padding)
        pairs.append((x, weight))
    widths = sorted({weight.columns for _, weight in pairs})
    ACLNN.require(
        len(widths) == 1 or layout == Layout.SEPARATE,
        "weight",
        f"the weights have N = {widths[0]} and N = {widths[-1]}, but share one result",
        "Pass `group_type=-1` and `split_item=0` to get a result for each",
    )
    return pairs


def _check_inner_extents(layout: Layout, x: Matrix, weight: Matrix) -> None:
    """Only the axis that is innermost in memory has a limit. Along K, a chip has `x` transposed."""
    extents = {"M": x.rows, "K": weight.rows, "N": weight.columns}
    of_x = "M" if layout == Layout.ALONG_K else "K"
    of_weight = "K" if strides.is_transposed(weight.spec) else "N"
    for operand, axis in ((x, of_x), (weight, of_weight)):
        require_extent(operand, axis, extents[axis])


def _split_remedy(args: Arguments) -> str:
    if args.group_type == _NO_GROUPS:
        return "Pass `split_item=0`, which gives a result for each product"
    return "Pass `split_item=2`, which gives one result for all groups"
