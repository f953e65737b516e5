"""What the generic tests share: the catalogue as pytest parameters."""

import jax
import numpy as np
import pytest
from support import assert_same, planted

from validation.catalogue import calls, entries
from validation.catalogue.agreement import by_name
from validation.catalogue.entry import bits

# The samples at the size that most tests use, so that they share its compiled programs.
SMALL = calls(6)

RAGGED = calls(24, 112)  # Three whole blocks of 32, and half of another.
# The samples in which XLA adds no floats in an order of its own.
ORDERED = [name for name, call in RAGGED.items() if not call.sample.free_sum]
FLOATS = ("float16", "bfloat16", "float32")


def case(*values, id, slow=False):
    return pytest.param(*values, id=id, marks=[pytest.mark.slow] if slow else [])


def sample_names():
    """The default run takes each operator's main sample, and the slow tests the others."""
    return [case(name, id=name, slow=name not in entries()) for name in SMALL]


def with_special_values(rows):
    def replace(seed, array):
        is_matrix = array.dtype.name in FLOATS and array.ndim > 1
        return planted(array.shape, array.dtype, seed) if is_matrix else array

    leaves, structure = jax.tree.flatten(rows)
    return structure.unflatten([replace(*numbered) for numbered in enumerate(leaves)])


def assert_same_bytes(call, got, want):
    """NaNs too must have the same bits."""
    got, want = (jax.tree.leaves(by_name(call.entry, results)) for results in (got, want))
    assert_same(
        *(tuple(np.frombuffer(a.tobytes(), np.uint8) for a in side) for side in (got, want))
    )


def assert_as_bare(call, got, rows=None):
    """`got` has the bytes of the bare call, as far as the order of its sums is fixed."""
    rows = call.rows if rows is None else rows
    oracle_fixes_every_bit = call.entry.rule is bits and not call.entry.lend
    if call.sample.free_sum or oracle_fixes_every_bit:  # The second saves a compilation.
        call.assert_agrees(got, rows)
    else:
        results = (by_name(call.entry, returned) for returned in (got, call(rows, call.shared)))
        assert_same(*(tuple(jax.tree.leaves(named)) for named in results))
