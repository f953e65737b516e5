"""Keys and values as int8, with a scale for each channel. Checkpoints call that C8."""

from typing import NamedTuple

import jax

from jax_ascend.kernels.row_blocks import map_elements
from jax_ascend.llm.model.config import KEYS_AND_VALUES, Steps
from jax_ascend.numerics import exact, packing


class Channels(NamedTuple):
    """`[heads, width]` each, in the model's type."""

    scale: jax.Array
    offset: jax.Array

    def codes(self, tokens: jax.Array) -> jax.Array:
        return map_elements(_code, tokens, *self)

    def values(self, codes: jax.Array) -> jax.Array:
        """A server does not take the offset off again, so only an offset of 0 is right."""
        return map_elements(_value, codes, self.scale)


def channels_of(layer: Steps) -> list[Channels]:
    """Those of the keys and those of the values, or none for a cache of floats."""
    config = layer.config
    return [
        Channels(*(layer.cache_vector(name).reshape(config.kv_heads, -1) for name in names))
        for names in (KEYS_AND_VALUES if config.has_int8_cache else ())
    ]


def _code(x: jax.Array, scale: jax.Array, offset: jax.Array) -> jax.Array:
    """A server uses torch's own operators here, each of which rounds to the model's type."""
    inverse = exact.round_to(exact.divide(1, scale), x.dtype)
    scaled = exact.round_to(exact.multiply(x, inverse), x.dtype)
    return packing.cast(exact.round_to(exact.add(scaled, offset), x.dtype), "int8")


def _value(code: jax.Array, scale: jax.Array) -> jax.Array:
    return exact.narrow(exact.multiply(code, scale), scale.dtype)
