"""Which mixes of dtypes `grouped_matmul` takes, on which chips and in which layouts."""

from collections.abc import Sequence
from typing import NamedTuple

from jax_ascend.calling import Arguments
from jax_ascend.core.checks import ACLNN, not_implemented
from jax_ascend.core.dtypes import E1M2, E2M1, E8M0, FP8, HIFLOAT8
from jax_ascend.core.soc import FROM_310P, FROM_A2, ON_950, ON_A2, Arch
from jax_ascend.kernels.matmul import Bias, Epilogue, Sum
from jax_ascend.kernels.matmul.grouped import ListType
from jax_ascend.ops.matmul import operands
from jax_ascend.ops.matmul.forms import (
    ABSENT,
    FLOAT8,
    FP4_PAIR,
    FP8_BY_FP4,
    FP8_PAIRS,
    INT4,
    INT8,
    INT8_BY_INT4,
    WORDS,
    B,
    F,
    Form,
    H,
    Mix,
    Names,
    find_form,
    takes_operands,
)
from jax_ascend.ops.matmul.grouped import rules
from jax_ascend.ops.matmul.grouped.layouts import Layout
from jax_ascend.ops.matmul.scale_words import as_words

FLOAT, SUMS = "unquantised operands", "an int32 result"
W8A8, W8A8_WORDS, W4A8 = "int8 with float scales", "int8 with 64-bit scales", "int8 by int4"
INTEGER_WEIGHT, FP4_WEIGHT = "16-bit floats by integers", "16-bit floats by FP4"
W8A8_FLOAT, BLOCKS, MX, MX_W4A8 = "8-bit floats", "128-wide blocks", "MX operands", "FP8 by FP4"

_OF_INT8 = (SUMS, W8A8, W8A8_WORDS)
_I32, _FLOATS = "int32", (H, B, F)
_SCALE, _CUT = (Sum.PLAIN, Epilogue.SCALE), (Sum.PLAIN, Epilogue.CUT_SCALE)
_SPLIT = Sum.SPLIT_RUNNING, Epilogue.ROW_SCALE, Bias.BEFORE_EPILOGUE
_H_BY_INTS, _B_BY_INTS = (((x, "int8"), (x, "int4")) for x in (H, B))

# The columns: name, chips, operands, per_token_scale, the weight's scale, bias, result, arithmetic.
FORMS = (
    Form(FLOAT, FROM_310P, ((H, H),), ABSENT, ABSENT, (H,), (H,)),
    Form(FLOAT, FROM_A2, ((H, H),), ABSENT, ABSENT, (F,), (H,)),
    Form(FLOAT, FROM_A2, ((B, B),), ABSENT, ABSENT, (F,), (B,)),
    Form(FLOAT, ON_950, ((B, B),), ABSENT, ABSENT, (B,), (B,)),
    Form(FLOAT, FROM_A2, ((F, F),), ABSENT, ABSENT, (F,), (F,)),
    Form(SUMS, FROM_A2, INT8, ABSENT, ABSENT, (_I32,), (_I32,)),
    Form(W8A8, ON_A2, INT8, (F, None), (B,), (_I32,), (B,), *_SCALE),
    Form(W8A8, ON_A2, INT8, (F, None), (F,), (_I32,), (H,), *_SCALE),
    Form(W8A8, ON_950, INT8, (F, None), (B, F), (_I32, F, B), (B,), *_SCALE),
    Form(W8A8, ON_950, INT8, (F, None), (F,), (_I32, F, H), (H,), *_SCALE),
    Form(W8A8_WORDS, FROM_A2, INT8, ABSENT, WORDS, (_I32,), ("int8",), *_CUT),
    Form(W8A8_WORDS, ON_950, INT8, ABSENT, WORDS, (_I32,), (H, B), *_CUT),
    Form(W4A8, ON_A2, INT8_BY_INT4, (F,), WORDS, (F,), (H, B), *_SPLIT),
    Form(W4A8, ON_950, INT8_BY_INT4, (F,), WORDS, (F,), (H, B), Sum.RUNNING, Epilogue.ROW_SCALE),
    Form(INTEGER_WEIGHT, FROM_A2, _H_BY_INTS, ABSENT, (H,), (H,), (H,), Sum.EXPANDED),
    Form(INTEGER_WEIGHT, ON_A2, _B_BY_INTS, ABSENT, (B,), (F,), (B,), Sum.EXPANDED_ROUNDING_ONCE),
    Form(INTEGER_WEIGHT, ON_950, _B_BY_INTS, ABSENT, (B,), (F, B), (B,), Sum.EXPANDED),
    Form(FP4_WEIGHT, ON_950, ((H, E2M1),), ABSENT, (E8M0,), (H,), (H,), Sum.EXPANDED),
    Form(FP4_WEIGHT, ON_950, ((B, E2M1),), ABSENT, (E8M0,), (F, B), (B,), Sum.EXPANDED),
    Form(W8A8_FLOAT, ON_950, FLOAT8, (F, None), (F,), (), _FLOATS, *_SCALE),
    Form(W8A8_FLOAT, ON_950, FLOAT8, ABSENT, WORDS, (), _FLOATS, *_CUT),
    Form(MX, ON_950, FP8_PAIRS, (E8M0,), (E8M0,), (), _FLOATS, Sum.MX),
    Form(MX, ON_950, FP4_PAIR, (E8M0,), (E8M0,), (F,), _FLOATS, Sum.MX),
    Form(MX_W4A8, ON_950, FP8_BY_FP4, (E8M0,), (E8M0,), (H,), (H,), Sum.MX),
    Form(MX_W4A8, ON_950, FP8_BY_FP4, (E8M0,), (E8M0,), (B,), (B,), Sum.MX),
)
# It has the dtypes of a form above. Only the ranks of its scales tell it apart.
_BLOCKS = Form(BLOCKS, ON_950, FLOAT8, (F,), (F,), (), _FLOATS, Sum.SQUARE_BLOCKS)


