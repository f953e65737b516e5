"""One result against its dump: the counts, the places and the verdict."""

import numpy as np

from jax_ascend.comparison import elements, standards
from jax_ascend.comparison.locations import locate
from jax_ascend.comparison.reading import Reading
from jax_ascend.comparison.report import Place, ResultReport
from jax_ascend.comparison.rerun import Expected, Rerun
from jax_ascend.core.tiling import Tiling


def is_identical(reading: Reading, expected: Expected) -> bool:
    dumped, wanted = map(
        elements.flat_bytes, (expected.where_defined(reading.words), expected.words)
    )
    return reading.layout is None and np.array_equal(dumped, wanted)


def measure(
    call: Rerun, name: str, reading: Reading, edition: standards.Edition, *, locates: bool
) -> ResultReport:
    expected = call.results[name]
    dtype = expected.dtype
    words = expected.where_defined(reading.words)
    wanted, dumped = (elements.codes_of(w, dtype) for w in (expected.words, words))
    differs = elements.differing(wanted, dumped, dtype)
    pair = wanted[differs], dumped[differs]
    steps = elements.steps_between(*pair, dtype)
    distance = np.zeros(differs.shape, np.float32)
    distance[differs] = steps
    differences = standards.Differences(dtype, differs.size, *pair, steps)
    verdict = standards.judge(expected.result.role, differences, edition)
    if reading.layout:
        verdict = verdict._replace(passed=False, measured="a wrong layout, which always fails")

    positions = np.flatnonzero(differs)
    ranks = (0, int(np.argmax(steps))) if steps.size else ()
    places = {n: _place(differences, n, positions[n], differs, call.tiling) for n in ranks}
    is_wide_float = elements.is_float(dtype) and dtype not in elements.NARROW_FLOATS
    return ResultReport(
        name=name,
        dtype=dtype,
        shape=differs.shape,
        passed=verdict.passed,
        rule=verdict.rule,
        measured=verdict.measured,
        identical=is_identical(reading, expected),
        differing=steps.size,
        unit="ulp" if is_wide_float else "code",
        distances=_histogram(steps),
        first=places.get(0),
        worst=places[ranks[1]] if ranks else None,
        locations=tuple(locate(differs, expected, call.tiling)) if locates else (),
        notes=reading.notes,
        differs=differs,
        distance=distance,
    )


def _histogram(steps: np.ndarray) -> dict[str, int]:
    bins = {
        "sign of zero": steps == 0,
        "1": steps == 1,
        "2": steps == 2,
        "more": (steps > 2) & np.isfinite(steps),
        "NaN": np.isinf(steps),
    }
    return {label: int(members.sum()) for label, members in bins.items() if members.any()}


def _place(
    differences: standards.Differences,
    rank: int,
    position: int,
    differs: np.ndarray,
    tiling: Tiling | None,
) -> Place:
    dtype, steps = differences.dtype, float(differences.steps[rank])
    codes = np.array([differences.expected[rank], differences.actual[rank]])
    expected, actual = elements.values_of(codes, dtype).tolist()
    digits = 1 if elements.is_packed(dtype) else 2 * codes.itemsize
    expected_bits, actual_bits = (f"0x{code:0{digits}x}" for code in codes.tolist())
    core = None
    if tiling and differs.size % tiling.split.rows == 0:
        owns_rows = tiling.vendor_fields()["coreNum"] == tiling.split.cores
        row = int(position) // (differs.size // tiling.split.rows)
        core = tiling.core_of(row) if owns_rows else None
    index = tuple(map(int, np.unravel_index(position, differs.shape)))
    distance = int(steps) if np.isfinite(steps) else steps
    return Place(index, expected, actual, expected_bits, actual_bits, distance, core)
