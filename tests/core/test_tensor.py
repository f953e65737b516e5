import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import BF16, E2M1, E5M2, F16, F32, assert_same, every_value, normal, shaped

import jax_ascend as ja
from validation import oracle

STORAGE = np.arange(120, dtype=np.int32)


def random_view(rng):
    """Any mix of transposed, stepped, reversed, broadcast, overlapping and offset."""
    rank = rng.integers(4)
    shape = rng.integers(1, 5, rank)
    strides = rng.choice([0, 1, 1, 2, 3, 4, 5, 8, 12, -1, -4, -12], rank)
    steps = (shape - 1) * strides
    low, high = -steps[steps < 0].sum(), len(STORAGE) - steps[steps > 0].sum()
    offset = rng.choice([low, high - 1, rng.integers(low, high)])
    return {"shape": tuple(shape), "strides": tuple(strides), "offset": offset}


def numpy_view(storage, shape, strides, offset):
    steps = [stride * storage.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, steps)


@pytest.mark.parametrize("seed", range(60))
def test_random_views_read_and_write_as_numpy_views_do(seed):
    view = random_view(np.random.default_rng(seed))
    tensor = ja.Tensor(STORAGE, **view)
    assert_same(tensor.dense(), numpy_view(STORAGE, **view))
    want = STORAGE.copy()
    numpy_view(want, **view)[...] = -numpy_view(STORAGE, **view)
    updated = ja.roll(np.asarray(-numpy_view(STORAGE, **view)), 0, out=tensor)
    assert_same(updated.storage, want)
    assert (updated.strides, updated.offset) == (view["strides"], view["offset"])


@pytest.mark.parametrize(
    ("view", "gathers"),
    [
        ({"shape": (12, 10), "strides": (1, 12)}, False),
        ({"shape": (4, 3), "strides": (24, 2), "offset": 26}, False),
        ({"shape": (5, 7), "strides": (0, -3), "offset": 100}, False),
        ({"shape": (5, 7), "strides": (1, 1)}, True),
    ],
)
def test_only_overlapping_views_gather(view, gathers):
    text = jax.jit(ja.Tensor.dense).lower(ja.Tensor(STORAGE, **view)).as_text()
    assert ("gather" in text) == gathers


@pytest.mark.parametrize("view", [{"strides": (40, 1)}, {"offset": 113}, {"strides": (-1, 1)}])
def test_a_view_that_leaves_its_storage_is_refused(view):
    tensor = ja.Tensor(STORAGE.astype(F32), shape=(4, 2), **view)
    for use in (ja.exp, ja.Tensor.dense):
        with pytest.raises(ja.AclnnError, match=r"storage that has 120.*561103"):
            use(tensor)


def test_writing_a_view_leaves_even_nan_payloads_alone():
    x = every_value(BF16)
    updated = ja.exp_(ja.Tensor(x, shape=(10,), strides=(3,)))
    assert_same(np.asarray(updated.storage).view(np.uint16)[30:], x.view(np.uint16)[30:])


@pytest.mark.parametrize("dtype", [F16, np.int8, F32])
@pytest.mark.parametrize("format", ["FRACTAL_NZ", "NC1HWC0", "FRACTAL_Z"])
def test_tiled_storage_matches_the_oracle(format, dtype):
    for shape in [(18, 35, 2, 3), (33, 17)]:
        x = normal(shape, dtype, scale=30)
        tiled = ja.format_cast(x, format, soc="ascend910b")
        assert_same(tiled.storage, oracle.format_cast(x, format, soc="ascend910b"))
        assert_same(ja.format_cast(tiled, "ND").storage, x)
        assert (tiled.shape, tiled.format) == (shape, format)
        assert ja.format_cast(tiled, format).storage is tiled.storage


def test_a_plain_tensor_follows_its_storage_through_transformations():
    tensor = ja.Tensor(jnp.arange(24.0), shape=(2, 3, 4), soc="Ascend910B3")
    assert [leaf.shape for leaf in jax.tree.leaves(tensor)] == [(2, 3, 4)]
    want = ja.exp(tensor)
    _, scanned = jax.lax.scan(lambda _, t: (None, ja.exp(t)), None, tensor)
    for got in (jax.jit(ja.exp)(tensor), jax.vmap(ja.exp)(tensor), scanned):
        assert (got.shape, got.strides, got.soc) == ((2, 3, 4), (12, 4, 1), "Ascend910B3")
        assert_same(got, want)
    assert jax.eval_shape(ja.exp, tensor).shape == (2, 3, 4)
    assert jax.tree.map(lambda a: a.astype(F16), tensor).dtype == F16
    assert repr(jax.tree.map(lambda _: 0, tensor)) == "Tensor(0)"
    assert_same(pickle.loads(pickle.dumps(tensor)), tensor)


def test_a_strided_view_maps_over_a_stack_of_storages():
    view = ja.Tensor(STORAGE[:6], shape=(3, 2), strides=(1, 3))
    stacked = jax.tree.map(lambda s: jnp.stack([s, -s]), view)
    assert jax.vmap(ja.Tensor.dense)(stacked)[1].tolist() == [[0, -3], [-1, -4], [-2, -5]]
    assert (stacked.shape, stacked.strides) == ((2, 3, 2), (6, 1, 3))
    assert_same(stacked.dense(), jax.vmap(ja.Tensor.dense)(stacked))


def test_nz_tensors_map_in_and_out():
    x = normal((3, 17, 40), F16)
    mapped = jax.vmap(lambda matrix: ja.format_cast(matrix, "NZ"))(x)
    assert_same(mapped.dense(), x)
    assert_same(jax.vmap(ja.Tensor.dense)(ja.format_cast(x, "NZ")), x)


@pytest.mark.parametrize("dst_type", [E2M1, E5M2])
def test_results_remember_their_logical_dtype(dst_type):
    x = normal((4, 64))
    y, scale = ja.dynamic_mx_quant(ja.Tensor(x), dst_type=dst_type)
    assert (str(y.dtype), scale.dtype, y.soc) == (dst_type, "float8_e8m0fnu", "ascend950")
    want = oracle.anti_mx_quant(*oracle.dynamic_mx_quant(x, dst_type=dst_type), src_type=dst_type)
    assert_same(ja.anti_mx_quant(y, scale), want)
    with pytest.raises(ja.AclnnError, match="`src_type`"):
        ja.anti_mx_quant(y, scale, src_type=292)


def test_display():
    tensor = ja.Tensor(shaped(np.uint8, 4, 32), dtype=E2M1, format="NCL")
    assert repr(tensor) == "Tensor(float4_e2m1fn[4,64], format=NCL, storage=uint8[4,32])"
    assert "<td>NCL " in tensor._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "NHCW"}, "`format` is NHCW"),
        ({"format": "NZ"}, "logical `shape`"),
        ({"format": "NZ", "shape": (10, 12)}, r"stores \[10, 12\] as \[1, 1, 16, 16\]"),
        ({"dtype": "hifloat8"}, "stored as uint8"),
        ({"shape": (2, 2), "strides": (1,)}, "one stride per axis"),
        ({"shape": (-1,)}, "negative"),
    ],
)
def test_a_wrong_description_names_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        ja.Tensor(STORAGE, **options).dense()
