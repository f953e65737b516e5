"""The demands that the products make of torch tensors' formats and strides."""

import jax
import pytest
import torch
import torch_npu

from jax_ascend.calling.call import shapes_only
from jax_ascend.torch_npu import install
from validation.catalogue.matmul.grouped_calls import (
    FIRST_VERSION,
    PRODUCTS,
    SECOND_VERSION,
    Sizes,
    listed,
)
from validation.catalogue.notation import A2, ASCEND950, E2M1, E4M3, E8M0, f16, filled, i8, i32, i64

CODES = {
    E2M1: torch_npu.float4_e2m1fn_x2,
    E4M3: torch.float8_e4m3fn,
    E8M0: torch_npu.float8_e8m0fnu,
}
CODES |= {name: getattr(torch, name) for name in ("float16", "bfloat16", "float32")}


@pytest.fixture(autouse=True)
def _no_kernels():
    with shapes_only(True):
        yield


def plain(tensor):
    return tensor


def view(tensor, axis=-2):
    return tensor.transpose(axis, axis + 1).contiguous().transpose(axis, axis + 1)


def paired_view(scale):
    return view(scale, -3)


def nz(tensor):
    return torch_npu.npu_format_cast(tensor, 29)


def nz_view(tensor):
    return nz(tensor.mT).mT


def gaps(tensor):
    return tensor.repeat_interleave(2, -1)[..., ::2]


def call(op, arguments, **ways):
    """Calls `op` on zeros. `ways` says how the tensors of those names lie."""

    def spelled(name, leaf):
        if not hasattr(leaf, "shape"):
            return CODES.get(leaf, leaf)
        zeros = torch.zeros(leaf.shape, dtype=getattr(torch, leaf.dtype.name))
        return ways.get(name, plain)(zeros.npu())

    install(arguments["soc"])
    given = {
        name: jax.tree.map(lambda leaf, name=name: spelled(name, leaf), value)
        for name, value in arguments.items()
        if name != "soc"
    }
    return getattr(torch_npu, f"npu_{op}")(**given)


def product(form, **changes):
    return "grouped_matmul", PRODUCTS[form](Sizes(k=128)) | changes


def first(form):
    return "grouped_matmul_swiglu_quant", FIRST_VERSION[form](Sizes())


def second(form):
    return "grouped_matmul_swiglu_quant_v2", SECOND_VERSION[form](Sizes())


def as_list(op, arguments):
    return op, listed(filled(arguments))


def weight_only(weight, groups=0, soc=A2):
    tensors = {"x": f16(4, 128), "weight": weight, "antiquant_scale": f16(groups or 1, 64)}
    options = {"antiquant_group_size": groups and 128 // groups, "bias": f16(64), "soc": soc}
    return "weight_quant_batchmatmul", tensors | options


ALONG_K = product("bfloat16", x=[f16(6, 8)], weight=[f16(8, 4)], bias=None, group_type=2)
WIDE = product("bfloat16", x=[f16(6, 2)], weight=[f16(1, 2, 65536)], bias=None, group_list=i64(1))
MX, BOTH = product("mxfp8"), {"weight": view, "scale": paired_view}
W8, ALONG_N = i8(128, 64), i32(128, 8)
# The message, the call, how its tensors may lie, and how they may not.
RULES = [
    ("only `group_type` 2", product("w8a8"), {"x": gaps}, {"x": view}),
    ("must be a transposed view", ALONG_K, {"x": view}, {}),
    ("N is 65536", WIDE, {"weight": view}, {}),
    ("packed along N", product("w4a16"), {"weight": view}, {}),
    ("packed along K", product("w4a8"), {}, {"weight": view}),
    ("needs them alike", MX, BOTH, {"weight": view}),
    ("needs them alike", MX, {}, {"scale": paired_view}),
    ("must be in NZ", product("w4a16 mx"), {"weight": nz}, {}),
    ("must be in NZ", product("w4a8 mx"), {"weight": nz_view}, {"weight": view}),
    ("packed along N", product("w4a8 mx"), {"weight": nz_view}, {"weight": nz}),
    ("must be in NZ", first("w8a8"), {"weight": nz}, {}),
    ("must be in NZ", first("w4a8"), {"weight": nz}, {}),
    ("must be in NZ", second("w8a8 on A2"), {"weight": nz}, {}),
    ("must be in NZ", as_list(*second("mxfp4")), {"weight": nz}, {}),
    *(("`x` is in NZ", second(form), {}, {"x": nz}) for form in ("w8a8", "w4a8", "mxfp8")),
    ("packed along N", weight_only(i32(16, 64)), {"weight": view}, {}),
    ("packed along K", weight_only(ALONG_N), {}, {"weight": view}),
    ("`x` is neither", weight_only(W8), {"x": view}, {"x": gaps}),
    ("`weight` is neither", weight_only(W8), {"weight": view}, {"weight": gaps}),
    ("`bias` is not contiguous", weight_only(W8), {}, {"bias": gaps}),
    ("`x` is not contiguous", weight_only(W8, soc=ASCEND950), {}, {"x": view}),
    ("one too", weight_only(W8, 2), {"weight": view, "antiquant_scale": view}, {"weight": view}),
    ("64 or 128", weight_only(ALONG_N, 4), {}, {"weight": nz}),
]


@pytest.mark.parametrize(("message", "made", "right", "wrong"), RULES, ids=[r[0] for r in RULES])
def test_both_sides(message, made, right, wrong):
    call(*made, **right)
    with pytest.raises(RuntimeError, match=message) as caught:
        call(*made, **wrong)
    assert caught.value.status == 161002


def test_an_axis_of_size_one_lies_either_way():
    call(ALONG_K[0], ALONG_K[1] | {"x": [f16(1, 8)]})
    call("grouped_matmul", PRODUCTS["mxfp8"](Sizes(m=1, k=64)), x=view, weight=view)


@pytest.mark.parametrize("device", ["npu", "meta"])
def test_packing_keeps_nz(device):
    weight = torch.zeros(32, 64, dtype=torch.int32, device=device)
    for lying, format in ((plain, 2), (nz, 29)):
        packed = torch_npu.npu_convert_weight_to_int4pack(lying(weight))
        assert torch_npu.get_npu_format(packed) == format


def test_tracing_does_not_take_an_nz_weight_for_a_plain_one():
    install(A2)
    x, weight = torch.ones(2, 16).char().npu(), torch.ones(1, 16, 32).char().npu()
    others = torch.tensor([2]).npu(), torch.ones(1, 32).npu(), torch.ones(2).npu()

    @torch.compile(backend="eager", fullgraph=True)
    def layer(weight):
        return torch_npu.npu_grouped_matmul_swiglu_quant(x, weight, *others)[0]

    assert layer(nz(weight)).shape == (2, 16)
    with pytest.raises(RuntimeError, match="must be in NZ"):
        layer(weight)


def test_torchs_fp4_dtype_can_be_cast_to_nz():
    weight = torch.zeros(64, 32, dtype=torch.uint8).npu().view(torch.float4_e2m1fn_x2)
    assert torch_npu.get_npu_format(nz(weight)) == 29


def test_none_stands_for_an_integers_default():
    call(*product("w8a8", group_list_type=None, act_type=None))
    with pytest.raises(RuntimeError, match="`split_item` is 0"):
        call(*product("w8a8", split_item=None))
    op, arguments = second("w8a8")
    call(op, arguments | dict.fromkeys(["dequant_mode", "quant_mode", "group_list_type"]))
