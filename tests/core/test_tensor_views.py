"""`Tensor`'s views against NumPy's."""

import itertools

import jax
import numpy as np
import pytest
from support import assert_same

import jax_ascend as ja

BASE = np.arange(48, dtype=np.int32).reshape(2, 4, 6)
INDICES = [
    1,
    -1,
    np.s_[:, 1:3],
    np.s_[..., ::-2],
    np.s_[None, 0, :, 5],
    np.s_[:, 9:],
    (),
    np.s_[1, 2, 3],
]


def values(tensor):
    """Read by NumPy, so that nothing is compiled."""
    flat = tensor.storage.reshape(-1)
    steps = np.tensordot(np.array(tensor.strides, int), np.indices(tensor.shape), axes=1)
    return flat[tensor.offset + steps.astype(int)]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_indexing(index):
    view = ja.Tensor(BASE)[index]
    assert np.array_equal(values(view), BASE[index])
    assert np.array_equal(values(view.T), BASE[index].T)
    assert view.nbytes == BASE.nbytes


def test_reshape_makes_a_view_just_where_numpy_can():
    for index, swaps in itertools.product(INDICES[:5], (False, True)):
        tensor, array = ja.Tensor(BASE)[index], BASE[index]
        tensor, array = (tensor.mT, array.mT) if swaps else (tensor, array)
        factors = [n for n in range(1, array.size + 1) if array.size % n == 0]
        for first, second in itertools.product(factors, repeat=2):
            if array.size % (first * second):
                continue
            want = array.reshape(first, second, -1)
            if np.shares_memory(want, BASE):
                assert np.array_equal(values(tensor.reshape(first, second, -1)), want)
            else:
                with pytest.raises(ValueError, match="No view"):
                    tensor.reshape((first, second, -1))


@pytest.mark.parametrize(
    ("index", "error"),
    [(2, IndexError), (np.s_[0, 0, 0, 0], IndexError), ([0], TypeError), (True, TypeError)],
)
def test_bad_indices(index, error):
    with pytest.raises(error):
        ja.Tensor(BASE)[index]


def test_a_view_is_written_through():
    updated = ja.roll(BASE[0], 1, 0, out=ja.Tensor(BASE)[1])
    assert_same(updated.storage, np.stack([BASE[0], np.roll(BASE[0], 1, 0)]))


@pytest.mark.parametrize("shape", [(17, 40), (16, 16), (1, 40), (17, 1)])
def test_the_transposed_view_of_nz(shape):
    x = np.arange(np.prod(shape)).astype(np.int8).reshape(shape)
    tiled = ja.format_cast(x, "NZ", soc="A2")
    assert (tiled.T.storage is tiled.storage, tiled.T.format) == (True, "FRACTAL_NZ")
    assert_same(tiled.T.dense(), x.T)
    assert_same(tiled.T.T.dense(), x)
    with pytest.raises(ValueError, match="ND first"):
        tiled[0]


@pytest.mark.parametrize("shape", [(3, 17, 40), (2, 1, 40)])
def test_a_stack_of_transposed_nz_views_can_be_mapped(shape):
    x = np.arange(np.prod(shape)).astype(np.int8).reshape(shape)
    assert_same(jax.vmap(ja.Tensor.dense)(ja.format_cast(x, "NZ", soc="A2").mT), x.mT)
