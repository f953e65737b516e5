"""What the grouped products share: the group list, lists of experts, and the shapes of scales."""

import dataclasses
from collections.abc import Callable, Sequence

import jax

from jax_ascend.calling import Arguments
from jax_ascend.calling.domains import Domain, group_ends, group_sizes
from jax_ascend.core.checks import ACLNN, TORCH, Shape, Stage
from jax_ascend.core.dtypes import E2M1, count_dtype
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.groups import is_in_a_group
from jax_ascend.kernels.matmul import Storage
from jax_ascend.kernels.matmul.grouped import Groups, ListType
from jax_ascend.ops.matmul.operands import Matrix, require_shape
from jax_ascend.ops.matmul.scale_words import scale_domains
from jax_ascend.ops.quant.mx_rules import paired_shape

MAX_GROUPS = 1024
PER_COLUMN = "a value for each column of each expert"
PER_ROW = "a value for each row of `x`"


@dataclasses.dataclass(frozen=True)
class Grouping:
    """How a call's `group_list` cuts `row_count` rows."""

    list_type: int
    row_count: int

    def groups(self, arrays: Arguments) -> Groups:
        return Groups.read(arrays.group_list, self.list_type, self.row_count)

    def defined_rows(self, arrays: Arguments) -> jax.Array:
        return is_in_a_group(self.groups(arrays).ends, (self.row_count,))

    def domains(self, *scales: Spec | None) -> dict[str, Domain]:
        """For `Recipe.domains`: valid values of the group list and of `scales`."""
        draw = group_ends if self.list_type == ListType.ENDS else group_sizes
        return {"group_list": draw(self.row_count), **scale_domains(*scales)}


def check_group_list(
    group_list: Spec, list_type: int, expert_count: int | None, may_be_short: bool = False
) -> None:
    """Checks all but the values, which a device never looks at either."""
    ACLNN.require(
        group_list.dtype in ("int64", count_dtype()),
        "group_list",
        f"`group_list` has dtype {group_list.dtype}, but must be int64, or int32 while x64 is off",
        "Convert it with `astype(int)`",
    )
    entry = (2,) if list_type == ListType.EXPERTS_AND_SIZES else ()
    content = ("the row at which it ends", "its size", "its expert and its size")[list_type]
    ACLNN.require(
        group_list.rank and group_list.shape[1:] == entry,
        "group_list",
        f"`group_list` has shape {list(group_list.shape)}, but must be "
        f"{'[E, 2]' if entry else '[E]'} when `group_list_type` is {list_type}",
        f"Give each group {content}, or choose the `group_list_type` that fits the list",
    )
    length = group_list.shape[0]
    ACLNN.require(
        length <= MAX_GROUPS,
        "group_list",
        f"`group_list` has {length} entries, but may have at most {MAX_GROUPS}",
        "Split the experts between calls",
    )
    ACLNN.require(
        expert_count in (None, length) or (may_be_short and length < (expert_count or 0)),
        "group_list",
        f"`group_list` has {length} entries, but there are {expert_count} experts",
        "Give each expert one entry, even if it has no rows",
    )


def require_length(
    name: str, tensors: Sequence[Spec] | None, length: int, remedy: str, stage: Stage = ACLNN
) -> None:
    """Checks a list of tensors, if it is given."""
    count = length if tensors is None else len(tensors)
    stage.require(
        count == length, name, f"`{name}` holds {count} tensors, but must hold {length}", remedy
    )


def require_absent(args: Arguments, names: Sequence[str], when: str) -> None:
    for name in names:
        ACLNN.require(
            not getattr(args, name),
            name,
            f"`{name}` is given, but is not taken {when}",
            f"Leave `{name}` out. If it should change the result, apply it outside this call",
        )


def check_depth(x: Matrix, weight: Matrix) -> None:
    TORCH.require(
        (x.dtype, weight.dtype, x.columns) != (E2M1, E2M1, 2),
        x.spec,
        "K is 2, but two FP4 operands need more",
        "Pad K with zeros in both operands",
    )
    has_result = all((*x.spec.shape[:-1], weight.columns))
    ACLNN.require(x.columns or not has_result, x.spec, "K is 0", "Skip the call")


def require_depth(depth: int, most: int, form: str) -> None:
    ACLNN.require(
        depth <= most,
        "x",
        f"K is {depth}, but must be at most {most} for {form}",
        "Split K between calls of `grouped_matmul`, each with the scales and bias of its own part, "
        "and add their results",
    )


def require_equal_groups(scale: Spec, count: int, depth: int) -> None:
    ACLNN.require(
        count and depth % count == 0,
        scale,
        f"`{scale.name}` has {count} groups, which do not divide K = {depth}",
        "Quantise in equal groups",
    )


def require_w4a8_bias(name: str, bias: Spec | None) -> None:
    ACLNN.require(
        bias,
        name,
        f"`{name}` is None, but int8 by int4 needs it",
        "Pass float32 `[E, N]`: 8 times the sum over K of the weight times its scale",
    )


def require_packed_along(weight: Matrix, axis: str, form: str) -> None:
    ACLNN.require(
        weight.packed_axis == {"K": -2, "N": -1}[axis],
        weight.spec,
        f"`{weight.spec.name}` has shape {list(weight.spec.shape)}, but must be packed along "
        f"{axis} for {form}",
        f"Unpack it with `formats.unpack`, and pack it again along {axis}",
    )


def require_nz(weights: Sequence[Matrix], form: str) -> None:
    """For torch tensors. In JAX a plain array stands for such a weight."""
    for weight in weights:
        ACLNN.require(
            weight.is_nz,
            weight.spec,
            f"`{weight.spec.name}` is in {weight.spec.format}, but must be in NZ for {form}",
            "Cast it with `npu_format_cast(weight, 29)`, before taking any transposed view",
        )


def check_mx_scales(x: Matrix, row_scale: Spec, weight: Matrix, scale: Spec) -> None:
    meaning = "a pair of scales for each 64 of K, as `dynamic_mx_quant` does along that axis"
    columns: Shape = (*weight.batch, weight.rows, weight.columns)
    require_shape(scale, paired_shape(columns, -2), meaning=meaning)
    require_shape(row_scale, paired_shape((x.rows, x.columns), -1), meaning=meaning)


def common_storage(
    weights: Sequence[Matrix],
) -> tuple[Storage, Callable[[Sequence[jax.Array]], list[jax.Array]]]:
    """One description of all `weights`, and what turns their storage into such arrays.

    They stay as they lie in memory, unless they lie in different ways.
    """
    if len({weight.in_place for weight in weights}) == 1:
        storage, readers = weights[0].in_place, [weight.read_in_place for weight in weights]
    else:
        storage, readers = weights[0].dense, [weight.spec.read for weight in weights]
    return storage, lambda arrays: [read(a) for read, a in zip(readers, arrays, strict=True)]
