"""`torch_npu.npu_*`: schemas, refusals, formats and gradients."""

import inspect

import pytest
import torch
import torch_npu
from torch_npu import Format, get_npu_format, npu_format_cast

from jax_ascend.calling import OPERATORS
from jax_ascend.torch_npu import install


def random(*shape, dtype=torch.float32, **options):
    return torch.randn(shape, dtype=dtype, device="npu", **options)


def test_every_operator_is_offered():
    for name in OPERATORS.keys() - {"exp", "exp_", "addcdiv", "addcdiv_", "roll"}:
        is_atb = bool(OPERATORS[name].atb_name)
        spelled, namespace = (
            "_" * is_atb + f"npu_{name}",
            torch.ops.atb if is_atb else torch.ops.npu,
        )
        function = getattr(torch_npu, spelled)
        assert function.default is getattr(namespace, spelled).default
        signature = inspect.signature(function)
        assert function.__doc__.startswith(f"{spelled}{signature}\n")
        for argument in function.default._schema.arguments:
            default = signature.parameters[argument.name].default
            assert argument.default_value == default or default is inspect.Parameter.empty


def test_constants():
    names = "float32 int8 bfloat16 int4 hifloat8 float8_e8m0fnu float4_e2m1fn_x2 float4_e1m2fn_x2"
    codes = [getattr(torch_npu, name) for name in names.split()]
    assert codes == [256, 258, 283, 285, 290, 293, 296, 297]


def test_schema_enforces_keywords():
    with pytest.raises(RuntimeError, match="positional"):
        torch_npu.npu_dynamic_quant(random(2, 8), random(8))


def test_missing_operators_raise_by_name():
    assert not hasattr(torch_npu, "npu_nms_v4")
    with pytest.raises(NotImplementedError, match=r"torch_npu\.npu_nms_v4 is not implemented"):
        torch_npu.npu_nms_v4(random(2))


@pytest.mark.parametrize(
    ("shape", "status", "stage", "start"),
    [
        (None, 161001, "aclnn", "call aclnnDynamicQuant failed, error code is 161001"),
        ((2, 8), 161002, "aclnn", "call aclnnDynamicQuant failed, error code is 161002"),
        ((8,), 161002, "torch", "dynamic_quant on ascend950: `input` has rank 1"),
    ],
)
def test_refusals_carry_the_status(shape, status, stage, start):
    with pytest.raises(RuntimeError, match=f"^{start}") as caught:
        torch_npu.npu_dynamic_quant(shape and random(*shape))
    assert (caught.value.status, caught.value.stage) == (status, stage)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_requires_grad_decides_rstd(mode):
    plain, gamma = torch.zeros(1, 64).half().npu(), torch.ones(64).half().npu()
    tracked = plain.clone().requires_grad_()
    fused = torch_npu.npu_add_rms_norm_dynamic_mx_quant
    with mode():
        assert fused(tracked, tracked, gamma)[3].tolist() == [[1000.0]]
        assert torch_npu.npu_rms_norm_dynamic_mx_quant(plain, gamma)[2].shape == (0,)
        with pytest.raises(RuntimeError, match="differ in `requires_grad`"):
            fused(plain, tracked, gamma)


@pytest.mark.parametrize("options", [{}, {"src_type": None}])
def test_anti_mx_quant_never_infers_its_source(options):
    strided = random(2, 128).to(torch.float8_e5m2)[:, ::2]
    scale = torch.zeros(2, 1, 2, dtype=torch.uint8).npu()
    with pytest.raises(RuntimeError, match="Set `src_type`"):
        torch_npu.npu_anti_mx_quant(strided, scale, **options)


def test_torchs_fp4_dtype_is_not_mistaken_for_uint8():
    x = torch.zeros(2, 32, dtype=torch.uint8).npu().view(torch.float4_e2m1fn_x2)
    with pytest.raises(RuntimeError, match="dtype float4_e2m1fn"):
        x.roll(1)
    with pytest.raises(RuntimeError, match="must come as uint8"):
        torch_npu.npu_anti_mx_quant(x, x, src_type=296)


