"""A sample at one size, in the form that JAX's transformations take."""

import functools
from typing import Any

import jax

import jax_ascend as ja
from validation.catalogue.agreement import assert_agrees
from validation.catalogue.entry import Entry, Sample
from validation.catalogue.notation import Arguments, filled, is_tensor


class Call:
    """A function of `rows`, the tensors with a row axis, and of `shared`, the other tensors."""

    def __init__(self, entry: Entry, sample: Sample, taller: Sample) -> None:
        """`taller` is the same sample with more rows, which shows where the row axes are."""
        self.entry, self.sample, self._taller = entry, sample, taller
        self.name = f"{entry.name} {sample.name}".strip()
        self.static = {n: v for n, v in sample.arguments.items() if not is_tensor(v)}

    @property
    def op(self) -> Any:
        return self.entry.function

    @functools.cached_property
    def shapes(self) -> tuple[Arguments, Arguments]:
        """`rows` and `shared`, for uses that need no values."""
        rows, shared = {}, {}
        for name, value in self.sample.arguments.items():
            if name in self.static:
                continue
            if all(jax.tree.leaves(_grows(value, self._taller.arguments[name]))):
                rows[name] = value
            else:
                shared[name] = value
        return rows, shared

    @functools.cached_property
    def rows(self) -> Arguments:
        return filled(self.shapes[0])

    @functools.cached_property
    def shared(self) -> Arguments:
        return filled(self.shapes[1])

    @property
    def arguments(self) -> Arguments:
        return {**self.rows, **self.shared, **self.static}

    @property
    def results_have_rows(self) -> Any:
        """The results, with a boolean in place of each array."""
        plans = (ja.plan(self.op, **sample.arguments) for sample in (self.sample, self._taller))
        return _grows(*(plan.outputs for plan in plans))

    def __call__(self, rows: Arguments, shared: Arguments) -> Any:
        return self.op(**rows, **shared, **self.static)

    def run(self) -> Any:
        return self(self.rows, self.shared)

    def assert_agrees(self, returned: Any, rows: Arguments | None = None) -> None:
        """Holds results to the oracle's, for the sample's own rows or for others."""
        assert_agrees(self.entry, self.arguments | (rows or {}), returned)


def _grows(tensors: Any, taller: Any) -> Any:
    leaves, structure = jax.tree.flatten(tensors)  # A tiled Tensor's structure holds its shape.
    pairs = zip(leaves, jax.tree.leaves(taller), strict=True)
    return jax.tree.unflatten(structure, [a.shape[:1] != b.shape[:1] for a, b in pairs])
