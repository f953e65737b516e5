import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import BF16, F32, normal, shaped

import jax_ascend as ja
from jax_ascend.kernels.math import elementwise


def test_a_plan_keeps_its_chip_and_its_static_arguments():
    x = normal((4, 8), F32)
    with ja.use_soc("ascend910"):
        plan = ja.plan(ja.roll, x, 1, 0)
    assert plan(ja.Tensor(x).storage).tolist() == np.roll(x, 1, 0).tolist()
    with pytest.raises(
        TypeError, match=r"`x` was planned as float32\[4,8\], but is float32\[4,4\]"
    ):
        plan(x[:, :4])
    with pytest.raises(TypeError, match="`shifts` was planned as 1"):
        plan(x, 2)
    assert plan.soc == "ascend910"


def test_a_huge_call_is_planned_without_allocating():
    plan = ja.plan("dynamic_quant", shaped(BF16, 2**30, 7168), soc="Ascend950PR_9579")
    assert plan.outputs[0].shape == (2**30, 7168)
    assert (plan.tiling.core_num, plan.workspace_size) == (56, 2**24 + 4 * 56)
    with pytest.raises(TypeError, match="`input` has a shape but no data"):
        plan()


@pytest.mark.parametrize(
    ("x", "args", "soc", "middle"),
    [
        (shaped(F32, 2, 3), ([1, 1], [0, 1]), "ascend950", "Roll"),
        (shaped(F32, 2, 3), (1,), "A2", "Roll"),
        (
            shaped(F32, 2, 3),
            ([0, 1], [0, -1]),
            "A2",
            "Contiguous Roll Contiguous Transpose Roll Transpose",
        ),
        (shaped(F32, 1, 3), ([1, 1], [0, 1]), "A2", "SqueezeNd Contiguous Roll UnsqueezeNd"),
        (shaped(bool, 1, 3), (1, -1), "ascend950", "Cast SqueezeNd Roll UnsqueezeNd Cast"),
    ],
)
def test_the_steps_of_roll(x, args, soc, middle):
    assert ja.plan(ja.roll, x, *args, soc=soc).steps == ("Contiguous", *middle.split(), "ViewCopy")


def test_the_steps_of_other_calls():
    assert ja.plan(ja.roll, shaped(bool), 1).steps == ("ViewCopy",)
    exp = ja.plan(ja.exp, shaped(bool, 2))
    assert (exp.steps, exp.workspace_size) == (
        ("Contiguous", "Cast", "Exp", "Cast", "ViewCopy"),
        None,
    )
    empty = ja.plan(ja.exp, shaped(F32, 0))
    assert (empty.steps, empty.workspace_size) == ((), 0)


def test_a_second_call_with_the_same_signature_traces_nothing(monkeypatch):
    chex.clear_trace_counter()
    monkeypatch.setattr(elementwise, "addcdiv", chex.assert_max_traces(elementwise.addcdiv, n=1))
    x = normal((7, 13), F32)
    ja.addcdiv(x, x, x, 0.5)
    ja.addcdiv(x + 1, jnp.asarray(x), x, 0.25)
    with pytest.raises(AssertionError, match="traced > 1 times"):
        ja.addcdiv(x[:1], x, x, 0.5)


@pytest.mark.parametrize("number", [float, np.float32, np.float64, jnp.bfloat16, np.array])
def test_zeros_of_either_sign_are_two_signatures(number):
    def weights(factor):
        return ja.moe_gating_top_k(np.ones((1, 4), F32), 1, routed_scaling_factor=number(factor))[0]

    assert [np.signbit(weights(factor)).item() for factor in (0.0, -0.0)] == [False, True]


def test_only_operators_can_be_planned():
    with pytest.raises(TypeError, match="one of jax_ascend's operators"):
        ja.plan(jax.numpy.exp, normal(2))
