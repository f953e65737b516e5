"""Copying tokens into a paged cache and out of it."""

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.dtypes import Array


def stored(cache: Array, tokens: Array, slots: Array, *, in_tiles: bool) -> Array:
    """`cache` with each token in its slot, one after another."""
    result = np.array(cache, order="C")
    block_size = cache.shape[-2 if in_tiles else 1]
    for token, slot in zip(tokens, slots.tolist(), strict=False):
        block, place = divmod(slot, block_size)
        if not 0 <= block < len(cache):
            continue
        if in_tiles:
            result[block, ..., place, :] = token.reshape(*cache.shape[1:-2], -1)
        else:
            result[block, place] = token
    return result


def scatter_pa_kv_cache(
    key: Array,
    value: Array,
    key_cache: Array,
    value_cache: Array,
    slot_mapping: Array,
    *,
    cache_mode: str | None = "PA_NZ",
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    def written(cache: Array, tokens: Array) -> Array:
        if not (cache.size and tokens.size):
            return cache.copy()
        return stored(cache, tokens, slot_mapping, in_tiles=cache_mode == "PA_NZ")

    return written(key_cache, key), written(value_cache, value)


def reshape_and_cache(
    key: Array,
    value: Array,
    key_cache: Array,
    value_cache: Array,
    slot_indices: Array,
    *,
    labelled: bool = False,
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    """A dense array has no label. Its shape shows one, and `labelled` if both layouts fit it."""
    fits_rows = all(
        cache.shape[1:] == (key_cache.shape[1], *tokens.shape[1:])
        for cache, tokens in ((key_cache, key), (value_cache, value))
    )
    in_tiles = labelled or not fits_rows or generation(soc) == "early"
    return (
        stored(key_cache, key, slot_indices, in_tiles=in_tiles),
        stored(value_cache, value, slot_indices, in_tiles=in_tiles),
    )


def gather_pa_kv_cache(
    key_cache: Array,
    value_cache: Array,
    block_tables: Array,
    seq_lens: Array,
    key: Array,
    value: Array,
    *,
    seq_offset: Array | None = None,
    is_seq_lens_cumsum: bool = False,
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    key, value = key.copy(), value.copy()
    if not (key_cache.size and value_cache.size and key.size and value.size):
        return key, value
    size, row = key_cache.shape[1], 0
    for i, length in enumerate((np.diff(seq_lens) if is_seq_lens_cumsum else seq_lens).tolist()):
        first_column = 0 if seq_offset is None else int(seq_offset[i]) // size
        for j in range(min(length, len(key) - row)):
            column = first_column + j // size
            block = block_tables[i, column] if 0 <= column < block_tables.shape[1] else -1
            for out, cache in ((key, key_cache), (value, value_cache)):
                out[row] = cache[block, j % size] if 0 <= block < len(cache) else 0
            row += 1
    return key, value


def scatter_nd_update_(
    input: Array, indices: Array, updates: Array, *, soc: str = "ascend950"
) -> Array:
    result = input.copy()
    if input.size and indices.size and updates.size:
        for at in np.ndindex(indices.shape[:-1]):
            place = tuple(indices[at].tolist())
            if all(0 <= index < size for index, size in zip(place, input.shape, strict=False)):
                result[place] = updates[at]
    return result
