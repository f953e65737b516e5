"""The headline jobs at their first call, on one row, and on many."""

import jax.numpy as jnp

from validation.benchmark.jobs import Job, floor_of, headline_jobs
from validation.benchmark.section import FLOOR, OURS, Row, Section, Settings
from validation.benchmark.timing import bare, jitted, race

_GROWTH, _WIDTH = 10, 7168
_NO_OP = "no-op"


def _measure(settings: Settings) -> list[Row]:
    one_row, more_rows = headline_jobs((1, _WIDTH)), headline_jobs((16, _WIDTH))
    no_op = jitted(lambda x: x, one_row[next(iter(one_row))][1])
    no_op.seconds()  # Starts XLA, which any JAX program has to.
    rows: list[Row] = []
    for name, (function, *arrays) in headline_jobs(settings.shape).items():
        small = {OURS: bare(*one_row[name]), "16": bare(*more_rows[name]), _NO_OP: no_op}
        first, second = small[OURS].seconds(), small["16"].seconds()
        latency = race(small, settings.rounds)
        tall: Job = function, *(jnp.tile(a, (_GROWTH, 1)) if a.ndim == 2 else a for a in arrays)
        contenders = {OURS: jitted(*tall), FLOOR: jitted(*floor_of(name, tall))}
        times = race(contenders, max(settings.rounds // 2, 1))
        rows.append(
            {
                "job": name,
                "first call, s": first,
                "new row count, s": second,
                f"1 x {_WIDTH}, µs": 1e3 * latency[OURS],
                "× no-op": latency[OURS] / latency[_NO_OP],
                f"16 x {_WIDTH}, µs": 1e3 * latency["16"],
                f"{_GROWTH} × the rows, ms": times[OURS],
                "× floor then": times[OURS] / times[FLOOR],
            }
        )
    return rows


SECTION = Section(
    "Latency and scale",
    """\
Small calls are bare, with their checks. The no-op is a jitted identity. The first row's first call
also imports LLVM.""",
    _measure,
    position=50,
)
