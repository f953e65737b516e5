"""Text and HTML that several objects use to show themselves."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from tabulate import tabulate


def type_text(dtype: object, shape: Sequence[int]) -> str:
    """A dtype and a shape as JAX prints them: `bfloat16[4,64]`."""
    return f"{dtype}[{','.join(map(str, shape))}]"


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that it cannot command a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def table(
    rows: Iterable[Sequence[object]],
    headers: Sequence[str] = (),
    *,
    style: Literal["plain", "html", "github"] = "plain",
    right_aligned_from: int | None = None,
) -> str:
    """A table for a terminal, a notebook or a Markdown page. Cells stay text in all three."""
    cells = [[printable(cell) for cell in row] for row in rows]
    columns = range(len(cells[0]) if cells else 0)
    first_right = len(columns) if right_aligned_from is None else right_aligned_from
    alignment = ["left" if column < first_right else "right" for column in columns]
    titles = [printable(header) for header in headers]
    return str(tabulate(cells, titles, style, colalign=alignment, disable_numparse=True))


def html_table(rows: Mapping[str, object]) -> str:
    """Labelled values as a table for a notebook. The first pair is its heading."""
    heading, *body = [(label, str(value)) for label, value in rows.items()]
    return table(body, heading, style="html")
