"""The headline jobs on rows of zeros, of NaN and of subnormals."""

import jax
import jax.numpy as jnp

from validation.benchmark.jobs import headline_jobs
from validation.benchmark.section import Row, Section, Settings
from validation.benchmark.timing import bare, race

_KINDS = {
    "× ordinary, zeros": jnp.zeros_like,
    "× ordinary, NaN": lambda x: jnp.full_like(x, jnp.nan),
    "× ordinary, subnormals": lambda x: (x.view(jnp.uint16) & 0x807F).view(x.dtype),
}


def _measure(settings: Settings) -> list[Row]:
    rows: list[Row] = []
    for name, (function, *arrays) in headline_jobs(settings.shape).items():
        compiled = jax.jit(function)
        contenders = {"ordinary": bare(compiled, *arrays)}
        for column, make in _KINDS.items():
            contenders[column] = bare(compiled, *(make(a) if a.ndim == 2 else a for a in arrays))
        times = race(contenders, settings.rounds)
        rows.append({"job": name} | {kind: times[kind] / times["ordinary"] for kind in _KINDS})
    return rows


SECTION = Section(
    "Special rows",
    "Time when every row is special, over the time on ordinary rows.",
    _measure,
    position=30,
    guarded=tuple(_KINDS),
)
