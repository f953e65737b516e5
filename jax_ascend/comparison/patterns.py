"""Regular ways in which one result can be wrong, whatever the operator.

Unlike a fault, a pattern has a number that is fitted to the dump. It must still hold for every
element, and it needs enough of them that chance cannot fit it.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import numpy as np

from jax_ascend.calling import Role
from jax_ascend.comparison import elements, misplacement
from jax_ascend.comparison.faults import Fault
from jax_ascend.comparison.rerun import Expected, Rerun

_FEWEST_FITTED = 4  # Distinct values, for a ratio or an offset.
_FEWEST_ONE_SIDED = 24  # Chance puts so many errors on one side once in millions of times.
_FLOAT32_SLACK = 2.0**-20  # For a device that takes its float32 steps in another order.


@dataclasses.dataclass(eq=False)
class _Pair:
    """A result and its dump, as values."""

    call: Rerun
    expected: Expected
    words: np.ndarray

    def __post_init__(self) -> None:
        self.name, self.dtype = self.expected.name, self.expected.dtype
        self.codes = [elements.codes_of(w, self.dtype) for w in (self.expected.words, self.words)]
        self.wanted, self.dumped = (
            elements.values_of(codes, self.dtype).astype(np.float64) for codes in self.codes
        )
        self.differs = elements.differing(self.codes[0], self.codes[1], self.dtype)

    @functools.cached_property
    def true_range(self) -> np.ndarray:
        """The least and the most that each expected element can have been before rounding."""
        if self.expected.result.role == Role.CODES:
            unrounded = self.call.varied([], unrounded=True)[self.name].reshape(self.wanted.shape)
            return _widened(np.stack([unrounded] * 2).astype(np.float64))
        if self._is_exact:
            return np.stack([self.wanted] * 2)
        return _widened(elements.rounding_range(self.codes[0], self.dtype))

    @functools.cached_property
    def dumped_range(self) -> np.ndarray:
        if self._is_exact:
            return np.stack([self.dumped] * 2)
        return elements.rounding_range(self.codes[1], self.dtype)

    @property
    def _is_exact(self) -> bool:
        """Whether nothing is rounded to make it, as with an integer sum or an MX scale."""
        is_discrete = not elements.is_float(self.dtype) or self.dtype in elements.NARROW_FLOATS
        return is_discrete and self.expected.result.role != Role.CODES


def find(call: Rerun, dumps: Mapping[str, np.ndarray]) -> dict[str, Fault]:
    """The first pattern that fits each of `dumps`, all of which differ from their results."""
    pairs = {name: _Pair(call, call.results[name], words) for name, words in dumps.items()}
    found = {}
    with np.errstate(all="ignore"):
        for name, pair in pairs.items():
            if pair.differs.any() and (pattern := next(_candidates(pair, pairs), None)):
                found[name] = pattern
    return found


def _candidates(pair: _Pair, pairs: Mapping[str, _Pair]) -> Iterator[Fault]:
    yield from misplacement.find(pair.name, *pair.codes)
    if pair.expected.result.role == Role.CODES:
        yield from _own_scales(pair, pairs)
    if pair.expected.result.role != Role.COPY:
        yield from _fitted(pair)
    yield from _one_sided(pair)


def _fitted(pair: _Pair) -> Iterator[Fault]:
    """Each element allows a range of ratios or offsets, and a pattern is one that all allow."""
    if not np.array_equal(np.isnan(pair.wanted), np.isnan(pair.dumped)):
        return
    is_used = np.isfinite(pair.true_range).all(axis=0)
    if pair.expected.is_mx_scale:  # Spare slots and zero blocks have code 0 whatever the fault.
        is_used &= pair.differs | (pair.codes[0] > 0)
    if pair.expected.defined is not None:
        is_used[~pair.expected.defined] = False
    true, dumped = pair.true_range[:, is_used], pair.dumped_range[:, is_used]
    if not is_used[pair.differs].all():
        return
    is_varied = len(np.unique(pair.wanted[pair.differs])) >= _FEWEST_FITTED
    is_varied |= pair.expected.is_mx_scale and pair.differs.sum() >= _FEWEST_ONE_SIDED
    name, centre = pair.name, true.mean(axis=0)

    has_sign = true[0] * true[1] > 0
    zeros_stay = not pair.differs[is_used][~has_sign].any()
    if is_varied and zeros_stay and (ratio := _common(dumped[:, None] / true, has_sign, 1)):
        yield Fault(f"{name}:ratio", f"`{name}` is {ratio:.9g} times what it should be")
    if is_varied and (offset := _common(dumped[:, None] - true, np.ones_like(has_sign), 0)):
        yield Fault(f"{name}:offset", f"`{name}` is off by {offset:+.9g} everywhere")
    is_far_from_one = np.any(abs(abs(centre[has_sign]) - 1) > 0.1)
    if is_far_from_one and _common(dumped[:, None] * true, has_sign, 0) == 1:
        yield Fault(f"{name}:reciprocal", f"`{name}` is the reciprocal of what it should be")


def _common(corners: np.ndarray, is_used: np.ndarray, neutral: float) -> float | None:
    """The shortest number in every element's range, unless `neutral` is in them too."""
    low = corners.min(axis=(0, 1))[is_used].max(initial=-np.inf)
    high = corners.max(axis=(0, 1))[is_used].min(initial=np.inf)
    if not (np.isfinite([low, high]).all() and low <= high) or low <= neutral <= high:
        return None
    numbers = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next(number for number in numbers if low <= number <= high)


