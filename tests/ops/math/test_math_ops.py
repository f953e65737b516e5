import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import BF16, F16, F32, assert_matches_oracle, assert_same, every_value, normal, shaped

import jax_ascend as ja
from validation import oracle

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_exp_of_every_half_float(dtype):
    x = every_value(dtype)
    x = x[~((x < -87) & (x > -104))]  # These give float32 subnormals, which the chip flushes.
    assert_same(ja.exp(x), oracle.exp(x), {"ulp": 1})


def test_exp_rounds_to_its_own_dtype_before_the_cast_to_out():
    x = normal(1000, F16)
    assert_same(ja.exp(x, out=shaped(F32, 1000)), np.asarray(ja.exp(x)).astype(F32))


@pytest.mark.parametrize("dtype", [np.float64, np.complex128, np.complex64, np.int64, bool])
def test_exp_of_other_dtypes_while_x64_is_off(dtype):
    x = (np.linspace(-3, 3, 50) + (1j if np.dtype(dtype).kind == "c" else 0)).astype(dtype)
    for got in (ja.exp(x), jax.jit(lambda: ja.exp(x))()):
        want = oracle.exp(x)
        assert_same(got, want, {"rtol": 4 * np.finfo(want.dtype).eps, "atol": 0})


def test_int64_is_never_narrowed():
    x = np.int64([2**62, -(2**40) - 1, 7])
    assert ja.roll(x, 1).tolist() == [7, 2**62, -(2**40) - 1]
    assert ja.addcdiv(x, x, np.int64([-(2**61), 2, 2]), 2.9).tolist() == [
        2**62 - 4,
        -(2**41) - 1,
        13,
    ]
    assert ja.Tensor(x, shape=(2,), strides=(-1,), offset=1).dense().tolist() == [x[1], x[0]]
    assert ja.addcdiv(x, x, np.int64([0])).shape == (3,)


def test_numpy_strides_and_byte_order():
    x = normal((6, 8), F32)
    assert_same(ja.roll(x.astype(">f4")[::-1].T, 1), np.roll(x[::-1].T, 1))


def test_only_exp_warns_of_a_format_and_on_every_call():
    tensor = ja.Tensor(normal((1, 2, 3, 4), F32), format="NCHW")
    for _ in range(2):
        with pytest.warns(UserWarning, match="only ND is supported") as caught:
            ja.exp(tensor)
        assert caught[0].filename == __file__
    assert ja.plan(ja.roll, tensor, 1).warning is None


@pytest.mark.parametrize(
    ("dtypes", "value", "soc"),
    [
        ((F16, F16, F16), 0.1, "ascend950"),
        ((F16, F16, F16), 0.1, "ascend910b"),
        ((F16, F16, F16), 2049, "ascend950"),
        ((BF16, F16, BF16), -0.3, "ascend950"),
        ((np.int64, F16, F16), 0.1, "ascend950"),
        ((BF16, np.int64, BF16), np.float32(0.7), "ascend910_93"),
        ((F32, np.float64, F16), True, "ascend310p"),
    ],
)
def test_addcdiv_promotes_and_rounds_value_by_the_chips_rule(dtypes, value, soc):
    shapes = (300, 1), (200,), (300, 200)
    inputs = [normal(s, F32, len(s), 9).astype(d) for s, d in zip(shapes, dtypes, strict=True)]
    got, want = ja.addcdiv(*inputs, value, soc=soc), oracle.addcdiv(*inputs, value, soc=soc)
    # Whether the last two steps fuse is up to the processor, and either is within the contract.
    if want.dtype.itemsize == 2:
        assert np.mean(np.asarray(got) != want) < 0.002
    assert_same(got, want, {"rtol": 1e-6 if want.dtype.itemsize > 2 else 2**-7, "atol": 1e-5})


def test_addcdiv_divides_first_and_exactly():
    top, bottom = normal((64, 4096), F32), normal((64, 1), F32, 1)
    assert_same(ja.addcdiv(F32(0), top, bottom), top / bottom)
    assert ja.addcdiv(F32(0), F32(3e38), F32(3e38), 4).item() == 4


def test_value_may_be_traced_and_keeps_the_sign_of_zero():
    x, one = F32([-0.0]), F32([1])
    assert jax.jit(ja.addcdiv)(one, one, one, 2.5).tolist() == [3.5]
    assert [np.signbit(ja.addcdiv(x, one, one, v)).item() for v in (0.0, -0.0)] == [False, True]
    with pytest.warns(UserWarning, match="complex"):
        assert ja.addcdiv(one, one, one, 2 + 1j).tolist() == [1]


@pytest.mark.parametrize(
    ("shape", "shifts", "dims"),
    [
        ((256, 256), (5, -77), (0, 1)),
        ((256, 256), 1000, ()),
        ((256, 256), 256, 1),
        ((8, 32, 256), (3, 40, 1), (1, 2, 1)),
        ((8, 32, 256), (7, 31), (0, 1)),
        ((1, 65536), -4097, -1),
        ((4096, 16), (1, 1), (0, 1)),
        ((255, 257), 256, 1),
    ],
)
def test_roll_moves_every_bit_pattern(shape, shifts, dims):
    x = every_value(BF16)[: np.prod(shape)].reshape(shape)
    want = np.roll(x.view(np.uint16), shifts, None if dims == () else dims)
    assert_same(ja.roll(x, shifts, dims).view(np.uint16), want)


