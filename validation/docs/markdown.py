"""The parts of the docs that programs write."""

import re
from collections.abc import Mapping
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def fill(page: str, parts: Mapping[str, str]) -> str:
    """Replaces what stands between `<!-- name -->` and `<!-- end -->`, for each name."""
    for name, text in parts.items():
        match = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if not match:
            raise ValueError(f"The page has no <!-- {name} --> part.")
        page = f"{page[: match.start(1)]}{text}\n{page[match.end(1) :]}"
    return page
