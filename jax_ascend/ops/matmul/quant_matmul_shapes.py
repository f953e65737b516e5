"""The shapes and group sizes that each form of `quant_matmul` needs."""

import dataclasses
import math
from collections.abc import Callable

from jax_ascend.core.checks import ACLNN, TILING, Shape
from jax_ascend.core.dtypes import E2M1
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.matmul.sums import MX_BLOCK, SQUARE_BLOCK
from jax_ascend.ops.matmul import quant_matmul_forms as forms
from jax_ascend.ops.matmul.forms import F, Form, H
from jax_ascend.ops.matmul.operands import Matrix, require_shape
from jax_ascend.ops.matmul.quant_matmul_chips import Chip

_INT4_GROUP = 256
_MAX_W4A8_DEPTH = 29576
_PER_COLUMN, _PER_ROW = "a value for each column of `x2`", "a value for each row of `x1`"
_PAD_DEPTH = "Pad K with zeros in both operands"


@dataclasses.dataclass(frozen=True)
class Problem:
    """A call whose dtypes fit `form`."""

    chip: Chip
    form: Form
    x1: Matrix
    x2: Matrix
    batch: Shape
    scale: Spec
    row_scale: Spec | None
    offset: Spec | None
    bias: Spec | None
    groups: Shape

    @property
    def sizes(self) -> tuple[int, int, int]:
        """M, N and K, in the order of `group_sizes`."""
        return self.x1.rows, self.x2.columns, self.x1.columns


def check_shapes(call: Problem) -> None:
    name, (_, n, _) = call.form.name, call.sizes
    if call.offset and name not in (forms.REQUANTISED, forms.W4A8, forms.INT4_GROUPS):
        reason = "`offset` is given, but only an int8 result, int8 by int4 and int4 groups take one"
        ACLNN.refuse("offset", reason, "Leave it out, and add it to the result")
    if call.x1.dtype == "int4":
        ACLNN.rank(call.x2.spec, 2, 2, "for int4", "Make one call for each matrix of `x2`")
    _CHECKS.get(name, _check_vectors)(call)
    if call.bias:
        is_batched = len(call.batch) == 1 and call.x1.dtype != "int4"
        shapes = [(n,), *[(*call.batch, 1, n)] * is_batched]
        allowed = [(1, n)] if name == forms.MX_W4A8 else shapes
        require_shape(call.bias, *allowed, meaning=f"{_PER_COLUMN}, or add it to the result")


def _check_vectors(call: Problem) -> None:
    """The forms with one scale for each column, and perhaps one for each row."""
    name, (m, n, _) = call.form.name, call.sizes
    require_shape(call.scale, (n,), (1,), meaning=f"{_PER_COLUMN}, shared by the whole batch")
    if call.row_scale:
        allowed = [(m,), *[(1,)] * (name == forms.FLOAT8_PER_TOKEN)]
        tokens = math.prod(call.x1.spec.shape[:-1])
        if call.row_scale.size == tokens > m:
            flatten = (
                f"Flatten both: `x1` to [{tokens}, {call.x1.spec.shape[-1]}] and `pertoken_scale` "
                f"to [{tokens}], and give the result its batch axes back"
            )
            remedy = "Make one call for each batch entry" if call.x2.batch else flatten
            ACLNN.shape(call.row_scale, *allowed, when="(the batch shares it)", remedy=remedy)
        require_shape(call.row_scale, *allowed, meaning=f"{_PER_ROW}, shared by the whole batch")
    if call.offset:
        ACLNN.dtype(call.offset, [F])
        require_shape(call.offset, (n,), (1,), meaning=_PER_COLUMN)
    is_float32_per_channel = name == forms.PER_CHANNEL and call.scale.dtype == F
    if not call.chip.ignores_group_sizes or call.x2.is_nz or is_float32_per_channel:
        _require_no_groups(call)


