"""A report's titled tables and closing paragraphs, for a terminal and a notebook, and its data."""

import dataclasses
import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from jax_ascend.core.display import printable, table

Table = list[tuple[str, ...]]  # The first row holds the headings.


def as_text(tables: Mapping[str, Table], paragraphs: Sequence[str]) -> str:
    blocks = [
        f"{title}\n{textwrap.indent(table(rows, headings, right_aligned_from=1), '  ')}"
        for title, (headings, *rows) in tables.items()
    ]
    return printable("\n\n".join([*blocks, *paragraphs]))


def as_html(tables: Mapping[str, Table], paragraphs: Sequence[str]) -> str:
    blocks = [
        _paragraph(title) + table(rows, headings, style="html", right_aligned_from=1)
        for title, (headings, *rows) in tables.items()
    ]
    return "".join([*blocks, *map(_paragraph, paragraphs)])


def as_data(value: Any) -> Any:
    """Records as dicts, for strict JSON: a figure that is not finite becomes `None`."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(as_data, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _paragraph(text: str) -> str:
    return f"<p style='white-space:pre-wrap'>{html.escape(printable(text))}</p>"
