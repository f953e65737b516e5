"""Progress on stderr."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from jax_ascend import extras

Item = TypeVar("Item")


def track(items: Iterable[Item], label: str, total: int | None, shown: bool) -> Iterable[Item]:
    """Counts the items as they are used: often on a terminal, and now and then in a log."""
    if not shown:
        return items
    tqdm = extras.require("tqdm", "llm").tqdm
    return tqdm(items, label, total, leave=False, mininterval=0.1 if sys.stderr.isatty() else 10)