class _Chip(NamedTuple):
    list_types: Sequence[int] = range(3)
    w4a8_list_types: Sequence[int] = range(3)
    takes_quantised_lists: bool = False  # A tensor for each expert, with integer weights.
    # The rest are calls that the chip takes, and that are not implemented.
    takes_int4_pairs: bool = True
    takes_e1m2: bool = False
    takes_float8_weights: bool = False  # Beside a 16-bit `x`.
    takes_other_w8a8_bias: bool = False  # One of bfloat16, which its forms do not list.


_CHIPS = {
    Arch.ASCEND310P: _Chip(list_types=range(2), takes_int4_pairs=False),
    Arch.A2: _Chip(takes_quantised_lists=True, takes_other_w8a8_bias=True),
    Arch.ASCEND950: _Chip(w4a8_list_types=[1], takes_e1m2=True, takes_float8_weights=True),
}


def operand_dtypes(arch: Arch, args: Arguments) -> tuple[str, str]:
    x, weight = args.x[0], args.weight[0]
    for tensor, named in ((x, args.x_dtype), (weight, args.weight_dtype)):
        if _CHIPS[arch].takes_e1m2 and E1M2 in (tensor.dtype, named):
            not_implemented(tensor, "E1M2")
    left = operands.operand_dtype(x, args.x_dtype)
    right = operands.weight_dtype(weight, args.weight_dtype, x)
    ACLNN.require(
        not (left in (H, B) and weight.dtype == F) or args.antiquant_scale,
        "weight",
        f"`weight` is float32 beside an `x` of {left}, so it holds FP4 codes, but there is no "
        "`antiquant_scale`",
        f"If `weight` holds plain values, convert it to {left}. Otherwise pass its scales",
    )
    return left, right


def scale_argument(dtypes: tuple[str, str]) -> str:
    """The name under which the weight's scale is passed."""
    return "antiquant_scale" if dtypes[0] in (H, B) or dtypes in FP8_BY_FP4 else "scale"


