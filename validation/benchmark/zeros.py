"""The headline jobs on input with the zeros that padding leaves."""

import jax

from validation.benchmark.jobs import FUSED8, MXFP4, headline_jobs
from validation.benchmark.section import Row, Section, Settings
from validation.benchmark.timing import bare, race

_PADDINGS = {
    "× plain, a zero block in each row": lambda x: x.at[:, -32:].set(0),
    "× plain, half the rows zero": lambda x: x.at[::2].set(0),
}


def _measure(settings: Settings) -> list[Row]:
    rows: list[Row] = []
    for name, (function, *arrays) in headline_jobs(settings.shape).items():
        if settings.quick and name in (MXFP4, FUSED8):  # They share their branches with the others.
            continue
        compiled = jax.jit(function)
        contenders = {"plain": bare(compiled, *arrays)}
        for column, pad in _PADDINGS.items():
            contenders[column] = bare(compiled, *(pad(a) if a.ndim == 2 else a for a in arrays))
        times = race(contenders, settings.rounds)
        rows.append(
            {"job": name} | {column: times[column] / times["plain"] for column in _PADDINGS}
        )
    return rows


SECTION = Section(
    "Zeros",
    "Time on padded input, over the time on input without zeros.",
    _measure,
    position=30,
    guarded=tuple(_PADDINGS),
)