def test_a_large_bool_tensor_rolls():
    assert_matches_oracle("roll", normal((300, 300), F32) > 0, (1, 2), (0, 1))


@pytest.mark.parametrize("seed", range(25))
def test_random_views_broadcasts_and_shifts_agree_with_torch(seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 4))
    shape = rng.integers(1, 6, rank)

    def view(shape):
        storage = rng.uniform(1, 2, 200).astype(F32)
        layout = shape.tolist(), rng.integers(0, 12, len(shape)).tolist(), int(rng.integers(20))
        ours = ja.Tensor(storage, shape=layout[0], strides=layout[1], offset=layout[2])
        return ours, torch.from_numpy(storage).as_strided(*layout)

    ours, theirs = zip(
        view(shape), view(shape[1:]), view(np.where(rng.random(rank) < 0.5, 1, shape)), strict=True
    )
    shifts, dims = rng.integers(-9, 9, 3).tolist(), rng.integers(-rank, rank, 3).tolist()
    assert_same(ja.roll(ours[0], shifts, dims), torch.roll(theirs[0], shifts, dims).numpy())
    assert_same(ja.exp(ours[0]), torch.exp(theirs[0]).numpy(), {"ulp": 4})
    assert_same(ja.addcdiv(*ours, 0.3), torch.addcdiv(*theirs, value=0.3).numpy(), {"ulp": 4})


@pytest.mark.parametrize("op", [ja.exp_, ja.addcdiv_])
def test_in_place_forms_reuse_a_donated_buffer(op):
    x, others = jnp.ones((256, 256)), [] if op is ja.exp_ else [jnp.ones(256)] * 2
    address = x.unsafe_buffer_pointer()
    updated = jax.jit(op, donate_argnums=0)(x, *others)
    assert x.is_deleted()
    assert updated.unsafe_buffer_pointer() == address


def test_an_in_place_view_changes_only_its_own_elements():
    view = ja.Tensor(np.zeros(6, F32), shape=(2,), strides=(3,), offset=1)
    assert ja.exp_(view).storage.tolist() == [0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize(("dtype", "rtol"), [(F32, 1e-5), (BF16, 0.05)])
def test_gradients_match_jax_numpy(dtype, rtol):
    x, a, b = jnp.asarray(np.abs(normal((3, 128, 128), F32)) + 1, dtype)

    def ours(x, a, b, value):
        turned = ja.Tensor(a, strides=(1, 128))
        y = ja.addcdiv(ja.roll(ja.exp(x), (1, 2), (0, 1)), turned, b[0], value).dense()
        return (y * b).astype(F32).sum()

    def plain(x, a, b, value):
        y = jnp.roll(jnp.exp(x), (1, 2), (0, 1)) + value * (a.T / b[:1])
        return (y * b).astype(F32).sum()

    for argument in (0, 1, 2, 3):
        got, want = (jax.jit(jax.grad(f, argument))(x, a, b, 0.5) for f in (ours, plain))
        error = np.linalg.norm(np.asarray(got, F32) - np.asarray(want, F32))
        if dtype == F32 or argument < 2:  # jax.numpy sums the other two in bfloat16.
            assert error <= rtol * np.linalg.norm(np.asarray(want, F32))


def test_a_64_bit_array_can_also_be_used_by_code_that_narrows_it():
    x = np.int64([2**40 + 1, 2])
    narrowing = jax.jit(lambda a: a + x)
    assert narrowing(jnp.int32(0)).tolist() == [1, 2]
    assert ja.roll(x, 1).tolist() == [2, 2**40 + 1]


def test_a_64_bit_tensor_that_jit_narrowed_is_refused():
    with pytest.raises(ja.AclnnError, match="jax_enable_x64"):
        jax.jit(ja.exp)(ja.Tensor(np.ones(2)))


@pytest.mark.parametrize(("dtype", "step"), [(F16, 2**-10), (BF16, 2**-7)])
def test_float64_is_rounded_once_on_its_way_to_a_half_type(dtype, step):
    x = 1 + np.float64([step / 2 + 2**-40, step / 2, 1.5 * step - 2**-40, np.inf, 1e300])
    got = ja.addcdiv(x, np.zeros(1), np.ones(1), out=shaped(dtype, 5))
    assert got.tolist() == [1 + step, 1, 1 + step, np.inf, np.inf]


def test_a_value_first_seen_inside_shard_map_works_outside_it():
    mesh, rows, one = jax.make_mesh((1,), ("rows",)), jax.P("rows"), F32([1])
    inside = jax.shard_map(lambda a: ja.addcdiv(a, a, a, 7.25), mesh=mesh, out_specs=rows)
    assert inside(jax.device_put(one, jax.NamedSharding(mesh, rows))).tolist() == [8.25]
    assert ja.addcdiv(one, one, one, 7.25).tolist() == [8.25]
