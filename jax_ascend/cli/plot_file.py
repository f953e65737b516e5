"""`--plot FILE`, shared by `compare` and `evaluate`."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from jax_ascend import extras, files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")
_DOTS_PER_INCH = 150


def add_plot_argument(parser: argparse.ArgumentParser, subject: str) -> None:
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help=f"draw {subject} in a .png, .svg or .pdf file; needs the `plot` extra",
    )


class _Rehearsal(Exception):
    """Abandons a write that was begun only to see whether it could be."""


class PlotFile:
    """Where a picture will go. Making one raises what writing would, before the long work."""

    def __init__(self, path: Path, inputs: Iterable[Path]) -> None:
        self._path, self._inputs = path, tuple(inputs)
        if path.suffix.lower() not in _SUFFIXES:
            raise ValueError(
                f"--plot {path} is of no known file type. End it in one of {', '.join(_SUFFIXES)}."
            )
        if not path.parent.is_dir():
            raise FileNotFoundError(f"--plot {path}: there is no folder {path.parent}. Create it.")
        extras.require("matplotlib", "plot")
        with contextlib.suppress(_Rehearsal), files.atomic_write(path, inputs=self._inputs):
            raise _Rehearsal

    def write(self, figure: Figure) -> None:
        with files.atomic_write(self._path, inputs=self._inputs) as stream:
            figure.savefig(stream, format=self._path.suffix[1:].lower(), dpi=_DOTS_PER_INCH)
