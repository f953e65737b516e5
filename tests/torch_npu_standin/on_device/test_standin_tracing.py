"""Tensors without values, and `torch.compile`."""

import jax
import pytest
import torch
import torch_npu
from torch._subclasses import FakeTensorMode
from torch.utils import _pytree as pytree

import jax_ascend as ja
from jax_ascend.calling import OPERATORS, Kind
from jax_ascend.core.dtypes import TORCH_NPU_BASE, resolve_dtype
from jax_ascend.torch_npu import install
from validation.catalogue import entries

GENERATED = [n for n, o in OPERATORS.items() if not (o.in_torch.is_aten or o.returns_tensor)]


def on_meta(array):
    return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="meta")


@pytest.mark.parametrize("name", sorted(set(GENERATED) & set(entries())))
def test_meta_tensors_get_the_plans_shapes(name):
    operator, arguments = OPERATORS[name], dict(entries()[name].samples(8, 128)[0].arguments)
    for hidden in operator.in_torch.hidden:
        arguments.pop(hidden, None)
    with jax.enable_x64(True):
        plan = ja.plan(name, **arguments)
    install(plan.soc)
    arguments.pop("soc", None)
    for key, value in arguments.items():
        if operator.parameters[key].holds_tensors or key in operator.in_torch.on_host:
            arguments[key] = jax.tree.map(on_meta, value)
        elif operator.parameters[key].kind == Kind.DTYPE and value is not None:
            arguments[key] = TORCH_NPU_BASE + resolve_dtype(value).acl_code
    if name == "grouped_matmul_swiglu_quant":
        arguments["weight"] = torch_npu.npu_format_cast(arguments["weight"], 29)
    returned = getattr(torch_npu, operator.torch_name)(**arguments)
    if not operator.in_torch.returns_updated:
        assert returned is None
        returned = [arguments[written] for written in operator.updates.values()]
    planned = [on_meta(each) for each in jax.tree.leaves(plan.outputs)]
    for number in operator.in_torch.integers:
        planned[operator.results.index(number)] = 0
    assert repr(pytree.tree_leaves(returned)) == repr(planned)


def test_fake_tensors_get_shapes_and_refusals():
    with FakeTensorMode():
        x = torch.empty(4, 64, dtype=torch.float16, device="npu")
        y, scale = torch_npu.npu_dynamic_quant(x)
        assert (y.dtype, scale.shape, scale.device.type) == (torch.int8, (4,), "npu")
        assert torch_npu.get_npu_format(torch_npu.npu_format_cast(y, 29)) == 29
        with pytest.raises(RuntimeError, match="call aclnnDynamicQuant failed"):
            torch_npu.npu_dynamic_quant(y)
        with pytest.raises(RuntimeError, match="same device"):
            torch_npu.npu_rms_norm(x, torch.empty(64))


def layer(x, gamma):
    y = torch_npu.npu_swiglu(torch_npu.npu_rms_norm(x.exp(), gamma)[0])
    return torch_npu.npu_format_cast(y, 29), torch_npu.npu_dynamic_quant(y)[0]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compile_gives_the_same_values_and_gradients(backend):
    compiled = torch.compile(layer, backend=backend, fullgraph=True)
    for rows in (2, 3):  # The second size makes torch trace with symbolic shapes.
        inputs = [torch.randn(s).half().npu().requires_grad_() for s in ((rows, 64), (64,))]
        outcomes = []
        for function in (layer, compiled):
            results = function(*inputs)
            outcomes.append([*results, *torch.autograd.grad(results[0].sum(), inputs)])
        torch.testing.assert_close(*outcomes, rtol=0, atol=0)


@pytest.mark.slow
def test_inductor_is_refused_with_the_way_out():
    with pytest.raises(Exception, match='backend="eager"'):
        torch.compile(torch.sin)(torch.ones(2).npu())


@pytest.mark.slow
def test_compile_keeps_rstd_or_refuses():
    def rstd(x, gamma):
        return torch_npu.npu_rms_norm_dynamic_mx_quant(x * 2, gamma)[2] + 1

    x, gamma = torch.zeros(1, 64).half().npu().requires_grad_(), torch.ones(64).half().npu()
    assert torch.compile(rstd, backend="eager")(x, gamma).tolist() == [[1001]]
    with pytest.raises(Exception, match="by `requires_grad`"):
        torch.compile(rstd, backend="aot_eager")(x, gamma)
