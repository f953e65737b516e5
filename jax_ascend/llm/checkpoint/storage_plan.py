"""How every linear layer of a model is stored, settled before any weight is read."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from jax_ascend.llm.checkpoint import layouts
from jax_ascend.llm.checkpoint.labels import Labels
from jax_ascend.llm.checkpoint.layouts import Expected, Layout
from jax_ascend.llm.checkpoint.skip_patterns import Skipped
from jax_ascend.llm.model.config import EXPERT_MLP, ROUTER, Config, Projection
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.model.stacked_weights import Apart
from jax_ascend.nn.schemes import SCHEMES, Scheme

UNLABELLED = layouts.unreadable("no label")


class Part(NamedTuple):
    """One linear layer of a projection. All of a layer's routed experts are stored alike."""

    layout: Layout
    has_bias: bool

    def tensors(self, inputs: int, outputs: int) -> dict[str, Expected]:
        bias = {"bias": Expected((outputs,))} if self.has_bias else {}
        return self.layout.tensors(inputs, outputs) | bias


Parts = tuple[Part, ...]


@dataclasses.dataclass(frozen=True)
class StoragePlan:
    """A model without its values.

    Attributes:
      dtype: the type of everything unquantised.
      parts: for each decoder layer, the parts of each of its projections.
    """

    config: Config
    dtype: str
    parts: tuple[Mapping[str, Parts], ...]

    @classmethod
    def of_scheme(cls, config: Config, scheme: Scheme, skipped: Skipped) -> "StoragePlan":
        """For a float checkpoint. The scheme's `dtype` is settled."""
        assert scheme.dtype is not None
        # Beside such experts, deployed models run their dense layers in W8A8.
        dense = SCHEMES["w8a8"] if config.mixture and is_for_experts(scheme) else scheme
        for_dense, for_experts = map(layouts.quantised_on_loading, (dense, scheme))

        def layout_of(layer: int, key: str, name: str) -> Layout:
            projection = config.projections[key]
            if projection.stays_float or (layer, key) in skipped:
                return layouts.FLOAT
            return for_experts if projection.experts else for_dense

        return cls._of(config, scheme.dtype, layout_of)

    @classmethod
    def of_labels(cls, config: Config, dtype: str, labels: Labels) -> "StoragePlan":
        def layout_of(layer: int, key: str, name: str) -> Layout:
            return labels.layout_of(name) or (layouts.FLOAT if key == ROUTER else UNLABELLED)

        config = config.with_int8_cache() if labels.has_int8_cache else config
        return cls._of(config, dtype, layout_of)

    @classmethod
    def of_floats(cls, config: Config, dtype: str) -> "StoragePlan":
        layout = Layout(layouts.FLOAT_LABEL, dataclasses.replace(layouts.FLOAT.scheme, dtype=dtype))
        return cls._of(config, dtype, lambda *_: layout)

    @classmethod
    def of_model(cls, model: Model) -> "StoragePlan":
        def layout_of(layer: int, key: str, name: str) -> Layout:
            weights = model.projections[key].kinds[model.projections[key].kind_of[layer] or 0]
            if isinstance(weights, Apart):
                weights = weights.parts[model.config.projections[key].names(layer).index(name)]
            return layouts.quantised_on_loading(weights.scheme)

        return cls._of(model.config, model.embedding.dtype.name, layout_of)

    @classmethod
    def _of(
        cls, config: Config, dtype: str, layout_of: Callable[[int, str, str], Layout]
    ) -> "StoragePlan":
        def parts(layer: int, key: str, projection: Projection) -> Parts:
            found = (layout_of(layer, key, name) for name in projection.names(layer, 0))
            return tuple(
                Part(layout, projection.has_bias and "bias" not in layout.spare) for layout in found
            )

        layers = (
            {key: parts(layer, key, value) for key, value in config.projections_of(layer).items()}
            for layer in range(config.layers)
        )
        return cls(config, dtype, tuple(layers))

    def __iter__(self) -> Iterator[tuple[int, str, Parts]]:
        """Each decoder layer's index, with each of its projections' key and parts."""
        for layer, projections in enumerate(self.parts):
            yield from ((layer, key, parts) for key, parts in projections.items())

    @property
    def commonest_scheme(self) -> Scheme:
        """Among those that quantise, if any does."""
        schemes = [part.layout.scheme for *_, parts in self for part in parts]
        counts = collections.Counter([s for s in schemes if s.quantises] or schemes)
        return counts.most_common(1)[0][0]

    def scheme_of(self, layer: int, key: str) -> Scheme:
        """That of a projection whose parts are stored alike."""
        return self.parts[layer][key][0].layout.scheme

    def layers_by_scheme(self, key: str) -> dict[Scheme, list[int]]:
        found: dict[Scheme, list[int]] = {}
        for layer in (layer for layer, parts in enumerate(self.parts) if key in parts):
            found.setdefault(self.scheme_of(layer, key), []).append(layer)
        return found

    def with_parts(self, change: Callable[[int, str, Parts], Parts]) -> "StoragePlan":
        layers = (
            {key: change(layer, key, parts) for key, parts in projections.items()}
            for layer, projections in enumerate(self.parts)
        )
        return dataclasses.replace(self, parts=tuple(layers))

    def with_layouts(self, change: Callable[[Layout, bool], Layout]) -> "StoragePlan":
        """`change` is given each distinct layout, and whether it is that of routed experts."""
        changed = functools.cache(change)

        def change_parts(layer: int, key: str, parts: Parts) -> Parts:
            return tuple(Part(changed(layout, key in EXPERT_MLP), bias) for layout, bias in parts)

        return self.with_parts(change_parts)


def is_for_experts(scheme: Scheme) -> bool:
    """Whether servers have the scheme only for routed experts."""
    return (scheme.weights, scheme.activations) == ("int4", "int8")
