"""What a choice of schemes would cost, measured without building the model.

A trial quantises each layer's float weights as the pass reaches them, under a scheme that is
chosen by data. So it needs the float model's memory alone, and all trials compile once.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.llm.checkpoint.conversion import Adjustment, converted
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.evaluation import scoring
from jax_ascend.llm.evaluation.tokens import TokenFile
from jax_ascend.llm.model.config import Pair
from jax_ascend.llm.model.decoder import Model, forward
from jax_ascend.llm.model.stacked_weights import Stack
from jax_ascend.llm.progress import track
from jax_ascend.llm.quantising.applying import Recipe
from jax_ascend.llm.quantising.mixing import Group
from jax_ascend.llm.quantising.partial_pass import HANDED_ON, PartialPass
from jax_ascend.nn.methods import Weights
from jax_ascend.nn.quantized import STATIC
from jax_ascend.nn.schemes import Scheme

# For some groups, the index of the recipe that each follows. The others stay floats.
Choice = Mapping[Group, int]


@dataclasses.dataclass(frozen=True)
class Runs:
    """For each run of neighbouring predictions, the sum of a figure and how many there are."""

    sums: np.ndarray
    counts: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.counts.sum())

    @property
    def error(self) -> float:
        moments = scoring.moments(self.sums, self.counts)
        runs = int(np.count_nonzero(self.counts))
        return scoring.standard_error(self.sums.sum(), self.counts.sum(), runs, np.array(moments))

    def __sub__(self, other: "Runs") -> "Runs":
        return Runs(self.sums - other.sums, self.counts)

    @classmethod
    def joined(cls, windows: Sequence[np.ndarray]) -> "Runs":
        return cls(*np.concatenate(windows, axis=1).astype(np.float64))


class Trials:
    """Mixes of recipes that share a calibration and a config."""

    def __init__(self, model: Model, recipes: Sequence[Recipe], progress: bool) -> None:
        self._model, self._recipes, self._progress = model.anonymous, recipes, progress
        self._floats = StoragePlan.of_floats(model.config, recipes[0].plan.dtype)
        plans = [self._floats, *(recipe.plan for recipe in recipes)]
        self._schemes = {
            key: tuple(dict.fromkeys(s for plan in plans for s in plan.layers_by_scheme(key)))
            for key in model.config.projections
        }

    def recipe(self, choice: Choice) -> Recipe:
        """Each group has its own recipe's scheme and smoothing."""
        first = self._recipes[0]
        chosen = {(g.layer, key): self._recipes[n] for g, n in choice.items() for key in g.keys}
        plan = dataclasses.replace(self._floats, config=first.plan.config).with_parts(
            lambda layer, key, floats: (
                chosen[layer, key].plan.parts[layer][key] if (layer, key) in chosen else floats
            )
        )
        if first.smoothing is None:
            return Recipe(plan, first.calibration, None)
        factors = jax.tree.map(np.ones_like, first.smoothing.factors)
        strengths = {key: np.full(plan.config.layers, np.nan) for key in factors}
        for (layer, key), recipe in chosen.items():
            if recipe.smoothing and key in factors:
                factors[key][layer] = recipe.smoothing.factors[key][layer]
                strengths[key][layer] = recipe.smoothing.strengths[key][layer]
        smoothing = dataclasses.replace(first.smoothing, factors=factors, strengths=strengths)
        return Recipe(plan, first.calibration, smoothing)

    def divergence(self, choice: Choice, tokens: TokenFile) -> Runs:
        """From the float model."""
        models, found = (self._reference(), self._switched(self.recipe(choice))), []
        for ids, length in track(tokens, "scoring a mix, windows", len(tokens), self._progress):
            pair = (self._hidden(model, ids)[0] for model in models)
            found.append(np.asarray(_divergence(self._model.head, *pair, length)))
        return Runs.joined(found)

    def each_alone(self, members: Sequence[tuple[Group, int]], tokens: TokenFile) -> list[Runs]:
        """The divergence with just one group quantised, and a cache of floats.

        `members` are in the model's order, so each trial starts from the float layers below it.
        """
        reference = self._reference()
        found: list[list[np.ndarray]] = [[] for _ in members]
        steps = ((window, number) for window in tokens for number in range(len(members)))
        total = len(tokens) * len(members)
        for (ids, length), number in track(steps, "ranking, trials", total, self._progress):
            group, index = members[number]
            if number == 0:
                wanted, depth, given = self._hidden(reference, ids)[0], 0, None
            if group.layer > depth:
                given, depth = (
                    self._hidden(reference, ids, depth, given, group.layer)[1],
                    group.layer,
                )
            recipe = self.recipe({group: index})
            plan = dataclasses.replace(recipe.plan, config=self._model.config)
            trial = self._switched(dataclasses.replace(recipe, plan=plan))
            hidden, _ = self._hidden(trial, ids, depth, given)
            found[number].append(np.asarray(_divergence(self._model.head, wanted, hidden, length)))
        return list(map(Runs.joined, found))

    def _reference(self) -> Model:
        return self._switched(Recipe(self._floats, None, None))

    def _switched(self, recipe: Recipe) -> Model:
        shell, adjustments = recipe.adjusted(self._model)
        stacks: dict[str, Stack] = {}
        for key, floats in shell.projections.items():
            choice, schemes = np.zeros(shell.config.layers, np.int32), self._schemes[key]
            for scheme, layers in recipe.plan.layers_by_scheme(key).items():
                choice[layers] = schemes.index(scheme)
            stacks[key] = _Switched(floats.kinds, floats.kind_of, adjustments[key], choice, schemes)
        return dataclasses.replace(shell, projections=stacks)

    def _hidden(
        self,
        model: Model,
        ids: np.ndarray,
        start: int = 0,
        given: Pair | None = None,
        stop: int | None = None,
    ) -> tuple[jax.Array, Pair]:
        unused = jnp.zeros((len(ids), model.config.width), model.embedding.dtype)
        span = np.int32(start), np.int32(stop or model.config.layers)
        return _run(model, ids, *span, given or (unused, unused))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Switched(Stack):
    """Float weights that act as if they were converted, each layer's by one of `schemes`."""

    adjustment: Any
    choice: Any
    schemes: tuple[Scheme, ...] = dataclasses.field(metadata=STATIC)

    def beside(self, other: Stack) -> Stack:
        assert isinstance(other, _Switched)
        kinds = super().beside(other).kinds
        return dataclasses.replace(
            self, kinds=kinds, adjustment=(self.adjustment, other.adjustment)
        )

    def at(self, layer: jax.Array, use: Callable[[Any], Any]) -> Any:
        adjustment = jax.tree.map(lambda stacked: stacked[layer], self.adjustment)

        def under(scheme: Scheme) -> Any:
            convert = functools.partial(
                jax.tree.map,
                functools.partial(_converted, scheme),
                is_leaf=lambda node: isinstance(node, Weights),
            )
            return Stack.at(self, layer, lambda floats: use(convert(floats, adjustment)))

        return lax.switch(self.choice[layer], [functools.partial(under, s) for s in self.schemes])


def _converted(scheme: Scheme, floats: Weights, adjustment: Adjustment) -> Weights:
    operands = floats.weight, floats.bias, adjustment
    if floats.weight.ndim == 2:
        return converted(scheme, *operands)
    return lax.map(lambda of_expert: converted(scheme, *of_expert), operands)


@jax.jit
def _run(
    model: Model, ids: jax.Array, start: jax.Array, stop: jax.Array, given: Pair
) -> tuple[jax.Array, Pair]:
    decoder = PartialPass(model, start=start, stop=stop, given=given)
    hidden, _, readings = forward(decoder, ids, jnp.arange(len(ids), dtype=jnp.int32))
    return hidden, readings[HANDED_ON]


@jax.jit
def _divergence(
    head: jax.Array, wanted: jax.Array, hidden: jax.Array, length: jax.Array
) -> jax.Array:
    """The sums and the counts of a window's runs."""
    unused = jnp.zeros(len(hidden), jnp.int32)
    *_, divergence = scoring.read_out([(wanted, head), (hidden, head)], unused)
    return jnp.stack([scoring.by_run(own, length) for own in (divergence, jnp.ones_like(unused))])
