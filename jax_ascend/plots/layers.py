"""The signal-to-noise ratio of each layer of a model."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from jax_ascend.llm import Report

_WORST_NAMED = 3
_LEVEL_LABELS = 8  # More kinds than this would overlap.
_GAP = 3  # Between two kinds of layer, in bars.


def layer_bars(report: Report, scheme: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Draws a bar for each quantised linear layer's SNR, and names the three worst.

    Bars are grouped by kind, such as `down_proj`, in order of depth. A skipped layer leaves a gap,
    and an SNR that is not finite gets a marker. A block's routed experts show as their worst.

    Args:
      report: from `llm.evaluate`.
      scheme: the name of the one to draw. The default is all that quantise or, with `ax`, the
        first of them.
      ax: where to draw. The default is a new figure.
    """
    if not hasattr(report, "schemes"):
        raise UserTypeError(
            f"layer_bars: `report` is a {type(report).__name__}, but must be what `llm.evaluate` "
            "returns."
        )
    if scheme is not None and scheme not in report.schemes:
        raise UserValueError(
            f"layer_bars: `scheme` is {scheme!r}, which was not evaluated. Choose from "
            f"{', '.join(report.schemes)}."
        )
    quantising = [name for name, result in report.schemes.items() if result.layer_snr_db]
    names = [scheme] if scheme else quantising or list(report.schemes)[:1]
    names = names if ax is None else names[:1]
    heights = [1.7 + 0.6 / len(names)] * len(names)
    figure, axes = canvas.panels(ax, heights, sharey=True)
    for panel, name in zip(axes, names, strict=True):
        panel.set_ylabel("SNR (dB)")
        if snr := report.schemes[name].layer_snr_db:
            _draw_scheme(panel, name, snr, report.skipped)
        else:
            canvas.title(panel, name)
            canvas.remark(panel, "no layer is quantised")
            panel.set(xticks=[], yticks=[])
    axes[-1].set_xlabel("linear layers by kind, each from the first block to the last")
    return figure


def _draw_scheme(ax: Axes, scheme: str, snr: Mapping[str, float], skipped: tuple[str, ...]) -> None:
    ranked = sorted(snr, key=lambda layer: (not math.isnan(snr[layer]), snr[layer]))
    # A block's routed experts share one bar, which shows the worst of them.
    ranked = _first_at_each_place(ranked)
    snr = {layer: snr[layer] for layer in ranked}
    places = _lay_out(ax, _first_at_each_place([*ranked, *skipped]))
    worst = [layer for layer in ranked[:_WORST_NAMED] if snr[layer] != math.inf]
    x, decibels = np.array([places[layer] for layer in snr]), np.array([*snr.values()])
    colours = np.array([canvas.VERMILION if layer in worst else canvas.SKY for layer in snr])
    finite, exact = np.isfinite(decibels), decibels == math.inf
    ax.bar(x[finite], decibels[finite], width=0.85, color=colours[finite], snap=False)
    for members, level, marker, label in (
        (exact, 0.95, "^", "no error"),
        (~finite & ~exact, 0.05, "x", "NaN or overflow"),
    ):
        if members.any():
            levels, transform = np.full(members.sum(), level), ax.get_xaxis_transform()
            ax.plot(x[members], levels, f"k{marker}", ms=5, transform=transform, label=label)
    if not finite.all():
        canvas.legend_beside(ax)
    named = ", ".join("{} {} ({:.1f} dB)".format(*_kind_and_depth(n), snr[n]) for n in worst)
    canvas.title(ax, f"{scheme}, worst: {named}" if worst else scheme)


def _first_at_each_place(layers: list[str]) -> list[str]:
    firsts: dict[tuple[str, int], str] = {}
    for layer in layers:
        firsts.setdefault(_kind_and_depth(layer), layer)
    return list(firsts.values())


def _lay_out(ax: Axes, layers: list[str]) -> dict[str, int]:
    """Gives each layer its place on the x axis, and labels the groups."""
    places: dict[str, int] = {}
    centres, start = {}, 0
    ordered = sorted(layers, key=_kind_and_depth)
    for kind, group in itertools.groupby(ordered, key=lambda layer: _kind_and_depth(layer)[0]):
        members = list(group)
        places |= {layer: place for place, layer in enumerate(members, start)}
        centres[kind] = start + (len(members) - 1) / 2
        start += len(members) + _GAP
    slant, anchor = (30, "right") if len(centres) > _LEVEL_LABELS else (0, "center")
    ax.set_xticks(list(centres.values()), list(centres), rotation=slant, ha=anchor)
    ax.tick_params(axis="x", length=0)
    ax.set_xlim(-_GAP, start - 1)
    return places


def _kind_and_depth(layer: str) -> tuple[str, int]:
    depth = re.search(r"\.(\d+)\.", layer)
    kind = layer.rpartition(".")[2]
    if ".experts." in layer:
        kind = "experts"
    elif ".shared_experts." in layer:
        kind = f"shared {kind}"
    return kind, int(depth[1]) if depth else 0
