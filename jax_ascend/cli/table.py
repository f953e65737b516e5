"""Aligned columns for a terminal."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]]) -> str:
    """Rows of equal length as indented lines."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows)
