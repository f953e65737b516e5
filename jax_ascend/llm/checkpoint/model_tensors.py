"""A model's tensors under a checkpoint's names, each with its label."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jax_ascend.llm.checkpoint.labels import INT8_CACHE
from jax_ascend.llm.checkpoint.layouts import FLOAT_LABEL
from jax_ascend.llm.checkpoint.stored_tensors import stored_parts
from jax_ascend.llm.checkpoint.written_labels import layout_for
from jax_ascend.llm.model.config import (
    EMBEDDING,
    FINAL_NORM,
    HEAD,
    ROUTER_BIAS,
    Projection,
    in_layer,
)
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.model.stacked_weights import Apart
from jax_ascend.nn.methods import Weights
from jax_ascend.nn.schemes import Scheme


class Labelled(NamedTuple):
    name: str
    tensor: np.ndarray
    label: str = FLOAT_LABEL


def linear_layers(model: Model) -> Iterator[tuple[str, Projection, Scheme]]:
    """One layer for each way in which a projection is stored, with its scheme."""
    for key, stack in model.projections.items():
        projection = model.config.projections[key]
        for kind, weights in enumerate(stack.kinds):
            names = projection.names(stack.kind_of.index(kind))
            parts = weights.parts if isinstance(weights, Apart) else [weights]
            yield from ((n, projection, part.scheme) for n, part in zip(names, parts, strict=False))


def labelled_tensors(model: Model) -> Iterator[Labelled]:
    """A layer at a time. On a CPU, floats are views of the model's own memory."""
    config, host = model.config, jax.device_get(model)
    tables = {EMBEDDING: host.embedding, HEAD: host.untied_head, FINAL_NORM: host.final_norm}
    yield from (Labelled(f"{name}.weight", w) for name, w in tables.items() if w is not None)
    if FINAL_NORM in host.biases:
        yield Labelled(f"{FINAL_NORM}.bias", host.biases[FINAL_NORM])
    for layer in range(config.layers):
        for name in config.norms:
            yield Labelled(in_layer(layer, f"{name}.weight"), host.norms[name][layer])
            if name in host.biases:
                yield Labelled(in_layer(layer, f"{name}.bias"), host.biases[name][layer])
        for name, vectors in host.cache_vectors.items():
            yield Labelled(in_layer(layer, name), vectors[layer], INT8_CACHE)
        if config.mixture and config.has_experts(layer) and ROUTER_BIAS in host.biases:
            slot = config.mixture.layers.index(layer)
            yield Labelled(in_layer(layer, ROUTER_BIAS), host.biases[ROUTER_BIAS][slot])
        for key, projection in config.projections_of(layer).items():
            for expert, names in enumerate(projection.groups(layer)):
                which = [expert] if projection.experts else []
                weights = host.projections[key].of_layer(layer, *which)
                yield from _of_projection(weights, projection, names, projection.widths)


def _of_projection(
    weights: Weights | Apart, projection: Projection, names: list[str], widths: list[int]
) -> Iterator[Labelled]:
    if isinstance(weights, Apart):
        for part, name, width in zip(weights.parts, names, widths, strict=True):
            yield from _of_projection(part, projection, [name], [width])
        return
    label = layout_for(weights.scheme).label
    for name, stored in zip(names, stored_parts(weights, projection, widths), strict=True):
        for suffix, tensor in stored.items():
            yield Labelled(f"{name}.{suffix}", tensor, FLOAT_LABEL if suffix == "bias" else label)
