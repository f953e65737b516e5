"""`Scheme.scale_alg`, against the quantiser that is given the same rule."""

import dataclasses

import jax
import numpy as np
import pytest
from support import BF16, normal

import jax_ascend as ja
from jax_ascend import nn
from jax_ascend.nn.fitting import fit
from jax_ascend.nn.methods import method_of

CASES = [
    ("w4a8-mx", 1, ("mxfp8", 1), ("mxfp4", 2)),
    pytest.param("mxfp8", 1, ("mxfp8", 1), ("mxfp8", 1), marks=pytest.mark.slow),
    pytest.param("mxfp4", 2, ("mxfp4", 2), ("mxfp4", 2), marks=pytest.mark.slow),
]


def rounding_up(name, scale_alg):
    return dataclasses.replace(nn.SCHEMES[name], name="up", scale_alg=scale_alg, round_mode="rint")


def values(x, format, scale_alg, axis=-1):
    return np.float64(nn.fake_quantize(x, format, axis=axis, scale_alg=scale_alg))


def assert_close(actual, expected, bound=0.004):
    assert np.linalg.norm(np.float64(actual) - expected) < bound * np.linalg.norm(expected)


@pytest.mark.parametrize(("name", "scale_alg", "inputs", "weights"), CASES)
def test_both_operands_follow_it(name, scale_alg, inputs, weights):
    x, w = normal((8, 128), BF16, 0), normal((128, 64), BF16, 1)
    y = nn.linear(x, w, rounding_up(name, scale_alg))
    assert_close(y, values(x, *inputs) @ values(w, *weights, axis=0))


@pytest.mark.parametrize(("name", "scale_alg", "inputs", "weights"), CASES)
def test_the_norm_before_a_layer_follows_it(name, scale_alg, inputs, weights):
    scheme, x = fit(rounding_up(name, scale_alg), "ascend950"), normal((32, 256), BF16, 0)

    @jax.jit
    def scales(x):
        fused, _ = method_of(scheme).prepare(scheme, x).add_norm(x, x, x[0], 1e-6)
        normed = ja.add_rms_norm(x, x, x[0], 1e-6)[0]
        return fused.scale, nn.quantize(normed, inputs[0], scale_alg=inputs[1]).scale

    assert np.mean(np.equal(*scales(x))) > 0.98  # The fused operator rounds once less.


@pytest.mark.slow
@pytest.mark.parametrize(("name", "scale_alg", "inputs", "weights"), CASES)
def test_experts_follow_it(name, scale_alg, inputs, weights):
    x, up, down = (normal(s, BF16, 1) for s in ((64, 64), (1, 64, 128), (1, 64, 64)))
    routing = nn.Routing(np.ones((64, 1), BF16), np.zeros((64, 1), np.int32))
    both = (values(x, *inputs) @ values(up[0], *weights, axis=0)).astype(BF16)
    expected = values(ja.swiglu(both), *inputs) @ values(down[0], *weights, axis=0)
    assert_close(nn.moe(x, routing, up, down, rounding_up(name, scale_alg)), expected, 0.015)


def test_a_rule_that_does_not_apply_is_refused():
    for name, scale_alg in (("w8a8", 1), ("mxfp8", 3)):
        with pytest.raises(ValueError, match="must be 0, or with `mx` 1 or 2"):
            rounding_up(name, scale_alg)
    with pytest.raises(ja.AclnnError, match="scale_alg"):
        fit(rounding_up("mxfp4", 1), "ascend950")
