"""The checks of `moe_init_routing_v2`, in the vendor's order."""

from typing import NamedTuple

from jax_ascend.calling import Arguments
from jax_ascend.core.checks import ACLNN, PAD_WITH_ZEROS, TILING, TORCH, not_implemented
from jax_ascend.core.dtypes import DTYPES, E2M1, E8M0, FP8, HIFLOAT8
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.ops.moe import routing_modes as modes
from jax_ascend.ops.quant.mx_rules import paired_shape

RUNNING_SUM, COUNTS, PAIRS = range(3)  # The values of `expert_tokens_num_type`.

_MOST_EXPERTS, _MOST_EXPERTS_AS_PAIRS = 10240, 5120
_IN_UINT8 = (HIFLOAT8, E2M1)
_WHEN_PADDING = "with `drop_pad_mode` 1"


class Chip(NamedTuple):
    copied_besides_floats: tuple[str, ...] = ()
    runs_older_operator: bool = False
    has_unimplemented_static_mode: bool = False
    limits_inactive_experts: bool = False  # The others limit only the end of the active ones.
    shares_smoothing: bool = False  # One row of `scale` may serve all experts.
    has_fixed_options: bool = False  # It always counts, cuts no rows, and pads only copies.


CHIPS = {
    Arch.ASCEND310P: Chip(runs_older_operator=True),
    Arch.A2: Chip(("int8",), shares_smoothing=True),
    Arch.ASCEND950: Chip(
        ("int8", *FP8, *_IN_UINT8),
        has_unimplemented_static_mode=True,
        limits_inactive_experts=True,
        has_fixed_options=True,
    ),
}


def active_experts(args: Arguments) -> range:
    return range(*(args.active_expert_range or (0, args.expert_num)))


def held_dtype(args: Arguments) -> str:
    """The type of the elements of `x`, which `x_dtype` names where uint8 cannot."""
    return args.x_dtype if args.x.dtype == "uint8" and args.x_dtype in _IN_UINT8 else args.x.dtype


def check_in_torch(args: Arguments) -> None:
    x = args.x
    TORCH.rank(x, 2, 2)
    TORCH.rank(args.expert_idx, 2, 2, remedy="Reshape it to [tokens, picks for each token]")
    TORCH.require(
        len(args.active_expert_range or ()) in (0, 2),
        "active_expert_range",
        f"`active_expert_range` is {list(args.active_expert_range or ())}, "
        "but must be empty or two numbers",
        "Pass [start, end], where `end` is the first expert left out",
    )
    TORCH.require(
        args.quant_mode != modes.DYNAMIC_INT8 or args.x_dtype != "int4",
        "x_dtype",
        "`x_dtype` is int4, but `quant_mode` 1 gives int8",
        "Pass `quant_mode=13` for int4, or leave `x_dtype` out for int8",
    )
    if args.quant_mode != modes.DYNAMIC_INT4:
        return
    when = "with `quant_mode` 13"
    TORCH.require(
        x.dtype != "float16",
        "x",
        f"`x` is float16, which is refused {when}",
        "Convert it to float32",
    )
    TORCH.multiple(x, -1, 2, "to pack int4", PAD_WITH_ZEROS)
    TORCH.require(
        not args.offset, "offset", f"`offset` is given, but is refused {when}", "Leave it out"
    )
    TORCH.require(
        args.drop_pad_mode != 1, "drop_pad_mode", f"`drop_pad_mode` 1 is refused {when}", "Pass 0"
    )
    if args.scale:
        TORCH.dtype(args.scale, ["float32"], when)
        TORCH.shape(args.scale, (1, x.shape[1]), when=when)
    TORCH.one_of("x_dtype", args.x_dtype, [None, "int4"], when)


def check_on_chip(soc: Soc, args: Arguments) -> None:
    x, expert_idx, chip = args.x, args.expert_idx, CHIPS[soc.arch]
    TILING.shape(expert_idx, (x.shape[0], expert_idx.shape[1]), when="to match the rows of `x`")
    ACLNN.dtype(expert_idx, ["int32"])
    _check_mode_and_x(soc, args)
    TILING.require(
        args.active_num >= -1,
        "active_num",
        f"`active_num` is {args.active_num}, but must be -1 or more",
        "Pass -1 to keep every row",
    )
    _check_experts(chip, args)
    _check_scale_and_offset(chip, args)
    TILING.one_of("drop_pad_mode", args.drop_pad_mode, [0, 1])
    TILING.one_of("row_idx_type", args.row_idx_type, [0, 1])
    TILING.one_of("expert_tokens_num_type", args.expert_tokens_num_type, range(3))
    if args.drop_pad_mode == 1:
        _check_padding(args)
    if chip.has_fixed_options:
        _check_fixed_options(args)
    if chip.runs_older_operator:
        _check_scope_of_older_operator(args)


def _check_mode_and_x(soc: Soc, args: Arguments) -> None:
    x, number, held, chip = args.x, args.quant_mode, held_dtype(args), CHIPS[soc.arch]
    if number == modes.STATIC_INT8 and chip.has_unimplemented_static_mode:
        not_implemented(
            "quant_mode",
            "`quant_mode` 0 on this chip",
            "Call `quantize`, then route its codes with `quant_mode` -1",
        )
    TILING.one_of("quant_mode", number, [modes.COPY, *modes.modes_of(soc)])
    if number != modes.COPY and held == "int8":
        not_implemented(
            x, "quantising an int8 `x`", "Pass `quant_mode=-1` to route its codes as they are"
        )
    if number != modes.COPY:
        ACLNN.dtype(x, modes.modes_of(soc)[number].inputs, f"with `quant_mode` {number}")
    else:
        copied = (*soc.floats, *chip.copied_besides_floats)
        naming = "Name what its bytes hold in `x_dtype`" if HIFLOAT8 in copied else ""
        if held not in copied:
            ACLNN.dtype(x, copied, remedy=naming if x.dtype == "uint8" else "")
        ACLNN.one_of("x_dtype", args.x_dtype, [None, held], f"for an `x` of {held}")
    if number == modes.MXFP4:
        TILING.multiple(x, -1, 2, "to pack FP4", PAD_WITH_ZEROS)


