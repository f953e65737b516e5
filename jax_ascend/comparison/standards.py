"""Huawei's precision standard in its three editions, and the rules for what they leave out."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import ml_dtypes
import numpy as np

from jax_ascend.calling import Role
from jax_ascend.comparison import elements
from jax_ascend.core.dtypes import E4M3, E5M2, HIFLOAT8


class Verdict(NamedTuple):
    passed: bool
    rule: str
    measured: str = ""


@dataclasses.dataclass(frozen=True, eq=False)
class Differences:
    """The codes of the elements that differ, out of `count`. The others add no error."""

    dtype: str
    count: int
    expected: np.ndarray
    actual: np.ndarray
    steps: np.ndarray


@dataclasses.dataclass(frozen=True)
class _RelativeError:
    exponent: int

    def judge(self, golden: np.ndarray, error: np.ndarray, count: int, dtype: str) -> Verdict:
        relative, limit = error / (np.abs(golden) + 1e-7), 2.0**self.exponent
        mean, worst = relative.sum() / max(count, 1), relative.max(initial=0)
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

    def judge(self, golden: np.ndarray, error: np.ndarray, count: int, dtype: str) -> Verdict:
        tolerance = 2.0**self.atol_exponent + 2.0**self.rtol_exponent * np.abs(golden)
        outside = int(np.count_nonzero(error > tolerance))
        info = ml_dtypes.finfo(elements.scalar_type(dtype))
        binade = np.frexp(np.maximum(np.abs(golden), float(info.smallest_normal)))[1] - 1
        cap = np.maximum(self.cap, np.ldexp(32.0, binade - info.nmant))
        over_cap = int(np.count_nonzero(error > cap))
        return Verdict(
            100 * outside <= count and not over_cap,
            f"99% within atol 2^{self.atol_exponent} + rtol 2^{self.rtol_exponent}, "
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
    dtype, steps = differences.dtype, differences.steps
    uncovered = f"no edition covers {dtype}"
    if role == Role.COPY:
        rule = "no edition covers data movement; commercial standard: bitwise"
        return Verdict(not steps.size, rule)
    if dtype in edition.limits:
        return _judge_floats(differences, edition, dtype, f"edition {edition.number}")
    if dtype == HIFLOAT8:
        a, b = (c.view(np.int8).astype(int) for c in (differences.expected, differences.actual))
        far = int(np.count_nonzero(np.abs(a - b) > 1))
        rule = f"{uncovered}; ops-test-kit: 99.9% of the bytes within 1"
        return Verdict(1000 * far <= differences.count, rule, f"{far} further off")
    if dtype in elements.NARROW_FLOATS:
        return Verdict(not steps.size, f"{uncovered}; ops-test-kit: bitwise")
    if elements.is_float(dtype):
        source = f"{uncovered}; float32's limits in edition {edition.number}"
        return _judge_floats(differences, edition, "float32", source)
    if role == Role.CODES:
        far = int(np.count_nonzero(steps > 1))
        rule = f"{uncovered}; commercial standard: quantised integers within 1"
        return Verdict(not far, rule, f"{far} further off")
    return Verdict(not steps.size, f"{uncovered}; commercial standard: bitwise")


def _judge_floats(differences: Differences, edition: Edition, column: str, source: str) -> Verdict:
    golden = elements.values_of(differences.expected, differences.dtype)
    actual = elements.values_of(differences.actual, differences.dtype)
    is_finite = np.isfinite(golden) & np.isfinite(actual)
    with np.errstate(over="ignore"):
        error = np.abs(actual[is_finite] - golden[is_finite])
        verdict = edition.limits[column].judge(golden[is_finite], error, differences.count, column)
    rule = f"{source}: {verdict.rule}"
    if unmatched := int(np.count_nonzero(~is_finite)):
        return Verdict(False, rule, f"{unmatched} unmatched NaN or infinite, which always fails")
    return verdict._replace(rule=rule)
