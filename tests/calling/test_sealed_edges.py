"""An operator gives the same bytes whatever the code around it does."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogued import SMALL, case
from support import F32, assert_same, finish, normal, start_python

import jax_ascend as ja
from jax_ascend.calling.sealing import sealed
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


@pytest.mark.parametrize("name", EVERY_SAMPLE)
def test_one_value_in_several_places_and_used_again(name):
    call = SMALL[name]
    leaves, structure = jax.tree.flatten((call.rows, call.shared))
    # Floats of one size and type become one value. Other tensors hold indices or codes.
    kinds = [(a.size, a.dtype) if a.dtype.name in FLOATS else i for i, a in enumerate(leaves)]
    values = {kind: np.asarray(a).ravel() for kind, a in zip(kinds, leaves, strict=True)}

    def arguments(flat):
        made = dict(zip(values, on_floats(lambda a: a[::-1], flat), strict=True))
        pairs = zip(kinds, leaves, strict=True)
        return structure.unflatten([made[kind].reshape(a.shape) for kind, a in pairs])

    @jax.jit
    def program(dying, surviving):
        again = arguments(surviving)
        return call(*arguments(dying)), call(*again), again

    flat = jax.device_put(list(values.values()))
    want = call(*arguments(flat))
    assert_same_leaves(program(flat, flat), (want, want, arguments(flat)))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_result_is_not_written_over_a_value_that_is_passed_twice(order):
    def mirrored(arrays):
        x, y, z = (arrays[index] for index in order)
        return x[:, ::-1] + y + z

    a, b = (np.rint(normal((64, 64), F32, seed, 100)) for seed in range(2))
    got = jax.jit(lambda a, b: sealed(mirrored)((a * 2, b * 2, a * 2)))(a, b)
    assert_same(got, mirrored((a * 2, b * 2, a * 2)))


def test_rotary_mul_with_its_input_as_the_sine():
    def rotate(a, b):
        return ja.rotary_mul((a * 2)[None], (b * 2)[None], (a * 2)[None])

    a, b = normal((2, 4, 2, 64), F32)
    assert_same(jax.jit(rotate)(a, b), rotate(a, b))


@pytest.mark.parametrize(
    ("flags", "is_on"),
    [
        ("--xla_cpu_enable_fast_math", True),
        ("--xla_cpu_enable_fast_math='True' --xla_dump_to=", True),
        ("--xla_cpu_enable_fast_math=0 --xla_cpu_enable_fast_math=1", True),
        ("--xla_cpu_enable_fast_math --xla_cpu_enable_fast_math=false", False),
        ("--xla_cpu_enable_fast_min_max=false", False),
    ],
)
def test_fast_math_is_refused(flags, is_on, monkeypatch):
    x = jnp.zeros(len(flags), F32)  # A new shape, and a back end that has read the real flags.
    monkeypatch.setenv("XLA_FLAGS", flags)
    if is_on:
        with pytest.raises(RuntimeError, match=r"exp: XLA_FLAGS has .* Remove the flag"):
            ja.exp(x)
    else:
        assert_same(ja.exp(x), np.ones_like(x))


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
