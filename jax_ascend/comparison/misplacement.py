"""Patterns in which a result's elements are right, but not where they should be."""

from collections.abc import Iterator

import numpy as np

from jax_ascend.comparison.faults import Fault

_FEWEST_MOVED = 16  # Wrong elements that a pattern must account for.
_PROBE = 8  # Elements that are looked for, to learn how far they moved.
_MOST_TRIED = 16


def find(name: str, wanted: np.ndarray, dumped: np.ndarray) -> Iterator[Fault]:
    """`wanted` and `dumped` are codes. A result of rank 1 counts as a column."""
    width = wanted.shape[-1] if wanted.ndim > 1 else 1
    want, got = wanted.reshape(-1), dumped.reshape(-1)
    position = np.arange(want.size)
    row, column = np.divmod(position, width)

    def is_copied(sources: np.ndarray, targets: np.ndarray) -> bool:
        """Whatever would lie outside either tensor is free, but it must be the smaller part."""
        inside = (np.minimum(sources, targets) >= 0) & (np.maximum(sources, targets) < want.size)
        sources, targets = sources[inside], targets[inside]
        if 2 * sources.size < want.size or not np.array_equal(want[sources], got[targets]):
            return False
        is_accounted = want[targets] != got[targets]
        return (
            is_accounted.sum() >= _FEWEST_MOVED and len(np.unique(got[targets][is_accounted])) > 2
        )

    for axis in reversed(range(wanted.ndim)):
        half, is_odd = divmod(wanted.shape[axis], 2)
        swapped = np.roll(position.reshape(wanted.shape), half, axis).reshape(-1)
        if not is_odd and is_copied(swapped, position):
            yield Fault(f"{name}:halves", f"the halves of `{name}` along axis {axis} are swapped")

    middle = want.size // width // 2 * width + max(width - _PROBE, 0) // 2
    for shift in _distances(want, middle, got):
        rows, columns = divmod(shift, width)
        in_own_row = (column + shift >= 0) & (column + shift < width)
        if not columns and is_copied(position, position + shift):
            yield Fault(f"{name}:shift", f"the rows of `{name}` are shifted by {rows:+d}")
        elif columns and is_copied(position[in_own_row], position[in_own_row] + shift):
            yield Fault(f"{name}:shift", f"`{name}` is shifted by {shift:+d} along each row")

    for verb, source, target in (("written", want, got), ("read", got, want)):
        for extra in _distances(source, width, target) if width > 1 else ():
            pitch = width + extra
            # A shorter pitch writes each row over the end of the one before.
            kept = column < (pitch if verb == "written" else width)
            ends = position[kept], (row * pitch + column)[kept]
            if pitch > 0 and is_copied(*(ends if verb == "written" else ends[::-1])):
                text = f"the rows of `{name}` were {verb} {pitch} elements apart, not {width}"
                yield Fault(f"{name}:pitch", text)


def _distances(source: np.ndarray, start: int, target: np.ndarray) -> list[int]:
    """How far on in `target` the elements of `source` from `start` occur, nearest first."""
    probe = source[start : start + _PROBE]
    starts = np.arange(max(target.size - len(probe) + 1, 0) if len(probe) else 0)
    for offset, code in enumerate(probe):
        starts = starts[target[starts + offset] == code]
    distances = starts[starts != start] - start
    return distances[np.argsort(abs(distances), kind="stable")[:_MOST_TRIED]].tolist()
