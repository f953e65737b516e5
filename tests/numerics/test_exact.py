"""Each remedy for an XLA rewrite, on input where the plain expression goes wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import BF16, F16, F32, assert_same, every_value, normal

from jax_ascend.numerics import corrected, exact, reductions, subnormals
from validation.oracle.floats import flushed

A, B, C = (normal((64, 4096), F32, seed) for seed in range(3))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def random_floats(seed, count=200_000):
    """All exponents, with the special values well represented."""
    rng = np.random.default_rng(seed)
    x = rng.integers(2**32, size=count, dtype=np.uint32).view(F32)
    specials = F32([0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-40, 1, -1, 2.0**-126, 3.4e38])
    return np.where(rng.random(count) < 0.2, rng.choice(specials, count), x)


def test_division_by_a_constant_or_a_row_scale_is_no_multiplication():
    assert_same(jax.jit(lambda a: exact.divide(a, 127))(A), A / F32(127))
    assert_same(jax.jit(exact.divide)(A, B[:, :1]), A / B[:, :1])


def test_quotients_of_quotients_are_not_regrouped():
    twice = jax.jit(lambda a: exact.divide(1, exact.divide(127, a)))
    assert_same(twice(A), F32(1) / (F32(127) / A))


def test_constant_factors_are_not_merged():
    twice = jax.jit(lambda a: exact.multiply(exact.multiply(a, 0.3), 0.7))
    assert_same(twice(A), (A * F32(0.3)) * F32(0.7))


def test_multiply_add_rounds_twice():
    assert_same(jax.jit(exact.multiply_add)(A, B, C), A * B + C)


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


def test_a_long_sum_of_squares_is_rounded_once():
    x = np.repeat(normal((16, 1), F32), 2**18 + 1, 1)  # Equal terms would make errors add up.
    squares, _ = jax.jit(lambda x: reductions.sum_of_squares([x], lambda terms: terms[0]))(x)
    assert_same(squares, (x.astype(np.float64) ** 2).sum(-1).astype(F32))


def test_a_place_is_tiny_only_if_all_its_terms_are_and_not_all_are_zero():
    below = np.nextafter(F32(reductions.TINY), F32(0))
    a = F32([[0], [-0.0], [1e-45], [below], [reductions.TINY], [1e-45]])
    b = F32([[0], [0], [0], [-below], [0], [1]])
    _, has_tiny = jax.jit(lambda *terms: reductions.sum_of_squares(terms, sum))(a, b)
    assert has_tiny.tolist() == [False, False, True, True, False, False]


def test_sums_products_and_reciprocals_can_keep_subnormals():
    a, b = random_floats(1), random_floats(2)
    small = [(x.view(np.int32) & ~0x7E000000).view(F32) for x in (a, b)]
    near_one = (b.view(np.int32) & ~0x40000000 | 0x3C000000).view(F32)
    for pair in ((a, b), small, (small[0], near_one)):
        assert_same(subnormals.add(*pair), pair[0] + pair[1])
        assert_same(subnormals.subtract(*pair), pair[0] - pair[1])
        assert_same(subnormals.multiply(*pair), pair[0] * pair[1])
    assert_same(subnormals.reciprocal(flushed(a)), 1 / flushed(a))


def off_by(ulps, operation):
    def estimate(*operands):
        return (operation(*operands).view(jnp.int32) + ulps).view(jnp.float32)

    return estimate


@pytest.mark.parametrize("ulps", [-2, -1, 0, 1, 2])
def test_a_wrong_quotient_or_root_is_corrected(ulps):
    a = np.concatenate([random_floats(3), A.ravel(), np.arange(1, 5000, dtype=F32) ** 2])
    b = np.concatenate([random_floats(4), B.ravel(), np.arange(1, 5000, dtype=F32)])
    quotient = corrected.divide(a, b, estimate=off_by(ulps, jnp.divide))
    assert_same(quotient, flushed(flushed(a) / flushed(b)))
    assert_same(corrected.square_root(a, estimate=off_by(ulps, jnp.sqrt)), np.sqrt(flushed(a)))


def test_the_corrected_quotient_is_the_cpu_quotient_at_the_ends_of_the_range():
    steps = np.arange(-64, 64, dtype=np.int32)
    for edge, divisor in ((2.0**-125, 2), (2.0**126, 0.25)):
        a, b = np.broadcast_arrays(
            (F32(edge).view(np.int32) + steps).view(F32),
            (F32(divisor).view(np.int32) + steps[:, None]).view(F32),
        )
        assert_same(corrected.divide(a, b), jax.jit(exact.divide)(a, b))


@pytest.mark.parametrize(
    ("platform", "remedy"), [("cpu", []), ("cuda", ["xf64"]), ("tpu", ["shift_left"])]
)
def test_the_remedy_is_chosen_when_lowering(platform, remedy):
    text = jax.jit(exact.divide).trace(A, B).lower(lowering_platforms=(platform,)).as_text()
    assert [sign for sign in ("xf64", "shift_left") if sign in text] == remedy


def test_a_gpu_quotient_is_rounded_correctly():
    a, b = random_floats(3), random_floats(4)
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    exported = jax.export.export(exact.divide, platforms=["cuda"], disabled_checks=anywhere)(a, b)
    assert_same(exported.call(a, b), flushed(flushed(a) / flushed(b)))
