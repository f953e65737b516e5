"""Which scheme each linear layer gets, within the groups that a server joins."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.llm.checkpoint import chip_fitting, layouts
from jax_ascend.llm.checkpoint.layouts import Layout
from jax_ascend.llm.checkpoint.skip_patterns import matches, patterns_in, select
from jax_ascend.llm.checkpoint.storage_plan import Part, Parts, StoragePlan, is_for_experts
from jax_ascend.llm.model.config import EXPERT_MLP, SHARED_MLP, Config, in_layer
from jax_ascend.llm.problems import summarise
from jax_ascend.nn.schemes import SCHEMES, Scheme, find_scheme

FLOAT = layouts.FLOAT.scheme
FOUR_BITS = ("int4", "float4_e2m1fn")

SchemeLike = str | Scheme


class Group(NamedTuple):
    """Linear layers that must share a scheme: one projection, or all of a layer's routed experts.

    `name` is that of the first, which as a pattern selects the whole group.
    """

    name: str
    layer: int
    keys: tuple[str, ...]

    def scheme_in(self, plan: StoragePlan) -> Scheme:
        return plan.scheme_of(self.layer, self.keys[0])

    def members(self, config: Config) -> Iterator[str]:
        for key in self.keys:
            for names in config.projections[key].groups(self.layer):
                yield from names


def groups_of(config: Config) -> Iterator[Group]:
    """All that can be quantised, in the model's order."""
    for layer in range(config.layers):
        for key, projection in config.projections_of(layer).items():
            if key == EXPERT_MLP[0]:
                yield Group(in_layer(layer, "mlp.experts"), layer, EXPERT_MLP)
            elif not (projection.stays_float or projection.experts):
                yield Group(projection.names(layer)[0], layer, (key,))


def read_scheme(scheme: SchemeLike) -> Scheme:
    """bf16 and "float" both leave a layer in the model's own type."""
    found = FLOAT if str(scheme).strip().lower() == FLOAT.name else find_scheme(scheme)
    return found if found.quantises else FLOAT


@dataclasses.dataclass(frozen=True)
class Mix:
    """A scheme, and the patterns of the layers that have another."""

    scheme: Scheme
    layers: Mapping[str, Scheme]
    skip: tuple[str, ...]

    @classmethod
    def of(
        cls, scheme: SchemeLike, layers: Mapping[str, SchemeLike] | None, skip: str | Sequence[str]
    ) -> "Mix":
        if not isinstance(layers, Mapping | None):
            raise UserTypeError(
                f"`layers` is a {type(layers).__name__}, but must map patterns to schemes, as in "
                "{'down_proj': 'w8a16'}."
            )
        schemes = {pattern: read_scheme(own) for pattern, own in (layers or {}).items()}
        return cls(read_scheme(scheme), schemes, tuple(patterns_in(skip)))

    def record(self) -> dict[str, object]:
        layers = {pattern: scheme.name for pattern, scheme in self.layers.items()}
        return {"scheme": self.scheme.name, "layers": layers, "skip": self.skip}

    def plan(self, config: Config, dtype: str, soc: str) -> StoragePlan:
        """Refuses what the chip cannot run."""
        for scheme in (self.scheme, *self.layers.values()):
            if scheme.dtype not in (None, dtype):
                raise UserValueError(
                    f"The scheme {scheme.name} works in {scheme.dtype}, but the model is {dtype}. "
                    "Leave its `dtype` out."
                )
        schemes = {group: self._usual(config, group) for group in groups_of(config)}
        schemes |= self._by_pattern(config)
        chosen = {(g.layer, key): scheme for g, scheme in schemes.items() for key in g.keys}
        chosen |= dict.fromkeys(select(config, self.skip), FLOAT)
        by_scheme = {scheme: _layout(scheme) for scheme in {FLOAT, *chosen.values()}}

        def stored(layer: int, key: str, parts: Parts) -> Parts:
            layout = by_scheme[chosen.get((layer, key), FLOAT)]
            return tuple(Part(layout, has and "bias" not in layout.spare) for _, has in parts)

        floats = StoragePlan.of_floats(config, dtype)
        return chip_fitting.fit_plan(floats.with_parts(stored), soc, False)

    def _usual(self, config: Config, group: Group) -> Scheme:
        """As in deployed models, W8A8 goes where a server cannot have the scheme."""
        if self.scheme.static and group.keys[0] in (*EXPERT_MLP, *SHARED_MLP):
            return SCHEMES["w8a8"]
        is_beside_experts = config.mixture and group.keys != EXPERT_MLP
        return SCHEMES["w8a8"] if is_beside_experts and is_for_experts(self.scheme) else self.scheme

    def _by_pattern(self, config: Config) -> dict[Group, Scheme]:
        """A layer goes by the last pattern that matches it, and takes its group along."""
        members = {group: list(group.members(config)) for group in groups_of(config)}
        names = [name for own in members.values() for name in own]
        chosen: dict[str, Scheme] = {}
        for pattern, scheme in self.layers.items():
            if not (matched := [name for name in names if matches(name, pattern)]):
                raise UserValueError(
                    f"The pattern {pattern!r} matches no layer that can be quantised. Their names "
                    f"run from {names[0]} to {names[-1]}; try 'down_proj' or 'layers.0.*'."
                )
            chosen |= dict.fromkeys(matched, scheme)
        found = {}
        for group, own in members.items():
            schemes = {chosen[name]: name for name in own if name in chosen}
            if len(schemes) > 1:
                raise UserValueError(
                    f"A server runs {summarise(schemes.values())} as one, but the patterns make "
                    f"them {' and '.join(scheme.name for scheme in schemes)}. Give them one scheme."
                )
            if schemes:
                (found[group],) = schemes
        return found


def _layout(scheme: Scheme) -> Layout:
    """A static layer has no shapes until it is calibrated, so it gets those of a stored one."""
    layout = layouts.quantised_on_loading(scheme)
    return layouts.Calibrated(layout.label, scheme) if scheme.static else layout
