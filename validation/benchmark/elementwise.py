"""The element-wise operators and `roll`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

import jax_ascend as ja
from validation.benchmark import peers
from validation.benchmark.jobs import Job, data
from validation.benchmark.section import OURS, Row, Section, Settings
from validation.benchmark.timing import Contender, bare, jitted, race


def _measure(settings: Settings) -> list[Row]:
    rows: list[Row] = []

    def add(job: str, ours: Contender, name: str, baseline: Contender, eager: Any = None) -> None:
        contenders = {OURS: ours, name: baseline, **({"eager": eager} if eager else {})}
        times = race(contenders, settings.rounds)
        row: Row = {
            "job": job,
            "ms": times[OURS],
            "baseline": name,
            "× baseline": times[OURS] / times[name],
        }
        rows.append(row | ({"× eager torch": times[OURS] / times["eager"]} if eager else {}))

    def bare_addcdiv(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
        return x + 0.5 * (a / b)

    torch = None if settings.quick else peers.torch_beside_jax()
    addcdiv = functools.partial(ja.addcdiv, value=0.5)
    for dtype in ("float32", "bfloat16"):
        x, *rest = three = [data(*settings.shape, dtype=dtype, seed=seed) for seed in range(3)]
        eager = torch and peers.in_torch(torch.exp, x)
        add(f"`exp`, {dtype}", bare(ja.exp, x), "`jax.numpy`", jitted(jnp.exp, x), eager)
        eager = torch and peers.in_torch(functools.partial(torch.addcdiv, value=0.5), *three)
        baseline = jitted(bare_addcdiv, *three)
        add(f"`addcdiv`, {dtype}", bare(addcdiv, x, *rest), "`jax.numpy`", baseline, eager)
        for axes, request in (("one axis", (77, 1)), ("two axes", ((5, 77), (0, 1)))):
            add(
                f"`roll`, {axes}, {dtype}",
                bare(ja.roll, x, *request),
                "a copy",
                jitted(jnp.copy, x),
            )

    if settings.quick:
        return rows
    small = data(4, 8, dtype=jnp.float32)
    small_jobs: list[tuple[str, Job, Job]] = [
        ("exp", (ja.exp, small), (jnp.exp, small)),
        ("addcdiv", (addcdiv, *[small] * 3), (bare_addcdiv, *[small] * 3)),
        ("roll", (ja.roll, small, 1, 1), (lambda a: jnp.roll(a, 1, 1), small)),
    ]
    for name, ours, plain in small_jobs:
        add(f"`{name}`, 4 x 8, called bare", bare(*ours), "a jitted call", jitted(*plain))
    return rows


SECTION = Section(
    "Element-wise operators",
    "Each is called bare, beside the plainest JAX code that does similar work.",
    _measure,
    position=90,
    guarded=("× baseline",),
)
