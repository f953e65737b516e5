"""Running a call against the oracle, for the tests of single operators."""

import numpy as np
import pytest
from support import BF16, F32, planted

from validation.catalogue import entries
from validation.catalogue.agreement import assert_agrees

slow = pytest.mark.slow


def special(shape, dtype=BF16, seed=0):
    """`planted`, without the values so small that a result could be subnormal."""
    x = planted(shape, dtype, seed)
    return np.where(np.abs(x.astype(F32)) < 2.0**-100, dtype(-0.0), x)


def check(name, **arguments):
    """Runs a call, and holds it to the oracle by the operator's rule."""
    entry = entries()[name]
    got = entry.function(**arguments)
    assert_agrees(entry, arguments, got)
    return got


def quick_first(*cases, quick=1):
    """Test parameters, of which only the first few are in the default run."""
    cases = [each if isinstance(each, tuple) else (each,) for each in cases]
    return [pytest.param(*each, marks=[slow] * (n >= quick)) for n, each in enumerate(cases)]
