"""Whether an operator's results are the oracle's."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jax_ascend.calling import OPERATORS
from jax_ascend.core.storage_formats import TILED_FORMATS
from validation.catalogue.entry import Entry, Results
from validation.catalogue.notation import Arguments, is_wrapped
from validation.harness.matching import Rule, mismatch

_REORDERED_SUM = {"rtol": 1e-6, "atol": 0}


def by_name(entry: Entry, returned: Any) -> Results:
    """What an operator or its oracle returned, as NumPy arrays. New tiles stay tiles."""

    def values(result: Any) -> np.ndarray:
        is_tiled = is_wrapped(result) and result.format in TILED_FORMATS
        is_new = not OPERATORS[entry.name].updates
        return np.asarray(result.storage if is_tiled and is_new else result)

    results = returned if len(entry.results) > 1 else [returned]
    arrays = jax.tree.map(values, list(results), is_leaf=is_wrapped)
    return dict(zip(entry.results, arrays, strict=True))


def expected(entry: Entry, /, **arguments: Any) -> Results:
    dense = jax.tree.map(
        lambda value: np.asarray(value) if is_wrapped(value) else value,
        arguments,
        is_leaf=is_wrapped,
    )
    return by_name(entry, entry.oracle(**dense))


def lent(entry: Entry, arguments: Arguments, got: Results) -> Arguments:
    """The sums that the oracle takes over from `got`."""
    return entry.lend(functools.partial(expected, entry), arguments, got) if entry.lend else {}


def differences(entry: Entry, arguments: Arguments, got: Results, want: Results) -> list[str]:
    """How `got` breaks the entry's rule."""
    return [
        complaint
        for name in entry.results
        for a, b in zip(jax.tree.leaves(got[name]), jax.tree.leaves(want[name]), strict=True)
        for complaint in _complaints(name, a, b, entry.rule(arguments, name, b))
    ]


def assert_agrees(entry: Entry, arguments: Arguments, returned: Any) -> None:
    """A result that is lent to the oracle must first be close to the oracle's own."""
    got, complaints = by_name(entry, returned), list[str]()
    sums = lent(entry, arguments, got)
    for name in sums.keys() & got.keys():
        own = expected(entry, **arguments)[name]
        complaints += _complaints(name, got[name], own, _REORDERED_SUM)
    complaints += differences(entry, arguments, got, expected(entry, **arguments, **sums))
    if complaints:
        raise AssertionError(f"{entry.name} differs from the oracle. {' '.join(complaints)}")


def _complaints(name: str, got: np.ndarray, want: np.ndarray, rule: Rule) -> Iterator[str]:
    if reason := mismatch(got, want, rule):
        yield f"`{name}`: {reason}."
