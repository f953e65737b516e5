"""Text and HTML that several objects use to show themselves."""

import html
from collections.abc import Mapping, Sequence


def type_text(dtype: object, shape: Sequence[int]) -> str:
    """A dtype and a shape as JAX prints them: `bfloat16[4,64]`."""
    return f"{dtype}[{','.join(map(str, shape))}]"


def html_table(rows: Mapping[str, object]) -> str:
    """Labelled values as a table for a notebook."""
    cells = "".join(
        f"<tr><th style='text-align:left'>{html.escape(label)}</th>"
        f"<td style='text-align:left'><code>{html.escape(str(value))}</code></td></tr>"
        for label, value in rows.items()
    )
    return f"<table>{cells}</table>"
