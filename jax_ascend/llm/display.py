"""A report's titled tables and closing paragraphs, for a terminal and for a notebook."""

import html
import textwrap
from collections.abc import Mapping, Sequence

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


def _paragraph(text: str) -> str:
    return f"<p style='white-space:pre-wrap'>{html.escape(printable(text))}</p>"
