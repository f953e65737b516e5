"""The values that a tensor of indices or the like may hold, where any number will not do.

A chip's host never sees values, so no operator refuses them. `golden` draws valid ones, and
`compare` gives no verdict on a call whose values leave the chip's results undefined.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jax_ascend.core.checks import Shape
from jax_ascend.core.tensor import unwrapped

# Gives the values of a call's tensor, by its name.
Reader = Callable[[str], np.ndarray]

_KEYS_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True)
class Domain:
    """The valid values of one argument.

    Attributes:
      draw: gives integers of a shape. They are converted to the tensor's own integer type.
      fault: says what is wrong with some values, if anything. Without it, all are harmless.
      is_used: says which elements the chip uses, where other tensors decide that.
      is_real: whether it is for a float tensor, and draws real numbers.
    """

    draw: Callable[[np.random.Generator, Shape], np.ndarray]
    fault: Callable[[np.ndarray], str | None] | None = None
    is_used: Callable[[Reader], np.ndarray] | None = None
    is_real: bool = False

    def within(
        self,
        lowest: int,
        highest: float = math.inf,
        is_used: Callable[[Reader], np.ndarray] | None = None,
    ) -> "Domain":
        """The same draws, for indices at which the chip reads without checking them."""

        def fault(values: np.ndarray) -> str | None:
            if values.size and (low := int(values.min())) < lowest:
                return f"holds {low}, but must hold nothing below {lowest}"
            if values.size and (high := int(values.max())) > highest:
                return f"holds {high}, but must hold nothing above {highest}"
            return None

        return Domain(self.draw, fault, is_used)


def first_fault(domains: Mapping[str, Domain], arguments: Mapping[str, Any]) -> str | None:
    """What is wrong with the first argument whose values make the chip's results undefined."""

    def read(name: str) -> np.ndarray:
        return np.asarray(unwrapped(arguments[name]))

    for name, domain in domains.items():
        if domain.fault and arguments[name] is not None:
            values = read(name)[domain.is_used(read)] if domain.is_used else read(name)
            if fault := domain.fault(values):
                return f"`{name}` {fault}"
    return None