def choose_form(arch: Arch, dtypes: tuple[str, str], args: Arguments) -> Form:
    """The form of a call. It refuses a mix that has none, unless that is only out of scope."""
    chip = _CHIPS[arch]
    if chip.takes_int4_pairs and dtypes in INT4:
        not_implemented("x", "int4 by int4")
    if dtypes in INT8_BY_INT4 and args.antiquant_scale and takes_operands(FORMS, arch, dtypes):
        not_implemented("antiquant_scale", "int8 by int4 with `antiquant_scale`")
    if chip.takes_float8_weights and dtypes[0] in (H, B) and dtypes[1] in (*FP8, HIFLOAT8):
        not_implemented("weight", "an 8-bit float weight with a 16-bit `x`")

    name, mix = scale_argument(dtypes), _mix(dtypes, args)
    default = "" if args.output_dtype else "`x`'s"
    names = Names(("x", "weight"), "per_token_scale", "output_dtype", name, "bias", default)
    is_blocks = dtypes in FLOAT8 and mix.scale == F and args.scale[0].rank == 3
    forms = [_BLOCKS] if is_blocks and arch in _BLOCKS.chips else FORMS
    unbiased = find_form(forms, arch, mix._replace(bias=None), names)
    if chip.takes_other_w8a8_bias and unbiased.name == W8A8 and mix.bias == B:
        not_implemented("bias", "a bfloat16 `bias` with int8 operands on this chip")
    form = find_form(forms, arch, mix, names)

    taken = {name, *{W4A8: ["offset"], INTEGER_WEIGHT: ["antiquant_offset"]}.get(form.name, [])}
    optional = ("scale", "offset", "antiquant_scale", "antiquant_offset")
    rules.require_absent(args, [n for n in optional if n not in taken], f"for {form.name}")
    return form


def check_options(arch: Arch, form: Form, layout: Layout, args: Arguments) -> None:
    """Checks the activation and the type of the group list, and that the form has this layout."""
    chip = _CHIPS[arch]
    activation = ["activation_input", "activation_quant_scale", "activation_quant_offset"]
    rules.require_absent(args, activation, "on any chip")
    when, remedy = f"for {form.name}", "Pass 0, and apply the activation to the result"
    activations = (0, 1, 2, 4, 5) if form.name in _OF_INT8 else (0,)
    ACLNN.one_of("act_type", args.act_type, activations, when, remedy)

    remedy = "Pass the groups' sizes, with `group_list_type=1`"
    ACLNN.one_of("group_list_type", args.group_list_type, chip.list_types, remedy=remedy)
    if form.name == W4A8:
        ACLNN.one_of("group_list_type", args.group_list_type, chip.w4a8_list_types, when, remedy)

    if args.act_type:
        not_implemented("act_type", "an activation (`act_type`)")
    if form.name == W4A8 and (args.tuning_config or ())[1:2] == (1,):
        not_implemented(
            "tuning_config", f"the weight layout that `tuning_config[1]` = 1 selects for {W4A8}"
        )
    takes_pairs = form.name in (*_OF_INT8, W8A8_FLOAT, BLOCKS, MX)
    if args.group_list_type == ListType.EXPERTS_AND_SIZES and not takes_pairs:
        not_implemented("group_list_type", f"`group_list_type` 2 for {form.name}")
    if layout not in _layouts(chip, form):
        not_implemented("weight", f"a call with {layout.value} for {form.name} on this chip")


def _layouts(chip: _Chip, form: Form) -> tuple[Layout, ...]:
    if form.name == FLOAT:
        return tuple(Layout)
    if form.name == INTEGER_WEIGHT:
        lists = (Layout.LISTED, Layout.JOINED) if chip.takes_quantised_lists else ()
        return (Layout.STACKED, Layout.SEPARATE, *lists)
    is_listable = form.name in _OF_INT8 and chip.takes_quantised_lists
    return (Layout.STACKED, Layout.LISTED) if is_listable else (Layout.STACKED,)


def _mix(dtypes: tuple[str, str], args: Arguments) -> Mix:
    name, output = scale_argument(dtypes), args.output_dtype or dtypes[0]
    scales, row_scales, scale = getattr(args, name), args.per_token_scale, None
    if scales and name == "antiquant_scale":
        scale = E8M0 if scales[0].dtype == "uint8" else scales[0].dtype
    elif scales and output != _I32:
        scale = operands.logical_dtype(as_words(scales[0]), args.scale_dtype)
    row_scale = row_scales and operands.logical_dtype(row_scales[0], args.per_token_scale_dtype)
    return Mix(dtypes, row_scale, output, scale, args.bias and args.bias[0].dtype)
