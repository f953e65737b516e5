"""What a device with some faults of arithmetic would have written."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jax_ascend.calling import Role
from jax_ascend.comparison import elements
from jax_ascend.comparison.casts import USUAL_CAST, Cast
from jax_ascend.comparison.rerun import Rerun, Words
from jax_ascend.numerics.variation import FreeStep

_SAMPLED = 2**16  # Elements of each result that may rule a hypothesis out.
_MOST_STRAYS = 8  # A code beside a tie need not move steadily with the step, so a few may stray.


@dataclasses.dataclass(frozen=True, eq=False)
class Hypothesis:
    """A call whose last conversion is `cast`."""

    call: Rerun
    cast: Cast = USUAL_CAST

    def gives(self, dumps: Words, moving: Sequence[FreeStep] = ()) -> bool:
        """Whether it gives `dumps`, for some choice of last bits in the `moving` steps.

        A code may thus be off only where its exact value is so near a tie that they move it across.
        """
        declared = self.call.declared
        dumped = {n: elements.codes_of(words, declared[n].spec.dtype) for n, words in dumps.items()}
        free = {n: dumped.pop(n) for n in dumps if set(moving) & set(declared[n].free_steps)}
        if not self._lie_between(dumped, ()):
            return False
        if free and moving[0].per_row:
            is_far = self.call.taken and self._strays(free, moving[0]) > _MOST_STRAYS
            return not is_far and self._each_row_fits(free, moving[0])
        return self._lie_between(free, moving)

    @property
    def _is_unrounded(self) -> bool:
        """A quantiser is compiled once, without its cast, and so serves every cast."""
        is_quantiser = any(result.role == Role.CODES for result in self.call.declared.values())
        return is_quantiser or self.cast != USUAL_CAST

    def _run(self, *moved: tuple[FreeStep, int]) -> Words:
        return self.call.varied(moved, unrounded=self._is_unrounded)

    def _codes(self, name: str, values: np.ndarray) -> np.ndarray:
        result = self.call.declared[name]
        if self._is_unrounded and result.round_mode:
            return self.cast.codes(values, result.spec.dtype, result.round_mode)
        return values

    def _elements(self, name: str, run: Words) -> np.ndarray:
        """What `_codes` takes, one for each element."""
        result = self.call.declared[name]
        if self._is_unrounded and result.round_mode:
            return run[name].reshape(-1)
        return elements.codes_of(run[name], result.spec.dtype).reshape(-1)

    def _lie_between(self, dumped: Words, moving: Sequence[FreeStep]) -> bool:
        def end(direction: int) -> Words:
            moved = tuple((step, direction * step.ulps) for step in moving)

            def compute() -> Words:
                run = self._run(*moved)
                return {name: self._elements(name, run) for name in dumped}

            return self.call.remembered((moved, self._is_unrounded, *dumped), compute)

        directions = (-1, 1) if moving else (0,)
        return all(
            self._lies_between(name, codes.reshape(-1), [end(each)[name] for each in directions])
            for name, codes in dumped.items()
        )

    def _lies_between(self, name: str, dumped: np.ndarray, ends: Sequence[np.ndarray]) -> bool:
        dtype = self.call.declared[name].spec.dtype
        for chunk in elements.chunks(dumped.size):  # A wrong guess fails in the first.
            codes = [self._codes(name, values[chunk]) for values in ends]
            wrong = np.all([elements.differing(c, dumped[chunk], dtype) for c in codes], axis=0)
            if len(ends) > 1 and self.call.declared[name].role != Role.INDEX:
                low, high, value = (elements.values_of(c, dtype) for c in (*codes, dumped[chunk]))
                wrong &= ~((np.minimum(low, high) < value) & (value < np.maximum(low, high)))
                wrong &= ~((low == -np.inf) & (high == np.inf))  # That leaves even NaN open.
            if wrong.any():
                return False
        return True

    def _strays(self, dumped: Words, step: FreeStep) -> int:
        """How many early elements lie outside what the step's middle and ends give.

        There are many mixtures of alternatives, and these three runs spare most of them the rest.
        """

        def sampled() -> Words:
            runs = (self._run((step, ulps)) for ulps in (-step.ulps, 0, step.ulps))
            heads = [{n: self._elements(n, run)[:_SAMPLED].copy() for n in dumped} for run in runs]
            return {name: np.stack([head[name] for head in heads]) for name in dumped}

        count = 0
        for name, heads in self.call.remembered(("heads", self._is_unrounded), sampled).items():
            dtype = self.call.declared[name].spec.dtype
            reach = elements.values_of(self._codes(name, heads), dtype)
            values = elements.values_of(dumped[name].reshape(-1)[:_SAMPLED], dtype)
            count += int(np.sum((values < reach.min(axis=0)) | (values > reach.max(axis=0))))
        return count

    def _each_row_fits(self, dumped: Words, step: FreeStep) -> bool:
        """Each row must match to the bit for one value of the step."""
        behind = [r for r in self.call.declared.values() if step in r.free_steps and r.spec.size]
        count = min(
            r.spec.size // (1 if r.role == Role.SCALE and not r.blocks else r.spec.shape[-1])
            for r in behind
        )
        shifts = sorted(range(-step.ulps, step.ulps + 1), key=abs)

        def rows(ulps: int, chosen: np.ndarray) -> Words:
            run = self._run((step, ulps))
            return {n: self._elements(n, run).reshape(count, -1)[chosen] for n in dumped}

        def wrong(computed: Words, chosen: np.ndarray) -> np.ndarray:
            differences = (
                elements.differing(
                    self._codes(name, computed[name]),
                    codes.reshape(count, -1)[chosen],
                    self.call.declared[name].spec.dtype,
                ).any(axis=1)
                for name, codes in dumped.items()
            )
            return np.any(list(differences), axis=0)

        # The first row, kept for every shift, disposes of most hypotheses with no further run.
        first = np.zeros(len(shifts), int)

        def first_rows() -> Words:
            runs = [rows(ulps, first[:1]) for ulps in shifts]
            return {name: np.concatenate([run[name] for run in runs]) for name in dumped}

        if wrong(self.call.remembered((step, self._is_unrounded), first_rows), first).all():
            return False
        left = np.arange(count)
        for ulps in shifts:
            left = left[wrong(rows(ulps, left), left)]
            if not left.size:
                return True
        return False
