"""`capture`: the inputs that one linear layer of a float model gets over a text."""

import functools
import os
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.checkpoint.conversion import require_floats
from jax_ascend.llm.evaluation.tokens import Text, TokenFile
from jax_ascend.llm.model.config import HEAD
from jax_ascend.llm.model.decoder import Model, forward
from jax_ascend.llm.model.single_layers import Place, place_of
from jax_ascend.llm.progress import track
from jax_ascend.llm.quantising.input_probe import InputProbe
from jax_ascend.llm.quantising.partial_pass import HANDED_ON, PartialPass


def capture(
    model: Model,
    name: str,
    *,
    text: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    max_tokens: int | None = None,
    window: int = 512,
    progress: bool = False,
) -> np.ndarray:
    """A linear layer's inputs `[tokens, K]`, in the model's type and the order of the text.

    A routed expert has rows only for the tokens that go to it. The result grows with the text.

    Args:
      model: from `load_model`, with no scheme.
      name: such as "model.layers.0.mlp.down_proj".
      text: as for `evaluate`, like the next three.
      encoding: that of the text file.
      max_tokens: how many tokens to take from the start.
      window: the length of the windows, each of which has no earlier context.
      progress: whether to show progress on stderr.
    """
    require_floats(model)
    config = model.config
    place = Place(config.layers - 1, HEAD, 0) if name == HEAD else place_of(config, name)

    def pieces(tokens: TokenFile) -> Iterator[np.ndarray]:
        for ids, length in track(tokens, "capturing, windows", len(tokens), progress):
            found = _inputs(place.key, model.anonymous, np.int32(place.layer), ids, length)
            rows, owners = jax.device_get(found)
            yield rows[owners == (place.expert or 0)]

    with Text(text, encoding, max_tokens, window).tokens(Checkpoint.behind(model)) as tokens:
        return np.concatenate(list(pieces(tokens)))


@jax.jit(static_argnums=0)
def _inputs(
    key: str, model: Model, layer: jax.Array, ids: jax.Array, length: jax.Array
) -> tuple[jax.Array, jax.Array]:
    positions = jnp.arange(len(ids), dtype=jnp.int32)
    probe = InputProbe(model, positions < length, lambda own, *seen: seen if own == key else None)
    hidden, _, readings = forward(PartialPass(model, probe, stop=layer + 1), ids, positions)
    del readings[HANDED_ON]
    return functools.reduce(dict.__or__, readings.values(), {HEAD: probe.dense(HEAD, hidden)})[key]
