"""Patterns in which a result's elements are right, but not where they should be."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from jax_ascend.comparison import elements
from jax_ascend.comparison.faults import Fault

_FEWEST_MOVED = 16  # Wrong elements that a pattern must account for.
_PROBE = 8  # Elements that are looked for, to learn how far they moved.
_MOST_TRIED = 16

# Takes flat positions, and gives the position that each is paired with, or -1 for none.
_Move = Callable[[np.ndarray], np.ndarray]


def find(name: str, wanted: np.ndarray, dumped: np.ndarray) -> Iterator[Fault]:
    """`wanted` and `dumped` are codes. A result of rank 1 counts as a column."""
    width = wanted.shape[-1] if wanted.ndim > 1 else 1
    want, got = wanted.reshape(-1), dumped.reshape(-1)

    for axis in reversed(range(wanted.ndim)):
        length, stride = wanted.shape[axis], math.prod(wanted.shape[axis + 1 :])
        if length % 2 == 0 and _is_moved(want, got, functools.partial(_swapped, length, stride)):
            yield Fault(f"{name}:halves", f"the halves of `{name}` along axis {axis} are swapped")

    middle = want.size // width // 2 * width + max(width - _PROBE, 0) // 2
    for shift in _distances(want, middle, got):
        if _is_moved(want, got, functools.partial(_shifted, width, shift)):
            rows, columns = divmod(shift, width)
            by_rows = f"the rows of `{name}` are shifted by {rows:+d}"
            in_rows = f"`{name}` is shifted by {shift:+d} along each row"
            yield Fault(f"{name}:shift", in_rows if columns else by_rows)

    for verb, source, target in (("written", want, got), ("read", got, want)):
        for extra in _distances(source, width, target) if width > 1 else ():
            pitch = width + extra
            # A shorter pitch writes each row over the end of the one before.
            kept = pitch if verb == "written" else width
            move = functools.partial(_pitched, width, pitch, kept)
            if pitch > 0 and _is_moved(source, target, move, source_is_dump=verb == "read"):
                text = f"the rows of `{name}` were {verb} {pitch} elements apart, not {width}"
                yield Fault(f"{name}:pitch", text)


def _swapped(length: int, stride: int, positions: np.ndarray) -> np.ndarray:
    half = length // 2
    return positions + np.where(positions // stride % length < half, half, -half) * stride


def _shifted(width: int, shift: int, positions: np.ndarray) -> np.ndarray:
    """By whole rows, or else within each row."""
    moved = positions + shift
    return np.where(moved // width == positions // width, moved, -1) if shift % width else moved


def _pitched(width: int, pitch: int, kept: int, positions: np.ndarray) -> np.ndarray:
    rows, columns = np.divmod(positions, width)
    return np.where(columns < kept, rows * pitch + columns, -1)


def _is_moved(
    source: np.ndarray, target: np.ndarray, move: _Move, source_is_dump: bool = False
) -> bool:
    """Whatever would lie outside either tensor is free, but it must be the smaller part."""
    paired, accounted, codes = 0, 0, set()
    for chunk in elements.chunks(source.size):
        starts = np.arange(chunk.start, chunk.stop)
        ends = move(starts)
        is_inside = (ends >= 0) & (ends < target.size)
        starts, ends = starts[is_inside], ends[is_inside]
        moved = source[starts]
        if not np.array_equal(moved, target[ends]):
            return False
        in_dump = starts if source_is_dump else ends
        wrong = moved[source[in_dump] != target[in_dump]]
        paired, accounted = paired + starts.size, accounted + wrong.size
        codes.update(np.unique(wrong)[:3].tolist())
    return 2 * paired >= source.size and accounted >= _FEWEST_MOVED and len(codes) > 2


def _distances(source: np.ndarray, start: int, target: np.ndarray) -> list[int]:
    """How far on in `target` the elements of `source` from `start` occur, nearest first."""
    probe = source[start : start + _PROBE]
    nearest = np.zeros(0, int)
    for chunk in elements.chunks(target.size - len(probe) + 1 if len(probe) else 0):
        starts = np.arange(chunk.start, chunk.stop)
        for offset, code in enumerate(probe):
            starts = starts[target[starts + offset] == code]
        distances = np.concatenate([nearest, starts[starts != start] - start])
        nearest = distances[np.argsort(abs(distances), kind="stable")[:_MOST_TRIED]]
    return nearest.tolist()
