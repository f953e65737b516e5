"""The checks on dtypes, heads, head sizes, pages and sinks."""

from jax_ascend.core.checks import TILING, Shape, either
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.ops.attention import rules, sparse_modes
from jax_ascend.ops.attention.inference.chips import Rules
from jax_ascend.ops.attention.inference.request import ROPE_SIZE, USUAL_HEAD_SIZES, Request
from jax_ascend.ops.attention.layouts import PLAIN_LAYOUTS

_ORDINARY_LAYOUTS = (*PLAIN_LAYOUTS, "BNSD_BSND", "TND")
_PREFILL_LAYOUTS = (*_ORDINARY_LAYOUTS, "NTD", "NTD_TND", "BSH_BNSD", "BSND_BNSD")
_LATENT_DECODE_LAYOUTS = (*PLAIN_LAYOUTS, "TND", "BSH_NBSD", "BSND_NBSD", "BNSD_NBSD", "TND_NTD")
LAYOUTS = tuple(dict.fromkeys(_PREFILL_LAYOUTS + _LATENT_DECODE_LAYOUTS))

MOST_SEQUENCES, LARGEST_HEAD, LARGEST_BLOCK, WIDEST_CACHE = 65536, 512, 1024, 65535
LARGEST_DECODE_BLOCK = 512
_LARGEST_OLDER_GROUP, _MOST_OLDER_HEADS = 64, 256


def check_types(call: Request, soc: Soc) -> None:
    query = call.query
    TILING.dtype(query, soc.half_floats)
    TILING.same_dtype(call.value, call.key)
    TILING.dtype(call.key, [query.dtype, "int8"])
    for rope in filter(None, (call.query_rope, call.key_rope)):
        TILING.same_dtype(rope, query)
    if call.mask:
        remedy = "Pass booleans, with True for a hidden key. What adds to the scores is `pse_shift`"
        TILING.dtype(call.mask, ["bool", "int8", "uint8"], remedy=remedy)
    if call.table:
        TILING.dtype(call.table, ["int32"])
        TILING.rank(call.table, 2, 2)
    TILING.one_of("inner_precise", call.inner_precise, range(4))
    TILING.one_of("sparse_mode", call.mode, sparse_modes.MODES)


def check_heads(call: Request) -> None:
    rules.check_head_groups(TILING, "num_key_value_heads", call.heads, call.key_heads)
    if "H" in call.axes.letters:
        remedy = f"Pass its number of heads as `{call.names.heads}`"
        TILING.multiple(call.query, -1, call.heads, "to split into heads", remedy)
    _check_shape(call, call.query, call.out_shape(call.axes, call.head_size))
    TILING.rank(call.key, call.value.rank, call.value.rank, "like `value`")
    _check_shape(call, call.key, _like_key(call, call.head_size))
    _check_shape(call, call.value, _like_key(call, call.value_size))
    rules.check_at_most(TILING, call.query, "the number of sequences", call.batch, MOST_SEQUENCES)


def _like_key(call: Request, size: int) -> Shape:
    """The shape of a tensor that has `size` elements for each head of each key."""
    key, heads, slots = call.key, call.key_heads, call.block_size
    if not call.table:
        return call.axes.shape(call.axes.batch(call.query), call.axes.length(key), heads, size)
    blocks, width = key.shape[0], 32 if call.is_int8 else 16
    if call.has_tiled_cache:
        TILING.require(
            size % width == 0,
            key,
            f"the head size is {size}, but a cache of rank 5 needs a multiple of {width}",
            "Use a cache of rank 3 or 4",
        )
        return blocks, heads, size // width, slots, width
    return (blocks, slots, heads * size) if key.rank == 3 else (blocks, heads, slots, size)


def _check_shape(call: Request, tensor: Spec, shape: Shape) -> None:
    is_cache = call.table and tensor not in (call.query, call.query_rope)
    form = f"blocks of {call.block_size}" if is_cache else f"layout {call.layout}"
    arguments = "`block_size`" if is_cache else "`input_layout`"
    TILING.shape(
        tensor,
        shape,
        when=f"for {call.heads} query heads, {call.key_heads} key heads and {form}",
        remedy=f"Make it agree with `{call.names.heads}`, `num_key_value_heads` and {arguments}",
    )


def check_kind(call: Request, chip: Rules) -> None:
    if call.has_rope:
        _check_ropes(call)
    for tensor, size in ((call.query, call.head_size), (call.value, call.value_size)):
        rules.check_at_most(TILING, tensor, f"the head size of `{tensor.name}`", size, LARGEST_HEAD)
    sizes = f"for head sizes {call.head_size} and {call.value_size}" + " with rope" * call.has_rope
    TILING.one_of("input_layout", call.layout, _layouts(call, chip), sizes)
    if not (call.is_ordinary and chip.aligns_heads):
        return
    if call.is_plain and call.length > 1:
        check_aligned_heads(call, "with several queries to a sequence")
    TILING.require(
        call.layout != "TND" or call.is_fast_tnd or call.head_size in (*USUAL_HEAD_SIZES, 192),
        call.query,
        f"the head size is {call.head_size}, but this TND call needs 64, 128 or 192",
        "Use a padded layout. Other sizes up to 256 work in TND in sparse mode 3 or 4, with "
        "`inner_precise` 0",
    )


