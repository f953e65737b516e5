"""Regular ways in which one result can be wrong, whatever the operator.

Unlike a fault, a pattern has a number that is fitted to the dump. It must still hold for every
element, and it needs enough of them that chance cannot fit it. Even so it describes what is wrong
and not why, so it is never called a cause.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from jax_ascend.calling import Role
from jax_ascend.comparison import elements, misplacement
from jax_ascend.comparison.differences import Differences
from jax_ascend.comparison.faults import Fault
from jax_ascend.comparison.rerun import Expected, Rerun

_FEWEST_FITTED = 4  # Distinct values, for a ratio or an offset.
_FEWEST_ONE_SIDED = 24  # Chance puts so many errors on one side once in millions of times.
_FLOAT32_SLACK = 2.0**-20  # For a device that takes its float32 steps in another order.

_Index = tuple[np.ndarray, ...]


class _Dump(Differences):
    """A wrong result, with the ranges of real numbers that its elements stand for."""

    def __init__(self, call: Rerun, name: str, words: np.ndarray) -> None:
        self.call, self.name, self.result = call, name, call.results[name]
        super().__init__(self.result, words)
        self.role, self.shape = self.result.result.role, self.differs.shape
        # Nothing is rounded to make an integer sum or an MX scale.
        is_discrete = not elements.is_float(self.dtype) or self.dtype in elements.NARROW_FLOATS
        self._is_exact = is_discrete and self.role != Role.CODES

    def wanted(self, at: slice | np.ndarray) -> np.ndarray:
        return self.values(self.expected[at]).astype(np.float64)

    def dumped(self, at: slice | np.ndarray) -> np.ndarray:
        return self.values(self.actual[at]).astype(np.float64)

    def true_range(self, at: slice) -> np.ndarray:
        """The least and the most that each expected element can have been before rounding."""
        if self.role == Role.CODES:
            return _widened(np.stack([self._unrounded[at]] * 2).astype(np.float64))
        if self._is_exact:
            return np.stack([self.wanted(at)] * 2)
        return _widened(elements.rounding_range(self.expected[at], self.dtype))

    def dumped_range(self, at: slice) -> np.ndarray:
        if self._is_exact:
            return np.stack([self.dumped(at)] * 2)
        return elements.rounding_range(self.actual[at], self.dtype)

    def is_written(self, at: slice) -> np.ndarray | bool:
        if (defined := self.result.defined) is None:
            return True
        return defined.flat[np.arange(at.start, at.stop) // (self.expected.size // defined.size)]

    @functools.cached_property
    def _unrounded(self) -> np.ndarray:
        return self.call.varied([], unrounded=True)[self.name].reshape(-1)


@dataclasses.dataclass
class _Range:
    """The numbers that every element so far allows."""

    low: float = -math.inf
    high: float = math.inf

    def narrow(self, corners: np.ndarray) -> None:
        """`corners` has each element's four extreme candidates along its first two axes."""
        self.low = corners.min(axis=(0, 1)).max(initial=self.low)
        self.high = corners.max(axis=(0, 1)).min(initial=self.high)

    def shortest(self, neutral: float) -> float | None:
        """The number in it with the fewest digits, unless `neutral` is in it too."""
        low, high = self.low, self.high
        if not (np.isfinite([low, high]).all() and low <= high) or low <= neutral <= high:
            return None
        numbers = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
        return next(number for number in numbers if low <= number <= high)


def find(call: Rerun, dumps: Mapping[str, np.ndarray]) -> dict[str, Fault]:
    """The first pattern that fits each of `dumps`, all of which differ from their results."""
    wrong = [_Dump(call, name, words) for name, words in dumps.items()]
    found = {}
    with np.errstate(all="ignore"):
        for dump in wrong:
            if dump.differs.any() and (pattern := next(_candidates(dump, wrong), None)):
                found[dump.name] = pattern
    return found


def _candidates(dump: _Dump, wrong: list[_Dump]) -> Iterator[Fault]:
    codes = dump.expected.reshape(dump.shape), dump.actual.reshape(dump.shape)
    yield from misplacement.find(dump.name, *codes)
    if dump.role == Role.CODES:
        yield from _own_scales(dump, wrong)
    if dump.role != Role.COPY:
        yield from _fitted(dump)
    yield from _one_sided(dump)


