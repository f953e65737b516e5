"""Tables and the chart, for the terminal and for the performance page."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from jax_ascend.core.display import table
from validation.benchmark.record import Record
from validation.benchmark.section import FLOOR, OURS, Row, Section, label
from validation.docs.markdown import fill

_RATIOS = ("× floor", "gain", "% of")


def markdown(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    if FLOOR in columns:  # A peer that only some jobs have still goes before the ratios.
        columns.sort(key=lambda column: column.startswith(_RATIOS))
    cells = [[_cell(row.get(column, "")) for column in columns] for row in rows]
    return table(cells, columns, style="github")


def filled(page: str, records: Mapping[str, Record]) -> str:
    """`page` with the setting and the headline table."""
    setting = "\n".join(f"- {record.setting}" for record in records.values())
    return fill(page, {"setting": setting, "headline": markdown(side_by_side("headline", records))})


def explained(section: Section, rows: Sequence[Row]) -> str:
    return f"## {section.title}\n\n{section.text}\n\n{markdown(rows)}\n"


def draw(records: Mapping[str, Record], path: Path) -> None:
    """A panel for each headline job, with a line for each contender and a dot for each JAX."""
    from matplotlib.figure import Figure

    jobs: dict[str, dict[str, dict[str, float]]] = {}  # By job, contender and version.
    for row in side_by_side("headline", records):
        for column, ms in row.items():
            if isinstance(ms, float) and not column.startswith(_RATIOS):
                jobs.setdefault(str(row["job"]), {}).setdefault(column, {})[str(row["JAX"])] = ms

    figure = Figure(figsize=(8, 7.5), layout="constrained")
    panels = figure.subplots(len(jobs), sharex=True, height_ratios=list(map(len, jobs.values())))
    markers = dict(zip(records, "oxs^", strict=False))
    for axes, (job, contenders) in zip(panels, jobs.items(), strict=True):
        for line, (name, times) in enumerate(contenders.items()):
            colour = {OURS: "#0072b2", FLOOR: "#222222"}.get(name, "#888888")
            for version, ms in times.items():
                axes.plot(ms, line, markers[version], color=colour, fillstyle="none")
            text, end = " / ".join(map(_cell, times.values())), (max(times.values()), line)
            axes.annotate(text, end, (8, 0), textcoords="offset points", va="center", fontsize=9)
        axes.set(xscale="log", ylim=(len(contenders) - 0.4, -0.6), xmargin=0.1)
        axes.set_yticks(range(len(contenders)), list(contenders))
        axes.set_title(job, loc="left", fontsize=10, fontweight="bold")
        axes.grid(axis="x", color="#e4e4e4")
        axes.spines[["top", "right"]].set_visible(False)
    for version, marker in markers.items():
        panels[0].plot([], marker, color="#222222", fillstyle="none", label=f"JAX {version}")
    panels[0].legend(loc="upper right", frameon=False)
    hardware = "; ".join(dict.fromkeys(record.hardware for record in records.values()))
    panels[-1].set_xlabel(f"milliseconds, on a log scale ({hardware})")
    panels[-1].xaxis.set_major_formatter("{x:g}")
    figure.savefig(path, dpi=100)


def side_by_side(name: str, records: Mapping[str, Record]) -> list[Row]:
    """A section's rows with their version of JAX, and those of one job next to each other."""
    by_label: dict[str, list[Row]] = {}
    for version, record in records.items():
        for row in record.tables.get(name, ()):
            names: Row = {column: cell for column, cell in row.items() if isinstance(cell, str)}
            by_label.setdefault(label(row), []).append(names | {"JAX": version} | row)
    return [row for rows in by_label.values() for row in rows]


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"
