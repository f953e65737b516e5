"""`gather_pa_kv_cache`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_ascend.calling import (
    Arguments,
    InTorch,
    Operand,
    Out,
    Recipe,
    Result,
    Role,
    Updated,
    dispatch,
    domains,
    launch,
    operator,
)
from jax_ascend.core import atb
from jax_ascend.core.checks import ACLNN, LOOKUP, TILING, not_implemented
from jax_ascend.core.dtypes import E4M3
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.cache import gathering
from jax_ascend.ops.cache import layouts
from jax_ascend.ops.cache.rules import CACHE_DTYPES, INDEX_DTYPES


class _Chip(NamedTuple):
    index_dtypes: tuple[str, ...]
    values_beside_fp8_keys: tuple[str, ...] = ()
    checks_bounds: bool = False
    implements_any_width: bool = False  # Or only tokens that fill whole tiles.


_CHIPS = {
    Arch.A2: _Chip(("int32",)),
    Arch.ASCEND950: _Chip(
        INDEX_DTYPES, ("float16", "bfloat16"), checks_bounds=True, implements_any_width=True
    ),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    LOOKUP.chip(soc, _CHIPS)
    key, value, chip = args.key, args.value, _CHIPS[soc.arch]
    pairs = (key, args.key_cache), (value, args.value_cache)
    if any(tensor.is_empty for pair in pairs for tensor in pair):
        return Recipe(layouts.copied_into(key, value))
    _check_ranks_and_dtypes(soc, args, chip)
    _check_sizes(args, chip)
    rows, block_size, columns = key.shape[0], args.key_cache.shape[1], args.block_tables.shape[1]

    def sources(arrays: Arguments) -> gathering.Sources:
        lengths = jnp.diff(arrays.seq_lens) if args.is_seq_lens_cumsum else arrays.seq_lens
        return gathering.sources(arrays.block_tables, lengths, arrays.seq_offset, rows, block_size)

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        at = sources(arrays)
        return {
            "key": gathering.gathered(arrays.key_cache, arrays.key, at),
            "value": gathering.gathered(arrays.value_cache, arrays.value, at),
        }

    def result(tokens: Spec, cache: Spec) -> Result:
        def in_bounds(arrays: Arguments) -> jax.Array:
            at = sources(arrays)
            return at.is_within(cache.shape[0]) | ~at.is_written

        return Result(tokens, Role.COPY).defined_where(None if chip.checks_bounds else in_bounds)

    read = args.key_cache, args.value_cache, args.block_tables, args.seq_lens, args.seq_offset
    return Recipe(
        {tokens.name: result(tokens, cache) for tokens, cache in pairs},
        kernel,
        launch("GatherPaKvCache", *read, outputs=2),
        domains={
            "block_tables": domains.picks_among(min(cache.shape[0] for _, cache in pairs)),
            "seq_lens": domains.sequence_lengths(
                rows,
                longest=(columns - (args.seq_offset is not None)) * block_size,
                are_summed=args.is_seq_lens_cumsum,
                may_overrun=chip.checks_bounds,
            ),
            "seq_offset": domains.picks_among(2 * block_size).within(0),
        },
    )


def _check_ranks_and_dtypes(soc: Soc, args: Arguments, chip: _Chip) -> None:
    key_cache, value_cache, table = args.key_cache, args.value_cache, args.block_tables
    vectors = [tensor for tensor in (args.seq_lens, args.seq_offset) if tensor]
    for cache in filter(atb.is_labelled, (key_cache, value_cache)):
        not_implemented(cache, "a cache in FRACTAL_NZ", "Keep it in rows, [P, S, H, D]")
    ranks = (key_cache, 4), (value_cache, 4), (table, 2), (args.key, 3), (args.value, 3)
    for tensor, rank in (*ranks, *((vector, 1) for vector in vectors)):
        ACLNN.rank(tensor, rank, rank)
    for tokens, cache in ((args.key, key_cache), (args.value, value_cache)):
        ACLNN.dtype(cache, CACHE_DTYPES[soc.arch])
        ACLNN.same_dtype(tokens, cache)
    ACLNN.dtype(table, INDEX_DTYPES)
    for vector in vectors:
        ACLNN.same_dtype(vector, table)
    TILING.dtype(table, chip.index_dtypes)
    others = chip.values_beside_fp8_keys if key_cache.dtype == E4M3 else ()
    TILING.dtype(value_cache, [key_cache.dtype, *others], "beside this `key_cache`")


def _check_sizes(args: Arguments, chip: _Chip) -> None:
    key, value, table = args.key, args.value, args.block_tables
    TILING.not_empty(table)
    count, when = table.shape[0], "for the rows of `block_tables`"
    TILING.shape(args.seq_lens, (count + args.is_seq_lens_cumsum,), when=when)
    if args.seq_offset:
        TILING.shape(args.seq_offset, (count,), when=when)
    layouts.check_same_tokens(TILING, value, key)
    keys = layouts.check_rows(TILING, args.key_cache, key)
    values = layouts.check_rows(TILING, args.value_cache, value)
    TILING.require(
        values.block_size == keys.block_size,
        args.value_cache,
        f"`value_cache` has blocks of {values.block_size}, but `key_cache` of {keys.block_size}",
        "Give both caches one block size",
    )
    for tokens in (key, value):
        fills_tiles = tokens.size // tokens.shape[0] % layouts.tile_width(tokens) == 0
        if not (fills_tiles or chip.implements_any_width):
            not_implemented(tokens, "on this chip, a token that is no multiple of 32 bytes")


@operator(
    _contract,
    "key",
    "value",
    in_torch=InTorch(returns_updated=False, functional="npu_gather_pa_kv_cache_functional"),
)
def gather_pa_kv_cache(
    key_cache: Operand[Out],
    value_cache: Operand[Out],
    block_tables: Operand[Out],
    seq_lens: Operand[Out],
    key: Updated[Out],
    value: Updated[Out],
    *,
    seq_offset: Operand[Out] | None = None,
    is_seq_lens_cumsum: bool = False,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """Copies sequences out of a paged cache, from A2 on. Returns `key` and `value`, updated.

    Args:
      key_cache: `[P, S, H, D]`, in a dtype that `scatter_pa_kv_cache` takes.
      value_cache: `[P, S, H, Dv]`.
      block_tables: `[B, M]`, the blocks of each sequence. The three index tensors are all int32, or
        on ascend950 all int64.
      seq_lens: `[B]`, how many tokens to copy of each.
      key: `[N, H, D]`. The sequences fill it from row 0, and later rows keep their content.
      value: `[N, H, Dv]`.
      seq_offset: `[B]`, how many tokens to skip. It is rounded down to a whole block.
      is_seq_lens_cumsum: whether `seq_lens` holds the B + 1 running sums, from 0.
      soc: the chip.

    >>> cache, out = jnp.arange(6.0).reshape(3, 2, 1, 1), jnp.full((4, 1, 1), -1.0)
    >>> key, _ = gather_pa_kv_cache(cache, cache, jnp.array([[2, 0]]), jnp.array([3]), out, out)
    >>> key.ravel().tolist()
    [4.0, 5.0, 0.0, -1.0]
    """
    return dispatch(gather_pa_kv_cache, locals())
