"""`dot_general`, alone and inside Flax."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import serving
from serving import A2, A5
from support import BF16, F32, assert_same, normal, shaped

import jax_ascend as ja
from jax_ascend import nn

# One size of product for every test here, so that it compiles once.
X, W = normal((6, 32), F32), normal((32, 8), F32, seed=1)
WANT = serving.linear("w8a8", X.astype(BF16), W.astype(BF16), np.zeros(8, BF16), A5).astype(F32)


def test_any_axes_may_be_contracted():
    x = X.reshape(6, 4, 8).transpose(2, 0, 1)
    w = W.reshape(4, 8, 2, 4).transpose(2, 1, 3, 0)
    y = nn.dot_general("w8a8")(x, w, (((2, 0), (3, 1)), ((), ())), None, jnp.bfloat16)
    assert_same(y, WANT.reshape(6, 2, 4).astype(BF16))


def test_linen():
    linen = pytest.importorskip("flax.linen")
    layer = linen.Dense(8, use_bias=False, dot_general=nn.dot_general("w8a8"))
    assert_same(layer.apply({"params": {"kernel": W}}, X), WANT)
    attention = linen.MultiHeadDotProductAttention(
        2, qkv_dot_general=layer.dot_general, out_dot_general=layer.dot_general
    )
    y, _ = jax.eval_shape(attention.init_with_output, jax.random.key(0), X)
    assert y.shape == X.shape


def test_nnx():
    # NNX uses JAX's internals, so it can fail to import beside a JAX that is newer than it.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def build():
        options = {"use_bias": False, "kernel_init": lambda *_: jnp.asarray(W), "rngs": nnx.Rngs(0)}
        return nnx.Linear(32, 8, dot_general=nn.dot_general("w8a8"), **options)

    layer = build()
    assert_same(layer(X), WANT)
    assert_same(nn.linear(X, layer.kernel, "w8a8"), WANT)
    assert layer.dot_general == build().dot_general
    gradient = nnx.eval_shape(nnx.grad(lambda layer: layer(X).sum()), layer)
    assert gradient["kernel"].shape == W.shape


def test_a_parameter_may_hold_quantised_weights():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Dense(nnx.Module):
        def __init__(self, weights):
            self.kernel = nnx.Param(weights)

        def __call__(self, x):
            return nn.linear(x, self.kernel, "w8a8")

    prepared = nn.prepare(W, "w8a8")
    assert isinstance(prepared, nn.Weights)
    assert_same(Dense(prepared)(X), WANT)
    assert_same(Dense(nn.quantize(W, "int8", axis=0))(X), WANT)
    assert_same(nnx.jit(Dense.__call__)(Dense(prepared), X), WANT)


def test_parameters_may_hold_prepared_experts():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    routing = nn.Routing(np.ones((6, 1), F32), np.int32([[0], [1]] * 3))
    experts = [nn.prepare(normal(shape, F32), "bf16") for shape in ((2, 32, 16), (2, 8, 32))]
    assert_same(nn.moe(X, routing, *map(nnx.Param, experts)), nn.moe(X, routing, *experts))


@pytest.mark.parametrize(
    ("numbers", "words"),
    [
        ((((1,), (1,)), ((0,), (0,))), "has batch axes"),
        ((((), ()), ((), ())), "no contracting axis"),
        ((((0,), (1,)), ((), ())), "agree in size"),
        ((((2,), (0,)), ((), ())), "must exist"),
    ],
)
def test_a_contraction_that_it_cannot_serve_is_named(numbers, words):
    with pytest.raises(ValueError, match=words):
        nn.dot_general("w8a8")(X, X, numbers)


def test_the_chip_is_the_one_given_or_the_one_in_use_when_it_is_called():
    def trace(product):
        numbers = (((1,), (0,)), ((), ()))
        return jax.eval_shape(lambda x: product(x, W, numbers), shaped(F32, 6, 32))

    with pytest.raises(ja.AclnnError, match="lacks the scheme fp8"):
        trace(nn.dot_general("fp8", soc=A2))
    product = nn.dot_general("fp8")
    with ja.use_soc(A2), pytest.raises(ja.AclnnError, match="lacks the scheme fp8"):
        trace(product)