@pytest.mark.slow
def test_int4_packing_and_its_strides():
    x, weight = torch.randint(-8, 8, (2, 16)).int(), torch.randint(-8, 8, (16, 8)).int()
    pack = torch_npu.npu_convert_weight_to_int4pack
    assert pack(torch.tensor([[1, 2, 3, 4, 5, 6, -1, 7]]).int().npu()).item() == 0x7F654321

    def product(x2):
        return torch_npu.npu_quant_matmul(
            pack(x.npu()), x2, torch.ones(8).npu(), output_dtype=torch.float16
        )

    along_k = pack(weight.t().npu()).t()
    assert product(along_k).tolist() == (x @ weight).tolist()
    with pytest.raises(RuntimeError, match="packed along N"):
        product(along_k.contiguous())


def test_strides_reach_the_checks():
    install("ascend910b")
    x, weight = torch.ones(1, 2).char().npu(), torch.ones(65536, 2).char().npu().t()
    options = {"scale": torch.ones(1).npu(), "output_dtype": torch.int32}
    assert torch_npu.npu_quant_matmul(x, weight, **options).unique().tolist() == [2]
    with pytest.raises(RuntimeError, match="innermost"):
        torch_npu.npu_quant_matmul(x, weight.contiguous(), **options)


def test_the_checks_see_nz_and_its_transposed_view():
    x, scale = random(2, 32, dtype=torch.float16), torch.ones(32).half().npu()
    with pytest.raises(RuntimeError, match="is FRACTAL_NZ"):
        torch_npu.npu_quantize(npu_format_cast(x, 29), scale, None, torch.qint8, -1, True)
    install("ascend310p")
    x1, weight = torch.ones(1, 32).char().npu(), torch.randint(-8, 8, (16, 32)).char().npu()
    options = {"scale": torch.tensor([0x3F800000]).npu(), "output_dtype": torch.float16}
    y = torch_npu.npu_quant_matmul(x1, npu_format_cast(weight, 29).t(), **options)
    assert y[0].tolist() == weight.sum(1).tolist()
    with pytest.raises(RuntimeError, match="must be the transposed view"):
        torch_npu.npu_quant_matmul(x1, npu_format_cast(weight.t(), 29), **options)


def test_trans_quant_param():
    scale = torch.tensor([1 + 2**-10 + 2**-11, -2.0]).npu()
    words = torch_npu.npu_trans_quant_param(scale)
    assert words.tolist() == [0x4000_3F80_2000, 0x4000_C000_0000]
    with_offset = torch_npu.npu_trans_quant_param(scale, torch.tensor([3.0, -1.0]).npu())
    assert (with_offset - words).tolist() == [3 << 37, 511 << 37]
    x1, x2 = torch.ones(1, 1).char().npu(), torch.ones(1, 2).char().npu()
    y = torch_npu.npu_quant_matmul(x1, x2, words, output_dtype=torch.float16)
    assert y.tolist() == [[1 + 2**-10, -2.0]]
    with pytest.raises(RuntimeError, match="aclnnTransQuantParam"):
        torch_npu.npu_trans_quant_param(scale.half())


def test_new_tensors_report_a_format_by_rank():
    formats = [get_npu_format(random(*[2] * rank)) for rank in (2, 4, 5)]
    assert formats == [Format.ND, Format.NCHW, Format.NCDHW]


