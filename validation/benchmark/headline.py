"""The five main jobs beside their floors and their peers."""

import jax
import jax.numpy as jnp

from validation.benchmark import peers
from validation.benchmark.jobs import bytes_moved, floor_of, headline_jobs
from validation.benchmark.section import FLOOR, OURS, OVER_FLOOR, Row, Section, Settings
from validation.benchmark.timing import jitted, race

_COPY = "device copy"


def measure(settings: Settings) -> list[Row]:
    rows = []
    for name, job in headline_jobs(settings.shape).items():
        x = job[1]
        contenders = {FLOOR: jitted(*floor_of(name, job)), OURS: jitted(*job)}
        if not settings.quick:
            contenders |= peers.peers(name, contenders[OURS].launch()[0], *job[1:])
        if jax.default_backend() != "cpu":
            contenders[_COPY] = jitted(jnp.copy, x)
        times = race(contenders, settings.rounds)
        row: Row = {"job": name, **times, OVER_FLOOR: times[OURS] / times[FLOOR]}
        if peers.COMPILED in times:
            row["gain on torch.compile"] = times[peers.COMPILED] / times[OURS]
        if _COPY in times:
            copy_rate = 2 * x.nbytes / times[_COPY]
            row["% of copy bandwidth"] = 100 * bytes_moved(*job) / times[OURS] / copy_rate
        rows.append(row)
    return rows


SECTION = Section(
    "The quantisers",
    """\
Milliseconds. The floor reads and writes the same bytes and does no arithmetic. The torch columns
run plain torch code for the same job, without Ascend's rules for NaN and subnormals.""",
    measure,
    position=10,
    guarded=(OVER_FLOOR,),
)
