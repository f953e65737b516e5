"""The formats and strides that `weight_quant_batchmatmul` takes."""

from jax_ascend.calling import Arguments
from jax_ascend.core.checks import ACLNN, TORCH
from jax_ascend.core.dtypes import E2M1
from jax_ascend.core.soc import Arch
from jax_ascend.ops.matmul import strides
from jax_ascend.ops.matmul.forms import B, F
from jax_ascend.ops.matmul.operands import KEEP_ND, MAX_EXTENT, Matrix, require_not_nz

_IN_NZ = "for a weight in NZ"
_NZ_GROUP_SIZES_ON_A2, _NZ_COLUMNS_ON_A2 = (64, 128), 64
_NEEDING_CONTIGUOUS_X = (Arch.ASCEND950,)


def check_formats(arch: Arch, weight: Matrix, args: Arguments) -> None:
    require_not_nz(args.x)
    if not weight.is_nz or arch not in _NZ_RULES:
        return
    ACLNN.require(
        args.antiquant_scale.size > 1,
        "antiquant_scale",
        f"`antiquant_scale` has one value for the whole tensor, which is refused {_IN_NZ}",
        f"{KEEP_ND}, or repeat the scale and the offset for each column",
    )
    _NZ_RULES[arch](weight, args)


def _check_nz_on_a2(weight: Matrix, args: Arguments) -> None:
    if weight.dtype == "int8":
        return
    size, when = args.antiquant_group_size, "for int4 in NZ"
    _require_packed_along(
        weight, "N" if size else "K", f"{when} {'in' if size else 'without'} groups"
    )
    if size:
        remedy = f"{KEEP_ND}, or quantise in groups of such a size"
        ACLNN.one_of("antiquant_group_size", size, _NZ_GROUP_SIZES_ON_A2, when, remedy)
        weight.require_multiples(size, _NZ_COLUMNS_ON_A2, f"{when} in groups of {size}", KEEP_ND)


def _check_nz_on_950(weight: Matrix, args: Arguments) -> None:
    if weight.dtype in ("int4", E2M1):
        _require_packed_along(weight, "N", _IN_NZ)
        return
    ACLNN.require(weight.dtype == "int8", "weight", f"`weight` is {weight.dtype} in NZ", KEEP_ND)
    ACLNN.one_of("antiquant_group_size", args.antiquant_group_size, [0], "for int8 in NZ", KEEP_ND)
    if args.bias and args.x.dtype == B:
        ACLNN.dtype(args.bias, [F], _IN_NZ)
    for axis, extent in (("K", weight.rows), ("N", weight.columns)):
        reason = f"{axis} is {extent}, but must be at most {MAX_EXTENT} for int8 in NZ"
        ACLNN.require(extent <= MAX_EXTENT, "weight", reason, KEEP_ND)


_NZ_RULES = {Arch.A2: _check_nz_on_a2, Arch.ASCEND950: _check_nz_on_950}


def _require_packed_along(weight: Matrix, axis: str, when: str) -> None:
    along_k = axis == "K"
    ACLNN.require(
        weight.has_k_innermost == along_k,
        "weight",
        f"`weight` must {'' if along_k else 'not '}be transposed {when}",
        f"{KEEP_ND}, or pack it along {axis}: "
        + ("cast an [N, K/8], and pass its `.mT`" if along_k else "cast a [K, N/8]"),
    )


def check_strides(arch: Arch, weight: Matrix, args: Arguments) -> None:
    """For torch tensors, of which this operator copies none."""
    strides.check_packing(TORCH, weight)
    for operand in (args.x, args.weight):
        ACLNN.require(
            operand.is_contiguous or strides.is_transposed(operand),
            operand,
            f"`{operand.name}` is neither contiguous nor the transposed view of a tensor that is",
            "Make it contiguous",
        )
    for tensor in filter(None, (args.bias, args.x if arch in _NEEDING_CONTIGUOUS_X else None)):
        ACLNN.require(
            tensor.is_contiguous, tensor, f"`{tensor.name}` is not contiguous", "Make it so"
        )
    if args.antiquant_group_size and strides.is_transposed(args.weight):
        ACLNN.require(
            strides.may_be_transposed(args.antiquant_scale),
            "weight",
            "`weight` is a transposed view, so an `antiquant_scale` in groups must be one too",
            strides.HOW_TO_TRANSPOSE,
        )
