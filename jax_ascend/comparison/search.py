"""Finding every smallest set of faults that reproduces a dump."""

import collections
import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from jax_ascend.comparison import elements
from jax_ascend.comparison.arithmetic import ARITHMETIC_FAULTS
from jax_ascend.comparison.casts import Cast
from jax_ascend.comparison.faults import Fault
from jax_ascend.comparison.hypothesis import Hypothesis
from jax_ascend.comparison.layouts import LAYOUT_FAULTS
from jax_ascend.comparison.reading import Reading
from jax_ascend.comparison.rerun import Rerun, Words
from jax_ascend.core.errors import AclnnError
from jax_ascend.numerics.variation import FreeStep

MOST_FAULTS = 2  # Besides free steps, and a layout that the dump's shape shows.
NAN_BITS = Fault("nan_bits", "NaNs with another sign or payload, which is no fault")

Faults = tuple[Fault, ...]


def explain(call: Rerun, readings: Mapping[str, Reading], most_faults: int) -> list[Faults]:
    """Faults of arithmetic are done to the call and those of layout undone in the dump."""
    dumps = {name: reading.words for name, reading in readings.items() if reading.words.size}
    shown = tuple(dict.fromkeys(r.layout for r in readings.values() if r.layout))
    found: dict[Faults, int] = {}  # Each with its place among the combinations.

    def is_new(faults: Faults) -> bool:
        return not any(set(known) <= set(faults) for known in found)

    with np.errstate(all="ignore"):
        allowances = list(_allowed_variation(call))
        for place, faults, hypothesis in _hypotheses(call, most_faults, is_new):
            versions = [
                {name: call.results[name].where_defined(words) for name, words in version.items()}
                for version in _undone(call, dumps, faults)
            ]
            for allowed, moving in allowances:
                if is_new(faults + allowed) and any(hypothesis.gives(v, moving) for v in versions):
                    found[faults + allowed] = place
    in_order = sorted(found, key=lambda faults: (len(faults), found[faults]))
    return [(*shown, *faults) or (NAN_BITS,) for faults in in_order]


def _allowed_variation(call: Rerun) -> Iterator[tuple[Faults, tuple[FreeStep, ...]]]:
    """No free step moving, then each alone, then all at once."""
    named = {step: Fault(step.name, step.text) for step in call.free_steps}
    together = tuple(step for step in named if not step.per_row)
    for steps in dict.fromkeys([(), *((step,) for step in named), together]):
        yield tuple(named[step] for step in steps), steps


def _combinations(call: Rerun, most_faults: int) -> Iterator[Faults]:
    faults = [*LAYOUT_FAULTS, *(fault for source in ARITHMETIC_FAULTS for fault in source(call))]
    for count in range(most_faults + 1):
        for chosen in itertools.combinations(faults, count):
            if len({fault.kind for fault in chosen}) == count:
                yield chosen


def _undone(call: Rerun, dumps: Words, faults: Faults) -> Iterator[Words]:
    """The dumps with faults of layout undone. A fault may be in any results that it fits."""
    if not faults:
        yield dumps
        return
    undo = faults[0].undo
    if undo is None:
        yield from _undone(call, dumps, faults[1:])
        return
    changed = {}
    for name, words in dumps.items():
        expected = call.results[name]
        undone = undo(words.reshape(-1), expected)
        if undone is not None and not elements.same_elements(undone, words, expected.dtype):
            changed[name] = undone
    for count in range(1, len(changed) + 1):
        for some in itertools.combinations(changed.items(), count):
            yield from _undone(call, {**dumps, **dict(some)}, faults[1:])


def _hypotheses(
    call: Rerun, most_faults: int, is_wanted: Callable[[Faults], bool]
) -> Iterator[tuple[int, Faults, Hypothesis]]:
    """Each wanted combination that a chip would run, after all its subsets, with its place.

    Those that compute the same way come together, so each variant of the call runs once and
    only one holds its results at a time.
    """
    by_variant = collections.defaultdict(list)
    for place, faults in enumerate(_combinations(call, most_faults)):
        changing = tuple(fault for fault in faults if fault.arguments or fault.alternative)
        by_variant[changing].append((place, faults))
    for changing, combinations in by_variant.items():
        if not is_wanted(changing) or (variant := _variant(call, changing)) is None:
            continue
        for place, faults in combinations:
            if is_wanted(faults):
                cast = {name: value for fault in faults for name, value in fault.cast.items()}
                yield place, faults, Hypothesis(variant, Cast(**cast))
        variant.forget()


def _variant(call: Rerun, faults: Faults) -> Rerun | None:
    if not faults:
        return call
    changes = {name: value for fault in faults for name, value in fault.arguments.items()}
    try:
        variant = call.changed(frozenset(f.alternative for f in faults if f.alternative), **changes)
    except (AclnnError, NotImplementedError):
        return None
    pairs = zip(variant.declared.values(), call.declared.values(), strict=False)
    return variant if all(ours.spec == theirs.spec for ours, theirs in pairs) else None
