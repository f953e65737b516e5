"""The host's plans for dividing an operator's work among vector cores."""

from jax_ascend.core.tiling.dynamic_quant import DynamicQuantTiling, tile_dynamic_quant
from jax_ascend.core.tiling.rows import RowSplit

Tiling = RowSplit | DynamicQuantTiling

__all__ = ["DynamicQuantTiling", "RowSplit", "Tiling", "tile_dynamic_quant"]
