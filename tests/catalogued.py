"""What the generic tests share: the catalogue as pytest parameters."""

import itertools

import jax
import pytest
from support import assert_same

from validation.catalogue import calls, entries
from validation.catalogue.agreement import by_name
from validation.catalogue.entry import bits

# The samples at the size that most tests use, so that they share its compiled programs.
SMALL = calls(6)

# Each of these compiles a program. In the default run they are dealt out, one to each operator's
# main sample. The slow tests put every sample through all of them.
COSTLY = ("vmap", "auto", "random", "accelerator", "explicit", "export", "shard_map", "constants")
_TURNS = dict(zip(entries(), itertools.cycle(COSTLY)))


def case(*values, id, slow=False):
    return pytest.param(*values, id=id, marks=[pytest.mark.slow] if slow else [])


def has_turn(name, check):
    """Whether the default run puts this sample through one of the `COSTLY` checks."""
    return _TURNS.get(name) == check


def sample_names(check):
    return [case(name, id=name, slow=not has_turn(name, check)) for name in SMALL]


def assert_as_bare(call, got, rows=None):
    """`got` has the bytes of the bare call, as far as the order of its sums is fixed."""
    rows = call.rows if rows is None else rows
    oracle_fixes_every_bit = call.entry.rule is bits and not call.entry.lend
    if call.sample.free_sum or oracle_fixes_every_bit:  # The second saves a compilation.
        call.assert_agrees(got, rows)
    else:
        results = (by_name(call.entry, returned) for returned in (got, call(rows, call.shared)))
        assert_same(*(tuple(jax.tree.leaves(named)) for named in results))
