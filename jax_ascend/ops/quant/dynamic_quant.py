"""`dynamic_quant` and `dynamic_quant_asymmetric`."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jax_ascend.calling import (
    Arguments,
    DType,
    Operand,
    Out,
    Recipe,
    Result,
    Role,
    dispatch,
    launch,
    operator,
)
from jax_ascend.calling.domains import Domain, group_ends
from jax_ascend.core.checks import ACLNN, MAX_RANK, PAD_WITH_ZEROS, TILING, TORCH
from jax_ascend.core.dtypes import HIFLOAT8
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.tiling import DynamicQuantTiling, RowSplit, tile_dynamic_quant
from jax_ascend.kernels.quant import dynamic as kernels
from jax_ascend.kernels.quant.scaling import (
    DividingRange,
    HalfPrecision,
    MultiplyingRange,
    PeakScaling,
    ScaleFormula,
    Scaling,
    Target,
)
from jax_ascend.numerics.codecs import CODECS
from jax_ascend.ops.quant.code_types import CODE_TYPES


class _Chip(NamedTuple):
    smooths: bool = True  # The others check `smooth_scales` and then ignore it.
    fewest_groups: int = 0
    row_multiple: int = 1
    has_asymmetric: bool = True
    widest_asymmetric: int | None = None  # Wider rows run the symmetric kernel.
    round_mode: str | None = None  # Where it is not the type's usual one.
    has_options: bool = False  # A `quant_mode` besides pertoken, and `dst_type_max`.
    divides: bool = False  # By the scale. The others multiply by its inverse.


_EARLY = _Chip(smooths=False, row_multiple=32, round_mode="round")
_CHIPS = {
    Arch.ASCEND950: _Chip(fewest_groups=1, has_options=True, divides=True),
    Arch.A2: _Chip(),
    Arch.ASCEND310P: _EARLY._replace(widest_asymmetric=4096),
    Arch.ASCEND910: _EARLY._replace(has_asymmetric=False),
}
_MODES = ("pertoken", "pertensor", "perchannel")
_MAX_GROUPS = 1024
_A2_KEYS_THAT_MULTIPLY = (2, 3, 10, 100)  # For the scale; the rest invert their multiplier.
# From a scale that was published from a card.
_A2_EARLIER_SCALES: tuple[tuple[str, ScaleFormula], ...] = (("8.5.1", "1 / (Q / a)"),)
_PAD_WITH_COPIES = (
    "Pad it, and any `smooth_scales` along it, by repeating the last column, which changes no scale"
)


def _contract(soc: Soc, args: Arguments, *, symmetric: bool) -> Recipe:
    x, mode, chip = args.input, args.quant_mode, _CHIPS[soc.arch]
    dtype = "int8" if args.dst_type is None else args.dst_type
    padding = PAD_WITH_ZEROS if symmetric and not args.smooth_scales else _PAD_WITH_COPIES
    TORCH.rank(x, 2)
    if dtype == "int4":
        TORCH.multiple(x, -1, 8, "to pack int4", padding)
    _check_in_aclnn(soc, args, dtype)

    *batch, height, width = x.shape
    has_offset = not symmetric and width <= (chip.widest_asymmetric or width)
    scale_shape = {"pertoken": (*batch, height), "pertensor": (1,), "perchannel": (*batch, width)}
    scale = Result.scale(scale_shape[mode])
    results = {"y": Result.codes(x.shape, dtype, chip.round_mode), "scale": scale}
    if not symmetric:
        results["offset"] = Result(scale.spec, Role.OFFSET, is_defined=has_offset)
    if x.is_empty:
        return Recipe(results)

    if chip.has_options:
        TILING.require(
            not (args.dst_type_max < 0 or args.dst_type_max > CODECS[HIFLOAT8].max_value),
            "dst_type_max",
            f"`dst_type_max` is {args.dst_type_max}, but must be from 0 to 32768",
            "Pass 0 for the type's own maximum",
        )
    groups = _check_groups(chip, args)
    TILING.multiple(x, -1, chip.row_multiple, remedy=padding)
    TILING.reporting("an unknown status").available(symmetric or chip.has_asymmetric)

    tiling = tile_dynamic_quant(
        soc,
        x.shape,
        dtype=x.dtype,
        dst_type=dtype,
        has_smooth=args.smooth_scales is not None,
        groups=args.group_index.size if args.group_index else 0,
        symmetric=symmetric,
        quant_mode=mode,
        empty_group_index=args.group_index is not None and args.group_index.is_empty,
        dst_type_max=args.dst_type_max,
    )
    split = tiling.split if tiling else RowSplit.balanced(x.size // width, soc.vector_cores)
    scaling = _scaling(chip, Target(dtype, _top(dtype, args.dst_type_max)), has_offset, tiling)

    def kernel(arrays: Arguments) -> dict[str, jax.Array | None]:
        smooth = arrays.smooth_scales if chip.smooths else None
        if mode == "perchannel":
            y, scale, offset = kernels.per_channel(
                arrays.input, smooth, scaling=scaling, split=split
            )
        else:
            y, scale, offset = kernels.per_token_or_tensor(
                arrays.input,
                smooth,
                arrays.group_index if groups else None,
                scaling=scaling,
                split=split,
                per_tensor=mode == "pertensor",
            )
        return {"y": y, "scale": scale, "offset": offset}

    name = "DynamicQuant" if symmetric else "DynamicQuantV2"
    steps = launch(name, x, args.smooth_scales, args.group_index, outputs=len(results))
    ends = group_ends(split.rows, covers=True)
    domains = {"group_index": ends if groups and chip.smooths else Domain(ends.draw)}
    return Recipe(results, kernel, steps, tiling, domains=domains)


def _check_in_aclnn(soc: Soc, args: Arguments, dtype: str) -> None:
    """The checks that an empty input must pass too."""
    x, smooth, ends, mode = args.input, args.smooth_scales, args.group_index, args.quant_mode
    if not _CHIPS[soc.arch].has_options:
        ACLNN.reporting("561000").one_of("quant_mode", mode, ["pertoken"])
        ACLNN.reporting("561000").one_of("dst_type_max", args.dst_type_max, [0])
    ACLNN.one_of("quant_mode", mode, _MODES)
    ACLNN.require(
        mode != "perchannel" or ends is None,
        "group_index",
        "`group_index` is given, but `quant_mode` perchannel has no groups",
        "Make a call for each group's rows",
    )
    ACLNN.dtype(x, soc.half_floats)
    if smooth:
        ACLNN.same_dtype(smooth, x)
    if smooth and ends:
        ACLNN.dtype(ends, ("int32", "int64"), remedy="Convert it to int32")
    ACLNN.one_of("dst_type", dtype, CODE_TYPES[soc.arch])
    ACLNN.rank(x, most=MAX_RANK)
    if smooth and ends:
        ACLNN.rank(ends, 1, 1)
    elif smooth:
        length = x.shape[-2 if mode == "perchannel" else -1]
        ACLNN.shape(smooth, (length,), when=f"for `quant_mode` {mode}")


def _check_groups(chip: _Chip, args: Arguments) -> int:
    """Returns the number of groups that take effect."""
    if not (args.smooth_scales and args.group_index):
        return 0
    TILING.dtype(args.group_index, ["int32"])
    if not chip.smooths:
        return 0
    groups, width = args.group_index.size, args.input.shape[-1]
    TILING.require(
        chip.fewest_groups <= groups <= _MAX_GROUPS,
        "group_index",
        f"`group_index` has {groups} groups, but needs {chip.fewest_groups} to {_MAX_GROUPS}",
        "Split the rows among several calls" if groups else "Leave `group_index` out",
    )
    shape = (groups, width) if groups else (width,)
    TILING.shape(args.smooth_scales, shape, when=f"for {groups} groups")
    return groups


def _top(dtype: str, dst_type_max: float) -> float:
    if dtype == HIFLOAT8 and not dst_type_max < np.float32(1e-6):
        return dst_type_max
    return CODECS[dtype].max_value


def _scaling(
    chip: _Chip, target: Target, has_offset: bool, tiling: DynamicQuantTiling | None
) -> Scaling:
    if chip.divides:
        symmetric = PeakScaling(target, "a * (1 / Q)", "x / scale", flushes=True)
        return DividingRange(target) if has_offset else symmetric
    if not tiling:
        return HalfPrecision(target, has_offset)
    if has_offset:
        return MultiplyingRange(target)
    on_a2 = functools.partial(PeakScaling, target, codes="x * (Q / a)", flushes=False)
    if tiling.tiling_key in _A2_KEYS_THAT_MULTIPLY:
        return on_a2("a * (1 / Q)", other_scales=_A2_EARLIER_SCALES)
    return on_a2("1 / (Q / a)")


@operator(functools.partial(_contract, symmetric=True), "y", "scale")
def dynamic_quant(
    input: Operand[Out],
    *,
    smooth_scales: Operand[Out] | None = None,
    group_index: Operand[Out] | None = None,
    dst_type: DType | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """Quantises symmetrically, so that `input ≈ y * scale`.

    ascend950 divides by the scale, A2 and A3 multiply by its inverse, and the two early chips
    multiply in float16, so their bytes differ. Casts saturate, and NaN gives code 0.

    Args:
      input: float16 or bfloat16, `[..., rows, width]`.
      smooth_scales: multiplies `input` first: `[width]`, `[rows]` per channel, or `[groups, width]`
        with groups. ascend310p and ascend910 check it and then ignore it.
      group_index: int32 `[groups]`, the cumulative row at which each MoE group ends.
      dst_type: int8 (the default), int4, float8_e4m3fn, float8_e5m2 or hifloat8. Every spelling of
        int4 packs, though torch_npu packs for `torch.quint4x2` and not for its own 285.
      quant_mode: "pertoken", "pertensor" or "perchannel".
      dst_type_max: the value that the largest element maps to in hifloat8; 0 means 32768.
      soc: the chip.

    Returns:
      `y`, with int4 packed eight to an int32 and hifloat8 as uint8, and the float32 `scale`:
      `[..., rows]` per token, `[1]` per tensor, `[..., width]` per channel.

    >>> import jax.numpy as jnp
    >>> y, scale = dynamic_quant(jnp.array([[1.0, -127.0, 2.5]], jnp.bfloat16))
    >>> y.tolist(), scale.tolist()
    ([[1, -127, 2]], [1.0])
    """
    return dispatch(dynamic_quant, locals())


@operator(
    functools.partial(_contract, symmetric=False), "y", "scale", "offset", aclnn=["DynamicQuantV2"]
)
def dynamic_quant_asymmetric(
    input: Operand[Out],
    *,
    smooth_scales: Operand[Out] | None = None,
    group_index: Operand[Out] | None = None,
    dst_type: DType | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
    soc: str | None = None,
) -> tuple[Out, Out, Out]:
    """Like `dynamic_quant`, with a float32 offset: `input ≈ (y - offset) * scale`.

    ascend910 lacks it. On ascend310p, rows longer than 4096 get the symmetric result, and here an
    offset of 0 where the chip writes none.

    >>> import jax.numpy as jnp
    >>> y, scale, offset = dynamic_quant_asymmetric(jnp.array([[0, 100, 255]], jnp.float16))
    >>> y.tolist(), scale.tolist(), offset.tolist()
    ([[-128, -28, 127]], [1.0], [-128.0])
    """
    return dispatch(dynamic_quant_asymmetric, locals())