def _check_mx(call: Problem) -> None:
    _, _, k = call.sizes
    inferred = (1, 1, k // (2 * ceil_div(k, 2 * MX_BLOCK)))
    outcome = [given or guess for given, guess in zip(call.groups, inferred, strict=True)]
    _require_groups(outcome, [[1, 1, MX_BLOCK]], "once zeros are inferred")
    _check_mx_scales(call)
    ACLNN.require(call.x1.dtype != E2M1 or k > 2, "x1", f"K is {k}, but FP4 needs more", _PAD_DEPTH)


def _check_mx_w4a8(call: Problem) -> None:
    _require_matrices(call, packed_axis=-2)
    ACLNN.multiple(call.x1.spec, -1, 8, f"for {call.form.name}", _PAD_DEPTH)
    _require_groups(list(call.groups), [[1, 1, MX_BLOCK], [0, 0, MX_BLOCK]])
    _check_mx_scales(call)


def _check_mx_scales(call: Problem) -> None:
    assert call.row_scale is not None
    m, n, k = call.sizes
    pairs = ceil_div(k, 2 * MX_BLOCK)
    made = "the scales that `dynamic_mx_quant` returns for `{}` with `axis={}`"
    require_shape(call.row_scale, (*call.x1.batch, m, pairs, 2), meaning=made.format("x1", -1))
    require_shape(call.scale, (*call.x2.batch, pairs, n, 2), meaning=made.format("x2", -2))


def _check_blocks(call: Problem) -> None:
    assert call.row_scale is not None
    counts = call.row_scale.shape[-2], call.scale.shape[-1], call.row_scale.shape[-1]
    outcome = [
        given or (size // count if count and size % count == 0 else 0)
        for given, size, count in zip(call.groups, call.sizes, counts, strict=True)
    ]
    allowed = [[rows, SQUARE_BLOCK, SQUARE_BLOCK] for rows in (1, SQUARE_BLOCK)]
    _require_groups(outcome, allowed, "once zeros are inferred, which needs whole blocks")
    m, n, k = map(ceil_div, call.sizes, outcome)
    meaning = "a value for each block of `{}`, with the same batch axes"
    require_shape(call.row_scale, (*call.x1.batch, m, k), meaning=meaning.format("x1"))
    require_shape(call.scale, (*call.x2.batch, k, n), meaning=meaning.format("x2"))


def _check_w4a8(call: Problem) -> None:
    assert call.row_scale is not None
    _require_matrices(call, packed_axis=-1)
    m, n, k = call.sizes
    remedy = "Pass `8 * (weight * scale).sum(0)`, which makes up for the way that `x1` is split"
    offset = _required_offset(call, F, remedy)
    require_shape(offset, (n,), meaning=_PER_COLUMN)
    if call.scale.rank < 2:
        _require_no_groups(call)
        ACLNN.multiple(call.x1.spec, -1, 2, f"for {call.form.name}", _PAD_DEPTH)
        require_shape(call.scale, (n,), meaning=_PER_COLUMN)
        require_shape(call.row_scale, (m,), meaning=_PER_ROW)
    else:
        allowed = [[rows, columns, _INT4_GROUP] for rows in (0, 1) for columns in (0, 1)]
        _require_groups(list(call.groups), allowed, "when `scale` is a matrix")
        ACLNN.multiple(call.x1.spec, -1, _INT4_GROUP, "when `scale` is a matrix", _PAD_DEPTH)
        _check_group_scales(call, call.scale)
    ACLNN.require(
        k <= _MAX_W4A8_DEPTH,
        "x1",
        f"K is {k}, but must be at most {_MAX_W4A8_DEPTH} for {call.form.name}",
        "Split K between calls, each with the `offset` of its own rows, and add their results",
    )


def _check_int4_groups(call: Problem) -> None:
    _require_matrices(call, packed_axis=-2)
    _, n, k = call.sizes
    offset = _required_offset(call, H, "Pass zeros if the weight is symmetric")
    _require_groups(list(call.groups), [[*call.groups[:2], _INT4_GROUP]])
    _check_group_scales(call, call.scale, offset)
    for axis, size, factor in (("K", k, 4 * _INT4_GROUP), ("N", n, _INT4_GROUP)):
        TILING.require(
            size % factor == 0,
            "x2",
            f"{axis} is {size}, but must be a multiple of {factor} for {call.form.name}",
            _PAD_DEPTH if axis == "K" else "Pad N, and drop those columns from the result",
        )


def _check_group_scales(call: Problem, *tables: Spec) -> None:
    assert call.row_scale is not None
    m, n, k = call.sizes
    for table in tables:
        meaning = f"a row for each {_INT4_GROUP} rows of `x2`"
        require_shape(table, (ceil_div(k, _INT4_GROUP), n), meaning=meaning)
    require_shape(call.row_scale, (m, 1), meaning=_PER_ROW)


def _require_matrices(call: Problem, packed_axis: int) -> None:
    when = f"for {call.form.name}"
    ACLNN.rank(call.x2.spec, 2, 2, when, "Make one call for each matrix of `x2`")
    ACLNN.rank(call.x1.spec, 2, 2, when, "Flatten the leading axes of `x1` and of its scales")
    ACLNN.require(
        call.x2.packed_axis == packed_axis,
        "x2",
        f"`x2` is packed along {'KN'[call.x2.packed_axis]}, but must be packed along "
        f"{'KN'[packed_axis]} {when}",
        "Unpack it with `formats.unpack`, and pack it along the other axis",
    )


def _required_offset(call: Problem, dtype: str, remedy: str) -> Spec:
    if call.offset is None:
        ACLNN.refuse("offset", f"`offset` is absent, but is required for {call.form.name}", remedy)
    ACLNN.dtype(call.offset, [dtype], f"for {call.form.name}")
    return call.offset


def _require_no_groups(call: Problem) -> None:
    when = "when the scales are vectors"
    ACLNN.one_of("group_sizes", list(call.groups), [[0, 0, 0]], when, "Leave it out")


def _require_groups(given: list[int], allowed: list[list[int]], when: str = "") -> None:
    remedy = "Quantise in groups of such a size, and give all of it in `group_sizes`"
    ACLNN.one_of("group_sizes", given, allowed, when, remedy)


_CHECKS: dict[str, Callable[[Problem], None]] = {
    forms.MX: _check_mx,
    forms.MX_W4A8: _check_mx_w4a8,
    forms.BLOCKS: _check_blocks,
    forms.W4A8: _check_w4a8,
    forms.INT4_GROUPS: _check_int4_groups,
}
