"""Where a dump differs from its reference."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING

import numpy as np

from jax_ascend.comparison import Report, ResultReport
from jax_ascend.core.display import type_text
from jax_ascend.core.dtypes import E8M0
from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The largest distance, the label and the colour of each grade. Worse is darker.
_GRADES = (
    (-1, "equal", "white"),
    (0, "sign of zero", "#F0D030"),
    (1, "1", "#7CCB9B"),
    (2, "2", "#35A3C0"),
    (15, "3 to 15", "#2A6FB5"),
    (sys.float_info.max, "16 or more", "#2A2A80"),
    (math.inf, "NaN on one side", "black"),
)
# Cells stay several pixels wide, so that none is lost when the picture is rendered.
_MOST_CELLS_PER_INCH = 24
_MOST_RINGS = 12


def error_map(report: Report, result: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Draws each result as a matrix, coloured by how many steps the dump is off.

    In a large result a cell stands for many elements, and shows the worst. If only a few cells
    differ, each gets a ring.

    Args:
      report: from `compare`.
      result: the name of the one to draw. The default is all that were compared or, with `ax`,
        the first that differs.
      ax: where to draw. The default is a new figure.
    """
    if not isinstance(report, Report):
        raise UserTypeError(
            f"error_map: `report` is a {type(report).__name__}, but must be what `compare` returns."
        )
    if result is not None and result not in report.results:
        raise UserValueError(
            f"error_map: `result` is {result!r}, which was not compared. Choose from "
            f"{', '.join(report.results)}."
        )
    results = list(report.results.values()) if result is None else [report.results[result]]
    if ax is not None:
        results = [next((each for each in results if each.differing), results[0])]
    heights = [3.6 if each.differing and len(each.shape) > 1 else 1.5 for each in results]
    figure, axes = canvas.panels(ax, heights)
    for panel, each in zip(axes, results, strict=True):
        _draw_result(panel, each)
    return figure


def _draw_result(ax: Axes, result: ResultReport) -> None:
    # A pair of MX scales, or the parts of a complex number, belong side by side in their row.
    is_paired = result.dtype == E8M0 or result.dtype.startswith("complex")
    leading = result.shape[: -2 if is_paired and result.shape[-1:] == (2,) else -1]
    rows, columns = math.prod(leading), math.prod(result.shape[len(leading) :])
    ax.set(xlim=(-0.5, max(columns, 1) - 0.5), ylim=(max(rows, 1) - 0.5, -0.5))
    ax.set_xlabel("column" if leading else "index")
    canvas.whole_ticks(ax.xaxis)
    if leading:
        ax.set_ylabel("row" if len(leading) == 1 else f"row (axes 0 to {len(leading) - 1})")
        canvas.whole_ticks(ax.yaxis)
    else:
        ax.set_yticks([])
    heading = f"{result.name}: {type_text(result.dtype, result.shape)}, "
    heading += "PASS" if result.passed else "FAIL"
    if not result.differing:
        canvas.title(ax, heading)
        same = "bytes identical" if result.identical else "elements equal, but bytes differ"
        canvas.remark(ax, same)
        return

    height, width = (
        ceil_div(size, max(int(_MOST_CELLS_PER_INCH * pixels / ax.figure.dpi), 1))
        for size, pixels in ((rows, ax.bbox.height), (columns, ax.bbox.width))
    )
    differs, distance = (
        _largest_per_cell(values.reshape(rows, columns), height, width)
        for values in (result.differs, result.distance)
    )
    grades = np.searchsorted([limit for limit, _, _ in _GRADES], np.where(differs, distance, -1))
    _draw_cells(ax, grades, height, width)
    _draw_key(ax, grades, result.unit)
    heading += f"\n{result.differing} of {rows * columns} elements differ"
    if height * width > 1:
        heading += f"; a cell shows the worst of {height} x {width}"
    canvas.title(ax, heading)


def _largest_per_cell(matrix: np.ndarray, height: int, width: int) -> np.ndarray:
    narrowed = np.maximum.reduceat(matrix, np.arange(0, matrix.shape[1], width), axis=1)
    return np.maximum.reduceat(narrowed, np.arange(0, matrix.shape[0], height), axis=0)


def _draw_cells(ax: Axes, grades: np.ndarray, height: int, width: int) -> None:
    palette = canvas.matplotlib("colors").to_rgba_array([colour for _, _, colour in _GRADES])
    bottom, right = grades.shape[0] * height - 0.5, grades.shape[1] * width - 0.5
    extent = (-0.5, right, bottom, -0.5)
    ax.imshow(palette[grades], extent=extent, origin="upper", aspect="auto", interpolation="none")
    # A margin, or the frame would hide the outermost cells.
    across, down = (right + 0.5) * 0.006, (bottom + 0.5) * 0.015
    ax.set(xlim=(-0.5 - across, right + across), ylim=(bottom + down, -0.5 - down))
    rows, columns = np.nonzero(grades)
    if len(rows) <= _MOST_RINGS and min(grades.shape) > _MOST_RINGS:
        x, y = (columns + 0.5) * width - 0.5, (rows + 0.5) * height - 0.5
        ax.scatter(x, y, s=130, facecolors="none", edgecolors=canvas.VERMILION, clip_on=False)


def _draw_key(ax: Axes, grades: np.ndarray, unit: str) -> None:
    patch = canvas.matplotlib("patches").Patch
    present = [_GRADES[grade] for grade in np.unique(grades)]
    keys = [patch(facecolor=colour, edgecolor="grey", label=label) for _, label, colour in present]
    canvas.legend_beside(ax, handles=keys, title=f"{unit}s off")
