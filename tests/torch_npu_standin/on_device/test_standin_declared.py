"""Operators that are declared after `install`, with lists, written arguments and odd defaults."""

import inspect
from collections.abc import Sequence

import jax.numpy as jnp
import pytest
import torch
import torch_npu

from jax_ascend.calling import (
    OPERATORS,
    DType,
    InTorch,
    Operand,
    Operands,
    Out,
    Recipe,
    Result,
    Role,
    Updated,
    dispatch,
    operator,
)
from jax_ascend.core.checks import ACLNN

seen = {}


def squares_contract(soc, args):
    seen.update(vars(args))
    ACLNN.require(len(args.xs) < 3, "xs", "`xs` is too long", "Split it")

    def kernel(arrays):
        total = sum(x.sum() for x in [*arrays.xs, *(arrays.more or [])])
        return {"ys": [x * x for x in arrays.xs], "total": total}

    ys = [Result.values(x.shape, x.dtype) for x in args.xs]
    return Recipe({"ys": ys, "total": Result.values((), "float32")}, kernel, formula=kernel)


def toy_squares(
    xs: Operands[Out],
    *,
    more: Operands[Out] | None = None,
    eps: float = 1e-20,
    sizes: Sequence[int] = (2, -3),
    none: Sequence[int] = (),
    mask: Sequence[bool] = (True, False),
    dtype: DType = jnp.int8,
    mode: str = "half-way",
    soc: str | None = None,
) -> tuple[list[Out], Out]:
    """Squares each of `xs`."""
    return dispatch(toy_squares, locals())


def scale_contract(soc, args):
    def kernel(arrays):
        return arrays.x * arrays.factor

    return Recipe({"x": Result(args.x, Role.VALUES)}, kernel, formula=kernel)


def toy_scale_(x: Updated[Out], factor: Operand[Out], *, soc: str | None = None) -> Out:
    return dispatch(toy_scale_, locals())


def toy_scale_quietly(x: Updated[Out], factor: Operand[Out], *, soc: str | None = None) -> Out:
    return dispatch(toy_scale_quietly, locals())


@pytest.fixture(autouse=True, scope="module")
def _declared():
    assert not hasattr(torch_npu, "npu_toy_squares")
    operator(squares_contract, "ys", "total", aclnn=["ToyV2"])(toy_squares)
    operator(scale_contract, "x")(toy_scale_)
    operator(scale_contract, "x", in_torch=InTorch(returns_updated=False))(toy_scale_quietly)
    yield
    for name in [name for name in OPERATORS if name.startswith("toy_")]:
        del OPERATORS[name]


def tensors(device="npu", **options):
    return [torch.tensor(v, device=device, **options) for v in ([1.0, 2.0], [3.0], [4.0])]


def test_lists_in_and_out():
    a, b, c = tensors()
    ys, total = torch_npu.npu_toy_squares([a, b], more=[c])
    assert ([y.tolist() for y in ys], total.item()) == ([[1, 4], [9]], 10)
    with pytest.raises(RuntimeError, match="`more` is on cpu"):
        torch_npu.npu_toy_squares([a, b], more=[c.cpu()])
    with pytest.raises(RuntimeError, match="call aclnnToyV2 failed"):
        torch_npu.npu_toy_squares([a, b, c])


def test_defaults_reach_the_contract():
    torch_npu.npu_toy_squares([torch.empty(7, device="meta")])
    assert seen["eps"] == float(jnp.float32(1e-20))
    others = [seen[name] for name in ("sizes", "none", "mask", "dtype", "mode")]
    assert others == [(2, -3), (), (True, False), "int8", "half-way"]


def test_signature_and_docstring():
    assert str(inspect.signature(torch_npu.npu_toy_squares)) == (
        "(xs, *, more=None, eps=1e-20, sizes=[2, -3], none=[], mask=[True, False], dtype=258, "
        "mode='half-way')"
    )
    assert torch_npu.npu_toy_squares.__doc__.endswith("Squares each of `xs`.")


def test_gradients_of_lists():
    a, b, c = tensors(requires_grad=True)
    ys, total = torch_npu.npu_toy_squares([a.detach(), b], more=[c])
    (ys[1].sum() + 10 * total).backward()
    assert (a.grad, b.grad.tolist(), c.grad.tolist()) == (None, [16], [10])


def test_shapes_of_lists_and_written_arguments():
    a, b, _ = tensors("meta")
    ys, total = torch_npu.npu_toy_squares([a, b])
    assert [(y.shape, y.is_meta) for y in (*ys, total)] == [((2,), True), ((1,), True), ((), True)]
    assert torch_npu.npu_toy_scale_(a, b) is a


def test_a_written_view():
    base = torch.ones(2, 2).npu()
    column = base[:, 1]
    assert torch_npu.npu_toy_scale_(column, tensors()[1]) is column
    assert base.tolist() == [[1, 3], [1, 3]]
    with pytest.raises(RuntimeError, match="`x` is on cpu"):
        torch_npu.npu_toy_scale_(torch.tensor(1.0), base[0, 0])


def test_autograd_knows_what_was_written():
    a, factor, _ = tensors(requires_grad=True)
    x = a.clone()
    earlier = x.sin()
    torch_npu.npu_toy_scale_(x, factor)
    x.sum().backward()
    assert (a.grad.tolist(), factor.grad.tolist()) == ([3, 3], [3])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.sum().backward()


def test_a_write_that_returns_nothing_is_on_the_tape():
    a, factor, _ = tensors(requires_grad=True)
    x = a.clone()
    assert torch_npu.npu_toy_scale_quietly(x, factor) is None
    x.sum().backward()
    assert (x.tolist(), a.grad.tolist(), factor.grad.tolist()) == ([3, 6], [3, 3], [3])
