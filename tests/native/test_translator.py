"""The translator gives what XLA gives for the same function, or refuses it."""

import platform

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import BF16, F16, F32, assert_same, every_value, normal

from jax_ascend.kernels.row_blocks import map_elements, map_rows
from jax_ascend.native.choice import NATIVE, PLAIN, compiling_for
from jax_ascend.numerics import exact, packing
from jax_ascend.numerics.arranging import alternate, cut, interleave, parts, spread
from jax_ascend.numerics.reductions import block_max

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def every_integer_operation(a, b):
    shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    binary = lax.add, lax.sub, lax.mul, lax.max, lax.min, lax.bitwise_and, lax.bitwise_xor
    comparisons = lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge
    return (
        *(operation(a, b) for operation in (*binary, *comparisons)),
        *(shift(a, b & 63) for shift in shifts),  # Many of these shift every bit out.
        *(a.astype(dtype) for dtype in (np.int8, np.uint16, np.int32, F32)),
        jnp.where((a < b) | ~(a > 3), ~a, b),
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint32])
def test_integer_operations_are_those_of_xla(dtype):
    a, b = (integers(dtype, 7, 45, seed=seed) for seed in range(2))
    assert_same(map_elements(every_integer_operation, a, b), jax.jit(every_integer_operation)(a, b))


def test_a_float_saturates_on_its_way_to_an_integer():
    x = F32([np.nan, np.inf, -np.inf, 2.5, -3.5, 2**31, -3e38, 2**31 - 128])
    got = map_elements(lambda x: jnp.rint(x).astype(np.int32), x)
    assert got.tolist() == [0, 2**31 - 1, -(2**31), 2, -4, 2**31 - 1, -(2**31), 2**31 - 128]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs to run x86-64 code")
def test_float16_without_its_instructions():
    halves = every_value(F16)
    neighbours = halves.astype(F32).view(np.int32)[:, None] + np.int32([[0, 4095, 4096, 4097]])
    floats = np.concatenate([neighbours.view(F32).ravel(), np.arange(4096, dtype=F32) * 2**-26])
    with compiling_for("x86-64"):
        assert_same(map_elements(exact.widen, halves), halves.astype(F32))
        assert_same(map_elements(exact.narrow, floats, dtype=np.dtype(F16)), floats.astype(F16))


def moving(x):
    """It has every kind of pass, and a value that is costly enough to be kept between them."""
    costly = ((x * 3 + 1) ^ (x >> 2)) * 5 - x
    even, odd = alternate(costly)
    low, high = parts(x, 2)
    above = spread(block_max(costly, size=64, axis=0) + x.min(), size=64, length=len(x))
    packed = packing.pack_nibbles(costly - above, dtype=np.dtype(np.uint8))
    return jnp.concatenate([high, low - odd]), interleave(odd, even) + costly.max(), packed


@pytest.mark.parametrize("width", [2, 30, 32, 66, 128, 222, 2**15 + 2])
def test_moves_and_reductions_at_any_width(width):
    x = integers(np.int32, 3, width)
    assert_same(map_rows(moving, None, x), jax.jit(jax.vmap(moving))(x))


@pytest.mark.parametrize("path", [NATIVE, PLAIN])
@pytest.mark.parametrize(
    "shapes",
    [
        [(), ()],
        [(5, 1, 7), (3, 1)],
        [(2, 3, 4, 1), (1, 3, 1, 1)],
        [(3, 512), (512,)],
        [(40009,), ()],  # A prime.
        [(2, 70001 * 3), (2, 1)],
        [(4, 0), (1,)],
    ],
    ids=str,
)
def test_elements_broadcast_as_in_numpy(shapes, path):
    a, b = (integers(np.int16, *shape, seed=seed) for seed, shape in enumerate(shapes))
    with compiling_for(path):
        assert_same(map_elements(lambda a, b: a - b, a, b), np.asarray(a - b))


@pytest.mark.parametrize("path", [NATIVE, PLAIN])
def test_rows_that_are_left_out_are_zero(path):
    x, is_kept = normal((4, 40)), np.array([True, False, False, True])
    with compiling_for(path):
        got = map_rows(exact.negate, None, x, where=is_kept)
    assert_same(got, np.where(is_kept[:, None], -x, BF16(0)))


def test_kernels_that_differ_only_in_the_sign_of_a_zero_are_kept_apart():
    for zero in (0.0, -0.0):
        assert_same(map_elements(exact.add, F32([-0.0]), b=zero), F32([zero]))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (jnp.tanh, "cannot hold `tanh` of float32"),
        (lambda x: x.max(), "cannot hold `reduce_max` of float32"),
        (lambda x: x.astype(BF16), "cannot convert float32 to bfloat16"),
        (lambda x: x.reshape(2, -1), "must give a vector"),
        (lambda x: -jnp.concatenate([x, x]), "cannot hold `concatenate` here"),
        (lambda x: cut(x, 2, 32, 2), "strided slice must span"),
        (lambda x: spread(cut(x, 0, 4), size=16, length=64), "within one block"),
    ],
)
def test_what_cannot_be_translated_is_an_error_and_no_slow_path(kernel, message):
    with pytest.raises(NotImplementedError, match=message):
        map_rows(kernel, None, normal((2, 64), F32))


def test_a_kernel_cannot_close_over_an_array():
    weights = normal(8, F32)
    with pytest.raises(TypeError, match="closes over an array"):
        map_rows(lambda x: exact.add(x, weights), None, normal((2, 8), F32))
