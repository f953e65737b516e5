"""`scatter_pa_kv_cache`."""

from typing import NamedTuple

from jax_ascend.calling import (
    Arguments,
    InTorch,
    Operand,
    Out,
    Patched,
    Recipe,
    dispatch,
    domains,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, LOOKUP, TILING, not_implemented
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.kernels.cache.pages import Pages
from jax_ascend.ops.cache import layouts
from jax_ascend.ops.cache.rules import CACHE_DTYPES, INDEX_DTYPES

_TILES, _ROWS = "PA_NZ", ("Norm", "", None)


class _Chip(NamedTuple):
    takes_int8_values_alone: bool = False
    takes_more_tokens_than_slots: bool = False
    skips_slots_past_the_end: bool = False
    ignores_spare_slots: bool = False
    largest_block_of_tiles: int | None = None


_CHIPS = {
    Arch.A2: _Chip(ignores_spare_slots=True, largest_block_of_tiles=65535),
    Arch.ASCEND950: _Chip(
        takes_int8_values_alone=True,
        takes_more_tokens_than_slots=True,
        skips_slots_past_the_end=True,
    ),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    LOOKUP.chip(soc, _CHIPS)
    key, value, slots, chip = args.key, args.value, args.slot_mapping, _CHIPS[soc.arch]
    caches = key_cache, value_cache = args.key_cache, args.value_cache
    results, pairs = layouts.copied_into(*caches), ((key, key_cache), (value, value_cache))
    if all(tokens.is_empty or cache.is_empty for tokens, cache in pairs):
        return Recipe(results)
    for name in ("compress_lens", "compress_seq_offsets", "seq_lens"):
        if getattr(args, name) is not None:
            not_implemented(name, f"compression, which `{name}` asks for,", "Leave it out")
    if value.rank == 0:
        not_implemented(value, "a `value` of rank 0", "Use `scatter_nd_update_` for one cache")

    for tokens in (key, value):
        ACLNN.rank(tokens, 3, 4)
    for tokens in (key, value):
        ACLNN.dtype(tokens, CACHE_DTYPES[soc.arch])
    ACLNN.dtype(slots, INDEX_DTYPES)
    for tokens, cache in pairs:
        ACLNN.same_dtype(cache, tokens)
    if args.cache_mode in _ROWS:
        ACLNN.same_dtype(value, key)

    keys, values = _check_tiling(args, chip)
    return Recipe(
        results,
        layouts.storing(keys, values, "slot_mapping"),
        launch("ScatterPaKvCache", key, value, slots, outputs=0),
        domains={
            "slot_mapping": domains.slots_among(
                keys.slots, may_overrun=chip.skips_slots_past_the_end, used=key.shape[0]
            )
        },
    )


def _check_tiling(args: Arguments, chip: _Chip) -> tuple[Pages, Pages]:
    key, value, slots, is_tiled = args.key, args.value, args.slot_mapping, args.cache_mode == _TILES
    key_cache, value_cache = args.key_cache, args.value_cache
    if args.cache_mode not in _ROWS:
        TILING.one_of("cache_mode", args.cache_mode, [_ROWS[0], _TILES])
    if value.dtype == "int8" and not chip.takes_int8_values_alone:
        TILING.dtype(key, ["int8"], "beside an int8 `value`")
    for tensor, rank in ((key, 3), (value, 3), (slots, 1)):
        TILING.rank(tensor, rank, rank)
    TILING.rank(key_cache, 4, 5 if is_tiled else 4)
    TILING.rank(value_cache, key_cache.rank, key_cache.rank, "like `key_cache`")

    layouts.check_same_tokens(TILING, value, key)
    check = layouts.check_tiles if is_tiled else layouts.check_rows
    remedy = 'For caches of shape [P, S, H, D], pass `cache_mode="Norm"`' * is_tiled
    keys, values = check(TILING, key_cache, key, remedy), check(TILING, value_cache, value, remedy)
    layouts.check_same_slots(TILING, value_cache, values, key_cache, keys)
    count, largest = key.shape[0], chip.largest_block_of_tiles
    if not (chip.ignores_spare_slots and slots.size > count):
        TILING.shape(slots, (count,), when="for the tokens of `key`")
    TILING.require(
        chip.takes_more_tokens_than_slots or count <= keys.slots,
        key,
        f"`key` has {count} tokens, but the caches have only {keys.slots} slots",
        "Leave out the padding, or write the tokens in several calls",
    )
    TILING.require(
        not is_tiled or largest is None or keys.block_size <= largest,
        key_cache,
        f"a block has {keys.block_size} slots, but in tiles it may have at most {largest}",
        "Use more and smaller blocks",
    )
    return keys, values


@operator(
    _contract,
    "key_cache",
    "value_cache",
    in_torch=InTorch(returns_updated=False, functional="npu_scatter_pa_kv_cache_functional"),
)
def scatter_pa_kv_cache(
    key: Operand[Out],
    value: Operand[Out],
    key_cache: Patched[Out],
    value_cache: Patched[Out],
    slot_mapping: Operand[Out],
    *,
    compress_lens: Operand[Out] | None = None,
    compress_seq_offsets: Operand[Out] | None = None,
    seq_lens: Operand[Out] | None = None,
    cache_mode: str | None = "PA_NZ",
    soc: str | None = None,
) -> tuple[Out, Out]:
    """Copies tokens into a paged cache, from A2 on. Returns both caches, updated.

    Args:
      key: `[tokens, heads, head_size]` in float16, bfloat16 or int8. ascend950 adds float32, FP8
        and the other integers of up to 32 bits.
      value: like `key`, with a head size of its own.
      key_cache: blocks of slots, in the dtype of `key`.
      value_cache: likewise for `value`.
      slot_mapping: int32 or int64 `[tokens]`. A slot is place `slot % block_size` of block
        `slot // block_size`. A negative one writes nothing.
      compress_lens: this and the next two are not implemented.
      cache_mode: "Norm", "" or `None` for rows, `[blocks, block_size, heads, head_size]`. The
        default means tiles, `[blocks, heads * head_size / tile, block_size, tile]` or
        `[blocks, heads, head_size / tile, block_size, tile]`, where `tile` elements take 32 bytes.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> tokens, cache = jnp.array([1.0, 2.0, 3.0]).reshape(3, 1, 1), jnp.zeros((2, 4, 1, 1))
    >>> slots = jnp.array([5, -1, 0])
    >>> keys, _ = scatter_pa_kv_cache(tokens, tokens, cache, cache, slots, cache_mode="Norm")
    >>> keys[:, :, 0, 0].tolist()
    [[3.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0]]
    """
    return dispatch(scatter_pa_kv_cache, locals())
