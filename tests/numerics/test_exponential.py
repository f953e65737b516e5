import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import F32, assert_same, normal

from jax_ascend.kernels.row_blocks import map_elements
from jax_ascend.numerics import exponential
from jax_ascend.numerics.exponential import gate, sigmoid
from validation.oracle.floats import flushed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGES = (F32([-87.33654, 88.72283]).view(np.int32) + np.int32([[-1], [0], [1]])).view(F32)
SPECIALS = F32([0, -0.0, 1e-45, np.inf, -np.inf, np.nan, 3e38, -3e38, -100, 100])
SPREAD = (np.arange(-(2**16), 2**16) * (89 / 2**16)).astype(F32)
UNDERFLOWING = np.linspace(-105, -87, 2**14, dtype=F32)
SAMPLE = np.concatenate([EDGES.ravel(), SPECIALS, SPREAD, UNDERFLOWING])


def exp(x, flushes=False):
    return map_elements(exponential.exp, x, flushes=flushes)


def assert_within_one_ulp(x):
    got, true = np.asarray(exp(x)), np.exp(x.astype(np.float64))
    rounded = true.astype(F32)
    is_ordinary = np.isfinite(rounded) & (rounded > 0)
    assert np.array_equal(got[~is_ordinary], rounded[~is_ordinary], equal_nan=True)
    errors = np.ldexp(np.abs(got - true), 24 - np.maximum(np.frexp(true)[1], -125))
    assert errors.max(initial=0, where=is_ordinary) < 1


def test_the_error_is_below_one_ulp():
    assert_within_one_ulp(SAMPLE)


@pytest.mark.slow
def test_the_error_is_below_one_ulp_for_every_float32():
    steps = np.arange(2**18, dtype=np.uint32)
    for start in range(0, 2**32, len(steps)):
        assert_within_one_ulp((steps + np.uint32(start)).view(F32))


def test_the_bits_are_the_same_on_every_machine_and_version():
    assert hashlib.sha256(np.asarray(exp(SPREAD, True))).hexdigest()[:16] == "8a943dc8d64bd5f0"


def test_flushing_changes_only_subnormal_results():
    assert_same(exp(SAMPLE, True), flushed(np.asarray(exp(SAMPLE))))


def test_the_bits_depend_neither_on_size_nor_on_constant_folding():
    want = np.asarray(exp(SAMPLE))[::97]
    few = SAMPLE[::97]
    assert_same(jax.jit(lambda x: jax.lax.map(exponential.exp, x))(few), want)
    assert_same(jax.jit(lambda: exponential.exp(jnp.asarray(few)))(), want)


def test_the_gates_round_each_step_once():
    a = normal(SAMPLE.shape, F32, scale=4)
    got = jax.jit(lambda a: (gate(a), gate(a, 1.702), sigmoid(a)))(a)
    plain, steeper = (1 + np.asarray(exp(a * -F32(slope))) for slope in (1, 1.702))
    assert_same(got, (a / plain, a / steeper, 1 / plain))
