"""One linear layer of a model, found by its name and called on its own."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend as ja
from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.model.config import HEAD, Config
from jax_ascend.llm.model.scanned_layer import ScannedLayer
from jax_ascend.nn.methods.float_inputs import Unquantized
from jax_ascend.nn.methods.w4a8 import W4A8
from jax_ascend.nn.methods.w4a8_groups import GroupedW4A8
from jax_ascend.nn.operands import ArrayOrWrapper, float_array, padded, rounded
from jax_ascend.nn.quantized import STATIC
from jax_ascend.nn.schemes import Scheme

if TYPE_CHECKING:
    from jax_ascend.llm.model.decoder import Model

_EXPERT = re.compile(r"\.experts\.(\d+)\.")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _DecoderStep:
    """One projection of a decoder layer, by the very step that `forward` takes."""

    model: "Model"
    layer: np.int32
    key: str = dataclasses.field(metadata=STATIC)

    def __call__(self, x: jax.Array) -> jax.Array:
        return ScannedLayer(self.model, jnp.asarray(self.layer)).project(self.key, x)


def single_layer(model: "Model", name: str) -> Callable[[ArrayOrWrapper], jax.Array]:
    """The layer runs with those that it is joined to, and its own columns are kept."""
    config, dtype = model.config, model.head.dtype.name
    if name == HEAD:
        weights = Unquantized(model.head, None, None, Scheme(HEAD, dtype=dtype))
        inputs, columns = config.width, (0, config.vocabulary)
    else:
        weights, inputs, columns = _find(model, name)

    def layer(x: ArrayOrWrapper) -> jax.Array:
        if isinstance(x, np.ndarray) and x.dtype == np.float64:
            x = x.astype(dtype)
        values = float_array(name, "x", x)
        if values.shape[-1:] != (inputs,):
            raise UserValueError(
                f"{name}: `x` has shape {list(values.shape)}, but must be [..., {inputs}]."
            )
        return _apply(weights, values, dtype, model.soc, columns)

    return layer


class Place(NamedTuple):
    """Where a linear layer is: in which part of which projection, and of which expert if any."""

    layer: int
    key: str
    part: int
    expert: int | None = None

    @property
    def indices(self) -> tuple[int, ...]:
        return (self.layer,) if self.expert is None else (self.layer, self.expert)


def place_of(config: Config, name: str) -> Place:
    expert = int(match[1]) if (match := _EXPERT.search(name)) else 0
    places = {
        own: Place(layer, key, part, expert if projection.experts else None)
        for layer in range(config.layers)
        for key, projection in config.projections_of(layer).items()
        for part, own in enumerate(projection.names(layer, expert % (projection.experts or 1)))
    }
    if name not in places:
        (closest,) = difflib.get_close_matches(name, places, 1, cutoff=0)
        raise UserValueError(f"The model has no linear layer {name!r}. Did you mean {closest!r}?")
    return places[name]


def _find(model: "Model", name: str) -> tuple[Any, int, tuple[int, int]]:
    """What runs the layer, its K, and where its columns start and end."""
    layer, key, part, expert = place_of(model.config, name)
    projection = model.config.projections[key]
    weights: Any
    if expert is None:
        weights, start = _DecoderStep(model, np.int32(layer), key), [0, *projection.splits][part]
    else:  # The decoder runs a layer's experts only all at once.
        weights = model.projections[key].of_layer(layer, expert)
        start = part * weights.shape[-1] // len(projection.parts)  # Blocks may have padded them.
        if isinstance(weights, W4A8):
            weights = GroupedW4A8.refining(weights)
    return weights, projection.inputs, (start, start + projection.widths[part])


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _apply(weights: Any, x: jax.Array, dtype: str, soc: str, columns: tuple[int, int]) -> jax.Array:
    rows = rounded(jnp.reshape(x, (-1, x.shape[-1])), dtype)
    with ja.use_soc(soc):
        y = weights(padded(rows, getattr(weights, "padding", 0)))
    return y[:, slice(*columns)].reshape(*x.shape[:-1], -1)
