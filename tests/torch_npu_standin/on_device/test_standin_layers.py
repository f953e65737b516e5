"""Modules written for Ascend give the bytes of the JAX path, and so do conformance cases."""

import json

import numpy as np
import pytest
import torch
import torch_npu

import jax_ascend as ja
from jax_ascend.torch_npu import install
from validation.suites import standin_conformance
from validation.suites.standin_conformance import to_numpy

MX_OPTIONS = {
    "scale_dtype": torch_npu.float8_e8m0fnu,
    "pertoken_scale_dtype": torch_npu.float8_e8m0fnu,
    "group_sizes": [1, 1, 32],
}


class Int8Linear(torch.nn.Linear):
    def prepare(self):
        codes, self.scale = torch_npu.npu_dynamic_quant(self.weight.data)
        self.weight.data = torch_npu.npu_format_cast(codes.t().contiguous(), 29)

    def forward(self, x):
        codes, scale = torch_npu.npu_dynamic_quant(x)
        return torch_npu.npu_quant_matmul(
            codes,
            self.weight,
            self.scale,
            pertoken_scale=scale,
            bias=self.bias,
            output_dtype=x.dtype,
        )


class Mxfp8Linear(torch.nn.Linear):
    def prepare(self):
        codes, scale = torch_npu.npu_dynamic_mx_quant(self.weight, dst_type=torch.float8_e4m3fn)
        self.weight.data = torch_npu.npu_format_cast(codes.t().contiguous(), 29)
        self.scale = scale.transpose(0, 1).contiguous()

    def forward(self, x):
        codes, scale = torch.ops.npu.npu_dynamic_mx_quant(x, dst_type=torch_npu.float8_e4m3fn)
        return torch_npu.npu_quant_matmul(
            codes, self.weight, self.scale, pertoken_scale=scale, output_dtype=x.dtype, **MX_OPTIONS
        )


def run(kind):
    """The prepared layer and its input, then as NumPy arrays the weight, input and output."""
    layer = kind(128, 24, dtype=torch.bfloat16).requires_grad_(False).npu()
    x, weight = torch.randn(5, 128).bfloat16().npu(), to_numpy(layer.weight)
    with torch.inference_mode():
        layer.prepare()
        y = layer(x)
    assert torch_npu.get_npu_format(layer.weight) == torch_npu.Format.FRACTAL_NZ
    return layer, x, weight, to_numpy(x), to_numpy(y)


@pytest.mark.parametrize("soc", ["ascend910b", pytest.param("ascend950", marks=pytest.mark.slow)])
def test_int8_linear(soc):
    install(soc)
    layer, _, weight, x, y = run(Int8Linear)
    with ja.use_soc(soc):
        (w, s), (q, p) = ja.dynamic_quant(weight), ja.dynamic_quant(x)
        bias = to_numpy(layer.bias)
        expected = ja.quant_matmul(q, w.T, s, pertoken_scale=p, bias=bias, output_dtype="bfloat16")
    assert y.tobytes() == expected.tobytes()


@pytest.mark.slow
def test_mxfp8_linear():
    layer, on_device, weight, x, y = run(Mxfp8Linear)
    (w, s), (q, p) = (ja.dynamic_mx_quant(each, dst_type="e4m3") for each in (weight, x))
    expected = ja.quant_matmul(
        q, w.T, s.swapaxes(0, 1), pertoken_scale=p, output_dtype="bfloat16", **MX_OPTIONS
    )
    assert y.tobytes() == expected.tobytes()

    layer.scale = layer.scale.transpose(0, 1).contiguous().transpose(0, 1)
    with pytest.raises(RuntimeError, match="only one of `x2` and `scale` is a transposed view"):
        layer(on_device)
    install("ascend910b")
    with pytest.raises(RuntimeError, match="accepted on ascend950"):
        layer(on_device)


@pytest.mark.slow
def test_experts_as_a_serving_stack_calls_them():
    install("ascend910b")
    x, ids = torch.randn(3, 32).half().npu(), torch.tensor([[2, 0], [2, 3], [0, 2]]).int().npu()
    weight, scale = torch.randint(-99, 99, (4, 32, 32)).char().npu(), torch.rand(4, 32).npu() / 99
    counting = {"expert_num": 4, "expert_tokens_num_type": 1, "expert_tokens_num_flag": True}
    q, places, counts, p = torch_npu.npu_moe_init_routing_v2(x, ids, quant_mode=1, **counting)
    assert (counts.dtype, counts.tolist()) == (torch.int64, [2, 0, 3, 1])
    (rows,) = torch_npu.npu_grouped_matmul(
        [q],
        [torch_npu.npu_format_cast(weight, 29)],
        scale=[scale],
        per_token_scale=[p],
        group_list=counts,
        group_list_type=1,
        group_type=0,
        split_item=2,
        output_dtype=x.dtype,
    )
    y = torch_npu.npu_moe_token_unpermute(rows, places, probs=torch.ones(3, 2).half().npu())
    exact = torch.einsum("nk,njkm->nm", x.float(), (weight * scale[:, None])[ids])
    assert (y - exact).norm() < 0.02 * exact.norm()


def test_case_runner_tells_right_from_wrong(tmp_path, capsys):
    def case(id, expected, **view):
        x = {"data": "x", "dtype": "int32", "shape": [3], **view}
        outputs = [{"data": expected, "dtype": "int32", "shape": [3]}]
        return {"id": id, "soc": "ascend950", "args": [x, 1], "outputs": outputs}

    cases = [case("right", "y"), case("wrong", "x"), case("back", "x", strides=[-1], offset=2)]
    (tmp_path / "roll.json").write_text(json.dumps({"op": "roll", "cases": cases}))
    (tmp_path / "new.json").write_text(json.dumps({"op": "new", "cases": cases[:1]}))
    for name in ("roll", "new"):
        np.savez(tmp_path / f"{name}.npz", x=np.uint32([1, 2, 3]), y=np.uint32([3, 1, 2]))
    assert standin_conformance.main([str(tmp_path)]) == 1
    report = capsys.readouterr().out
    assert "negative strides:\n  roll/back" in report
    assert "FAILED roll/wrong" in report
    assert "1 absent" in report
    assert report.endswith("1 passed, 1 failed\n")
