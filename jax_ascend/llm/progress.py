"""Progress on stderr."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def track(items: Iterable[Item], label: str, total: int | None, shown: bool) -> Iterator[Item]:
    """Counts the items as they are used: in place on a terminal, and now and then in a log."""
    if not shown:
        yield from items
        return
    in_place = sys.stderr.isatty()
    interval, last = 0.1 if in_place else 10.0, -math.inf

    def show(done: int) -> None:
        nonlocal last
        if time.monotonic() - last >= interval or (in_place and done == total):
            line = f"{label}: {done}" + (f"/{total}" if total else "")
            print(f"\r{line}" if in_place else f"{line}\n", end="", file=sys.stderr, flush=True)
            last = time.monotonic()

    try:
        show(0)
        for done, item in enumerate(items, 1):
            yield item
            show(done)
    finally:
        if in_place:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
