"""The headline jobs on many rows and on few."""

import jax.numpy as jnp

from validation.benchmark.jobs import Job, floor_of, headline_jobs
from validation.benchmark.section import FLOOR, OURS, Row, Section, Settings
from validation.benchmark.timing import bare, jitted, race

_GROWTH = 10


def _measure(settings: Settings) -> list[Row]:
    decodes = {f"{rows} x 7168, µs": headline_jobs((rows, 7168)) for rows in (1, 16)}
    rows: list[Row] = []
    for name, (function, *arrays) in headline_jobs(settings.shape).items():
        tall: Job = function, *(jnp.tile(a, (_GROWTH, 1)) if a.ndim == 2 else a for a in arrays)
        contenders = {OURS: jitted(*tall), FLOOR: jitted(*floor_of(name, tall))}
        times = race(contenders, max(settings.rounds // 2, 1))
        latency = race({key: bare(*jobs[name]) for key, jobs in decodes.items()}, settings.rounds)
        rows.append(
            {
                "job": name,
                f"{_GROWTH} × the rows, ms": times[OURS],
                "× floor then": times[OURS] / times[FLOOR],
                **{key: 1e3 * ms for key, ms in latency.items()},
            }
        )
    return rows


SECTION = Section(
    "Scale and latency",
    "Latency is that of a bare call, with its checks.",
    _measure,
    position=50,
)
