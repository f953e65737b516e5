"""`sensitivity`: the groups of linear layers, ranked by what quantising each one costs."""

import dataclasses
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax

from jax_ascend.core.errors import UserValueError
from jax_ascend.llm import display
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.checkpoint.conversion import Adjustment, converted, require_floats
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.evaluation.tokens import Text, TokenFile
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.quantising.applying import Recipe
from jax_ascend.llm.quantising.calibration import Calibration
from jax_ascend.llm.quantising.mixing import FLOAT, Group, Mix, SchemeLike, groups_of
from jax_ascend.llm.quantising.smoothing import Smoothing
from jax_ascend.llm.quantising.trials import Runs, Trials
from jax_ascend.nn.quantized import stored_bytes
from jax_ascend.nn.schemes import Scheme

_SHOWN = 10


class Estimate(NamedTuple):
    """A mean over a text, and its standard error. A text of under two runs has NaN for that."""

    mean: float
    error: float

    def __str__(self) -> str:
        return f"{self.mean:.5f}" + (f" +- {self.error:.5f}" if self.error > 0 else "")


class GroupCost(NamedTuple):
    """What it costs to quantise one group, and no other.

    Attributes:
      scheme: the name of its scheme.
      kl: the KL divergence from the float model, in nats per prediction.
      lead: how much more that is than the next group's, with the paired standard error.
      saved_bytes: by how much the model shrinks.
    """

    scheme: str
    kl: Estimate
    lead: Estimate | None
    saved_bytes: int


@dataclasses.dataclass(frozen=True, repr=False)
class Sensitivity:
    """What `sensitivity` measured.

    Attributes:
      groups: by the name of each group's first layer, the most costly first.
    """

    tokens: int
    groups: dict[str, GroupCost]
    _runs: dict[str, Runs] = dataclasses.field(compare=False)

    @classmethod
    def _of(cls, tokens: int, plan: StoragePlan, runs: Mapping[Group, Runs]) -> "Sensitivity":
        # NaN is the worst of all.
        ranked = sorted(runs, key=lambda g: (not math.isnan(runs[g].mean), -runs[g].mean))
        groups = {}
        for group, following in itertools.zip_longest(ranked, ranked[1:]):
            scheme, own = group.scheme_in(plan), runs[group]
            lead = following and estimate(own - runs[following])
            saved = group_bytes(plan, group, FLOAT) - group_bytes(plan, group, scheme)
            groups[group.name] = GroupCost(scheme.name, estimate(own), lead, saved)
        return cls(tokens, groups, {group.name: own for group, own in runs.items()})

    def difference(self, first: str, second: str) -> Estimate:
        """How much more one group costs than another, with the paired standard error."""
        for name in {first, second} - self.groups.keys():
            raise UserValueError(f"No group is named {name!r}. Choose from the keys of `groups`.")
        return estimate(self._runs[first] - self._runs[second])

    def to_dict(self) -> dict[str, Any]:
        """The report for strict JSON: a figure that is not finite becomes `None`."""
        return display.as_data({"tokens": self.tokens, "groups": self.groups})

    def __repr__(self) -> str:
        return display.as_text(self._tables(), self._remarks())

    def _repr_html_(self) -> str:
        return display.as_html(self._tables(), self._remarks())

    def _tables(self) -> dict[str, display.Table]:
        rows: display.Table = [
            (name, own.scheme, str(own.kl), str(own.lead or "-"), f"{own.saved_bytes / 1e6:.2f}")
            for name, own in itertools.islice(self.groups.items(), _SHOWN)
        ]
        title = f"The {len(rows)} most costly of {len(self.groups)} groups, on {self.tokens} tokens"
        return {title: [("group", "scheme", "KL (nats)", "over the next", "saves (MB)"), *rows]}

    def _remarks(self) -> list[str]:
        return ["Each group is quantised alone, and is named after its first layer."]


def sensitivity(
    model: Model,
    scheme: SchemeLike,
    *,
    text: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    max_tokens: int | None = None,
    window: int = 512,
    calibration: Calibration | None = None,
    smoothing: Smoothing | None = None,
    layers: Mapping[str, SchemeLike] | None = None,
    skip: str | Sequence[str] = (),
    progress: bool = False,
) -> Sensitivity:
    """Quantises one group of layers at a time, and measures the KL divergence of the logits.

    A group is what a server joins: q, k and v; gate and up; or a layer's routed experts. Each
    costs about one pass over the text, so keep that short.

    Args:
      model: from `load_model`, with no scheme.
      scheme: as for `apply_scheme`, like `calibration`, `smoothing`, `layers` and `skip`.
      text: as for `evaluate`, like the next three.
      encoding: that of the text file.
      max_tokens: how many tokens to take from the start.
      window: the length of the windows, each of which has no earlier context.
      calibration: that model's. A static scheme needs it.
      smoothing: factors from `smooth`. A group is quantised with its own.
      layers: patterns, each with the scheme of the layers that it matches.
      skip: patterns of the layers to leave out.
      progress: whether to show progress on stderr.
    """
    require_floats(model)
    source = Text(text, encoding, max_tokens, window)
    plan = Mix.of(scheme, layers, skip).plan(model.config, model.embedding.dtype.name, model.soc)
    trials = Trials(model, [Recipe.checked(model, plan, calibration, smoothing)], progress)
    with source.tokens(Checkpoint.behind(model)) as tokens:
        return rank(trials, plan, tokens)


def rank(trials: Trials, plan: StoragePlan, tokens: TokenFile) -> Sensitivity:
    """`plan` is that of the first recipe."""
    groups = [group for group in groups_of(plan.config) if group.scheme_in(plan).quantises]
    runs = trials.each_alone([(group, 0) for group in groups], tokens)
    return Sensitivity._of(tokens.count, plan, dict(zip(groups, runs, strict=True)))


def estimate(runs: Runs) -> Estimate:
    return Estimate(runs.mean, runs.error)


def group_bytes(plan: StoragePlan, group: Group, scheme: Scheme) -> int:
    """What the group stores under a scheme that is fitted, or `FLOAT`."""
    typed, total = dataclasses.replace(scheme, dtype=plan.dtype), 0
    for projection in map(plan.config.projections.__getitem__, group.keys):
        inputs, outputs = projection.inputs, projection.outputs
        weight, bias = (jax.ShapeDtypeStruct(s, plan.dtype) for s in ((outputs, inputs), [outputs]))
        adjustment = Adjustment(*(jax.ShapeDtypeStruct([n], "f4") for n in (inputs, outputs, 2)))
        shapes = converted.eval_shape(
            typed, weight, bias if projection.has_bias else None, adjustment
        )
        total += stored_bytes(shapes) * (projection.experts or 1)
    return total
