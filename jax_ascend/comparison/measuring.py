"""One result against its dump: the counts, the places and the verdict."""

import numpy as np

from jax_ascend.comparison import elements, standards
from jax_ascend.comparison.differences import Differences
from jax_ascend.comparison.locations import locate
from jax_ascend.comparison.reading import Reading
from jax_ascend.comparison.report import Place, ResultReport
from jax_ascend.comparison.rerun import Expected, Rerun
from jax_ascend.core.tiling import Tiling, row_split

_DISTANCES = ("sign of zero", "1", "2", "more", "NaN")


def is_identical(reading: Reading, expected: Expected) -> bool:
    dumped, wanted = map(
        elements.flat_bytes, (expected.where_defined(reading.words), expected.words)
    )
    return reading.layout is None and np.array_equal(dumped, wanted)


def measure(
    call: Rerun, name: str, reading: Reading, edition: standards.Edition, *, locates: bool
) -> ResultReport:
    expected = call.results[name]
    dtype, differences = expected.dtype, Differences(expected, reading.words)
    verdict = standards.judge(expected.result.role, differences, edition)
    if reading.layout:
        verdict = verdict._replace(passed=False, measured="a wrong layout, which always fails")

    differs = differences.differs
    distance, counts = np.zeros(differs.size, np.float32), np.zeros(len(_DISTANCES), int)
    first = worst = None
    for pairs in differences:
        steps = differences.steps(pairs)
        distance[pairs.positions] = steps
        counts += np.bincount(np.digitize(steps, [1, 2, 3, np.inf]), minlength=len(_DISTANCES))
        if first is None:
            first = worst = _place(differences, pairs.positions[0], steps[0], call.tiling)
        if worst and steps.max() > worst.distance:
            worst = _place(differences, pairs.positions[steps.argmax()], steps.max(), call.tiling)
    is_wide_float = elements.is_float(dtype) and dtype not in elements.NARROW_FLOATS
    return ResultReport(
        name=name,
        dtype=dtype,
        shape=differs.shape,
        passed=verdict.passed,
        rule=verdict.rule,
        measured=verdict.measured,
        identical=is_identical(reading, expected),
        differing=int(counts.sum()),
        unit="ulp" if is_wide_float else "code",
        distances={label: int(n) for label, n in zip(_DISTANCES, counts, strict=True) if n},
        first=first,
        worst=worst,
        locations=tuple(locate(differs, expected, call.tiling)) if locates else (),
        notes=reading.notes,
        differs=differs,
        distance=distance.reshape(differs.shape),
    )


def _place(differences: Differences, position: int, steps: float, tiling: Tiling | None) -> Place:
    dtype, differs = differences.dtype, differences.differs
    codes = np.array([differences.expected[position], differences.actual[position]])
    expected, actual = elements.values_of(codes, dtype).tolist()
    digits = 1 if elements.is_packed(dtype) else 2 * codes.itemsize
    expected_bits, actual_bits = (f"0x{code:0{digits}x}" for code in codes.tolist())
    core = None
    if tiling and differs.size % (split := row_split(tiling)).rows == 0:
        owns_rows = tiling.vendor_fields()["coreNum"] == split.cores
        row = int(position) // (differs.size // split.rows)
        core = tiling.core_of(row) if owns_rows else None
    index = tuple(map(int, np.unravel_index(position, differs.shape)))
    distance = int(steps) if np.isfinite(steps) else float(steps)
    return Place(index, expected, actual, expected_bits, actual_bits, distance, core)