def _check_experts(chip: Chip, args: Arguments) -> None:
    experts, count = active_experts(args), args.expert_num
    TILING.require(
        count >= 1,
        "expert_num",
        f"`expert_num` is {count}, but must be 1 or more",
        "Pass the number of experts",
    )
    TILING.require(
        0 <= experts.start < experts.stop <= count,
        "active_expert_range",
        f"`active_expert_range` is {[experts.start, experts.stop]}, "
        f"but needs 0 <= start < end <= `expert_num`, which is {count}",
        "Pass the first expert of this card and the one after its last, or [] for all",
    )
    as_pairs = args.expert_tokens_num_type == PAIRS
    most = _MOST_EXPERTS_AS_PAIRS if as_pairs else _MOST_EXPERTS
    limits_all = chip.limits_inactive_experts
    name, end = ("`expert_num`", count) if limits_all else ("the end of the experts", experts.stop)
    TILING.require(
        end <= most,
        "expert_tokens_num_type",
        f"{name} is {end}, but must be {most} or less"
        + " with `expert_tokens_num_type` 2" * as_pairs,
        "Route the experts in parts, and number each part from 0",
    )


def _check_scale_and_offset(chip: Chip, args: Arguments) -> None:
    (tokens, words), scale, number = args.x.shape, args.scale, args.quant_mode
    held, when = held_dtype(args), f"with `quant_mode` {number}"
    required = {modes.STATIC_INT8: ("scale", "offset"), modes.SCALED_HIFLOAT8: ("scale",)}
    for name in required.get(number, ()):
        tensor = getattr(args, name)
        TILING.require(
            tensor, name, f"`{name}` is None, but is required {when}", "Pass a float32 [1]"
        )
        ACLNN.dtype(tensor, ["float32"], when)
        TILING.shape(tensor, (1,), when=when)
    if scale and number == modes.COPY and held in (*FP8, E2M1):
        remedy = "Pass the scales that `dynamic_mx_quant` gave with `x`"
        ACLNN.dtype(scale, [E8M0, "uint8"], f"for an `x` of {held}", remedy)
        paired = paired_shape((tokens, words * DTYPES[held].per_word), -1)
        TILING.shape(scale, paired, when=f"for an `x` of {held}", remedy=remedy)
    elif scale and number == modes.COPY:
        ACLNN.dtype(scale, ["float32"], when)
        TILING.shape(scale, (tokens,), when=when)
    elif scale and number == modes.DYNAMIC_INT8:
        ACLNN.dtype(scale, ["float32"], when)
        shared = [(1, words)] if chip.shares_smoothing else []
        TILING.shape(scale, (len(active_experts(args)), words), *shared, when=when)


def _check_padding(args: Arguments) -> None:
    tokens = args.x.shape[0]
    TILING.require(
        1 <= args.expert_capacity <= tokens,
        "expert_capacity",
        f"`expert_capacity` is {args.expert_capacity}, but must be from 1 to {tokens}, "
        f"the number of tokens, {_WHEN_PADDING}",
        f"Pass the most tokens that an expert may keep, such as {tokens}",
    )
    TILING.require(
        len(active_experts(args)) == args.expert_num,
        "active_expert_range",
        f"`active_expert_range` leaves experts out, but must cover all {_WHEN_PADDING}",
        "Pass [], and take this card's experts from the result",
    )
    TILING.one_of("row_idx_type", args.row_idx_type, [0], _WHEN_PADDING)
    if args.expert_tokens_num_flag:
        TILING.one_of(
            "expert_tokens_num_type", args.expert_tokens_num_type, [COUNTS], _WHEN_PADDING
        )


def _check_fixed_options(args: Arguments) -> None:
    TILING.one_of("expert_tokens_num_flag", args.expert_tokens_num_flag, [True])
    remedy = "Pass -1, and cut the results afterwards"
    TILING.one_of("active_num", args.active_num, [-1, args.expert_idx.size], remedy=remedy)
    if args.drop_pad_mode == 1:
        remedy = "Pass -1, and quantise `expanded_x` afterwards"
        TILING.one_of("quant_mode", args.quant_mode, [modes.COPY], _WHEN_PADDING, remedy)


def _check_scope_of_older_operator(args: Arguments) -> None:
    positions = args.expert_idx.size
    if len(active_experts(args)) < args.expert_num:
        not_implemented(
            "active_expert_range", "an `active_expert_range` that leaves experts out on this chip"
        )
    if args.drop_pad_mode == 1:
        not_implemented("drop_pad_mode", "`drop_pad_mode` 1 on this chip")
    if args.active_num != positions:
        not_implemented(
            "active_num",
            f"on this chip, an `active_num` other than {positions}, the size of `expert_idx`,",
        )
    if args.x.shape[1] % 16:
        not_implemented("x", "on this chip, a width of `x` that is no multiple of 16")
