"""The values that narrow formats can hold."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jax_ascend import formats
from jax_ascend.core.dtypes import DTypeLike, dtype_name
from jax_ascend.core.errors import UserValueError
from jax_ascend.numerics.codecs import CODECS
from jax_ascend.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NARROW = [name for name, codec in CODECS.items() if codec.bits <= 8]
_USUAL = ("int4", "float4_e2m1fn", "int8", "float8_e4m3fn", "float8_e5m2", "hifloat8")


def format_grid(
    *dtypes: DTypeLike, log: bool = True, relative: bool = False, ax: Axes | None = None
) -> Figure:
    """Draws a row for each format, with a tick at every finite value.

    Args:
      dtypes: types of `jax_ascend.formats`. The default is INT4, FP4, INT8, FP8 and HiFloat8.
      log: the positive values on a logarithmic axis, or else all values on a linear one.
      relative: divides each format by its largest value, as a quantiser's scale does.
      ax: where to draw. The default is a new figure.
    """
    names = [dtype_name(dtype, "dtypes") for dtype in dtypes or _USUAL]
    if unknown := [name for name in names if name not in _NARROW]:
        raise UserValueError(
            f"format_grid: {unknown[0]} is no narrow format. Choose from {', '.join(_NARROW)}."
        )
    figure, (ax,) = canvas.panels(ax, [0.8 + 0.42 * len(names)])
    for row, name in enumerate(names):
        values = _finite_values(name)
        values = values[values > 0] if log else values
        values = values / values.max() if relative else values
        ax.vlines(values, row - 0.3, row + 0.3, color=canvas.BLUE, linewidth=0.7, snap=False)
    if log:
        ax.set_xscale("log", base=2)
        # The default ticks may leave out 1.
        low, high = np.log2(ax.get_xlim())
        step = 2 ** int(np.log2((high - low) / 6 + 1))
        ax.set_xticks(2.0 ** (step * np.arange(np.ceil(low / step), high / step)))
    quantity = "positive value" if log else "value"
    ax.set_xlabel(f"{quantity} / the format's largest" if relative else quantity)
    ax.set_ylabel("format")
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    return figure


def _finite_values(name: str) -> np.ndarray:
    codes = np.arange(2 ** CODECS[name].bits, dtype=np.uint8)
    values = np.asarray(formats.decode(codes, name), np.float64)
    return np.unique(values[np.isfinite(values)])
