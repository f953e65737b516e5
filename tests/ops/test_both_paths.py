"""Machine code and plain XLA give the same bytes, which are the oracle's, on special values too."""

import jax
import numpy as np
import pytest
from catalogued import SMALL, case
from support import planted

from jax_ascend.native.choice import PLAIN, compiling_for
from validation.catalogue import calls, entries
from validation.catalogue.agreement import by_name

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = ("float16", "bfloat16", "float32")
RAGGED = calls(24, 112)  # Three whole blocks of 32, and half of another.
# XLA adds up the products of floats in an order of its own.
NAMES = [name for name, call in SMALL.items() if not call.sample.free_sum]


def with_special_values(rows):
    def replace(seed, array):
        is_matrix = array.dtype.name in FLOATS and array.ndim > 1
        return planted(array.shape, array.dtype, seed) if is_matrix else array

    leaves, structure = jax.tree.flatten(rows)
    return structure.unflatten([replace(*numbered) for numbered in enumerate(leaves)])


def raw_bytes(call, results):
    return jax.tree.map(np.ndarray.tobytes, by_name(call.entry, results))


@pytest.mark.parametrize("name", [case(n, id=n, slow=SMALL[n].sample.slow) for n in NAMES])
def test_both_paths_give_the_same_bytes(name):
    call = RAGGED[name]
    if "by_rows" not in str(jax.make_jaxpr(call)(*call.shapes)):
        assert name not in entries() or not ({"quant", "norm", "swiglu"} & {name.split("_")[-1]})
        return
    for rows in (call.rows, with_special_values(call.rows)):
        native = call(rows, call.shared)
        with compiling_for(PLAIN):
            assert raw_bytes(call, call(rows, call.shared)) == raw_bytes(call, native)
        call.assert_agrees(native, rows)
