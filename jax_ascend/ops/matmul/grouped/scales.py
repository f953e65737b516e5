"""The shapes that each form of `grouped_matmul` needs of its scales, offsets and bias."""

import dataclasses
from typing import NamedTuple

from jax_ascend.core.checks import ACLNN, TILING, Shape, either, not_implemented
from jax_ascend.core.soc import Arch
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.matmul.sums import SQUARE_BLOCK
from jax_ascend.kernels.quant.mx import BLOCK_SIZE as MX_BLOCK
from jax_ascend.ops.matmul.forms import F, Form, H
from jax_ascend.ops.matmul.grouped import forms, rules
from jax_ascend.ops.matmul.grouped.rules import PER_COLUMN, PER_ROW
from jax_ascend.ops.matmul.operands import Matrix, require_shape

_W4A8_SLICE, _W4A8_MAX_DEPTH = 256, 18432
_FP4_STEP = 64  # It divides K and N where only the weight is FP4.


class _IntegerWeightRules(NamedTuple):
    """What 16-bit floats by integers need."""

    group_sizes: tuple[int, ...] = ()  # Any, if none are listed.
    offset_for_int8: bool = False


_INTEGER_WEIGHT_RULES = {
    Arch.A2: _IntegerWeightRules(offset_for_int8=True),
    Arch.ASCEND950: _IntegerWeightRules(group_sizes=(32, 64, 128, 256)),
}


class _W4A8Rules(NamedTuple):
    """What int8 by int4 needs. `row_scale_axes` lists what may follow M in `per_token_scale`."""

    row_scale_axes: tuple[Shape, ...]
    takes_only_whole_slices: bool = False
    limits_depth: bool = True
    depth_step: int = 1


# By chip, and by whether there is an `offset`.
_W4A8_RULES = {
    (Arch.A2, False): _W4A8Rules(((), (1,)), depth_step=64),
    (Arch.A2, True): _W4A8Rules(((1,),), depth_step=64),
    (Arch.ASCEND950, False): _W4A8Rules(((),), takes_only_whole_slices=True),
    (Arch.ASCEND950, True): _W4A8Rules(((),), limits_depth=False),
}


@dataclasses.dataclass(frozen=True)
class Part:
    """One tensor of `weight`, with all that it meets. It may be a stack of experts."""

    x: Matrix
    weight: Matrix
    row_scale: Spec | None
    scale: Spec | None
    offset: Spec | None
    bias: Spec | None

    @property
    def per_column(self) -> tuple[int, ...]:
        return (*self.weight.batch, self.weight.columns)

    def per_slice(self, count: int) -> tuple[int, ...]:
        return (*self.weight.batch, count, self.weight.columns)

    @property
    def slices(self) -> int | None:
        """How many rows of scales an expert has, if its scale has an axis for them."""
        has_axis = self.scale and self.scale.rank == self.weight.spec.rank
        return self.scale.shape[-2] if self.scale and has_axis else None

    @property
    def group_size(self) -> int:
        """How many rows of an expanded weight share a scale. 0 means all."""
        return self.weight.rows // self.slices if self.slices else 0


def check_scales(arch: Arch, form: Form, output: str, part: Part) -> None:
    scale, row_scale = part.scale, part.row_scale
    if scale is None:
        pass
    elif form.name == forms.INTEGER_WEIGHT:
        _check_integer_weight(arch, part, scale)
    elif form.name == forms.FP4_WEIGHT:
        _check_fp4_weight(part, scale)
    elif form.name in (forms.W8A8, forms.W8A8_WORDS, forms.W8A8_FLOAT):
        _check_per_column(part, scale)
        if row_scale and form.name == forms.W8A8_FLOAT:
            _reject_per_tensor(part, row_scale, (part.x.rows,))
        if row_scale:
            require_shape(row_scale, (part.x.rows,), meaning=PER_ROW)
    else:
        assert row_scale is not None
        if form.name == forms.W4A8:
            _check_w4a8(arch, output, part, scale, row_scale)
        elif form.name == forms.BLOCKS:
            _check_blocks(part, scale, row_scale)
        else:
            if form.name == forms.MX_W4A8:
                _check_fp4_beside_wider(part.weight, "K", form.name)
            rules.check_mx_scales(part.x, row_scale, part.weight, scale)
    if part.bias:
        require_shape(part.bias, part.per_column, meaning=PER_COLUMN)


def _check_per_column(part: Part, scale: Spec) -> None:
    _reject_per_tensor(part, scale, part.per_column)
    require_shape(scale, part.per_column, meaning=PER_COLUMN)


def _reject_per_tensor(part: Part, scale: Spec, usual: tuple[int, ...]) -> None:
    experts = part.weight.batch
    if scale.shape != usual and scale.shape in (experts or (1,), (*experts, 1)):
        not_implemented(
            scale,
            f"one value of `{scale.name}` for each expert",
            f"Repeat the values to {list(usual)}",
        )


