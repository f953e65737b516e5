"""The shapes of a paged cache, and the checks that hold it to its tokens."""

from jax_ascend.calling import Arguments, Kernel, Result, Role, Update
from jax_ascend.core.checks import Stage
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.cache.pages import Pages

_TILE_BYTES = 32
LABELLED_BLOCK_MULTIPLE = 16


def tile_width(tensor: Spec) -> int:
    return _TILE_BYTES // tensor.storage_dtype.itemsize


def check_rows(stage: Stage, cache: Spec, tokens: Spec, remedy: str = "") -> Pages:
    """For a `cache` of rank 4, and `tokens` that are `[N, H, D]`."""
    pages = Pages(*cache.shape[:2], *tokens.shape[1:])
    stage.shape(cache, pages.shape, when=f"to hold `{tokens.name}` in rows", remedy=remedy)
    return pages


def check_tiles(stage: Stage, cache: Spec, tokens: Spec, remedy: str = "") -> Pages:
    """For a `cache` of rank 4, or of rank 5 with an axis for the heads."""
    (_, heads, size), width = tokens.shape, tile_width(cache)
    stage.multiple(tokens, -1, width, "for a cache of tiles", remedy)
    pages = Pages(cache.shape[0], cache.shape[-2], heads, size, width)
    by_head = (pages.blocks, heads, size // width, pages.block_size, width)
    wanted = by_head if cache.rank == len(by_head) else pages.shape
    stage.shape(cache, wanted, when=f"to hold `{tokens.name}` in tiles", remedy=remedy)
    return pages


def check_same_slots(stage: Stage, cache: Spec, pages: Pages, other: Spec, others: Pages) -> None:
    stage.require(
        (pages.blocks, pages.block_size) == (others.blocks, others.block_size),
        cache,
        f"`{cache.name}` has {pages.blocks} blocks of {pages.block_size} slots, "
        f"but `{other.name}` has {others.blocks} of {others.block_size}",
        "Give both caches the same blocks",
    )


def check_same_tokens(stage: Stage, value: Spec, key: Spec) -> None:
    stage.shape(value, (*key.shape[:2], value.shape[2]), when="for the tokens and heads of `key`")


def copied_into(*caches: Spec) -> dict[str, Result]:
    return {cache.name: Result(cache, Role.COPY) for cache in caches}


def storing(keys: Pages, values: Pages, slots: str) -> Kernel:
    """Copies `key` and `value` into their caches, at the first entries of the argument `slots`."""

    def kernel(arrays: Arguments) -> dict[str, Update]:
        used = getattr(arrays, slots)[: len(arrays.key)]
        return {
            "key_cache": keys.store(arrays.key, used),
            "value_cache": values.store(arrays.value, used),
        }

    return kernel
