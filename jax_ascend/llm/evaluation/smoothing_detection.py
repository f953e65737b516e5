"""Whether a quantised model's layers still mean what those of its float source do."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jax_ascend.llm.model.config import DENSE_MLP, SHARED_MLP, Channels, Config
from jax_ascend.llm.model.decoder import Model

# Factors that differ from 1 by less than this disturb a layer less than int8 does.
_LEAST_SMOOTHING = 0.003


def why_incomparable(reference: Model, model: Model) -> str | None:
    """A tool that rotates or smooths changes what the linear layers are meant to compute."""
    if not np.array_equal(reference.embedding, model.embedding):
        return "its embedding differs from the reference's, as it does after a rotation"
    for name, gamma in model.norms.items():
        biases = (np.asarray(m.biases.get(name, 0), np.float32) for m in (reference, model))
        if not np.array_equal(reference.norms[name], gamma) or np.subtract(*biases).any():
            return f"its {name} differs from the reference's, as it does after smoothing"
    for layer in range(model.config.layers):
        for pair in _pairs(model.config, layer):
            if _cancel(*(_gains(reference, model, layer, channels) for channels in pair)):
                first, second = (_name(model.config, layer, channels) for channels in pair)
                return f"smoothing has moved a factor for each channel between {first} and {second}"
    return None


def _pairs(config: Config, layer: int) -> Iterator[tuple[Channels, Channels]]:
    """A routed expert is measured as a whole, so smoothing within it changes nothing."""
    yield from config.attention_pairs()
    projections = config.projections_of(layer)
    for gate_up, down in (DENSE_MLP, SHARED_MLP):
        if down in projections:
            width = projections[down].inputs
            yield Channels(gate_up, np.arange(width, 2 * width)), Channels(down)


def _cancel(first: np.ndarray, second: np.ndarray) -> bool:
    """Smoothing's factors undo each other. A wrong scale, or rounding, has no such partner."""
    is_usable = (first > 0) & (second > 0) & np.isfinite(first + second)
    if not is_usable.any():
        return False
    logs = np.log([first[is_usable], second[is_usable]])
    # About their means, the factors cancel even if one layer's scales are all wrong as well.
    for own in (logs, logs - logs.mean(1, keepdims=True)):
        moved, left = np.sqrt((own**2).mean(1)).min(), np.sqrt((own.sum(0) ** 2).mean())
        if moved > _LEAST_SMOOTHING and left < moved / 2:
            return True
    return False


def _gains(reference: Model, model: Model, layer: int, channels: Channels) -> np.ndarray:
    weights = (own.projections[channels.key].of_layer(layer) for own in (reference, model))
    if channels.outputs is None:
        return np.asarray(_fitted_factors(*weights, axis=1))
    return np.asarray(_fitted_factors(*weights, axis=0))[channels.outputs]


@functools.partial(jax.jit, static_argnames="axis")
def _fitted_factors(reference: Any, weights: Any, axis: int) -> jax.Array:
    """For each input or output, the least-squares factor from one weight to the other."""
    original = reference.dequantize()
    return (original * weights.dequantize()).sum(axis) / (original * original).sum(axis)


def _name(config: Config, layer: int, channels: Channels) -> str:
    projection = config.projections[channels.key]
    first = 0 if channels.outputs is None else channels.outputs[0]
    return projection.names(layer)[np.searchsorted(projection.splits, first, side="right")]
