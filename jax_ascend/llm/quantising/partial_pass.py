"""Some of a model's layers, chosen at run time so that every choice shares one compilation."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.llm.model.config import Pair
from jax_ascend.llm.model.decoder import Readings, Scanned, State, Step
from jax_ascend.llm.model.scanned_layer import ScannedLayer

HANDED_ON = "handed on"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PartialPass(Scanned):
    """Runs from `start` to before `stop`. A start above 0 needs what it is `given` from below.

    The readings are those of its last layer, and under `HANDED_ON` what that gives to the next.
    """

    stop: jax.Array
    start: jax.Array | int = 0
    given: Pair | None = None

    def through_layers(self, step: Step, state: State) -> tuple[State, Readings]:
        blank = self.probe.blank() if self.probe else {}

        def one_layer(index: jax.Array, carry: tuple[State, Readings]) -> tuple[State, Readings]:
            layer = ScannedLayer(self.model, index, self.probe, dict(blank))
            return step(layer, carry[0]), layer.readings

        if self.given is not None:
            is_first = jnp.asarray(self.start) == 0
            state = jax.tree.map(lambda a, b: lax.select(is_first, a, b), state, (self.given, None))
        state, readings = lax.fori_loop(self.start, self.stop, one_layer, (state, blank))
        return state, readings | {HANDED_ON: state[0]}