def picks_among(count: int) -> Domain:
    """Numbers below `count`, which differ within a row if there are enough."""

    def draw(random: np.random.Generator, shape: Shape) -> np.ndarray:
        if len(shape) < 2 or not 0 < shape[-1] <= count:
            return random.integers(max(count, 1), size=shape)
        picks = np.empty((math.prod(shape[:-1]), shape[-1]), np.int64)
        step = max(_KEYS_AT_ONCE // count, 1)
        for start in range(0, len(picks), step):
            rows = picks[start : start + step]
            keys = random.random((len(rows), count))
            least = keys.argpartition(shape[-1] - 1)[:, : shape[-1]]
            rows[:] = np.take_along_axis(least, np.take_along_axis(keys, least, 1).argsort(), 1)
        return picks.reshape(shape)

    return Domain(draw)


def slots_among(
    count: int, *, may_overrun: bool = False, used: int | None = None, caches: int = 1
) -> Domain:
    """Slots of a cache that has `count`. A negative one is padding, and tokens that share one race.

    Args:
      may_overrun: whether the chip skips a slot past the end.
      used: how many of them it reads, if not all.
      caches: how many caches take an equal share of them in turn.
    """

    def draw(random: np.random.Generator, shape: Shape) -> np.ndarray:
        slots = np.full((caches, math.prod(shape) // caches), -1)
        for own in slots:
            own[:count] = random.choice(count, min(len(own), count), replace=False)
        return slots.reshape(shape)

    def fault(values: np.ndarray) -> str | None:
        slots = values.reshape(caches, -1)[:, :used]
        if not may_overrun and slots.size and (high := int(slots.max())) >= count:
            return f"holds {high}, but the cache has only {count} slots"
        for own in slots:
            if shared := _repeated(own[(own >= 0) & (own < count), None]):
                return f"gives slot {shared[0]} to several tokens"
        return None

    return Domain(draw, fault)


def places_in(sizes: Shape, *, may_miss: bool) -> Domain:
    """Tuples that index axes of `sizes`, and that differ if there are enough."""

    def draw(random: np.random.Generator, shape: Shape) -> np.ndarray:
        count, total = math.prod(shape[:-1]), math.prod(sizes)
        flat = random.choice(total, count, replace=count > total)
        return np.stack(np.unravel_index(flat, sizes), -1).reshape(shape)

    def fault(values: np.ndarray) -> str | None:
        places = values.reshape(-1, len(sizes))
        is_inside = ((places >= 0) & (places < sizes)).all(1)
        if not (may_miss or is_inside.all()):
            return f"holds {places[~is_inside][0].tolist()}, which is outside {list(sizes)}"
        shared = _repeated(places[is_inside])
        return f"holds {shared} more than once" if shared else None

    return Domain(draw, fault)


def _repeated(rows: np.ndarray) -> list[int] | None:
    distinct, times = np.unique(rows, axis=0, return_counts=True)
    return distinct[times > 1][0].tolist() if (times > 1).any() else None


def sequence_lengths(rows: int, *, longest: int, are_summed: bool, may_overrun: bool) -> Domain:
    """Lengths that fit `rows` together, or their running sums from 0. `longest` bounds a draw."""
    sizes = group_sizes(rows, may_overrun=may_overrun)

    def draw(random: np.random.Generator, shape: Shape) -> np.ndarray:
        lengths = np.minimum(sizes.draw(random, (shape[0] - are_summed,)), longest)
        return np.cumsum([0, *lengths]) if are_summed else lengths

    def fault(values: np.ndarray) -> str | None:
        if are_summed and values[0]:
            return f"starts with {values[0]}, but running sums start with 0"
        assert sizes.fault is not None
        return sizes.fault(np.diff(values) if are_summed else values)

    return Domain(draw, fault)


def group_ends(rows: int, *, covers: bool = False) -> Domain:
    """The row at which each group ends. The last one drawn ends at `rows`.

    With `covers`, every row needs a group, and an end past the last row is harmless.
    """

    def draw(random: np.random.Generator, shape: Shape) -> np.ndarray:
        ends = np.sort(random.integers(rows + 1, size=shape[0]))
        ends[-1:] = rows
        return ends

    def fault(values: np.ndarray) -> str | None:
        ends = [0, *values.tolist()]
        for group, (start, end) in enumerate(itertools.pairwise(ends)):
            if end < start:
                return f"ends group {group} at {end}, before its start at {start}"
        if ends[-1] < rows if covers else ends[-1] > rows:
            return f"ends its last group at {ends[-1]}, but there are {rows} rows"
        return None

    return Domain(draw, fault)


def group_sizes(rows: int, *, may_overrun: bool = False) -> Domain:
    """Sizes that add up to `rows`. A shape `[E, 2]` has (group, size) pairs, empty groups last."""

    def draw(random: np.random.Generator, shape: Shape) -> np.ndarray:
        sizes = np.diff(group_ends(rows).draw(random, shape), prepend=0)
        order = np.argsort(sizes == 0, kind="stable")
        return sizes if len(shape) == 1 else np.stack([order, sizes[order]], -1)

    def fault(values: np.ndarray) -> str | None:
        # Python's integers, since a sum of int64 could wrap back into range.
        sizes = (values if values.ndim == 1 else values[:, 1]).tolist()
        if min(sizes, default=0) < 0:
            return f"gives a group the size {min(sizes)}"
        if sum(sizes) > rows and not may_overrun:
            return f"has sizes that add up to {sum(sizes)}, but there are {rows} rows"
        return None if values.ndim == 1 else _fault_of_pairs(values)

    return Domain(draw, fault)


def _fault_of_pairs(pairs: np.ndarray) -> str | None:
    busy = pairs[pairs[:, 1] > 0]
    if pairs[len(busy) :, 1].any():
        return "has an empty group before one with rows, but must list the empty ones last"
    if unknown := [expert for expert in busy[:, 0].tolist() if not 0 <= expert < len(pairs)]:
        return f"names expert {unknown[0]}, but there are {len(pairs)} experts"
    return None


permutation = Domain(lambda random, shape: random.permutation(math.prod(shape)).reshape(shape))
fractions = Domain(lambda random, shape: random.random(shape), is_real=True)
# E8M0 scales from 2**-7 to 1.
exponent_codes = Domain(lambda random, shape: random.integers(120, 128, shape))
# 64-bit scales that hold a float32 from 2**-10 to 2**-6.
scale_words = Domain(
    lambda random, shape: random.integers(117 << 10, 121 << 10, shape) << 13 | 1 << 46
)