def _check_integer_weight(arch: Arch, part: Part, scale: Spec) -> None:
    depth, slices, needs = part.weight.rows, part.slices, _INTEGER_WEIGHT_RULES[arch]
    if slices is None or part.weight.dtype != "int4":
        _check_per_column(part, scale)
    else:
        require_shape(scale, part.per_slice(slices), meaning="a row of N values for each group")
        rules.require_equal_groups(scale, slices, depth)
        if needs.group_sizes and part.group_size not in needs.group_sizes:
            ACLNN.refuse(
                scale,
                f"`{scale.name}` makes groups of {part.group_size} rows, but they must have "
                f"{either(needs.group_sizes)}",
                "Quantise in groups of such a size. "
                "A scale for all of K has no axis for the groups",
            )
    ACLNN.require(
        part.offset or not needs.offset_for_int8 or part.weight.dtype != "int8",
        "antiquant_offset",
        "`antiquant_offset` is None, but an int8 weight needs it on this chip",
        "Pass zeros like `antiquant_scale`",
    )
    if part.offset:
        ACLNN.same_dtype(part.offset, scale)
        require_shape(part.offset, scale.shape, meaning="a value for each of `antiquant_scale`")


def _check_fp4_weight(part: Part, scale: Spec) -> None:
    when = f"for {forms.FP4_WEIGHT}"
    ACLNN.dtype(part.weight.spec, [F], when, "Pack its values with `convert_weight_to_int4pack`")
    _check_fp4_beside_wider(part.weight, "N", forms.FP4_WEIGHT)
    meaning = f"a row of N scales for each {MX_BLOCK} of K, not in pairs"
    require_shape(scale, part.per_slice(part.weight.rows // MX_BLOCK), meaning=meaning)


def _check_fp4_beside_wider(weight: Matrix, packed_axis: str, form: str) -> None:
    rules.require_packed_along(weight, packed_axis, form)
    remedy = "Pad that axis with zeros in each tensor that has it"
    weight.require_multiples(_FP4_STEP, _FP4_STEP, f"for {form}", remedy)


def _check_blocks(part: Part, scale: Spec, row_scale: Spec) -> None:
    weight = part.weight
    depth, width = (ceil_div(size, SQUARE_BLOCK) for size in (weight.rows, weight.columns))
    meaning = f"a value for each block of {SQUARE_BLOCK} by {SQUARE_BLOCK} of each expert"
    require_shape(scale, (*weight.batch, depth, width), meaning=meaning)
    meaning = f"a value for each {SQUARE_BLOCK} elements of each row of `x`"
    require_shape(row_scale, (part.x.rows, depth), meaning=meaning)


def _check_w4a8(arch: Arch, output: str, part: Part, scale: Spec, row_scale: Spec) -> None:
    depth, rows, slices = part.weight.rows, part.x.rows, part.slices or 1
    rules.require_packed_along(part.weight, "N", forms.W4A8)
    meaning = f"one row of N values for each expert, or one for each {_W4A8_SLICE} of K"
    require_shape(scale, part.per_slice(slices), meaning=meaning)
    needs = _W4A8_RULES[arch, bool(part.offset)]
    require_shape(row_scale, *[(rows, *axes) for axes in needs.row_scale_axes], meaning=PER_ROW)
    rules.require_w4a8_bias("bias", part.bias)
    if part.offset:
        ACLNN.dtype(part.offset, [F])
        require_shape(part.offset, part.per_slice(1), meaning=PER_COLUMN)
        ACLNN.require(
            slices == 1,
            "offset",
            f"`offset` is given, but `scale` has {slices} rows for each expert",
            "Quantise with one scale for each column, or without an offset",
        )
        remedy = "Pass float16, and convert the result"
        ACLNN.one_of("output_dtype", output, [H], "with `offset`", remedy)
    if slices * _W4A8_SLICE != depth:
        ACLNN.require(
            not needs.takes_only_whole_slices,
            "scale",
            f"`scale` has {slices} rows for each expert and K is {depth}, but without an `offset` "
            f"this chip needs a row for each {_W4A8_SLICE} of K",
            "Give it those rows, or pass one row with an `offset` of zeros and a float16 result",
        )
        if slices != 1:
            not_implemented(scale, f"{forms.W4A8} with {slices} rows of scales for K = {depth}")
    if needs.limits_depth:
        rules.require_depth(depth, _W4A8_MAX_DEPTH, forms.W4A8)
    remedy = "Pad K with zeros in both operands"
    TILING.multiple(part.x.spec, -1, needs.depth_step, f"for {forms.W4A8}", remedy)
