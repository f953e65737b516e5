"""The recorded figures, one file for each version of JAX, and the check against them."""

import datetime
import importlib.metadata
import json
import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax

from validation.benchmark.section import Row, Settings, label

FOLDER = Path(__file__).with_name("recorded")
# Ratios move by about a fifth between runs and more between processors. A loop that is no longer
# vectorised costs from two to ten times.
FAR_WORSE = 1.75
_VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2"}
_PACKAGES = ("jax", "torch", "torchao", "qwix")


class Record(NamedTuple):
    hardware: str
    setting: str
    tables: dict[str, list[Row]]


def load(folder: Path = FOLDER) -> dict[str, Record]:
    """By the version of JAX, oldest first."""
    paths = {path.stem.removeprefix("jax-"): path for path in folder.glob("jax-*.json")}
    versions = sorted(paths, key=lambda version: list(map(int, re.findall(r"\d+", version))))
    return {v: Record(**json.loads(paths[v].read_text("utf-8"))) for v in versions}


def save(tables: Mapping[str, list[Row]], settings: Settings, folder: Path = FOLDER) -> None:
    """Replaces these tables in the record of the running JAX, and keeps its others."""
    earlier = load(folder).get(jax.__version__)
    rounded = {name: [_rounded(row) for row in rows] for name, rows in tables.items()}
    record = Record(hardware(), setting(settings), (earlier.tables if earlier else {}) | rounded)
    text = json.dumps(record._asdict(), indent=1, ensure_ascii=False)
    folder.mkdir(exist_ok=True)
    (folder / f"jax-{jax.__version__}.json").write_text(f"{text}\n", "utf-8")


def regressions(
    name: str, rows: Sequence[Row], guarded: Sequence[str], records: Mapping[str, Record]
) -> list[str]:
    """A sentence for each guarded ratio that is far worse than its record, or that has none.

    A version of JAX without a record is held to the worst figure of those with one.
    """
    own = records.get(jax.__version__)
    recorded = [row for r in ([own] if own else records.values()) for row in r.tables.get(name, ())]
    found = []
    for row in rows:
        for column in (column for column in guarded if column in row):
            known = [float(r[column]) for r in recorded if label(r) == label(row) and column in r]
            start = f"{name}: {label(row)}: `{column}` is {row[column]:.2f}"
            if not known:
                found.append(f"{start}, and has no record. Make one with `--only {name} --record`.")
            elif float(row[column]) > FAR_WORSE * max(known):
                found.append(f"{start}, but {max(known):.2f} is recorded.")
    return found


def setting(settings: Settings) -> str:
    versions = [
        f"{name} {importlib.metadata.version(name)}"
        for name in _PACKAGES
        if list(importlib.metadata.distributions(name=name))
    ]
    rows, width = settings.shape
    return (
        f"Measured on {datetime.date.today()}: {hardware()}; Python {platform.python_version()}, "
        f"{', '.join(versions)}. Input is bfloat16 {rows} x {width} unless a row says "
        f"otherwise, and times are medians of {settings.rounds} rounds."
    )


def hardware() -> str:
    if jax.default_backend() != "cpu":
        return jax.devices()[0].device_kind
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    vectors = next((f", {name}" for flag, name in _VECTORS.items() if flag in text.split()), "")
    return f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}{vectors}"


def _rounded(row: Row) -> Row:
    return {k: cell if isinstance(cell, str) else float(f"{cell:.4g}") for k, cell in row.items()}
