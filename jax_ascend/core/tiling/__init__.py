"""The host's plans for dividing an operator's work among vector cores."""

from jax_ascend.core.tiling.dynamic_quant import DynamicQuantTiling, tile_dynamic_quant
from jax_ascend.core.tiling.rows import RowSplit

Tiling = RowSplit | DynamicQuantTiling


def row_split(tiling: Tiling) -> RowSplit:
    """The part of a tiling that gives rows to cores."""
    return tiling if isinstance(tiling, RowSplit) else tiling.split


__all__ = ["DynamicQuantTiling", "RowSplit", "Tiling", "row_split", "tile_dynamic_quant"]