def check_aligned_heads(call: Request, when: str) -> None:
    TILING.require(
        call.head_size % 16 == 0,
        call.query,
        f"the head size is {call.head_size}, but must be a multiple of 16 {when}",
        "Pad each head with zeros, which change no score",
    )


def _check_ropes(call: Request) -> None:
    if not (call.query_rope and call.key_rope):
        missing = "key_rope" if call.query_rope else "query_rope"
        TILING.refuse(missing, f"`{missing}` is None, but its partner is given", "Pass both")
    _check_shape(call, call.query_rope, call.out_shape(call.axes, ROPE_SIZE))
    _check_shape(call, call.key_rope, _like_key(call, ROPE_SIZE))


def _layouts(call: Request, chip: Rules) -> tuple[str, ...]:
    if call.is_ordinary:
        return _PREFILL_LAYOUTS if call.head_size in USUAL_HEAD_SIZES else _ORDINARY_LAYOUTS
    if (call.head_size, call.value_size) == (128 if call.has_rope else 192, 128):
        return _PREFILL_LAYOUTS
    if call.is_latent_decode:
        TILING.one_of(
            "num_key_value_heads", call.key_heads, [1], "for a head size of 512 with rope"
        )
        rules.check_at_most(TILING, call.names.heads, "the number of latent heads", call.heads, 128)
        return _LATENT_DECODE_LAYOUTS
    uneven = ", or both at most 128 without a `block_table`" * chip.has_uneven_heads
    allowed = (
        "both 128 or both 512 with rope" if call.has_rope else f"equal, or 192 and 128{uneven}"
    )
    TILING.require(
        call.is_uneven and chip.has_uneven_heads and not call.table,
        call.value,
        f"the head sizes of `query` and `value` are {call.head_size} and {call.value_size}, but "
        f"must be {allowed}",
        "Pad the heads with zeros to such sizes",
    )
    return (*PLAIN_LAYOUTS, "TND")


def check_paging(call: Request) -> None:
    if not (table := call.table):
        return
    rows = table.shape[0]
    TILING.require(
        rows == call.batch or (call.is_fast_tnd and rows > call.batch),
        table,
        f"`block_table` has {rows} rows, but there are {call.batch} sequences",
        "Give it one row for each",
    )
    check_block_size(call, 16, LARGEST_BLOCK)
    for cache in (call.key, call.value):
        if cache.rank == 3:
            what = f"the width of `{cache.name}`"
            rules.check_at_most(TILING, cache, what, cache.shape[2], WIDEST_CACHE, "Use rank 4")
    if not call.axes.is_packed:
        check_block_of_unusual_heads(call, call.length)


def check_block_of_unusual_heads(call: Request, queries: int) -> None:
    """`queries` is the most that a sequence has."""
    if call.is_ordinary and call.head_size not in USUAL_HEAD_SIZES and not call.is_fast_tnd:
        limits = (128, LARGEST_BLOCK) if queries > 1 else (16, LARGEST_DECODE_BLOCK)
        check_block_size(call, *limits, f" for a head size of {call.head_size}")


def check_block_size(call: Request, factor: int, most: int, when: str = "") -> None:
    TILING.require(
        call.block_size in range(factor, most + 1, factor),
        "block_size",
        f"`block_size` is {call.block_size}, but must be a multiple of {factor} up to {most}{when}",
        "Use blocks of 128",
    )


def check_cache_layout(call: Request) -> None:
    if call.key.rank == 4:
        TILING.one_of("input_layout", call.layout, ["BNSD"], "with this cache of rank 4")


def check_sink(call: Request, chip: Rules) -> None:
    if not (sink := call.sink):
        return
    TILING.shape(sink, (call.heads,), when="for the query heads")
    if not (chip.has_general_sinks or call.is_fast_tnd):
        TILING.dtype(sink, ["bfloat16"], "in this call")
        return
    TILING.same_dtype(sink, call.query)
    TILING.one_of("inner_precise", call.inner_precise, [0], "with a sink")
    if chip.has_general_sinks:
        sizes = (*USUAL_HEAD_SIZES, 192)
        TILING.require(
            call.head_size in sizes and call.value_size in USUAL_HEAD_SIZES,
            sink,
            f"the head sizes are {call.head_size} and {call.value_size}, but with a sink must be "
            f"{either(sizes)} for `query`, and {either(USUAL_HEAD_SIZES)} for `value`",
            "Pad the heads with zeros to such sizes",
        )
        TILING.require(not call.bias, sink, "a sink cannot go with `pse_shift`", "Leave one out")


def check_older_heads(call: Request, name: str, count: int) -> None:
    """The limits of the kernels behind the two older operators. `name` has `count` heads."""
    rules.check_at_most(TILING, name, f"`{name}`", count, _MOST_OLDER_HEADS)
    check_group_size(call, _LARGEST_OLDER_GROUP)


def check_group_size(call: Request, most: int) -> None:
    group, what = call.heads // call.key_heads, "the number of query heads for each key head"
    rules.check_at_most(TILING, "num_key_value_heads", what, group, most, "Repeat the key heads")
