"""How a dump differs from its result, element by element."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jax_ascend.comparison import elements
from jax_ascend.comparison.rerun import Expected


class Pairs(NamedTuple):
    """Some elements that differ: their flat positions, and their codes on either side."""

    positions: np.ndarray
    expected: np.ndarray
    actual: np.ndarray


class Differences:
    """A result beside a dump, of which only the part that the chip writes counts.

    Attributes:
      count: the elements compared.
      expected: the result's codes, flat.
      actual: the dump's, likewise.
      differs: per element, in the result's shape.
    """

    def __init__(self, result: Expected, dump: np.ndarray) -> None:
        self.dtype = result.dtype
        expected = elements.codes_of(result.words, self.dtype)
        actual = elements.codes_of(result.where_defined(dump), self.dtype)
        self.differs = elements.differing(expected, actual, self.dtype)
        self.expected, self.actual = expected.reshape(-1), actual.reshape(-1)
        self.count = int(expected.size * result.defined_share)
        self.row_length = expected.shape[-1] if expected.ndim else 1

    def __iter__(self) -> Iterator[Pairs]:
        """The elements that differ, in order and a few at a time."""
        differs = self.differs.reshape(-1)
        for chunk in elements.chunks(differs.size):
            if (positions := chunk.start + np.flatnonzero(differs[chunk])).size:
                yield Pairs(positions, self.expected[positions], self.actual[positions])

    def values(self, codes: np.ndarray) -> np.ndarray:
        return elements.values_of(codes, self.dtype)

    def steps(self, pairs: Pairs) -> np.ndarray:
        return elements.steps_between(pairs.expected, pairs.actual, self.dtype)

    @functools.cached_property
    def row_peaks(self) -> np.ndarray:
        """The largest finite magnitude in each row of the result."""
        peaks = np.zeros(self.expected.size // max(self.row_length, 1))
        for chunk in elements.chunks(self.expected.size):
            magnitudes = np.abs(self.values(self.expected[chunk]).astype(np.float64))
            rows = np.arange(chunk.start, chunk.stop) // self.row_length
            np.maximum.at(peaks, rows, np.where(np.isfinite(magnitudes), magnitudes, 0))
        return peaks
