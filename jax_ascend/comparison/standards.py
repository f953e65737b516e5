"""Huawei's precision standard in its three editions, and the rules for what they leave out.

The standard's absolute limits suit values near 1, and would pass zeros for much smaller ones. So
they are multiplied by a unit: the magnitude of the data, where that is below 1.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import ml_dtypes
import numpy as np

from jax_ascend.calling import Role
from jax_ascend.comparison import elements
from jax_ascend.comparison.differences import Differences
from jax_ascend.core.dtypes import E4M3, E5M2, HIFLOAT8


class Verdict(NamedTuple):
    passed: bool
    rule: str
    measured: str = ""


class _Errors(NamedTuple):
    """Some finite elements that differ: the right magnitudes, the errors, and their units."""

    size: np.ndarray
    error: np.ndarray
    unit: np.ndarray


@dataclasses.dataclass(frozen=True)
class _RelativeError:
    exponent: int

    def judge(self, errors: Iterable[_Errors], count: int, dtype: str, is_scale: bool) -> Verdict:
        total, worst, limit = 0.0, 0.0, 2.0**self.exponent
        for size, error, unit in errors:
            relative = error / (size + 1e-7 * unit)
            total, worst = total + relative.sum(), relative.max(initial=worst)
        mean = total / max(count, 1)
        return Verdict(
            bool(mean < limit and worst < 10 * limit),
            f"mean relative error below 2^{self.exponent}, and the largest below 10 times that",
            f"mean {mean:.3g}, largest {worst:.3g}",
        )


@dataclasses.dataclass(frozen=True)
class _MixedTolerance:
    rtol_exponent: int
    atol_exponent: int
    cap: float

    def judge(self, errors: Iterable[_Errors], count: int, dtype: str, is_scale: bool) -> Verdict:
        info = ml_dtypes.finfo(elements.scalar_type(dtype))
        rtol, atol = 2.0**self.rtol_exponent, 2.0**self.atol_exponent
        outside = over_cap = 0
        for size, error, unit in errors:
            normal = np.maximum(size, float(info.smallest_normal))
            tolerance = rtol * normal if is_scale else atol * unit + rtol * size
            outside += int(np.count_nonzero(error > tolerance))
            ulps = np.ldexp(32.0, np.frexp(normal)[1] - 1 - info.nmant)
            over_cap += int(np.count_nonzero(error > np.maximum(self.cap * unit, ulps)))
        absolute = "" if is_scale else f"atol 2^{self.atol_exponent} + "
        return Verdict(
            100 * outside <= count and not over_cap,
            f"99% within {absolute}rtol 2^{self.rtol_exponent}, "
            f"and all within {self.cap:g} or 32 ulps",
            f"{outside} outside the tolerance, {over_cap} over the cap",
        )


@dataclasses.dataclass(frozen=True)
class Edition:
    number: int
    label: str
    limits: Mapping[str, _RelativeError | _MixedTolerance]

    def __str__(self) -> str:
        return f"Huawei's precision standard, edition {self.number} ({self.label})"


def _edition(number: int, label: str, *limits: _RelativeError | _MixedTolerance) -> Edition:
    dtypes = ("float16", "bfloat16", "float32", E4M3, E5M2)
    return Edition(number, label, dict(zip(dtypes, limits, strict=True)))


EDITIONS = {
    1: _edition(1, "MERE and MARE", *map(_RelativeError, (-10, -7, -13, -3, -2))),
    2: _edition(
        2,
        "July 2026",
        *map(_MixedTolerance, (-9, -6, -10, -2, -1), (-9, -6, -16, -4, -3), (0.1, 1, 0.01, 1, 0.1)),
    ),
    3: _edition(
        3,
        "mixed tolerance",
        *map(_MixedTolerance, *[(-10, -7, -13, -3, -2)] * 2, (0.1, 0.1, 0.01, 1, 1)),
    ),
}
LATEST_EDITION = max(EDITIONS)


def judge(role: Role, differences: Differences, edition: Edition) -> Verdict:
    dtype, is_equal = differences.dtype, not differences.differs.any()
    uncovered = f"no edition covers {dtype}"
    if role == Role.COPY:
        return Verdict(is_equal, "no edition covers data movement; commercial standard: bitwise")
    if dtype in edition.limits:
        return _judge_floats(role, differences, edition, dtype, f"edition {edition.number}")
    if dtype == HIFLOAT8:
        signed = ((p.expected.view(np.int8), p.actual.view(np.int8)) for p in differences)
        far = sum(int(np.count_nonzero(np.abs(a.astype(int) - b) > 1)) for a, b in signed)
        rule = f"{uncovered}; ops-test-kit: 99.9% of the bytes within 1"
        return Verdict(1000 * far <= differences.count, rule, f"{far} further off")
    if dtype in elements.NARROW_FLOATS:
        return Verdict(is_equal, f"{uncovered}; ops-test-kit: bitwise")
    if elements.is_float(dtype):
        source = f"{uncovered}; float32's limits in edition {edition.number}"
        return _judge_floats(role, differences, edition, "float32", source)
    if role == Role.CODES:
        return _judge_integer_codes(differences, uncovered)
    return Verdict(is_equal, f"{uncovered}; commercial standard: bitwise")


def _judge_integer_codes(differences: Differences, uncovered: str) -> Verdict:
    far = sum(int(np.count_nonzero(differences.steps(pairs) > 1)) for pairs in differences)
    rule = f"{uncovered}; commercial standard: quantised integers within 1"
    off = int(np.count_nonzero(differences.differs))
    if off and not far and differences.row_peaks.max() == 1:  # Zeros would be within 1.
        rule += "; and 99% equal, as no code is beyond 1"
        return Verdict(100 * off <= differences.count, rule, f"{off} off by 1")
    return Verdict(not far, rule, f"{far} further off")


def _judge_floats(
    role: Role, differences: Differences, edition: Edition, column: str, source: str
) -> Verdict:
    is_scale = role == Role.SCALE
    least_unit = float(ml_dtypes.finfo(elements.scalar_type(differences.dtype)).smallest_normal)
    unmatched, is_tightened = 0, False

    def errors() -> Iterator[_Errors]:
        nonlocal unmatched, is_tightened
        row_units = None if is_scale or not differences.differs.any() else _row_units(differences)
        for positions, *codes in differences:
            golden, actual = map(differences.values, codes)
            is_finite = np.isfinite(golden) & np.isfinite(actual)
            unmatched += int(np.count_nonzero(~is_finite))
            golden, actual = golden[is_finite], actual[is_finite]
            size, rows = np.abs(golden), positions[is_finite] // differences.row_length
            unit = np.clip(size if row_units is None else row_units[rows], least_unit, 1)
            is_tightened |= bool((unit < 1).any())
            yield _Errors(size, np.abs(actual - golden), unit)

    with np.errstate(over="ignore"):
        verdict = edition.limits[column].judge(errors(), differences.count, column, is_scale)
    rule = f"{source}: {verdict.rule}"
    if is_tightened:
        magnitude = "the scale" if is_scale else "the row's peak"
        rule += f"; absolute limits are multiplied by {magnitude} where that is below 1"
    if unmatched:
        return Verdict(False, rule, f"{unmatched} unmatched NaN or infinite, which always fails")
    return verdict._replace(rule=rule)


def _row_units(differences: Differences) -> np.ndarray:
    """Each row's peak. It is not each element's own size, since a sum that cancels keeps the error
    of its terms. A row of zeros takes the whole result's peak, and a result of zeros takes 1."""
    peaks = differences.row_peaks
    return np.where(peaks > 0, peaks, peaks.max() or 1)
