"""`dynamic_quant` and `dynamic_quant_asymmetric`."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.checks import ACLNN, MAX_RANK, TILING, TORCH
from jax_ascend.core.dtypes import FP8, HIFLOAT8, DTypeLike, DTypeName
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import DynamicQuantTiling, RowSplit, tile_dynamic_quant
from jax_ascend.kernels import dynamic_quant as kernels
from jax_ascend.kernels.scaling import Dividing, HalfPrecision, Multiplying, Scaling, Target
from jax_ascend.numerics.codecs import CODECS
from jax_ascend.ops.arguments import Operand, Result
from jax_ascend.ops.dispatch import dispatch, operator
from jax_ascend.ops.recipe import Recipe, launch


class _Support(NamedTuple):
    dst_types: tuple[str, ...]
    smooths: bool = True  # The others check `smooth_scales` and then ignore it.
    row_multiple: int = 1
    asymmetric: bool = True


SUPPORT = {
    Arch.ASCEND950: _Support(("int8", "int4", *FP8, HIFLOAT8)),
    Arch.A2: _Support(("int8", "int4")),
    Arch.ASCEND310P: _Support(("int8",), smooths=False, row_multiple=32),
    Arch.ASCEND910: _Support(("int8",), smooths=False, row_multiple=32, asymmetric=False),
}
_MODES = ("pertoken", "pertensor", "perchannel")
_MAX_GROUPS = 1024
_A2_KEYS_THAT_MULTIPLY = (2, 3, 10, 100)  # For the scale; the rest invert their multiplier.
_WIDEST_EARLY_ASYMMETRIC = 4096


def _contract(
    soc: Soc,
    input: Spec,
    smooth_scales: Spec | None,
    group_index: Spec | None,
    dst_type: DTypeName | None,
    quant_mode: str,
    dst_type_max: float,
    *,
    symmetric: bool,
) -> Recipe:
    dtype, support = "int8" if dst_type is None else dst_type, SUPPORT[soc.arch]
    _check_arguments(soc, input, smooth_scales, group_index, dtype, quant_mode, dst_type_max)
    *batch, height, width = input.shape
    scale_shape = {"pertoken": (*batch, height), "pertensor": (1,), "perchannel": (*batch, width)}
    scale = Spec.new(scale_shape[quant_mode], "float32")
    outputs = (Spec.packed(input.shape, dtype), *[scale] * (1 if symmetric else 2))
    if input.is_empty:
        return Recipe(outputs)

    if soc.arch == Arch.ASCEND950:
        TILING.require(
            not (dst_type_max < 0 or dst_type_max > CODECS[HIFLOAT8].max_value),
            f"`dst_type_max` is {dst_type_max}, but must be from 0 to 32768",
            "Pass 0 for the type's own maximum",
        )
    groups = _check_groups(soc, width, smooth_scales, group_index)
    TILING.multiple(input, -1, support.row_multiple)
    TILING.reporting("an unknown status").available(symmetric or support.asymmetric)

    tiling = tile_dynamic_quant(
        soc,
        input.shape,
        dtype=input.dtype,
        dst_type=dtype,
        has_smooth=smooth_scales is not None,
        groups=group_index.size if group_index else 0,
        symmetric=symmetric,
        quant_mode=quant_mode,
        empty_group_index=group_index is not None and group_index.is_empty,
    )
    split = tiling.split if tiling else RowSplit.balanced(input.size // width, soc.vector_cores)
    scaling = _scaling(soc, Target(dtype, _top(dtype, dst_type_max), symmetric), width, tiling)

    def kernel(
        x: jax.Array, smooth: jax.Array | None, ends: jax.Array | None
    ) -> tuple[jax.Array, ...]:
        smooth = smooth if support.smooths else None
        if quant_mode == "perchannel":
            y, scale, offset = kernels.per_channel(x, smooth, scaling=scaling, split=split)
        else:
            y, scale, offset = kernels.per_token_or_tensor(
                x,
                smooth,
                ends if groups else None,
                scaling=scaling,
                split=split,
                per_tensor=quant_mode == "pertensor",
            )
        if symmetric:
            return y, scale
        return y, scale, jnp.zeros_like(scale) if offset is None else offset

    name = "DynamicQuant" if symmetric else "DynamicQuantV2"
    steps = launch(name, input, smooth_scales, group_index, outputs=len(outputs))
    return Recipe(outputs, kernel, steps, tiling)


def _check_arguments(
    soc: Soc,
    input: Spec,
    smooth_scales: Spec | None,
    group_index: Spec | None,
    dtype: str,
    quant_mode: str,
    dst_type_max: float,
) -> None:
    """The checks that an empty input must pass too."""
    TORCH.rank(input, 2)
    if dtype == "int4":
        TORCH.multiple(input, -1, 8, "to pack int4")
    if soc.arch != Arch.ASCEND950:
        ACLNN.reporting("561000").one_of("quant_mode", quant_mode, ["pertoken"])
        ACLNN.reporting("561000").one_of("dst_type_max", dst_type_max, [0])
    ACLNN.one_of("quant_mode", quant_mode, _MODES)
    ACLNN.require(
        quant_mode != "perchannel" or group_index is None,
        "`group_index` is given, but `quant_mode` perchannel has no groups",
        "Leave `group_index` out",
    )
    ACLNN.dtype(input, soc.half_floats)
    if smooth_scales:
        ACLNN.same_dtype(smooth_scales, input)
    if smooth_scales and group_index:
        ACLNN.dtype(group_index, ("int32", "int64"))
    ACLNN.one_of("dst_type", dtype, SUPPORT[soc.arch].dst_types)
    ACLNN.rank(input, most=MAX_RANK)
    if smooth_scales and group_index:
        ACLNN.rank(group_index, 1, 1)
    elif smooth_scales:
        length = input.shape[-2 if quant_mode == "perchannel" else -1]
        ACLNN.shape(smooth_scales, (length,), when=f"for `quant_mode` {quant_mode}")


def _check_groups(
    soc: Soc, width: int, smooth_scales: Spec | None, group_index: Spec | None
) -> int:
    """Returns the number of groups that take effect."""
    if not (smooth_scales and group_index):
        return 0
    TILING.dtype(group_index, ["int32"])
    if not SUPPORT[soc.arch].smooths:
        return 0
    groups, fewest = math.prod(group_index.shape), int(soc.arch == Arch.ASCEND950)
    TILING.require(
        fewest <= groups <= _MAX_GROUPS,
        f"`group_index` has {groups} groups, but must have {fewest} to {_MAX_GROUPS}",
        "Split the call, or leave `group_index` out",
    )
    TILING.shape(
        smooth_scales, (groups, width) if groups else (width,), when=f"for {groups} groups"
    )
    return groups


def _top(dtype: str, dst_type_max: float) -> float:
    if dtype == HIFLOAT8 and not dst_type_max < np.float32(1e-6):
        return dst_type_max
    return CODECS[dtype].max_value


def _scaling(soc: Soc, target: Target, width: int, tiling: DynamicQuantTiling | None) -> Scaling:
    if soc.arch == Arch.ASCEND950:
        return Dividing(target)
    if tiling:
        return Multiplying(target, tiling.tiling_key not in _A2_KEYS_THAT_MULTIPLY)
    # Wider rows run the symmetric kernel, whatever was asked for.
    return HalfPrecision(target if width <= _WIDEST_EARLY_ASYMMETRIC else Target("int8", 127))


@operator(functools.partial(_contract, symmetric=True), "y", "scale")
def dynamic_quant(
    input: Operand,
    *,
    smooth_scales: Operand | None = None,
    group_index: Operand | None = None,
    dst_type: DTypeLike = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
    soc: str | None = None,
) -> tuple[Result, Result]:
    """Quantises symmetrically, so that `input ≈ y * scale`.

    ascend950 divides by the scale, A2 and A3 multiply by its inverse, and the two early chips
    multiply in float16, so their bytes differ. Casts saturate, and NaN gives code 0.

    Args:
      input: float16 or bfloat16, `[..., M, H]`.
      smooth_scales: multiplies `input` first: `[H]`, `[M]` per channel, or `[E, H]` with groups.
        ascend310p and ascend910 check it and then ignore it.
      group_index: int32 `[E]`, the cumulative row at which each MoE group ends.
      dst_type: int8 (the default), int4, float8_e4m3fn, float8_e5m2 or hifloat8.
      quant_mode: "pertoken", "pertensor" or "perchannel".
      dst_type_max: the value that the largest element maps to in hifloat8; 0 means 32768.
      soc: the chip.

    Returns:
      `y`, with int4 packed eight to an int32 and hifloat8 as uint8, and the float32 `scale`:
      `[..., M]` per token, `[1]` per tensor, `[..., H]` per channel.

    >>> y, scale = dynamic_quant(jnp.array([[1.0, -127.0, 2.5]], jnp.bfloat16))
    >>> y.tolist(), scale.tolist()
    ([[1, -127, 2]], [1.0])
    """
    return dispatch(dynamic_quant, locals())


@operator(functools.partial(_contract, symmetric=False), "y", "scale", "offset")
def dynamic_quant_asymmetric(
    input: Operand,
    *,
    smooth_scales: Operand | None = None,
    group_index: Operand | None = None,
    dst_type: DTypeLike = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
    soc: str | None = None,
) -> tuple[Result, Result, Result]:
    """Like `dynamic_quant`, with a float32 offset: `input ≈ (y - offset) * scale`.

    ascend910 lacks it. On ascend310p, rows longer than 4096 get the symmetric result, and here an
    offset of 0 where the chip writes none.

    >>> y, scale, offset = dynamic_quant_asymmetric(jnp.array([[0, 100, 255]], jnp.float16))
    >>> y.tolist(), scale.tolist(), offset.tolist()
    ([[-128, -28, 127]], [1.0], [-128.0])
    """
    return dispatch(dynamic_quant_asymmetric, locals())