def test_tiled_cast_copies_and_plain_cast_relabels():
    x = random(2, 3, 4, 5)
    tiled = npu_format_cast(x, Format.NC1HWC0)
    assert torch.equal(tiled, x)
    assert [get_npu_format(each) for each in (x, tiled, tiled[0], tiled + 1)] == [0, 3, 3, 0]
    assert get_npu_format(npu_format_cast(tiled, 2)) == Format.NCHW
    assert get_npu_format(npu_format_cast(x, tiled)) == Format.NC1HWC0
    npu_format_cast(x, Format.NHWC)
    assert get_npu_format(x) == Format.NHWC
    assert torch_npu.npu_format_cast_(x, 4) is x
    assert get_npu_format(x) == Format.FRACTAL_Z
    with pytest.raises(RuntimeError, match="no direct cast"):
        npu_format_cast(x, 29)


def test_format_rules_differ_by_chip():
    matrix = random(4, 4)
    view = npu_format_cast(matrix, 29, customize_dtype=torch.float32).t()
    for strided in (view, view.t()[:, :2]):
        with pytest.raises(RuntimeError, match="view in FRACTAL_NZ"):
            npu_format_cast(strided, 2)
    with pytest.raises(RuntimeError, match="rank 1"):
        npu_format_cast(matrix.flatten(), 29)
    install("ascend910b")
    assert torch.equal(npu_format_cast(view, 2), matrix.t())
    assert get_npu_format(npu_format_cast(matrix.flatten(), 29)) == Format.FRACTAL_NZ
    assert get_npu_format(npu_format_cast(random(16), 29)) == Format.ND


def test_allow_internal_format():
    config = torch.npu.config
    with pytest.warns(UserWarning, match="stays off"):
        config.allow_internal_format = True
    assert not config.allow_internal_format
    install("ascend310p")
    assert get_npu_format(npu_format_cast(random(4, 4), 29)) == Format.FRACTAL_NZ
    config.allow_internal_format = False
    with pytest.warns(UserWarning, match="is off"):
        assert get_npu_format(npu_format_cast(random(4, 4), 29)) == Format.ND


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, gamma: torch_npu.npu_rms_norm(x, gamma, 0.5)[0], [(2, 4), (4,)]),
        (lambda *tensors: torch_npu.npu_add_rms_norm(*tensors)[0], [(2, 4), (2, 4), (4,)]),
        (lambda x: torch_npu.npu_swiglu(x.t()), [(2, 4)]),
        (
            lambda *tensors: torch_npu.npu_rotary_mul(*tensors, "interleave-half"),
            [(1, 1, 4, 4), (1, 1, 1, 4), (1, 1, 1, 4)],
        ),
        (lambda x: npu_format_cast(npu_format_cast(x, 29), x), [(2, 4)]),
    ],
    ids=["rms_norm", "add_rms_norm", "swiglu", "rotary_mul", "format_cast"],
)
def test_gradients_match_finite_differences(function, shapes):
    inputs = [random(*shape, requires_grad=True) for shape in shapes]
    y = function(*inputs)
    weights = torch.randn_like(y)
    (y * weights).sum().backward()
    for index, tensor in enumerate(inputs):
        step = torch.randn_like(tensor) * 0.01
        ahead, behind = (
            function(*inputs[:index], tensor + change, *inputs[index + 1 :])
            for change in (step, -step)
        )
        slope = ((ahead - behind) * weights).sum().item() / 2
        assert (tensor.grad * step).sum().item() == pytest.approx(slope, rel=0.02)


def test_missing_backward_raises():
    x, gamma = random(2, 4, requires_grad=True), random(4)
    assert not torch_npu.npu_rms_norm(x, gamma, 0.5)[1].requires_grad
    y = torch_npu.npu_dynamic_quant(x.half())[1]
    with pytest.raises(NotImplementedError, match="npu_dynamic_quant has no backward"):
        y.sum().backward()


def test_a_second_order_gradient_is_not_lost_in_silence():
    x = random(4, 2, requires_grad=True)
    (gradient,) = torch.autograd.grad(torch_npu.npu_swiglu(x).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="npu_swiglu has no second-order"):
        (gradient + x).sum().backward()
