"""`paged_attention` and `paged_attention_get_workspace`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jax_ascend.calling import (
    Arguments,
    Integers,
    InTorch,
    Operand,
    Out,
    Recipe,
    Result,
    Updated,
    dispatch,
    operator,
)
from jax_ascend.core import atb
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.kernels.attention import Context, Pages, Scoring, Spans, attend
from jax_ascend.ops.attention import rules
from jax_ascend.ops.attention.atb import rules as shared
from jax_ascend.ops.attention.inference import shapes
from jax_ascend.ops.attention.inference.request import USUAL_HEAD_SIZES

_TILE, _LARGEST_BLOCK_OF_A_HEAD = 16, 16384


class _Sizes(NamedTuple):
    key_heads: int
    heads: tuple[int, int]  # Of keys and of values.
    slots: int


def _check_early_sizes(args: Arguments, sizes: _Sizes) -> None:
    shared.check_equal_sizes(args.value_cache, sizes.heads)
    shared.check_head_sizes(args.query, args.value_cache, sizes.heads, 256)
    _check_block_of_a_head(args, sizes)


def _check_a2_sizes(args: Arguments, sizes: _Sizes) -> None:
    shared.check_head_sizes(args.query, args.value_cache, sizes.heads, 576)
    if max(sizes.heads) > 256:
        what = "the block size for heads above 256"
        rules.check_at_most(atb.KERNEL, args.key_cache, what, sizes.slots, 128, "Use blocks of 128")
    elif sizes.heads == (256, 256) and sizes.slots > 128:
        atb.KERNEL.multiple(args.key_cache, 1, 128, "for heads of 256, if it is above that")
    elif sizes.heads[0] == sizes.heads[1] < 256:
        _check_block_of_a_head(args, sizes)


def _check_950_sizes(args: Arguments, sizes: _Sizes) -> None:
    """The call goes on to `fused_infer_attention_score`, and so has its limits."""
    size, cache = sizes.heads[0], args.key_cache
    shared.check_equal_sizes(args.value_cache, sizes.heads)
    shared.check_head_sizes(args.query, args.value_cache, sizes.heads, shapes.LARGEST_HEAD)
    most = shapes.LARGEST_BLOCK if size in USUAL_HEAD_SIZES else shapes.LARGEST_DECODE_BLOCK
    rules.check_at_most(atb.KERNEL, cache, "the block size", sizes.slots, most, "Use blocks of 128")
    token = sizes.key_heads * size
    rules.check_at_most(atb.KERNEL, cache, "the size of a token", token, shapes.WIDEST_CACHE)
    lengths, what = args.context_lens, "the number of sequences"
    rules.check_at_most(atb.KERNEL, lengths, what, lengths.size, shapes.MOST_SEQUENCES)


def _check_block_of_a_head(args: Arguments, sizes: _Sizes) -> None:
    what, count = "the head size times the block size", sizes.heads[0] * sizes.slots
    most, remedy = _LARGEST_BLOCK_OF_A_HEAD, "Use smaller blocks"
    rules.check_at_most(atb.KERNEL, args.key_cache, what, count, most, remedy)


class _Chip(NamedTuple):
    check_sizes: Callable[[Arguments, _Sizes], None]
    has_tiles: bool = False  # Otherwise its caches are rows.
    in_float16: bool = False
    skips_empty_sequences: bool = False  # They take no row of `query` and `out`.
    has_strict_attributes: bool = False


_EARLY = _Chip(_check_early_sizes, has_tiles=True, in_float16=True)
_CHIPS = {
    Arch.ASCEND310P: _EARLY,
    Arch.ASCEND910: _EARLY,
    Arch.A2: _Chip(_check_a2_sizes, skips_empty_sequences=True),
    Arch.ASCEND950: _Chip(_check_950_sizes, has_strict_attributes=True),
}
_LENGTHS_ON_HOST = {"context_lens": (Arch.A2, Arch.ASCEND950)}


def _checked(soc: Soc, args: Arguments) -> _Sizes:
    query, out, table, lengths = args.query, args.out, args.block_table, args.context_lens
    caches, chip = (args.key_cache, args.value_cache), _CHIPS[soc.arch]
    key_heads = shared.check_attributes(args)
    if chip.has_strict_attributes:
        rule = f"`scale_value` is {args.scale_value:g}, but must be above 0 and at most 1"
        atb.ATTRIBUTE.require(0 < args.scale_value <= 1, "scale_value", rule, "Scale `query`")
        rules.check_head_count(atb.ATTRIBUTE, "num_kv_heads", args.num_kv_heads)
    atb.check_not_empty(query, *caches, table, lengths, out)
    atb.check_plain(query, table, lengths, out, *(() if chip.has_tiles else caches))
    atb.check_labels(*caches)
    for tensor in (table, lengths):
        atb.MIX.dtype(tensor, ["int32"])
    shared.check_floats(soc, query, *caches, out)
    for tensor, rank in (
        (query, 3),
        (caches[0], 4),
        (caches[1], 4),
        (table, 2),
        (lengths, 1),
        (out, 3),
    ):
        atb.RANK.rank(tensor, rank, rank)

    slots_axis = 2 if chip.has_tiles else 1
    blocks, slots = caches[0].shape[0], caches[0].shape[slots_axis]
    for tensor, cache in zip((query, out), caches, strict=True):
        size = tensor.shape[2]
        atb.SIZE.shape(tensor, (tensor.shape[0], args.num_heads, size), when="for `num_heads`")
        if chip.has_tiles:
            atb.SIZE.multiple(tensor, -1, _TILE, "for a cache of tiles")
        rows, tiles = (slots, key_heads, size), (key_heads * size // _TILE, slots, _TILE)
        when = f"for {key_heads} key heads, each like a head of `{tensor.name}`"
        atb.SIZE.shape(cache, (blocks, *(tiles if chip.has_tiles else rows)), when=when)
    for tensor in (query, table, out):
        atb.SIZE.require(
            tensor.shape[0] >= lengths.size,
            tensor,
            f"`{tensor.name}` has {tensor.shape[0]} rows, but there are {lengths.size} sequences",
            "Give it one for each",
        )
    atb.KERNEL.multiple(caches[0], slots_axis, _TILE, "as the size of a block")
    sizes = _Sizes(key_heads, (query.shape[2], out.shape[2]), slots)
    chip.check_sizes(args, sizes)
    return sizes


def _contract(soc: Soc, args: Arguments) -> Recipe:
    slots, chip, count = _checked(soc, args).slots, _CHIPS[soc.arch], args.context_lens.size

    def kernel(arrays: Arguments) -> jax.Array:
        pages, has_keys = (
            Pages.of_tiles if chip.has_tiles else Pages.of_rows,
            arrays.context_lens > 0,
        )
        keys, values = pages(arrays.key_cache), pages(arrays.value_cache)
        context = Context.paged(keys, values, arrays.block_table[:count], arrays.context_lens)
        queries = has_keys.astype(np.int32)
        is_packed = chip.skips_empty_sequences
        spans = Spans.packed(queries, count) if is_packed else Spans.padded(count, 1, queries)
        scoring = Scoring(args.scale_value, in_float16=chip.in_float16)
        result = attend(arrays.query[:count], spans, context, scoring)
        return shared.written(arrays.out, result.out, spans)

    capacity, blocks = args.block_table.shape[1] * slots, args.key_cache.shape[0]
    domains = {
        "context_lens": rules.lengths_up_to(capacity).within(0, capacity),
        "block_table": rules.used_blocks(
            blocks, args.block_table, slots, lambda read: read("context_lens")
        ),
    }
    results = {"out": shared.result_in(args.out)}
    return Recipe(results, kernel, ("PagedAttention",), domains=domains, ignored=("workspace",))


def _workspace_contract(soc: Soc, args: Arguments) -> Recipe:
    _checked(soc, args)
    workspace = Result.index((0,), "uint8").defined_if(False)
    return Recipe({"workspace": workspace}, ignored=("key_cache", "value_cache"))


@operator(
    _contract,
    "out",
    atb="PagedAttention",
    in_torch=InTorch(returns_updated=False, on_host=_LENGTHS_ON_HOST),
)
def paged_attention(
    query: Operand[Out],
    key_cache: Operand[Out],
    value_cache: Operand[Out],
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Operand[Out],
    context_lens: Integers[Out],
    out: Updated[Out],
    *,
    workspace: Operand[Out] | None = None,
    soc: str | None = None,
) -> Out:
    """ATB's decode step: one query of each sequence attends to its paged keys. Returns `out`.

    ascend310p and ascend910 keep the scores in float16, which moves weights by percents where they
    are large.

    Args:
      query: `[B, num_heads, D]` in float16, or from A2 on in bfloat16.
      key_cache: `[blocks, slots, H, D]`. Before A2 it is `[blocks, H * D / 16, slots, 16]`.
      value_cache: likewise, with head size Dv.
      num_kv_heads: H. Except on ascend950, 0 means `num_heads`.
      num_heads: the heads of `query`.
      scale_value: the factor on dot products.
      block_table: int32 `[B, blocks of a sequence]`.
      context_lens: int32 `[B]`, the keys of each sequence. **On A2 a sequence of length 0 takes no
        row** of `query` or `out`, so the later ones move up.
      out: `[B, num_heads, Dv]`. Rows that belong to no sequence with keys stay as they are.
      workspace: ignored.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> query, slots = jnp.zeros((1, 1, 1), "float16"), jnp.arange(32, dtype="float16")
    >>> cache, table = slots.reshape(2, 16, 1, 1), jnp.array([[1]], "int32")
    >>> paged_attention(query, cache, cache, 1, 1, 1.0, table, [3], query).item()
    17.0
    """
    return dispatch(paged_attention, locals())


@operator(
    _workspace_contract,
    "workspace",
    atb="PagedAttention",
    in_torch=InTorch(on_host=_LENGTHS_ON_HOST),
)
def paged_attention_get_workspace(
    query: Operand[Out],
    key_cache: Operand[Out],
    value_cache: Operand[Out],
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Operand[Out],
    context_lens: Integers[Out],
    out: Operand[Out],
    *,
    soc: str | None = None,
) -> Out:
    """Makes the checks of `paged_attention`, and returns its scratch memory: no bytes, here.

    >>> import jax.numpy as jnp
    >>> query, cache = jnp.zeros((1, 1, 1), "float16"), jnp.zeros((1, 16, 1, 1), "float16")
    >>> table = jnp.array([[0]], "int32")
    >>> paged_attention_get_workspace(query, cache, cache, 1, 1, 1.0, table, [3], query).shape
    (0,)
    """
    return dispatch(paged_attention_get_workspace, locals())