def _one_sided(pair: _Pair) -> Iterator[Fault]:
    wanted, dumped = pair.wanted[pair.differs], pair.dumped[pair.differs]
    before, after = (codes[pair.differs] for codes in pair.codes)
    # A flipped last bit takes even codes one way and odd codes the other, so both must occur.
    is_mixed = min(np.count_nonzero(before & 1 == bit) for bit in (0, 1)) >= _FEWEST_FITTED
    if wanted.size < _FEWEST_ONE_SIDED or not is_mixed:
        return
    if not np.all(elements.steps_between(before, after, pair.dtype) <= 1):
        return
    sides = {
        "too high": dumped > wanted,
        "too low": dumped < wanted,
        "too far from zero": abs(dumped) > abs(wanted),
        "too near zero": abs(dumped) < abs(wanted),
    }
    for side, holds in sides.items():
        if holds.all():
            text = f"every difference in `{pair.name}` is one step {side}, as from biased rounding"
            yield Fault(f"{pair.name}:bias", text)


def _own_scales(codes: _Pair, pairs: Mapping[str, _Pair]) -> Iterator[Fault]:
    by_role = {
        role: [pair for pair in pairs.values() if pair.expected.result.role == role]
        for role in (Role.SCALE, Role.OFFSET)
    }
    for scale in by_role[Role.SCALE]:
        for index in _spreads(scale.expected, codes.wanted.shape):
            values = codes.true_range
            offsets = [(o.wanted[index], o.dumped[index]) for o in by_role[Role.OFFSET]]
            wanted, dumped = offsets[0] if offsets else (0, 0)
            ratio = (scale.wanted / scale.dumped)[index]
            moved = np.sort((values - wanted) * ratio + dumped, axis=0)
            low, high = _widened(moved, np.abs(wanted) + np.abs(dumped))
            fits = (low <= codes.dumped_range[1]) & (codes.dumped_range[0] <= high)
            if np.all(np.where(np.isnan(low), ~codes.differs, fits)):
                text = f"`{codes.name}` is right for the dump's own `{scale.name}`, which is wrong"
                blamed = (scale.name, *(offset.name for offset in by_role[Role.OFFSET]))
                yield Fault(f"{codes.name}:own_scales", text, blames=blamed)


def _spreads(scale: Expected, shape: tuple[int, ...]) -> Iterator[tuple[np.ndarray, ...]]:
    """Indices that take a scale to the elements of `shape`, for each way that it could."""
    grid, own = np.indices(shape, sparse=True), scale.words.shape
    if blocks := scale.blocks:
        pair, slot = np.divmod(grid[blocks.axis] // blocks.size, 2)
        yield (*grid[: blocks.axis], pair, *grid[blocks.axis + 1 :], slot)
    elif tile := scale.result.covers:
        yield tuple(index // extent for index, extent in zip(grid, tile, strict=True))
    elif own == (1,):
        yield (np.zeros_like(grid[0]),)
    else:
        for axis in range(len(shape)):
            if shape[:axis] + shape[axis + 1 :] == own:
                yield grid[:axis] + grid[axis + 1 :]


def _widened(ends: np.ndarray, more: np.ndarray | float = 0) -> np.ndarray:
    slack = _FLOAT32_SLACK * (np.abs(ends) + more)
    return np.stack([ends[0] - slack[0], ends[1] + slack[1]])
