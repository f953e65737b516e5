"""Shows a function the inputs of a float model's linear layers, as the model runs."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_ascend.core.dtypes import count_dtype
from jax_ascend.llm.model.config import EXPERT_MLP, ROUTER
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.model.scanned_layer import ScannedLayer
from jax_ascend.nn.routing import Routing
from jax_ascend.numerics import exact

# What a cache would hold. They are measured like inputs.
KEYS, VALUES = "keys", "values"
PADDING = -1


@dataclasses.dataclass(frozen=True)
class InputProbe:
    """A reading is a dict of what `measure` gives, by key.

    Attributes:
      measure: takes a key, rows `[rows, K]`, and each row's owner: its expert, 0 in a dense layer,
        or `PADDING`. An expert's rows are in the order of the text.
      with_cache: whether to measure `KEYS` and `VALUES` too.
    """

    model: Model
    is_text: jax.Array
    measure: Callable[[str, jax.Array, jax.Array], Any]
    with_cache: bool = False

    def blank(self) -> dict[str, Any]:
        config, layer = self.model.config, jnp.int32(0)

        def rows(width: int) -> jax.Array:
            return jnp.zeros((len(self.is_text), width), self.model.embedding.dtype)

        def readings() -> dict[str, Any]:
            found = {
                key: self.projection(key, layer, rows(own.inputs), rows(own.outputs))
                for key, own in config.projections.items()
                if key not in (ROUTER, *EXPERT_MLP)
            }
            if config.mixture:
                unused = rows(config.mixture.router.top_k)
                routing = Routing(unused, unused.astype(jnp.int32))
                found[EXPERT_MLP[1]] = self.experts(layer, rows(config.width), routing)
            return found

        return jax.tree.map(jnp.zeros_like, jax.eval_shape(readings))

    def projection(self, key: str, layer: jax.Array, x: jax.Array, y: jax.Array) -> dict[str, Any]:
        seen = {key: x} | (self._cached(layer, y) if key == "qkv" and self.with_cache else {})
        return {name: self.dense(name, rows) for name, rows in seen.items()}

    def experts(self, layer: jax.Array, x: jax.Array, routing: Routing) -> dict[str, Any]:
        gate_up, down = EXPERT_MLP
        order = jnp.argsort(routing.experts.ravel())
        chosen, tokens = routing.experts.ravel()[order], order // routing.experts.shape[1]
        sizes = jnp.bincount(chosen, length=self.model.config.projections[down].experts)
        rows, ends = x[tokens], jnp.cumsum(sizes, dtype=count_dtype())
        inner = ScannedLayer(self.model, layer).with_weights(
            gate_up, lambda weights: weights.for_experts().grouped_swiglu(rows, ends)
        )
        owners = jnp.where(self.is_text[tokens], chosen, PADDING)
        return {
            ROUTER: self.dense(ROUTER, x),
            gate_up: self.measure(gate_up, rows, owners),
            down: self.measure(down, inner, owners),
        }

    def dense(self, key: str, rows: jax.Array) -> Any:
        return self.measure(key, rows, jnp.where(self.is_text, 0, PADDING))

    def _cached(self, layer: jax.Array, qkv: jax.Array) -> dict[str, jax.Array]:
        """At some position a key's element is as long as the pair that it rotates in.

        So that length stands for both, and the scales hold beyond the positions of a window.
        """
        config = self.model.config
        heads = config.attention_heads(ScannedLayer(self.model, layer), qkv, lambda q, k: (q, k))
        amplitude = config.rope_scaling.amplitude if config.rope_scaling else 1.0
        lengths = amplitude * jnp.hypot(*jnp.split(exact.widen(heads.keys), 2, axis=2))
        seen = {KEYS: jnp.tile(lengths, (1, 1, 2)), VALUES: heads.values}
        return {name: rows.reshape(len(qkv), -1) for name, rows in seen.items()}
