"""The two caches of latent attention."""

import numpy as np

from validation.oracle.activation.positions import rotated
from validation.oracle.cache.paged import stored
from validation.oracle.chips import generation
from validation.oracle.codecs import store
from validation.oracle.dtypes import Array
from validation.oracle.floats import f32, flushed, quiet, round_to
from validation.oracle.norm.rms import padded_mean_square
from validation.oracle.steps import divide, plus

_PAGED = ("PA", "PA_BNSD", "PA_NZ")


@quiet
def kv_rmsnorm_rope_cache(
    kv: Array,
    gamma: Array,
    cos: Array,
    sin: Array,
    index: Array,
    k_cache: Array,
    ckv_cache: Array,
    *,
    k_rope_scale: Array | None = None,
    c_kv_scale: Array | None = None,
    k_rope_offset: Array | None = None,
    c_kv_offset: Array | None = None,
    epsilon: float = 1e-5,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
    soc: str = "ascend950",
) -> tuple[Array, Array, Array, Array]:
    """Returns `(k_cache, ckv_cache, k_rope, c_kv)`."""
    dtype, is_950 = kv.dtype.name, generation(soc) == "950"
    x = f32(kv[..., : len(gamma)])
    mean_square = padded_mean_square(x, 1, epsilon)
    c = divide(x, np.sqrt(flushed(mean_square) if is_950 else mean_square), soc) * f32(gamma)
    r = rotated(kv[..., len(gamma) :], cos, sin, "interleave-half")

    def written(cache: Array, values: Array, scale: Array | None, offset: Array | None) -> Array:
        if scale is None:
            return _written(cache, round_to(values, dtype), index, cache_mode)
        offset = offset.ravel() if is_950 and offset is not None else None
        codes = store(plus(values * scale.ravel(), offset), cache.dtype.name)
        return _written(cache, codes, index, cache_mode)

    def output(values: Array) -> Array:
        is_filled = is_output_kv and cache_mode in _PAGED
        return round_to(values if is_filled else np.zeros_like(values), dtype)

    return (
        written(k_cache, r, k_rope_scale, k_rope_offset),
        written(ckv_cache, c, c_kv_scale, c_kv_offset),
        output(r),
        output(c),
    )


def _written(cache: Array, tokens: Array, index: Array, mode: str) -> Array:
    batch, _, length, size = tokens.shape
    if mode not in _PAGED:
        result = cache.copy()
        for (b, position), row in np.ndenumerate(index.reshape(batch, length)):
            if 0 <= row < cache.shape[2]:
                result[b, 0, row] = tokens[b, 0, position]
        return result
    tokens, slots = tokens.reshape(-1, 1, size), index.ravel()
    if mode != "PA_NZ":
        return stored(cache, tokens, slots, in_tiles=False)
    tiles = cache.reshape(len(cache), -1, cache.shape[1], 32 // cache.itemsize)
    return stored(tiles, tokens, slots, in_tiles=True).reshape(cache.shape)
