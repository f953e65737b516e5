"""Whether a result's differences keep to certain cores, tail rows or last blocks."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from jax_ascend.calling import Role
from jax_ascend.comparison.rerun import Expected
from jax_ascend.core.tiling import DynamicQuantTiling, Tiling, row_split

# How unlikely it must be that scattered errors, or scattered bad rows, all fall in a region.
_CHANCE_OF_ELEMENTS = math.log(1e-6)
_CHANCE_OF_ROWS = math.log(1e-4)
_VECTOR_LENGTHS = (8, 16, 32, 64, 128, 256)
_MOST_RUNS_SHOWN = 12


@dataclasses.dataclass(frozen=True)
class Location:
    """A region that holds all the differences of a result, and not by chance.

    Attributes:
      kind: "cores", "tail_cores", "tail_rows" or "last_block".
      text: the region in words.
      cores: the cores concerned, for the first two kinds.
    """

    kind: str
    text: str
    cores: tuple[int, ...] = ()


# A location, the indices that it covers, and the log of the number of regions like it.
_Region = tuple[Location, np.ndarray, float]


def locate(differs: np.ndarray, expected: Expected, tiling: Tiling | None) -> list[Location]:
    """The tightest region of each kind."""
    if not differs.any() or differs.ndim == 0:
        return []
    if expected.words.dtype.kind == "c":
        differs = differs[..., 0] | differs[..., 1]
    blocks = expected.blocks
    if expected.is_mx_scale and blocks:
        paired = np.moveaxis(differs, blocks.axis, -2)
        flat = paired.reshape(*paired.shape[:-2], -1)[..., : blocks.count]
        if flat.sum() < differs.sum():  # The spare slots belong to no block.
            return []
        differs = np.moveaxis(flat, -1, blocks.axis)
    if tiling and differs.size % row_split(tiling).rows:
        tiling = None  # A scale for the whole tensor is on no one core.
    differs = np.atleast_1d(differs)
    row_count = row_split(tiling).rows if tiling else differs.size // differs.shape[-1]
    rows = differs.reshape(row_count, -1)
    axis = blocks.axis if blocks else -1
    lines = np.moveaxis(differs, axis, -1).reshape(-1, differs.shape[axis])

    groups = _row_regions(np.asarray(rows.any(axis=1)), tiling)
    regions = [region for region in groups if _holds_rows(rows, *region[1:])]
    if blocks or expected.result.role not in (
        Role.SCALE,
        Role.OFFSET,
    ):  # Their last axis counts rows.
        ends = _line_regions(np.asarray(lines.any(axis=0)), expected, tiling)
        regions += [region for region in ends if _holds_columns(lines, *region[1:])]
    tightest: dict[str, Location] = {}
    for location, _, _ in sorted(regions, key=lambda region: region[1].mean()):
        tightest.setdefault(location.kind, location)
    return list(tightest.values())


def _row_regions(faulty: np.ndarray, tiling: Tiling | None) -> Iterator[_Region]:
    index = np.arange(len(faulty))
    if tiling:
        split = row_split(tiling)
        shares = np.array([len(split.rows_of(core)) for core in range(split.cores)])
        owner = np.repeat(np.arange(split.cores), shares)
        rows_after = np.cumsum(shares)[owner] - 1 - index
        if not _shares_rows(tiling):
            cores = np.unique(owner[faulty]).tolist()
            text = f"on core{'s' * (len(cores) > 1)} {_runs(cores)} of {split.cores}"
            choices = _log_choose(split.cores, len(cores))
            yield Location("cores", text, tuple(cores)), np.isin(owner, cores), choices
            tails = range(split.head_cores, split.cores)
            if 0 < len(tails) < 2 * len(cores):
                text = f"on the tail cores ({_runs(tails)})"
                yield Location("tail_cores", text, tuple(tails)), owner >= split.head_cores, 0
        if shares.max() > 1:
            yield Location("tail_rows", "in the last row of each core"), rows_after == 0, 0
            if split.head_rows == split.tail_rows + 1:
                extra = (rows_after == 0) & (owner < split.head_cores)
                yield Location("tail_rows", "in the extra row of each head core"), extra, 0
        if isinstance(tiling, DynamicQuantTiling) and not _shares_rows(tiling):
            left_over = shares % max(tiling.multi_row_num_head_core, 1)
            left_over[shares < tiling.multi_row_num_head_core] = 0
            text = "in the rows after each core's last full load"
            yield Location("tail_rows", text), rows_after < left_over[owner], 0
    first = int(np.argmax(faulty))
    if faulty[-1] and 2 * first >= len(faulty):
        text = f"in the last rows ({_runs(range(first, len(faulty)))})"
        yield Location("tail_rows", text), index >= first, math.log(len(faulty) - first)


def _line_regions(
    faulty: np.ndarray, expected: Expected, tiling: Tiling | None
) -> Iterator[_Region]:
    index, length = np.arange(len(faulty)), len(faulty)
    names = {size: f"{size} elements" for size in _VECTOR_LENGTHS}
    if expected.blocks:
        names = {1 if expected.is_mx_scale else expected.blocks.size: "MX"}
    if isinstance(tiling, DynamicQuantTiling) and _shares_rows(tiling):
        long = tiling.multi_row_num_head_core
        widths = [tiling.row_per_head_core] * long
        widths += [tiling.row_per_tail_core] * (tiling.head_core_num - long)
        owner = np.repeat(np.arange(len(widths)), widths)
        slices = np.unique(owner[faulty]).tolist()
        firsts = [tiling.core_of(row) for row in range(tiling.split.rows)]
        cores = [first + offset for first in firsts for offset in slices]
        text = f"in slice {_runs(slices)} of each row, on cores {_runs(cores)}"
        choices = _log_choose(len(widths), len(slices))
        yield Location("cores", text, tuple(cores)), np.isin(owner, slices), choices
    elif isinstance(tiling, DynamicQuantTiling) and tiling.inner_loop_ele:
        names[tiling.inner_loop_ele] = f"the inner loop's {tiling.inner_loop_ele} elements"
    for size, name in names.items():
        start = (length - 1) // size * size
        block = "MX block" if expected.blocks else f"block of {name}"
        where = f"axis {expected.blocks.axis}" if expected.blocks else "each row"
        text = f"in the last {block} along {where} (from index {start})"
        yield Location("last_block", text), index >= start, math.log(len(names))


def _shares_rows(tiling: Tiling) -> bool:
    return isinstance(tiling, DynamicQuantTiling) and tiling.core_num > tiling.split.cores


def _holds_rows(rows: np.ndarray, region: np.ndarray, choices: float) -> bool:
    faulty = rows.any(axis=1)
    if (faulty & ~region).any() or not _is_beyond_chance(rows, region.mean(), choices):
        return False
    # One bad row makes many errors, so the rows themselves must be beyond chance. That they fill
    # the region is no evidence: a core may have only one.
    count, size = int(faulty.sum()), int(region.sum())
    chance = choices + _log_choose(size, count) - _log_choose(len(rows), count)
    return chance < _CHANCE_OF_ROWS


def _holds_columns(lines: np.ndarray, region: np.ndarray, choices: float) -> bool:
    share = region.mean()
    if (lines.any(axis=0) & ~region).any() or not _is_beyond_chance(lines, share, choices):
        return False
    count = int(lines.any(axis=1).sum())
    return _fills(lines[:, region]) or choices + count * math.log(share) < _CHANCE_OF_ROWS


def _fills(region: np.ndarray) -> bool:
    """Whether most rows of a region have errors. A short burst in its only row is not enough."""
    return bool(region.any(axis=1).mean() > 0.5 if len(region) > 1 else region.mean() > 0.5)


def _is_beyond_chance(differs: np.ndarray, share: float, choices: float) -> bool:
    errors, inside = int(np.count_nonzero(differs)), round(share * differs.size)
    chance = choices + _log_choose(inside, errors) - _log_choose(differs.size, errors)
    return chance < _CHANCE_OF_ELEMENTS


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _runs(numbers: Sequence[int]) -> str:
    """Ascending numbers as `3, 8-11`."""
    runs = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) > 1) + 1)
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(texts[:_MOST_RUNS_SHOWN] + ["..."] * (len(texts) > _MOST_RUNS_SHOWN))
