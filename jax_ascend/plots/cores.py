"""A call's work, core by core."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jax_ascend.calling.planning import Plan
from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.core.soc import resolve_soc
from jax_ascend.core.tiling import DynamicQuantTiling, RowSplit, row_split
from jax_ascend.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def core_split(plan: Plan, *, ax: Axes | None = None) -> Figure:
    """Draws a bar for each vector core, as tall as its share of the rows, and shades idle cores.

    Where several cores share each row, the bars count elements.

    Args:
      plan: from `jax_ascend.plan`, for a call that has a `tiling`.
      ax: where to draw. The default is a new figure.
    """
    if not isinstance(plan, Plan):
        raise UserTypeError(
            f"core_split: `plan` is a {type(plan).__name__}, but must be what `ja.plan` returns."
        )
    tiling = plan.tiling
    if tiling is None:
        raise UserValueError(
            f"core_split: this call of {plan.op} on {plan.soc} has no known tiling. Plan one "
            "that has, such as a per-token dynamic_quant on ascend910b or ascend950."
        )
    split = row_split(tiling)
    figure, (ax,) = canvas.panels(ax, [2.6])
    if isinstance(tiling, DynamicQuantTiling) and tiling.core_num > split.cores:
        used = tiling.core_num
        _draw_slices(ax, tiling)
    else:
        used = split.cores
        _draw_rows(ax, split)
    cores = resolve_soc(plan.soc).vector_cores
    if used < cores:
        label = f"idle: {canvas.counted(cores - used, 'core')}"
        ax.axvspan(used - 0.5, cores - 0.5, color=canvas.GREY, linewidth=0, label=label)
    ax.set(xlim=(-0.7, cores - 0.3), xlabel="vector core")
    canvas.whole_ticks(ax.xaxis)
    canvas.whole_ticks(ax.yaxis)
    rows = canvas.counted(split.rows, "row")
    width = f" of {tiling.row_len}" if isinstance(tiling, DynamicQuantTiling) else ""
    canvas.title(ax, f"{plan.op} on {plan.soc}: {rows}{width}")
    canvas.legend_beside(ax)
    return figure


def _draw_rows(ax: Axes, split: RowSplit) -> None:
    heads, tails = range(split.head_cores), range(split.head_cores, split.cores)
    if heads and tails and split.head_rows != split.tail_rows:
        groups = [("head", heads, canvas.BLUE), ("tail", tails, canvas.ORANGE)]
    else:
        groups = [("busy", range(split.cores), canvas.BLUE)]
    for kind, cores, colour in groups:
        share = len(split.rows_of(cores[0]))
        label = f"{kind}: {canvas.counted(len(cores), 'core')} x {canvas.counted(share, 'row')}"
        ax.bar(cores, share, color=colour, label=label)
    ax.set_ylabel("rows")


def _draw_slices(ax: Axes, tiling: DynamicQuantTiling) -> None:
    slices, long = tiling.head_core_num, tiling.multi_row_num_head_core
    widths = [tiling.row_per_head_core] * long + [tiling.row_per_tail_core] * (slices - long)
    rows = range(tiling.split.rows)
    for kind, members, colour in ("even", rows[::2], canvas.BLUE), ("odd", rows[1::2], canvas.SKY):
        if cores := [tiling.core_of(row) + part for row in members for part in range(slices)]:
            label = f"{kind} rows: {slices} cores each"
            ax.bar(cores, widths * len(members), color=colour, label=label)
    ax.set_ylabel("elements")
