"""`--plot FILE`, shared by `compare` and `evaluate`."""

from __future__ import annotations

import argparse
import mmap
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from jax_ascend import extras, files
from jax_ascend.cli.overwriting import add_force_argument, check_output
from jax_ascend.core.errors import UserValueError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")
_DOTS_PER_INCH = 150
_CREATOR = "the --plot option of jax-ascend"
_HEAD_BYTES = 1024
_MATPLOTLIB_PDF = b"\n%\xac\xdc \xab\xba\n"


def add_plot_argument(parser: argparse.ArgumentParser, subject: str) -> None:
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help=f"draw {subject} in a .png, .svg or .pdf file; needs the `plot` extra",
    )
    add_force_argument(parser, "--plot")


class PlotFile:
    """Where a picture will go. Making one raises what writing would, before the long work."""

    def __init__(self, path: Path, inputs: Iterable[Path], force: bool) -> None:
        self._path, self._inputs, self._force = path, tuple(inputs), force
        if path.suffix.lower() not in _SUFFIXES:
            raise UserValueError(
                f"--plot {path} is of no known file type. End it in one of {', '.join(_SUFFIXES)}."
            )
        if not path.parent.is_dir():
            raise FileNotFoundError(f"--plot {path}: there is no folder {path.parent}. Create it.")
        extras.require("matplotlib", "plot")
        check_output(path, self._inputs, force=force, is_ours=_is_our_plot)

    def write(self, figure: Figure) -> None:
        format, metadata = self._path.suffix[1:].lower(), {"Creator": _CREATOR}
        with files.atomic_write(self._path, inputs=self._inputs, force=self._force) as stream:
            figure.savefig(stream, format=format, dpi=_DOTS_PER_INCH, metadata=metadata)


def _is_our_plot(path: Path) -> bool:
    """A PNG or an SVG names its creator near its start, and a PDF near its end.

    A paper that includes our PDF may repeat the name, but does not start as matplotlib's files do.
    """
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        head = data[:_HEAD_BYTES]
        searched = data if _MATPLOTLIB_PDF in head else head
        return searched.find(_CREATOR.encode()) >= 0
