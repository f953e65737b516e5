"""What `compare` found, as text, JSON and HTML."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_ascend.comparison.locations import Location
from jax_ascend.comparison.standards import EDITIONS
from jax_ascend.core.display import html_table, type_text


@dataclasses.dataclass(frozen=True)
class Place:
    """One element that differs. `index` counts unpacked elements."""

    index: tuple[int, ...]
    expected: float
    actual: float
    expected_bits: str
    actual_bits: str
    distance: float
    core: int | None

    def __str__(self) -> str:
        core = "" if self.core is None else f", on core {self.core}"
        expected, actual = _number(self.expected), _number(self.actual)
        return (
            f"{list(self.index)}: expected {expected} ({self.expected_bits}), "
            f"got {actual} ({self.actual_bits}){core}"
        )


@dataclasses.dataclass(frozen=True, eq=False)
class ResultReport:
    """One result against its dump.

    Attributes:
      shape: counts unpacked elements. A complex number is two, along an extra axis.
      passed: the verdict of `rule`, which `measured` gives the figures for.
      identical: whether every byte is the same.
      differing: how many elements differ. Any NaN equals any other, but -0 differs from 0.
      unit: of distances, "code" or "ulp". Either is one step between representable values.
      distances: how many differing elements are 0 (a zero's sign), 1, 2 or more steps off, or NaN.
      locations: the regions that hold all the differences, sought if nothing explains them.
      notes: how the dump was read, where that took more than its own dtype and shape.
      pattern: a regular way in which the result is wrong, sought if no known fault explains it.
      differs: per element, whether it differs.
      distance: per element, the steps as float32: infinite between a NaN and a number.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    passed: bool
    rule: str
    measured: str
    identical: bool
    differing: int
    unit: str
    distances: Mapping[str, int]
    first: Place | None
    worst: Place | None
    locations: tuple[Location, ...]
    notes: tuple[str, ...]
    differs: np.ndarray = dataclasses.field(repr=False)
    distance: np.ndarray = dataclasses.field(repr=False)
    pattern: str | None = None

    @property
    def max_distance(self) -> float:
        return self.worst.distance if self.worst else 0

    @property
    def outcome(self) -> str:
        """How far it is off, in words."""
        if self.identical:
            return "bytes identical"
        if not self.differing:
            return "the elements are equal, but the bytes differ"
        reach = f"by up to {_number(self.max_distance)} {self.unit}"
        reach += "s" * (self.max_distance != 1)
        reach = "some by a NaN" if math.isinf(self.max_distance) else reach
        return f"{self.differing} of {math.prod(self.shape)} elements differ, {reach}"

    def _headline(self) -> str:
        return f"{type_text(self.dtype, self.shape)}, {_word(self.passed)}, {self.outcome}"

    def _details(self) -> list[tuple[str, str]]:
        details = [("note", note) for note in self.notes] + [("rule", self.rule)]
        if self.measured and not self.identical:
            details.append(("measured", self.measured))
        if self.differing:
            counts = ", ".join(f"{count} by {steps}" for steps, count in self.distances.items())
            details += [(f"{self.unit}s off", counts), ("first", str(self.first))]
            details += [("worst", str(self.worst))] * (self.worst is not self.first)
        details += [("pattern", self.pattern)] if self.pattern else []
        return details + [("only", location.text) for location in self.locations]


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Faults that together reproduce every compared result. `faults` has their stable names."""

    faults: tuple[str, ...]
    text: str


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The outcome of `compare`.

    Attributes:
      edition: of Huawei's precision standard.
      results: those compared, by name.
      not_compared: the others, each with the reason.
      explanations: all that reproduce the dump. Empty if the bytes are identical, or if none does.
      exact: whether only identical bytes pass.
      patterns: the stable names of the results' patterns, which are clues and no explanations.
    """

    op: str
    soc: str
    edition: int
    results: Mapping[str, ResultReport]
    not_compared: Mapping[str, str]
    explanations: tuple[Explanation, ...]
    exact: bool = False
    patterns: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.results.values())

    @property
    def identical(self) -> bool:
        return all(result.identical for result in self.results.values())

    def __bool__(self) -> bool:
        """So that `assert compare(...)` can fail."""
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """Fit for strict JSON: NaN and infinity are the strings "nan", "inf" and "-inf"."""
        summary = {"passed": self.passed, "identical": self.identical}
        return {**summary, "standard": self._standard(), **_plain(self)}

    def __repr__(self) -> str:
        lines = [f"{self.op} on {self.soc}: {self._verdict()}"]
        for name, result in self.results.items():
            lines.append(f"{name}: {result._headline()}")
            lines += [f"  {label}: {text}" for label, text in result._details()]
        lines += [f"{label}: {text}" for label, text in self._conclusions().items()]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        tables = [{f"{self.op} on {self.soc}": self._verdict(), **self._conclusions()}]
        for name, result in self.results.items():
            rows = {name: result._headline()}
            for label, text in result._details():
                rows[label] = f"{rows[label]}; {text}" if label in rows else text
            tables.append(rows)
        return "".join(map(html_table, tables))

    def _verdict(self) -> str:
        same = "bytes identical" if self.identical else "bytes differ"
        return f"{_word(self.passed)} under {self._standard()}; {same}"

    def _standard(self) -> str:
        return "exact comparison" if self.exact else str(EDITIONS[self.edition])

    def _conclusions(self) -> dict[str, str]:
        rows = {name: f"not compared, as {why}" for name, why in self.not_compared.items()}
        for number, explanation in enumerate(self.explanations, 1):
            label = "cause" if len(self.explanations) == 1 else f"possible cause {number}"
            rows[label] = f"{explanation.text}. This reproduces the dump."
        if not self.identical and not self.explanations:
            rows["cause"] = "unknown. No explanation, alone or in a pair, reproduces the dump."
            rows["cause"] += " A pattern is only a clue." * bool(self.patterns)
        return rows


def _word(passed: bool) -> str:
    return "PASS" if passed else "FAIL"


def _number(value: float) -> str:
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value) if f.repr}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
