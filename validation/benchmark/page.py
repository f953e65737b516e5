"""Tables and the chart, for the terminal and for the performance page."""

import datetime
import importlib.metadata
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from validation.benchmark.sections import FLOOR, OURS, Row
from validation.markdown import table

_PACKAGES = ("jax", "torch", "torchao", "qwix")


def markdown(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    # A peer that only some jobs have still goes before the ratios.
    columns.sort(key=lambda column: column.startswith(("× floor", "gain", "% of")))
    return table(columns, [[_cell(row.get(column, "")) for column in columns] for row in rows])


def setting(shape: Sequence[int], rounds: int) -> str:
    versions = [
        f"{name} {importlib.metadata.version(name)}"
        for name in _PACKAGES
        if list(importlib.metadata.distributions(name=name))
    ]
    return (
        f"Measured on {datetime.date.today()}: {_hardware()}; Python {platform.python_version()}, "
        f"{', '.join(versions)}. Input is bfloat16 {shape[0]} x {shape[1]} unless a row says "
        f"otherwise, and times are medians of {rounds} rounds."
    )


def draw(rows: Sequence[Row], path: Path) -> None:
    """A panel for each job, with a bar for each contender."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 7.5), layout="constrained")
    timed = [{k: v for k, v in row.items() if _is_contender(k)} for row in rows]
    panels = figure.subplots(len(rows), sharex=True, height_ratios=[len(t) for t in timed])
    colours = {OURS: "#0072b2", FLOOR: "#333333"}
    for axes, row, times in zip(panels, rows, timed, strict=True):
        bars = axes.barh(
            list(times), list(times.values()), color=[colours.get(n, "#bbbbbb") for n in times]
        )
        axes.bar_label(bars, [_cell(ms) for ms in times.values()], padding=3)
        axes.set(xscale="log")
        axes.set_title(row["job"], loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel(f"milliseconds, on a log scale ({_hardware()})")
    panels[-1].xaxis.set_major_formatter("{x:g}")
    figure.savefig(path, dpi=100)


def _is_contender(column: str) -> bool:
    return column != "job" and not column.startswith(("×", "gain", "%"))


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def _hardware() -> str:
    if jax.default_backend() != "cpu":
        return jax.devices()[0].device_kind
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    vectors = next((f", {v.upper()}" for v in ("avx512f", "avx2") if f" {v} " in text), "")
    return f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}{vectors}"
