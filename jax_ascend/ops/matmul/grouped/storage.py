"""The formats and strides that `grouped_matmul` takes."""

from collections.abc import Sequence

from jax_ascend.core.checks import ACLNN
from jax_ascend.core.dtypes import E2M1, E4M3
from jax_ascend.core.soc import Arch
from jax_ascend.ops.matmul import strides
from jax_ascend.ops.matmul.forms import B, Form, H
from jax_ascend.ops.matmul.grouped import forms, rules
from jax_ascend.ops.matmul.grouped.layouts import Layout
from jax_ascend.ops.matmul.grouped.scales import Part
from jax_ascend.ops.matmul.operands import KEEP_ND, require_not_nz

# The operands that may have an NZ weight, and what must divide its outer and its inner axis.
_HALVES = {(H, H): (16, 16), (B, B): (16, 16)}
_INTEGERS = {("int8", "int8"): (16, 32), ("int8", "int4"): (16, 64)}
_ANY_SIZE_ON_950 = [*_INTEGERS, (E4M3, E4M3), *((x, E2M1) for x in (H, B, E4M3, E2M1))]
_NZ_TILES = {
    Arch.ASCEND310P: _HALVES,
    Arch.A2: _HALVES | _INTEGERS,
    Arch.ASCEND950: _HALVES | dict.fromkeys(_ANY_SIZE_ON_950, (1, 1)),
}


def check_formats(arch: Arch, layout: Layout, output: str, part: Part) -> None:
    x, weight = part.x, part.weight
    require_not_nz(x.spec)
    if not weight.is_nz:
        return
    refused = f"`{weight.spec.name}` is in NZ, which is refused for"
    tile = _NZ_TILES[arch].get((x.dtype, weight.dtype))
    if tile is None:
        ACLNN.refuse("weight", f"{refused} {x.dtype} by {weight.dtype}", KEEP_ND)
    ACLNN.require(output != "int8", "weight", f"{refused} an int8 result", KEEP_ND)
    ACLNN.require(layout != Layout.ALONG_K, "weight", f"{refused} {layout.value}", KEEP_ND)
    rows, columns = reversed(tile) if weight.has_k_innermost else tile
    remedy = f"{KEEP_ND}, or pad it with zeros before the cast"
    weight.require_multiples(rows, columns, "to fill the tiles of NZ", remedy)


def check_strides(form: Form, layout: Layout, parts: Sequence[Part]) -> None:
    """For torch tensors."""
    for part in parts:
        x, weight = part.x.spec, part.weight.spec
        if layout == Layout.ALONG_K:
            reason = f"`{x.name}` must be a transposed view for {layout.value}"
            ACLNN.require(strides.may_be_transposed(x), x, reason, strides.HOW_TO_TRANSPOSE)
        else:
            reason = f"`{x.name}` is a transposed view, which only `group_type` 2 takes"
            ACLNN.require(not strides.is_transposed(x), x, reason, "Make it contiguous")
        strides.check_packing(ACLNN, part.weight)
        if form.name in (forms.FP4_WEIGHT, forms.MX_W4A8):
            rules.require_nz([part.weight], form.name)
        if form.name == forms.MX and part.scale:
            ACLNN.require(
                strides.are_transposed_alike(weight, part.scale),
                weight,
                f"only one of `{weight.name}` and `{part.scale.name}` is a transposed view, but "
                "MX needs them alike",
                "Give the scale the weight's order of K and N in memory",
            )