def _fitted(dump: _Dump) -> Iterator[Fault]:
    """Each element allows a range of ratios or offsets, and a pattern is one that all allow."""
    ratios, offsets, products = _Range(), _Range(), _Range()
    wrong_values, zeros_stay, is_far_from_one = set(), True, False
    for at in elements.chunks(dump.expected.size):
        wanted, differs = dump.wanted(at), dump.differs.reshape(-1)[at]
        true = dump.true_range(at)
        is_used = np.isfinite(true).all(axis=0) & dump.is_written(at)
        if dump.result.is_mx_scale:  # Spare slots and zero blocks have code 0 whatever the fault.
            is_used &= differs | (dump.expected[at] > 0)
        if not is_used[differs].all() or (np.isnan(wanted) != np.isnan(dump.dumped(at))).any():
            return
        true, dumped = true[:, is_used], dump.dumped_range(at)[:, None, is_used]
        has_sign = true[0] * true[1] > 0
        offsets.narrow(dumped - true)
        ratios.narrow((dumped / true)[..., has_sign])
        products.narrow((dumped * true)[..., has_sign])
        if not any(each.low <= each.high for each in (ratios, offsets, products)):
            return
        wrong_values.update(np.unique(wanted[differs])[:_FEWEST_FITTED].tolist())
        zeros_stay &= not differs[is_used][~has_sign].any()
        is_far_from_one |= bool(np.any(abs(abs(true.mean(axis=0)[has_sign]) - 1) > 0.1))

    name, is_varied = dump.name, len(wrong_values) >= _FEWEST_FITTED
    is_varied |= dump.result.is_mx_scale and dump.differs.sum() >= _FEWEST_ONE_SIDED
    if is_varied and zeros_stay and (ratio := ratios.shortest(1)):
        yield Fault(f"{name}:ratio", f"`{name}` is {ratio:.9g} times what it should be")
    if is_varied and (offset := offsets.shortest(0)):
        yield Fault(f"{name}:offset", f"`{name}` is off by {offset:+.9g} everywhere")
    if is_far_from_one and products.shortest(0) == 1:
        yield Fault(f"{name}:reciprocal", f"`{name}` is the reciprocal of what it should be")


def _one_sided(dump: _Dump) -> Iterator[Fault]:
    sides = ["too high", "too low", "too far from zero", "too near zero"]
    by_last_bit = np.zeros(2, int)
    for pairs in dump:
        wanted, dumped = dump.wanted(pairs.positions), dump.dumped(pairs.positions)
        holds = {
            "too high": dumped > wanted,
            "too low": dumped < wanted,
            "too far from zero": abs(dumped) > abs(wanted),
            "too near zero": abs(dumped) < abs(wanted),
        }
        sides = [side for side in sides if holds[side].all()]
        if not sides or not np.all(dump.steps(pairs) <= 1):
            return
        by_last_bit += np.bincount((pairs.expected & 1).astype(int), minlength=2)
    # A flipped last bit takes even codes one way and odd codes the other, so both must occur.
    if by_last_bit.sum() >= _FEWEST_ONE_SIDED and by_last_bit.min() >= _FEWEST_FITTED:
        text = f"every difference in `{dump.name}` is one step {sides[0]}"
        yield Fault(f"{dump.name}:bias", text)


def _own_scales(codes: _Dump, wrong: list[_Dump]) -> Iterator[Fault]:
    offsets = [dump for dump in wrong if dump.role == Role.OFFSET]

    def fits(scale: _Dump, spread: Callable[[_Index], _Index], at: slice) -> bool:
        index = np.unravel_index(np.arange(at.start, at.stop), codes.shape)
        own = np.ravel_multi_index(spread(index), scale.shape)
        wanted, dumped = (offsets[0].wanted(own), offsets[0].dumped(own)) if offsets else (0, 0)
        ratio = scale.wanted(own) / scale.dumped(own)
        moved = np.sort((codes.true_range(at) - wanted) * ratio + dumped, axis=0)
        low, high = _widened(moved, np.abs(wanted) + np.abs(dumped))
        least, most = codes.dumped_range(at)
        is_equal = ~codes.differs.reshape(-1)[at]
        # Under the right scale only the right code will do, even at a tie.
        is_fixed = np.isnan(low) | ((ratio == 1) & (wanted == dumped))
        return bool(np.all(np.where(is_fixed, is_equal, (low <= most) & (least <= high))))

    for scale in (dump for dump in wrong if dump.role == Role.SCALE):
        for spread in _spreads(scale.result, codes.shape):
            if all(fits(scale, spread, at) for at in elements.chunks(codes.expected.size)):
                text = f"`{codes.name}` is right for the dump's own `{scale.name}`, which is wrong"
                yield Fault(f"{codes.name}:own_scales", text)


def _spreads(scale: Expected, shape: tuple[int, ...]) -> Iterator[Callable[[_Index], _Index]]:
    """Each way in which elements of `shape` could share scales, as a map between their indices."""

    def in_pairs(axis: int, size: int, index: _Index) -> _Index:
        pair, slot = np.divmod(index[axis] // size, 2)
        return (*index[:axis], pair, *index[axis + 1 :], slot)

    def without(axis: int, index: _Index) -> _Index:
        return index[:axis] + index[axis + 1 :]

    own = scale.words.shape
    if blocks := scale.blocks:
        yield functools.partial(in_pairs, blocks.axis, blocks.size)
    elif tile := scale.result.covers:
        yield lambda index: tuple(i // extent for i, extent in zip(index, tile, strict=True))
    elif own == (1,):
        yield lambda index: (np.zeros_like(index[0]),)
    else:
        for axis in range(len(shape)):
            if shape[:axis] + shape[axis + 1 :] == own:
                yield functools.partial(without, axis)


def _widened(ends: np.ndarray, more: np.ndarray | float = 0) -> np.ndarray:
    slack = _FLOAT32_SLACK * (np.abs(ends) + more)
    return np.stack([ends[0] - slack[0], ends[1] + slack[1]])
