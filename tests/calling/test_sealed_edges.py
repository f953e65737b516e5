"""An operator gives the same bytes whatever the code around it does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogued import SMALL, case
from support import F32, assert_same, finish, normal, start_python

import jax_ascend as ja
from validation.catalogue import entries

FLOATS = ("float16", "bfloat16", "float32")
EVERY_SAMPLE = [case(name, id=name, slow=name not in entries()) for name in SMALL]


def on_floats(function, *trees):
    def leaf(first, *others):
        return function(first, *others) if first.dtype.name in FLOATS else first

    return jax.tree.map(leaf, *trees)


def assert_same_leaves(got, want):
    assert_same(tuple(jax.tree.leaves(got)), tuple(jax.tree.leaves(want)))


@pytest.mark.parametrize("name", EVERY_SAMPLE)
def test_between_a_product_and_a_difference(name):
    call = SMALL[name]
    tensors = call.rows, call.shared
    factors = on_floats(lambda a: np.full(a.shape, 1.3, a.dtype), tensors)
    products = on_floats(np.multiply, tensors, factors)
    want = call(*products)

    @jax.jit
    def program(tensors, factors, want):
        got = call(*on_floats(jnp.multiply, tensors, factors))
        return on_floats(jnp.subtract, got, want)

    with np.errstate(invalid="ignore"):
        zeros = on_floats(lambda a: np.asarray(a) - np.asarray(a), want)
    assert_same_leaves(program(tensors, factors, want), zeros)


@pytest.mark.parametrize(
    "name", [case(n, id=n, slow=n not in ("exp", "addcdiv", "swiglu", "quantize")) for n in SMALL]
)
def test_on_constants(name):
    assert_same_leaves(jax.jit(SMALL[name].run)(), SMALL[name].run())


@pytest.mark.parametrize("transform", [jax.jit, lambda f: jax.jit(jax.vmap(f))])
def test_a_float32_product_is_not_fused_into_the_first_addition(transform):
    p, k, a, b = (normal((8, 64), F32, seed) for seed in range(4))

    def step(p, k, a, b):
        return ja.addcdiv(p * k, a, b, value=-0.1), ja.swiglu(a) + b[..., :32]

    assert_same(transform(step)(p, k, a, b), step(p, k, a, b))


def test_constants_that_xla_would_evaluate_by_other_rules():
    x, top = normal(64, F32), normal(64, F32, 1)
    tiny = np.full(64, 1e-39, F32)
    for arguments in [(x, top, x[::-1], -0.1), (tiny, tiny, x, 1.0)]:
        assert_same(jax.jit(lambda a=arguments: ja.addcdiv(*a))(), ja.addcdiv(*arguments))


def test_fast_math_draws_one_warning():
    script = "import jax_ascend as ja, numpy as np; [ja.exp(np.ones(n, 'f4')) for n in (1, 2)]"
    flags = "--xla_cpu_enable_fast_math=true"
    output = finish(start_python("-W", "always", "-c", script, XLA_FLAGS=flags))
    assert output.count("UserWarning: XLA_FLAGS has --xla_cpu_enable_fast_math") == 1


def test_clearing_jax_caches_frees_the_programs():
    script = """
import gc, jax, jax_ascend as ja, numpy as np
from jax.extend.backend import get_backend
for rows in range(1, 4):
    ja.swiglu(np.ones((rows, 8), np.float16))
before = len(get_backend().live_executables())
jax.clear_caches()
gc.collect()
print(before, len(get_backend().live_executables()))
"""
    assert finish(start_python("-c", script)).split()[-2:] == ["3", "0"]
