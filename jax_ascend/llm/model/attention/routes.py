"""Which route a model's attention takes on a chip."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_ascend as ja
from jax_ascend.calling.call import shapes_only
from jax_ascend.core.errors import CallError
from jax_ascend.core.soc import Arch, resolve_soc
from jax_ascend.llm.model.architectures.deepseek_v3 import LatentConfig
from jax_ascend.llm.model.attention.batch import Batch, Route
from jax_ascend.llm.model.attention.cache import PagedCache
from jax_ascend.llm.model.attention.grouped import Atb, Fused, FusedInt8
from jax_ascend.llm.model.attention.latent import Latent
from jax_ascend.llm.model.attention.portable import Portable
from jax_ascend.llm.model.config import Config
from jax_ascend.llm.model.norms import Norm
from jax_ascend.nn.server import like_a_server

_FOR_FLOATS: dict[Arch, Route] = {
    Arch.ASCEND310P: Atb(),
    Arch.ASCEND910: Atb(),
    Arch.A2: Fused(),
    Arch.ASCEND950: Fused(),
}


def route_for(config: Config, dtype: np.dtype, soc: str) -> Route:
    """A server's, unless the chip refuses one of its calls and that refusal is not asked for."""
    route = _FOR_FLOATS[resolve_soc(soc).arch]
    if isinstance(config, LatentConfig):
        route = Latent()
    elif config.has_int8_cache:
        route = FusedInt8()
    return route if like_a_server.value or _is_taken(route, config, dtype, soc) else Portable()


def empty_cache(
    config: Config, dtype: np.dtype, soc: str, sequences: int, tokens: int
) -> PagedCache:
    types = route_for(config, dtype, soc).block_types(config, dtype)
    return PagedCache.empty(types, config.layers, sequences, tokens)


@functools.lru_cache(256)
def _is_taken(route: Route, config: Config, dtype: np.dtype, soc: str) -> bool:
    def prefill_and_decode() -> None:
        layer = Weightless(config, dtype)
        cache = PagedCache.empty(route.block_types(config, dtype), 1, 1, 2)
        for tokens in (2, 1):
            batch = Batch.of(route, config, dtype, lax.empty((1, tokens), jnp.int32), cache)
            route(layer, layer.project("qkv", batch.positions), batch, cache.blocks)
            cache = cache.holding(cache.blocks)

    try:
        with shapes_only(True), ja.use_soc(soc):
            jax.eval_shape(prefill_and_decode)
    except CallError:
        return False
    return True


@dataclasses.dataclass
class Weightless:
    """A layer's `Steps` on shapes alone, with which only the calls of attention are made."""

    config: Config
    dtype: np.dtype

    def norm(self, name: str, x: jax.Array, epsilon: float) -> jax.Array:
        return x

    def project(self, key: str, x: jax.Array) -> jax.Array:
        return lax.empty((len(x), self.config.projections[key].outputs), self.dtype)

    def norm_weights(self, name: str) -> Norm:
        return Norm(lax.empty((self.config.norms[name],), self.dtype), None)

    def float_weight(self, key: str) -> jax.Array:
        projection = self.config.projections[key]
        return lax.empty((projection.inputs, projection.outputs), jnp.float32)

    def cache_vector(self, name: str) -> jax.Array:
        return lax.empty((self.config.cache_vectors[name],), self.dtype)

    def with_window(self, use: Callable[[int | None], jax.Array]) -> jax.Array:
        return [use(window) for window in dict.fromkeys(self.config.spans)][-1]
