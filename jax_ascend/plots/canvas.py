"""What the plots share: figures that need no pyplot, colours and small furnishings."""

from __future__ import annotations

import functools
import io
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from jax_ascend import extras
from jax_ascend.core.errors import UserTypeError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# From Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, SKY, ORANGE, VERMILION = "#0072B2", "#56B4E9", "#E69F00", "#D55E00"
GREY = "#E4E4E4"
_WIDTH = 8.0  # Inches.


def matplotlib(submodule: str) -> ModuleType:
    return extras.require(f"matplotlib.{submodule}", "plot")


def panels(ax: Axes | None, heights: list[float], **sharing: bool) -> tuple[Figure, list[Axes]]:
    """`ax` and its figure, or a new figure with a column of panels of these heights in inches."""
    if ax is not None:
        if not isinstance(ax, matplotlib("axes").Axes):
            raise UserTypeError(f"`ax` is a {type(ax).__name__}, but must be one matplotlib Axes.")
        return cast("Figure", ax.figure.figure), [ax]  # The first may be a subfigure.
    figure = matplotlib("figure").Figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.08, w_pad=0.08)
    # IPython learns to draw figures only once pyplot has been used.
    figure._repr_png_ = functools.partial(_png, figure)
    grid = figure.subplots(len(heights), squeeze=False, height_ratios=heights, **sharing)
    return figure, list(grid[:, 0])


def title(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize="medium", parse_math=False)


def remark(ax: Axes, text: str) -> None:
    """Says why a panel is empty."""
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)


def legend_beside(ax: Axes, **options: Any) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", **options)


def whole_ticks(axis: Axis) -> None:
    locator = matplotlib("ticker").MaxNLocator
    axis.set_major_locator(locator("auto", steps=[1, 2, 4, 5, 8, 10], integer=True, min_n_ticks=1))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png")
    return stream.getvalue()
