"""`swiglu_mx_quant`."""

import math

import jax

from jax_ascend.calling import (
    Arguments,
    DType,
    Operand,
    Out,
    Recipe,
    dispatch,
    each,
    launch,
    operator,
)
from jax_ascend.calling.domains import group_sizes
from jax_ascend.core.checks import ACLNN, TILING, TORCH, not_implemented
from jax_ascend.core.dtypes import FP4
from jax_ascend.core.soc import Soc
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.activation.gates import gated_to_mx
from jax_ascend.kernels.groups import rows_in_groups
from jax_ascend.kernels.quant.mx import MxQuantizer, in_pairs
from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.numerics.codecs import MX_ELEMENTS
from jax_ascend.ops.activation import gates
from jax_ascend.ops.quant.mx_rules import (
    check_mx_chip,
    check_round_mode,
    floor_or_ceiling,
    mx_results,
)

_MOST_GROUPS = 256
_AXES = ("activate_dim", "axis")


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, dtype = args.x, args.dst_type
    TORCH.rank(x, 2)
    TORCH.one_of("swiglu_mode", args.swiglu_mode, [gates.PLAIN, gates.CLIPPED_PAIRS])
    gates.check_clipping(args)
    from_end = {name: TORCH.axis(name, getattr(args, name), x) - x.rank for name in _AXES}
    *leading, width = x.shape
    if from_end["activate_dim"] == -1:
        width //= 2
    TORCH.require(
        dtype not in FP4 or width % 2 == 0,
        x,
        f"the result's last axis would have size {width}, but must be even to pack FP4",
        "Pad each half of `x` with a zero, and drop its code afterwards",
    )
    check_mx_chip(soc)
    _check_on_chip(soc, args, from_end)

    y, mxscale = mx_results((*leading, width), dtype, args.round_mode)
    results = gates.behind_gate({"y": y, "mxscale": mxscale}, args, x.shape[:-1])
    if x.is_empty:
        return Recipe(results)
    gate = gates.gate_of(soc, args.swiglu_mode, args)
    rule = floor_or_ceiling(dtype, min(args.scale_alg, 1))
    quantizer = MxQuantizer(dtype, rule, args.round_mode)
    split = RowSplit.balanced(math.prod(leading), soc.vector_cores)

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        is_kept = rows_in_groups(arrays.group_index, x.shape[:-1])
        y, scales = map_rows(
            gated_to_mx, split, arrays.x, where=is_kept, gate=gate, quantizer=quantizer
        )
        return {"y": y, "mxscale": in_pairs(scales)}

    steps = launch("SwigluMxQuant", x, args.group_index, outputs=2)
    return Recipe(results, kernel, steps, domains={"group_index": group_sizes(split.rows)})


def _check_on_chip(soc: Soc, args: Arguments, from_end: dict[str, int]) -> None:
    x, dtype = args.x, args.dst_type
    ACLNN.dtype(x, soc.half_floats)
    TILING.one_of("dst_type", dtype, MX_ELEMENTS)
    check_round_mode(TILING, args.round_mode, dtype)
    TILING.one_of("scale_alg", args.scale_alg, [0] if dtype in FP4 else range(3), f"for {dtype}")
    for name, axis in from_end.items():
        TILING.require(
            axis >= -2,
            name,
            f"`{name}` is {getattr(args, name)}, but must name one of the last two axes",
            "Move that axis last, and pass -1",
        )
    if args.group_index:
        gates.check_group_sizes(args.group_index, takes_int32=True, most=_MOST_GROUPS)
    remedy = "Call `swiglu` and then `dynamic_mx_quant`"
    for name, axis in from_end.items():
        if axis == -2:
            not_implemented(name, f"an `{name}` other than the last axis", remedy)
    if x.shape[-1] % 2:
        not_implemented(x, "an odd size of the last axis of `x`", remedy)


@operator(
    _contract, "y", "mxscale", look_alikes=each(activate_left=(True, False), scale_alg=(0, 1))
)
def swiglu_mx_quant(
    x: Operand[Out],
    *,
    group_index: Operand[Out] | None = None,
    activate_dim: int = -1,
    activate_left: bool = False,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
    group_mode: int = 0,
    axis: int = -1,
    dst_type: DType = 296,
    round_mode: str = "rint",
    scale_alg: int = 0,
    max_dtype_value: float = 0,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """A SwiGLU gate, rounded to the dtype of `x`, and then `dynamic_mx_quant`. ascend950 only.

    Args:
      x: float16 or bfloat16, `[..., 2 * width]`.
      group_index: the number of rows in each of up to 256 groups. Rows past their total are
        undefined on a chip, and zero here.
      activate_dim: the axis that is halved. Only the last is implemented.
      activate_left: whether the first half is the gate. Unlike in `swiglu`, the default is not.
      swiglu_mode: 0 is `swiglu`. 1 is `clipped_swiglu` on interleaved elements.
      clamp_limit: its `limit`.
      glu_alpha: its `alpha`.
      glu_bias: its `bias`.
      group_mode: unused.
      axis: the axis along which blocks run. Only the last is implemented.
      dst_type: float4_e2m1fn (296, the default), float4_e1m2, float8_e4m3fn or float8_e5m2.
      round_mode: as in `dynamic_mx_quant`.
      scale_alg: 0 rounds the scale down. For FP8, 1 and 2 round it up.
      max_dtype_value: unused.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> x = jnp.array([[1.0, -0.5, 32.0, 32.0]], jnp.bfloat16)
    >>> y, mxscale = swiglu_mx_quant(x, dst_type="float8_e4m3fn")
    >>> y.tolist(), mxscale.tolist()
    ([[256.0, -128.0]], [[[124, 0]]])
    """
    return dispatch(swiglu_mx_quant, locals())
