"""Each quantised layer's signal and noise, on the inputs that it gets in the float model."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend as ja
from jax_ascend.llm.model.config import EXPERT_MLP, in_layer
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.model.scanned_layer import ScannedLayer
from jax_ascend.nn.operands import rounded
from jax_ascend.nn.routing import Routing
from jax_ascend.numerics import exact


@dataclasses.dataclass(frozen=True)
class EnergyProbe:
    """A reading is `[2, parts]`: sums of squares of the reference's output, and of the error.

    A routed expert is measured as a whole, over the tokens that the reference sends to it.
    """

    reference: Model
    model: Model
    is_text: jax.Array

    def blank(self) -> dict[str, jax.Array]:
        return {
            key: jnp.zeros((2, projection.experts or len(projection.parts)), jnp.float32)
            for key, projection in self.model.config.projections.items()
            if key != EXPERT_MLP[0] and any(self.model.projections[key].is_quantised)
        }

    def projection(self, key: str, layer: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        with ja.use_soc(self.model.soc):
            noisy = ScannedLayer(self.model, layer).project(
                key, rounded(x, self.model.scheme.dtype)
            )
        columns = _squares(y, noisy, self.is_text).sum(1)
        parts = jnp.split(columns, self.model.config.projections[key].splits, axis=1)
        return jnp.stack([part.sum(1) for part in parts], axis=1)

    def experts(self, layer: jax.Array, x: jax.Array, routing: Routing) -> jax.Array:
        chosen, top_k = routing.experts.reshape(-1, 1), routing.experts.shape[1]

        def each_choice(model: Model) -> jax.Array:
            rows = jnp.repeat(rounded(x, model.scheme.dtype), top_k, axis=0)
            alone = Routing(jnp.ones(chosen.shape, rows.dtype), chosen)
            with ja.use_soc(model.soc):
                return ScannedLayer(model, layer).run_experts(rows, alone)

        outputs = each_choice(self.reference), each_choice(self.model)
        rows = _squares(*outputs, jnp.repeat(self.is_text, top_k)).sum(2)
        experts = self.model.config.projections[EXPERT_MLP[1]].experts
        return jax.ops.segment_sum(rows.T, chosen[:, 0], experts).T


def _squares(y: jax.Array, noisy: jax.Array, is_text: jax.Array) -> jax.Array:
    signal = exact.widen(y)
    values = jnp.stack([signal, exact.widen(noisy) - signal])
    return jnp.where(is_text[None, :, None], values * values, 0)


def layer_snr(model: Model, energy: dict[str, np.ndarray]) -> dict[str, float]:
    """Decibels by layer, worst first. An expert that no token reached is left out."""
    ratios: dict[str, float] = {}
    for key, projection in model.config.projections.items():
        is_measured = model.projections[key].is_quantised if key in energy else ()
        for layer in np.flatnonzero(is_measured).tolist():
            signal, noise = energy[key][layer]
            with np.errstate(divide="ignore", invalid="ignore"):
                decibels = np.where(noise == 0, np.inf, 10 * np.log10(signal / noise)).tolist()
            if projection.experts:
                reached = np.flatnonzero(signal + noise)
                ratios |= {in_layer(layer, f"mlp.experts.{e}"): decibels[e] for e in reached}
            else:
                ratios.update(zip(projection.names(layer), decibels, strict=True))
    # NaN is the worst of all.
    return dict(sorted(ratios.items(), key=lambda item: (not math.isnan(item[1]), item[1])))
