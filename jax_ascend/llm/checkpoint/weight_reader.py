"""Reads a verified checkpoint into a `Model`, one layer or one expert at a time."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.checks import not_implemented
from jax_ascend.llm.checkpoint import layouts
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.checkpoint.layouts import Layout
from jax_ascend.llm.checkpoint.storage_plan import Part, Parts, StoragePlan
from jax_ascend.llm.model.config import (
    EMBEDDING,
    FINAL_NORM,
    HEAD,
    ROUTER_BIAS,
    Projection,
    in_layer,
)
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.model.stacked_weights import Apart, Stack, stacked
from jax_ascend.llm.progress import track
from jax_ascend.nn.methods import Weights
from jax_ascend.nn.schemes import Scheme


def read_model(
    checkpoint: Checkpoint,
    plan: StoragePlan,
    scheme: Scheme,
    soc: str,
    progress: bool,
    sibling: Model | None,
) -> Model:
    config, reader = plan.config, _Reader(checkpoint, plan)
    # The largest come first, while the temporary copies that they need are all that memory holds.
    if sibling and sibling.embedding.dtype == plan.dtype:
        embedding, head = sibling.embedding, sibling.untied_head
    else:
        embedding, head = reader.tables()
    sizes = {key: value.inputs * value.outputs for key, value in config.projections.items()}
    keys = sorted(sizes, key=sizes.__getitem__, reverse=True)
    stacks = {
        key: reader.stack(key)
        for key in track(keys, f"{scheme.name}, loading", len(keys), progress)
    }
    return Model(
        embedding,
        head,
        jax.device_put(reader.floats(f"{FINAL_NORM}.weight")),
        {name: reader.per_layer(f"{name}.weight", width) for name, width in config.norms.items()},
        {key: stacks[key] for key in config.projections},
        config,
        scheme,
        soc,
        reader.biases(),
        {name: reader.per_layer(name, width) for name, width in config.cache_vectors.items()},
        origin=checkpoint.origin,
    )


@dataclasses.dataclass(frozen=True)
class _Reader:
    checkpoint: Checkpoint
    plan: StoragePlan

    def floats(self, name: str) -> np.ndarray:
        return self.checkpoint.read(name).astype(jnp.dtype(self.plan.dtype), copy=False)

    def tables(self) -> tuple[jax.Array, jax.Array | None]:
        """The embedding, and the head if it differs. As in transformers, that beats "tied"."""
        names = (f"{name}.weight" for name in (EMBEDDING, HEAD))
        first, *other = (name for name in names if name in self.checkpoint.tensors)
        embedding = stacked([self.floats(first)], ())
        if not other:
            return embedding, None
        head = self.floats(other[0])
        is_copy = self.plan.config.tied_head and all(
            mine.tobytes() == theirs.tobytes()
            for mine, theirs in zip(head, np.asarray(embedding), strict=True)
        )
        return embedding, None if is_copy else stacked([head], ())

    def per_layer(self, name: str, width: int) -> jax.Array:
        """A layer that lacks the vector, which is then a bias, gets zeros."""
        names = [in_layer(layer, name) for layer in range(self.plan.config.layers)]
        zeros = np.zeros(width, jnp.dtype(self.plan.dtype))
        vectors = (self.floats(n).ravel() if n in self.checkpoint.tensors else zeros for n in names)
        return stacked(vectors, (len(names),))

    def biases(self) -> dict[str, jax.Array]:
        config, stored = self.plan.config, self.checkpoint.tensors
        found = {
            name: self.per_layer(f"{name}.bias", width)
            for name, width in config.norms.items()
            if any(in_layer(layer, f"{name}.bias") in stored for layer in range(config.layers))
        }
        if f"{FINAL_NORM}.bias" in stored:
            found[FINAL_NORM] = jax.device_put(self.floats(f"{FINAL_NORM}.bias"))
        if (mixture := config.mixture) and mixture.has_router_bias:
            rows = [self.checkpoint.read(in_layer(layer, ROUTER_BIAS)) for layer in mixture.layers]
            found[ROUTER_BIAS] = jax.device_put(np.array(rows, np.float32))
        return found

    def stack(self, key: str) -> Stack:
        projection = self.plan.config.projections[key]
        kinds: dict[tuple[Parts, bool], list[int]] = {}
        for layer, own_key, parts in self.plan:
            if own_key == key:
                kinds.setdefault((parts, self._joins(projection, layer, parts)), []).append(layer)
        experts = (projection.experts,) if projection.experts else ()
        arrays = tuple(
            stacked(self._weights(projection, layers, *kind), (len(layers), *experts))
            for kind, layers in kinds.items()
        )
        kind_of = {layer: kind for kind, layers in enumerate(kinds.values()) for layer in layers}
        return Stack(arrays, tuple(map(kind_of.get, range(self.plan.config.layers))))

    def _joins(self, projection: Projection, layer: int, parts: Parts) -> bool:
        if projection.experts:
            return True
        if len(set(parts)) > 1 or not parts[0].layout.can_join(projection.widths):
            return False
        shared = parts[0].tensors(1, 1).keys() & layouts.SHARED
        values = [
            [self.checkpoint.read(f"{name}.{suffix}").tobytes() for suffix in shared]
            for name in projection.names(layer)
        ]
        return all(own == values[0] for own in values)

    def _weights(
        self, projection: Projection, layers: list[int], parts: Parts, joins: bool
    ) -> Iterator[Weights | Apart]:
        for layer in layers:
            for names in projection.groups(layer):
                if joins:
                    yield self._joined(projection, names, parts[0])
                else:
                    pairs = zip(names, parts, strict=True)
                    yield Apart(tuple(self._joined(projection, [n], part) for n, part in pairs))

    def _joined(self, projection: Projection, names: list[str], part: Part) -> Weights:
        stored, padding = [self._tensors(name, part) for name in names], 0
        if projection.experts and (block := part.layout.scheme.block_size):
            # An expert's gate and up must be joined, so its width is filled up to whole blocks.
            axis = int(projection.is_row)
            widths = [(0, 0), (0, 0)]
            widths[axis] = (0, -stored[0]["weight"].shape[axis] % block)
            stored = [own | {"weight": np.pad(own["weight"], widths)} for own in stored]
            padding = widths[1][1]
        joined = {
            suffix: stored[0][suffix]
            if suffix in layouts.SHARED or len(stored) == 1
            else np.concatenate([own.pop(suffix) for own in stored])
            for suffix in list(stored[0])
        }
        return dataclasses.replace(_arrange(part.layout, joined), padding=padding)

    def _tensors(self, name: str, part: Part) -> dict[str, np.ndarray]:
        for offset in (f"{name}.{suffix}" for suffix in layouts.OFFSETS):
            if offset in self.checkpoint.tensors and self.checkpoint.read(offset).any():
                not_implemented(
                    None,
                    f"{offset} in {self.checkpoint.name} is not zero, "
                    "and asymmetric quantisation there",
                    "Quantise the model symmetrically",
                )
        stored = {suffix: self.checkpoint.read(f"{name}.{suffix}") for suffix in part.tensors(1, 1)}
        return part.layout.checked(name, stored)


@jax.jit(static_argnums=0)
def _arrange(layout: Layout, stored: dict[str, Any]) -> Weights:
    return layout.arrange(stored)
