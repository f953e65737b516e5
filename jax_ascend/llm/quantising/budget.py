"""The search for a small mix of schemes whose KL divergence is within a budget."""

import bisect
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.evaluation.tokens import TokenFile
from jax_ascend.llm.quantising.applying import Recipe
from jax_ascend.llm.quantising.mixing import FLOAT, FOUR_BITS, Group, groups_of
from jax_ascend.llm.quantising.sensitivity import Estimate, Sensitivity, estimate, group_bytes, rank
from jax_ascend.llm.quantising.trials import Choice, Trials
from jax_ascend.nn.schemes import SCHEMES, Scheme

LEAST_TOKENS = 256  # A quarter of them are two runs, the fewest that have a standard error.
_WORST_KL = 1e9  # What a group costs that makes the logits NaN.

Move = tuple[Group, int]  # A group goes on to the plan with this index.


class Attempt(NamedTuple):
    """A mix that the search measured: the model's size, and its KL divergence."""

    weight_bytes: int
    kl: Estimate


@dataclasses.dataclass(frozen=True)
class Search:
    """How a mix was chosen.

    Attributes:
      max_kl: the budget.
      attempts: every mix that was measured, the smallest first.
      kl: the chosen one's KL divergence on the `tokens` that calibration and the search used.
      unseen_kl: that on the `unseen_tokens` at the end of the text, which they did not.
    """

    max_kl: float
    attempts: tuple[Attempt, ...]
    tokens: int
    kl: Estimate
    unseen_tokens: int
    unseen_kl: Estimate


def usual_fallbacks(scheme: Scheme) -> list[Scheme]:
    wider = [SCHEMES["mxfp8" if scheme.mx else "w8a8"]] if scheme.weights in FOUR_BITS else []
    return [*wider, FLOAT]


def held_out(tokens: TokenFile) -> tuple[TokenFile, TokenFile]:
    """Those that a search may see, and the last quarter."""
    if tokens.count < LEAST_TOKENS:
        raise UserValueError(
            f"The text has {tokens.count} tokens, but a search needs {LEAST_TOKENS}, since it "
            "keeps a quarter back to report on. Give a longer text."
        )
    cut = tokens.count - tokens.count // 4
    return tokens.part(0, cut), tokens.part(cut, tokens.count)


@dataclasses.dataclass(frozen=True)
class Ladder:
    """Every group starts on the first plan, and may climb to the later, more exact ones.

    Attributes:
      trials: for recipes with these plans.
      ranked_on: the tokens on which each group is measured alone.
    """

    trials: Trials
    plans: Sequence[StoragePlan]
    float_bytes: int
    ranked_on: TokenFile

    @functools.cached_property
    def ranking(self) -> Sensitivity:
        """Of the groups on the first plan."""
        return rank(self.trials, self.plans[0], self.ranked_on)

    def search(self, max_kl: float, seen: TokenFile, unseen: TokenFile) -> tuple[Recipe, Search]:
        """Groups' costs do not quite add up, so they only order the moves. Whole mixes decide."""
        measured: dict[tuple[int, ...], Attempt] = {}

        def attempt(choice: Choice) -> Attempt:
            if (key := tuple(choice.values())) not in measured:
                kl = estimate(self.trials.divergence(choice, seen))
                measured[key] = Attempt(self._bytes(choice), kl)
            return measured[key]

        def fits(choice: Choice) -> bool:
            return attempt(choice).kl.mean <= max_kl

        choice: Choice = dict.fromkeys(self._rungs, 0)
        top = {group: rungs[-1] for group, rungs in self._rungs.items()}
        if not fits(choice):
            # A model with nothing quantised is no answer, so the last move may not be made.
            is_top_allowed = any(g.scheme_in(self.plans[n]).quantises for g, n in top.items())
            moves = self._moves() if not is_top_allowed or fits(top) else []

            def after(count: int) -> Choice:
                return dict.fromkeys(self._rungs, 0) | dict(moves[:count])

            counts = range(len(moves) + is_top_allowed)
            count = bisect.bisect_left(counts, True, key=lambda count: fits(after(count)))
            if count == len(counts):
                raise _unreachable(max_kl, list(measured.values()))
            choice = after(count)
        unseen_kl = estimate(self.trials.divergence(choice, unseen))
        attempts, kl = tuple(sorted(measured.values())), attempt(choice).kl
        search = Search(float(max_kl), attempts, seen.count, kl, unseen.count, unseen_kl)
        return self.trials.recipe(choice), search

    @functools.cached_property
    def _rungs(self) -> dict[Group, list[int]]:
        """The plans that give each group a new scheme. One that a pattern fixes has just one."""

        def rungs(group: Group) -> list[int]:
            schemes = [group.scheme_in(plan) for plan in self.plans]
            return [schemes.index(scheme) for scheme in dict.fromkeys(schemes)]

        return {group: rungs(group) for group in groups_of(self.plans[0].config)}

    def _moves(self) -> list[Move]:
        """Those that remove the most divergence for each byte come first."""
        costs = {(name, 0): own.kl.mean for name, own in self.ranking.groups.items()}
        higher = [(group, rung) for group, rungs in self._rungs.items() for rung in rungs[1:]]
        quantised = [(g, rung) for g, rung in higher if g.scheme_in(self.plans[rung]).quantises]
        runs = self.trials.each_alone(quantised, self.ranked_on)
        costs |= {(g.name, rung): own.mean for (g, rung), own in zip(quantised, runs, strict=True)}
        worth: dict[Move, float] = {}
        for group, rungs in self._rungs.items():
            kl = np.nan_to_num([costs.get((group.name, n), 0.0) for n in rungs], nan=_WORST_KL)
            sizes, most = [self._group_bytes(group, rung) for rung in rungs], math.inf
            for i, rung in enumerate(rungs[1:]):
                # A move is worth the best that it leads to, but cannot come before the one below.
                later = range(i + 1, len(rungs))
                most = min(most, max((kl[i] - kl[j]) / max(sizes[j] - sizes[i], 1) for j in later))
                worth[group, rung] = most
        return sorted(worth, key=lambda move: -worth[move])

    def _group_bytes(self, group: Group, rung: int) -> int:
        return group_bytes(self.plans[0], group, group.scheme_in(self.plans[rung]))

    def _bytes(self, choice: Choice) -> int:
        plan = self.plans[0]
        saved = (group_bytes(plan, g, FLOAT) - self._group_bytes(g, n) for g, n in choice.items())
        vectors = plan.config.layers * sum(plan.config.cache_vectors.values())
        return self.float_bytes - sum(saved) + vectors * jnp.dtype(plan.dtype).itemsize


def _unreachable(max_kl: float, attempts: list[Attempt]) -> UserValueError:
    size, kl = min(attempts, key=lambda own: (math.isnan(own.kl.mean), own.kl.mean))
    return UserValueError(
        f"No mix was found with a KL divergence of at most {max_kl:g}. The best has {kl.mean:.3g}, "
        f"at {size / 1e6:.1f} MB. Raise the budget, or allow more exact schemes."
    )
