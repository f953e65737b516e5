"""Each remedy for an XLA rewrite, on input where the plain expression goes wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import BF16, F16, F32, assert_same, every_value, normal

from jax_ascend.kernels.row_blocks import map_elements, map_rows
from jax_ascend.numerics import exact, flushing, reductions, software
from validation.oracle.floats import flushed, fused_multiply_add

A, B, C = (normal((64, 4096), F32, seed) for seed in range(3))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def random_floats(seed, dtype=F32, count=100_000):
    """All exponents, with the special values well represented."""
    rng, kind = np.random.default_rng(seed), np.finfo(dtype)
    x = rng.integers(2**kind.bits, size=count, dtype=f"uint{kind.bits}").view(dtype)
    tiny = kind.smallest_subnormal
    specials = dtype(
        [0, -0.0, np.inf, -np.inf, np.nan, tiny, -999 * tiny, 1, -2, kind.tiny, kind.max]
    )
    return np.where(rng.random(count) < 0.2, rng.choice(specials, count), x)


def hard_pairs(dtype):
    """Any two floats; two tiny ones; and a tiny one with a factor near 1, long or short."""
    a, b, kind = random_floats(1, dtype), random_floats(2, dtype), np.finfo(dtype)
    tiny = [np.ldexp(np.frexp(x)[0], kind.minexp + 9 - np.frexp(x)[1] % 64) for x in (a, b)]
    near_one = np.ldexp(np.frexp(b)[0], np.frexp(a)[1] % 8 - 4)
    pairs = (a, b), tiny, (tiny[0], near_one), (tiny[0], np.rint(near_one * 4) / 4)
    return [np.concatenate(side) for side in zip(*pairs, strict=True)]


def in_a_kernel(function):
    return lambda *arrays: map_elements(function, *arrays)


def as_for(platform):
    def transform(function):
        def run(*arrays):
            anywhere = [jax.export.DisabledSafetyCheck.platform()]
            export = jax.export.export(
                jax.jit(function), platforms=[platform], disabled_checks=anywhere
            )
            return export(*arrays).call(*arrays)

        return run

    return transform


WAYS = {"kernel": in_a_kernel, "cpu": jax.jit, "tpu": as_for("tpu")}


def test_division_by_a_constant_or_a_row_scale_is_no_multiplication():
    assert_same(jax.jit(lambda a: exact.divide(a, 127))(A), A / F32(127))
    assert_same(jax.jit(exact.divide)(A, B[:, :1]), A / B[:, :1])


def test_quotients_of_quotients_are_not_regrouped():
    twice = jax.jit(lambda a: exact.divide(1, exact.divide(127, a)))
    assert_same(twice(A), F32(1) / (F32(127) / A))


@pytest.mark.parametrize("module", [exact, flushing])
def test_constant_factors_are_not_merged(module):
    twice = jax.jit(lambda a: module.multiply(module.multiply(a, 0.3), 0.7))
    assert_same(twice(A), (A * F32(0.3)) * F32(0.7))


@pytest.mark.parametrize("function", [exact.scale_and_shift, flushing.multiply_add])
def test_a_product_and_a_sum_round_twice(function):
    assert_same(jax.jit(function)(A, B, C), A * B + C)


def test_adding_a_constant_zero_clears_the_sign_of_zero():
    both_ways = jax.jit(lambda a: (exact.add(a, 0.0), exact.add(0, a)))
    assert_same(both_ways(F32([-0.0, -1])), (F32([0, -1]), F32([0, -1])))


def test_a_reciprocal_root_is_no_rsqrt():
    got = jax.jit(lambda a: exact.divide(1, exact.square_root(a)))(np.abs(A))
    assert_same(got, F32(1) / np.sqrt(np.abs(A)))


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_narrowing_is_not_cancelled_and_keeps_subnormals(dtype):
    x = random_floats(0)
    assert_same(jax.jit(lambda a: exact.round_to(a, dtype))(x), x.astype(dtype).astype(F32))
    assert_same(jax.jit(exact.widen)(every_value(dtype)), every_value(dtype).astype(F32))


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_extremes_keep_a_nan_in_long_rows_and_columns(dtype):
    x = A.astype(dtype)
    x[np.arange(0, 64, 2), np.arange(32) * 127] = np.where(np.arange(32) % 2, np.nan, -np.nan)
    wide = x.astype(F32)
    for axis in (0, 1):
        got = jax.jit(reductions.extremes, static_argnums=1)(x, (axis,))
        assert_same(got, (wide.max(axis), wide.min(axis)))
    assert_same(jax.jit(reductions.peak)(x), np.abs(wide).max(-1))


@pytest.mark.parametrize("way", [jax.vmap, lambda f: lambda x: map_rows(f, None, x)])
def test_a_long_sum_of_squares_is_rounded_once(way):
    x = np.repeat(normal((16, 1), F32), 2**18 + 1, 1)  # Equal terms would make errors add up.
    x[0] *= 1e-24  # Its sum is subnormal.
    with jax.enable_x64(True):
        squares = jax.jit(way(reductions.sum_of_squares))(x)
    assert_same(squares, (x.astype(np.float64) ** 2).sum(-1).astype(F32))


def every_operation(a, b):
    arithmetic = exact.add, exact.subtract, exact.multiply, exact.divide, exact.less
    return *(operation(a, b) for operation in arithmetic), exact.square_root(a)


@pytest.mark.parametrize(
    ("way", "dtype"), [*((way, F32) for way in WAYS), ("kernel", np.float64), ("cpu", np.float64)]
)
def test_each_operation_is_ieee_with_subnormals(way, dtype):
    a, b = hard_pairs(dtype)
    with jax.enable_x64(dtype != F32):
        got = WAYS[way](every_operation)(a, b)
    assert_same(got, (a + b, a - b, a * b, a / b, a < b, np.sqrt(a)))


@pytest.mark.parametrize("way", ["kernel", "cpu"])
def test_a_fused_multiply_add_rounds_once(way):
    a, b = hard_pairs(F32)
    # The last term makes a float64 sum land on a tie of float32 that the true sum misses.
    for c in (b[::-1], -(a * b), np.ldexp(a, -60)):
        assert_same(WAYS[way](exact.fused_multiply_add)(a, b, c), fused_multiply_add(a, b, c))


def test_a_flushing_division_loses_subnormal_operands_and_results():
    a, b = hard_pairs(F32)
    got = jax.jit(lambda a, b: exact.divide(a, b, flushes=True))(a, b)
    assert_same(got, flushed(flushed(a) / flushed(b)))


def off_by(ulps, operation):
    def estimate(*operands):
        return (operation(*operands).view(jnp.int32) + ulps).view(jnp.float32)

    return estimate


@pytest.mark.parametrize("ulps", [-2, -1, 0, 1, 2])
def test_a_wrong_quotient_or_root_is_corrected(ulps):
    a = np.concatenate([random_floats(3), A.ravel(), np.arange(1, 5000, dtype=F32) ** 2])
    b = np.concatenate([random_floats(4), B.ravel(), np.arange(1, 5000, dtype=F32)])
    quotient = jax.jit(lambda a, b: software.divide(a, b, off_by(ulps, jnp.divide)))
    assert_same(quotient(a, b), a / b)
    assert_same(jax.jit(lambda a: software.square_root(a, off_by(ulps, jnp.sqrt)))(a), np.sqrt(a))


def test_a_tpu_is_given_no_float64():
    assert "xf64" in jax.jit(exact.divide).lower(A, B).as_text()
    traced = jax.jit(every_operation).trace(A, B)
    assert "64>" not in traced.lower(lowering_platforms=("tpu",)).as_text()


def test_a_gpu_quotient_is_rounded_correctly():
    a, b = random_floats(3), random_floats(4)  # Its hardware would keep the subnormals.
    assert_same(as_for("cuda")(exact.divide)(a, b), flushed(flushed(a) / flushed(b)))
