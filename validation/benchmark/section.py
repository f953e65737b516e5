"""A section is one table of the benchmark, and the code that measures it."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable

from validation import benchmark

Row = dict[str, str | float]  # By column. The cells that are text name the row.

OURS, FLOOR, OVER_FLOOR = "jax_ascend", "floor", "× floor"


@dataclasses.dataclass(frozen=True)
class Settings:
    """What to measure.

    Attributes:
      shape: of the usual input.
      rounds: for `timing.race`.
      quick: only the guarded columns are needed, so leave out peers and whatever else is slow.
        Rows may be left out too.
    """

    shape: tuple[int, int]
    rounds: int
    quick: bool


@dataclasses.dataclass(frozen=True)
class Section:
    """A section goes by its module's name, and is measured in a process of its own.

    A full run of all sections should take under ten minutes, and a quick one under two.

    Attributes:
      title: the heading.
      text: Markdown that stands before the table. It should quote no measured figure.
      measure: returns the rows. It must work without torch.
      position: where it comes in the output, lowest first.
      guarded: columns that hold our time over a baseline's, where the baseline needs only JAX.
        The quick mode fails if one is far above its record, and skips sections that have none.
      keeps_pages: whether glibc is told to keep freed pages.
    """

    title: str
    text: str
    measure: Callable[[Settings], list[Row]]
    position: int
    guarded: tuple[str, ...] = ()
    keeps_pages: bool = True


def sections() -> dict[str, Section]:
    """Every section, in the order of the output."""
    names = [module.name for module in pkgutil.iter_modules(benchmark.__path__)]
    modules = {
        name: importlib.import_module(f"{benchmark.__name__}.{name}")
        for name in names
        if name != "__main__"
    }
    found = {name: module.SECTION for name, module in modules.items() if hasattr(module, "SECTION")}
    return dict(sorted(found.items(), key=lambda item: item[1].position))


def label(row: Row) -> str:
    return ", ".join(cell for cell in row.values() if isinstance(cell, str))
