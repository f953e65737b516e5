"""`dequant_swiglu_quant`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax

from jax_ascend.calling import (
    Arguments,
    DType,
    Operand,
    Out,
    Recipe,
    Result,
    dispatch,
    each,
    launch,
    operator,
)
from jax_ascend.calling.domains import group_sizes
from jax_ascend.core.checks import ACLNN, LOOKUP, MAX_RANK, TILING, TORCH, Shape, not_implemented
from jax_ascend.core.dtypes import FP4, FP8, HIFLOAT8
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.activation.gate_quant import Tables, dequantize_gate_and_quantize
from jax_ascend.kernels.groups import ends_of_sizes, group_of_each_row, rows_in_groups
from jax_ascend.kernels.quant.scaling import CodeFormula, PeakScaling, ScaleFormula, Target
from jax_ascend.kernels.quant.static import GivenScales
from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.ops.activation import gates

_STATIC, _DYNAMIC = 0, 1
_FOR_INT32 = ("weight_scale", "activation_scale", "bias")
_ROW_BUFFER_BYTES_ON_A2 = 195228


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x = args.x
    TORCH.rank(x, 2)
    TORCH.multiple(x, -1, 2, "to split in halves", gates.JOIN_HALVES)
    TORCH.one_of("quant_mode", args.quant_mode, [_STATIC, _DYNAMIC])
    TORCH.one_of("swiglu_mode", args.swiglu_mode, range(3))
    gates.check_clipping(args)
    LOOKUP.chip(soc, _CHIPS)
    chip = _CHIPS[soc.arch]
    ACLNN.dtype(x, ("int32", *soc.half_floats))
    if args.group_index:
        if args.group_index.rank == 2:
            not_implemented("group_index", "a `group_index` of rank 2")
        gates.check_group_sizes(args.group_index, takes_int32=chip.takes_int32_groups)
    used, honours_mode = chip.check(args)
    _check_tensors(soc, used)

    dtype = args.dst_type if chip.heeds_dst_type and args.dst_type is not None else "int8"
    leading, groups = x.shape[:-1], args.group_index.size if args.group_index else 1
    results = {
        "y": Result.codes((*leading, x.shape[-1] // 2), dtype),
        "scale": Result.scale(leading).defined_if(args.quant_mode == _DYNAMIC),
    }
    results = gates.behind_gate(results, args, leading)
    notes = _ignored(args, used, honours_mode)
    if x.is_empty or groups == 0:
        return Recipe(results, notes=notes)
    gate = gates.gate_of(soc, args.swiglu_mode if honours_mode else gates.PLAIN, args)
    scaling = _scaling(soc, args, dtype, groups)
    split = RowSplit.balanced(math.prod(leading), soc.vector_cores)

    def kernel(arrays: Arguments) -> dict[str, jax.Array | None]:
        def read(name: str, *shape: int) -> jax.Array | None:
            return getattr(arrays, name).reshape(shape) if getattr(used, name) else None

        sizes = arrays.group_index
        return map_rows(
            dequantize_gate_and_quantize,
            split,
            arrays.x,
            read("activation_scale", *leading),
            group_of_each_row(ends_of_sizes(sizes, split.rows), leading) if groups > 1 else None,
            where=rows_in_groups(sizes, leading),
            tables=Tables(*(read(name, groups, -1) for name in Tables._fields)),
            gate=gate,
            scaling=scaling,
        )

    inputs = [value for value in vars(args).values() if isinstance(value, Spec)]
    steps = launch("DequantSwigluQuant", *inputs, outputs=2)
    domains = {"group_index": group_sizes(split.rows)}
    return Recipe(results, kernel, steps, notes=notes, domains=domains)


def _require(args: Arguments, names: tuple[str, ...], when: str, remedy: str) -> None:
    for name in names:
        TILING.require(
            getattr(args, name), name, f"`{name}` is None, but is required {when}", remedy
        )


def _forbid(args: Arguments, names: tuple[str, ...], when: str) -> None:
    for name in names:
        reason = f"`{name}` is given, but is refused {when}"
        TILING.require(not getattr(args, name), name, reason, "Leave it out")


def _check_on_950(args: Arguments) -> tuple[Arguments, bool]:
    """Returns the arguments with `None` for each that the chip ignores, and whether it heeds
    `swiglu_mode`."""
    x, dtype = args.x, args.dst_type
    is_newer_call = any(each is not None for each in (dtype, args.round_mode, args.activate_dim))
    if is_newer_call:
        if dtype in (HIFLOAT8, *FP4):
            not_implemented("dst_type", f"`dst_type` {dtype}")
        remedy = "Interleave the two halves, with the gate first, and pass 1"
        TILING.one_of("swiglu_mode", args.swiglu_mode, range(2), remedy=remedy)
        TILING.one_of("dst_type", "int8" if dtype is None else dtype, ["int8", *FP8])
        TILING.one_of("round_mode", args.round_mode or 0, [0])
    if args.activate_dim is not None:
        axis = TILING.axis("activate_dim", args.activate_dim, x)
        if axis != x.rank - 1:
            not_implemented("activate_dim", "an `activate_dim` other than the last axis")
    if x.dtype != "int32":
        _forbid(args, _FOR_INT32, "with a float `x`")
    if args.quant_mode == _DYNAMIC:
        _forbid(args, ("quant_offset",), "with `quant_mode` 1")
    else:
        _require(args, ("quant_scale",), "with `quant_mode` 0", "Pass it, or `quant_mode=1`")
    TILING.rank(x, most=MAX_RANK)
    return args, is_newer_call


def _check_on_a2(args: Arguments) -> tuple[Arguments, bool]:
    """Like `_check_on_950`."""
    x, has_groups = args.x, bool(args.group_index)
    if args.quant_mode == _DYNAMIC and has_groups:
        _forbid(args, ("quant_offset",), "with `quant_mode` 1 and groups")
    if args.quant_mode == _STATIC and (has_groups or args.quant_scale or args.quant_offset):
        remedy = "Pass both `quant_scale` and `quant_offset`, or `quant_mode=1`"
        _require(args, ("quant_scale", "quant_offset"), "with `quant_mode` 0", remedy)
    if has_groups:
        TILING.dtype(x, ("int32", "bfloat16"), "with `group_index`")
        remedy = "Pad each half with zeros, and drop their codes afterwards"
        TILING.multiple(x, -1, 64, "with `group_index`", remedy)
    ignored = [*_FOR_INT32 * (x.dtype != "int32"), *["quant_offset"] * args.quant_mode]
    used = Arguments(**vars(args) | dict.fromkeys(ignored))
    if has_groups:
        _check_grouped_on_a2(used)
    return used, has_groups


def _check_grouped_on_a2(args: Arguments) -> None:
    width, groups, is_static = args.x.shape[-1], args.group_index.size, args.quant_mode == _STATIC
    # A whole row must fit a core's buffer, where each column of the result takes so many bytes.
    column_bytes = 37 + 8 * bool(args.bias) + 5 * (args.swiglu_mode == 1) + 4 * is_static
    widest = 2 * (_ROW_BUFFER_BYTES_ON_A2 // column_bytes // 32 * 32)
    TILING.require(
        width <= widest,
        "x",
        f"a row of `x` has {width} elements, but may have at most {widest} in this call with "
        "`group_index`",
        "Make a call for each group, without `group_index`",
    )
    if not is_static:
        return
    scale, offset = args.quant_scale, args.quant_offset
    if scale.rank == 1:
        remedy = f"Pass {[groups, width // 2]} for a scale in each column"
        TILING.shape(scale, (groups,), when="at rank 1 with `group_index`", remedy=remedy)
    TILING.require(
        (scale.size == groups) == (offset.size == groups),
        "quant_scale",
        f"`quant_scale` has shape {list(scale.shape)} and `quant_offset` {list(offset.shape)}, but "
        "both must be per group, or both per column",
        f"Repeat the values of the smaller to {[groups, width // 2]}",
    )


class _Chip(NamedTuple):
    check: Callable[[Arguments], tuple[Arguments, bool]]
    formulas: tuple[ScaleFormula, CodeFormula]
    formulas_in_groups: tuple[ScaleFormula, CodeFormula]
    takes_int32_groups: bool = False
    heeds_dst_type: bool = False
    needs_group_axis: bool = False  # In each table, even if `group_index` has one group.
    multiplies_by_single_scales: bool = False  # Static scales otherwise divide.


_CHIPS = {
    Arch.A2: _Chip(
        _check_on_a2,
        formulas=("a / Q", "x * (1 / scale)"),
        formulas_in_groups=("a * (1 / Q)", "x / scale"),
        multiplies_by_single_scales=True,
    ),
    Arch.ASCEND950: _Chip(
        _check_on_950,
        formulas=("a / Q", "x / scale"),
        formulas_in_groups=("a / Q", "x / scale"),
        takes_int32_groups=True,
        heeds_dst_type=True,
        needs_group_axis=True,
    ),
}


def _check_tensors(soc: Soc, args: Arguments) -> None:
    x, scale, is_dynamic = args.x, args.quant_scale, args.quant_mode == _DYNAMIC
    groups, width = args.group_index.size if args.group_index else 1, x.shape[-1]
    may_omit_groups = groups == 1 and not (args.group_index and _CHIPS[soc.arch].needs_group_axis)

    def check_table(table: Spec | None, dtypes: tuple[str, ...], *rows: Shape) -> None:
        if table:
            ACLNN.dtype(table, dtypes)
            shapes = [(groups, *row) for row in rows] + list(rows) * may_omit_groups
            TILING.shape(table, *shapes, when="to have a row for each group")

    if x.dtype == "int32":
        _require(args, ("weight_scale",), "with an int32 `x`", "Pass each column's scale")
    check_table(args.weight_scale, ("float32",), (width,))
    check_table(args.bias, ("int32", *soc.floats), (width,))
    if row_scales := args.activation_scale:
        ACLNN.dtype(row_scales, ["float32"])
        if row_scales.size != math.prod(x.shape[:-1]):
            TILING.shape(row_scales, x.shape[:-1], when="or any other with an element for each row")
    if scale and is_dynamic:
        is_odd = scale.dtype in soc.half_floats or (scale.size == 1 and width > 2)
        if is_odd:
            not_implemented(scale, "a 16-bit or one-element `quant_scale` with `quant_mode` 1")
    rows: list[Shape] = [(width // 2,)] if is_dynamic else [(width // 2,), ()]
    check_table(scale, ("float32",), *rows)
    check_table(args.quant_offset, ("float32",), *rows)


def _ignored(args: Arguments, used: Arguments, honours_mode: bool) -> tuple[str, ...]:
    names = [name for name, value in vars(args).items() if value is not getattr(used, name)]
    names += ["swiglu_mode"] * (args.swiglu_mode != gates.PLAIN and not honours_mode)
    return tuple(f"The chip ignores `{name}` in this call." for name in names)


def _scaling(soc: Soc, args: Arguments, dtype: str, groups: int) -> PeakScaling | GivenScales:
    chip = _CHIPS[soc.arch]
    if args.quant_mode == _STATIC:
        has_one_each = bool(args.quant_scale) and args.quant_scale.size == groups
        multiplies = has_one_each and chip.multiplies_by_single_scales
        return GivenScales(dtype, not multiplies, soc.divider_flushes)
    formulas = chip.formulas_in_groups if args.group_index else chip.formulas
    return PeakScaling(Target.filling(dtype), *formulas, flushes=soc.divider_flushes)


@operator(_contract, "y", "scale", look_alikes=each(activate_left=(True, False)))
def dequant_swiglu_quant(
    x: Operand[Out],
    *,
    weight_scale: Operand[Out] | None = None,
    activation_scale: Operand[Out] | None = None,
    bias: Operand[Out] | None = None,
    quant_scale: Operand[Out] | None = None,
    quant_offset: Operand[Out] | None = None,
    group_index: Operand[Out] | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: DType | None = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """Dequantises an int32 product, gates it and quantises it again, all in float32. From A2 on.

    Scales and offsets are float32. Without `group_index`, leave out their axis of groups.

    Args:
      x: int32, float16 or bfloat16, `[..., 2 * width]`.
      weight_scale: `[groups, 2 * width]`, for an int32 `x`.
      activation_scale: one for each row of an int32 `x`.
      bias: `[groups, 2 * width]`. An int32 one is added before the scales, and a float one after
        them.
      quant_scale: `[groups, width]`. It divides in mode 0, where it may be `[groups]`, and
        multiplies in mode 1.
      quant_offset: likewise, and added in mode 0.
      group_index: the number of rows in each group: int64, or int32 on ascend950 or while x64 is
        off. Rows past their total are undefined on a chip, and zero here.
      activate_left: whether the first half is the gate. Unlike in `swiglu`, the default is not.
      quant_mode: 0 uses the given scales, and leaves the result `scale` undefined. 1 finds a scale
        for each row.
      dst_type: on ascend950, int8, float8_e4m3fn or float8_e5m2. Elsewhere it is always int8.
      round_mode: 0, for ties to even.
      activate_dim: the axis that is halved. Only the last is implemented.
      swiglu_mode: 0 is `swiglu`; 1 and 2 are `clipped_swiglu`, interleaved and not. A2 and A3
        ignore it without groups. ascend950 lacks 2, and ignores it unless one of the three
        arguments above is given.
      clamp_limit: the `limit` of `clipped_swiglu`.
      glu_alpha: its `alpha`.
      glu_bias: its `bias`.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> x, scales = jnp.array([[127, -3, 64, 64]], jnp.int32), jnp.full(4, 0.5, jnp.float32)
    >>> y, scale = dequant_swiglu_quant(x, weight_scale=scales, quant_mode=1)
    >>> y.tolist(), scale.tolist()
    ([[127, -3]], [16.0])
    """
    return dispatch(dequant_swiglu_quant, locals())
