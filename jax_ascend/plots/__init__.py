"""Pictures of formats, plans and reports. Drawing one needs the `plot` extra.

Each function draws on `ax`, or else on a new figure that pyplot does not know of, and returns the
figure. A notebook shows it as a cell's last value, and `savefig` writes it.
"""

from jax_ascend.plots.cores import core_split
from jax_ascend.plots.errors import error_map
from jax_ascend.plots.grids import format_grid
from jax_ascend.plots.layers import layer_bars

__all__ = ["core_split", "error_map", "format_grid", "layer_bars"]
