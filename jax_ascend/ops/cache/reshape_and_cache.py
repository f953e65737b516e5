"""`reshape_and_cache`."""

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
    operator,
)
from jax_ascend.core import atb
from jax_ascend.core.checks import not_implemented
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.ops.cache import layouts

_HALVES = ("float16", "bfloat16")
_DTYPES = (*_HALVES, "int8")


class _Chip(NamedTuple):
    has_rows: bool  # Without them, a plain cache is taken for tiles.
    implements_tiles: bool = True
    implements_int8: bool = True


_CHIPS = {
    Arch.ASCEND950: _Chip(has_rows=True, implements_tiles=False),
    Arch.A2: _Chip(has_rows=True),
    Arch.ASCEND310P: _Chip(has_rows=False, implements_int8=False),
    Arch.ASCEND910: _Chip(has_rows=False, implements_int8=False),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    key, value, slots, chip = args.key, args.value, args.slot_indices, _CHIPS[soc.arch]
    caches = key_cache, value_cache = args.key_cache, args.value_cache
    atb.check_written(*caches)
    atb.check_not_empty(key, value, *caches, slots)
    atb.check_plain(key, value, slots)
    is_tiled = atb.check_labels(*caches) or not chip.has_rows
    _check_dtypes(args, chip, is_tiled)
    atb.check_bfloat16(soc, key, value)
    for tensor, rank in ((key, 3), (value, 3), (key_cache, 4), (value_cache, 4), (slots, 1)):
        atb.RANK.rank(tensor, rank, rank)

    layouts.check_same_tokens(atb.SIZE, value, key)
    atb.SIZE.shape(slots, key.shape[:1], when="for the tokens of `key`")
    check = layouts.check_tiles if is_tiled else layouts.check_rows
    keys, values = check(atb.SIZE, key_cache, key), check(atb.SIZE, value_cache, value)
    layouts.check_same_slots(atb.SIZE, value_cache, values, key_cache, keys)
    if is_tiled:
        atb.SIZE.multiple(key_cache, 2, layouts.LABELLED_BLOCK_MULTIPLE, "as a block of tiles")
    return Recipe(
        layouts.copied_into(*caches),
        layouts.storing(keys, values, "slot_indices"),
        ("ReshapeAndCache",),
        domains={"slot_indices": domains.slots_among(keys.slots)},
    )


def _check_dtypes(args: Arguments, chip: _Chip, is_tiled: bool) -> None:
    key, value = args.key, args.value
    atb.MIX.dtype(key, _DTYPES)
    atb.MIX.same_dtype(args.key_cache, key)
    atb.MIX.same_dtype(args.value_cache, value)
    atb.MIX.dtype(args.slot_indices, ["int32"])
    if key.dtype == "int8" and not chip.implements_int8:
        not_implemented(key, "an int8 cache on this chip", "Keep the cache in float16")
    if is_tiled:
        atb.MIX.dtype(value, _HALVES, "in a cache of tiles")
    else:
        atb.MIX.same_dtype(value, key)
    if is_tiled and not chip.implements_tiles:
        not_implemented("key_cache", "a labelled cache on this chip", "Use `scatter_pa_kv_cache`")


@operator(
    _contract,
    "key_cache",
    "value_cache",
    atb="ReshapeAndCache",
    in_torch=InTorch(returns_updated=False),
)
def reshape_and_cache(
    key: Operand[Out],
    value: Operand[Out],
    key_cache: Patched[Out],
    value_cache: Patched[Out],
    slot_indices: Operand[Out],
    *,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """ATB's way to copy tokens into a paged cache. Returns both caches, updated.

    Args:
      key: `[tokens, heads, head_size]` in float16, or from A2 on in bfloat16 or int8.
      value: like `key`, with a head size of its own.
      key_cache: blocks of slots, in the dtype of `key`. It is rows,
        `[blocks, block_size, heads, head_size]`, unless both caches have the format FRACTAL_NZ.
        Then it is tiles, `[blocks, heads * head_size / tile, block_size, tile]`, where `tile`
        elements take 32 bytes. ascend310p and ascend910 have only tiles.
      value_cache: likewise for `value`.
      slot_indices: int32 `[tokens]`. A slot is place `slot % block_size` of block
        `slot // block_size`. A negative one writes nothing.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> token, cache = jnp.ones((1, 1, 1), jnp.float16), jnp.zeros((2, 2, 1, 1), jnp.float16)
    >>> keys, values = reshape_and_cache(token, 2 * token, cache, cache, jnp.array([2]))
    >>> values[:, :, 0, 0].tolist()
    [[0.0, 0.0], [2.0, 0.0]]
    """
    return dispatch(reshape_and_cache, locals())
