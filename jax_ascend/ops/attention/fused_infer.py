"""`fused_infer_attention_score` and `fused_infer_attention_score_v2`."""

import dataclasses
from typing import Any

from jax_ascend.calling import (
    Arguments,
    DType,
    Integers,
    InTorch,
    Operand,
    Out,
    Recipe,
    dispatch,
    each,
    operator,
)
from jax_ascend.core.checks import ACLNN, TORCH, not_implemented
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.ops.attention import rules
from jax_ascend.ops.attention.inference import int8, lengths, masks, recipe, scope, shapes
from jax_ascend.ops.attention.inference.chips import RULES, Rules
from jax_ascend.ops.attention.inference.request import (
    TILED_RANK,
    USUAL_HEAD_SIZES,
    Names,
    Quantisation,
    Request,
)
from jax_ascend.ops.attention.sparse_modes import BANDED, CAUSAL_FROM_END, UNLIMITED, WINDOW

_UNIMPLEMENTED_CHIPS = (Arch.ASCEND310P,)
_IN_TORCH = InTorch(out_names=("attention_out", "softmax_lse"))


def _contract(soc: Soc, args: Arguments) -> Recipe:
    call = Request(
        **_same_in_both(args, args.num_heads),
        scale=args.scale,
        query_lengths=lengths.given(args.actual_seq_lengths),
        key_lengths=lengths.given(args.actual_seq_lengths_kv),
        quantisation=Quantisation(
            args.key_antiquant_scale,
            args.value_antiquant_scale,
            args.key_antiquant_offset,
            args.value_antiquant_offset,
            args.antiquant_scale,
            args.antiquant_offset,
        ),
        wants_lse=args.softmax_lse_flag,
    )
    return _checked(soc, call, args, "antiquant_mode", "key_antiquant_mode", "value_antiquant_mode")


def _contract_v2(soc: Soc, args: Arguments) -> Recipe:
    call = Request(
        **_same_in_both(args, args.num_query_heads),
        names=Names("num_query_heads", "actual_seq_qlen", "actual_seq_kvlen", "dequant_scale_key"),
        scale=args.softmax_scale,
        query_lengths=lengths.given(args.actual_seq_qlen),
        key_lengths=lengths.given(args.actual_seq_kvlen),
        sink=args.learnable_sink,
        quantisation=Quantisation(
            args.dequant_scale_key,
            args.dequant_scale_value,
            args.dequant_offset_key,
            args.dequant_offset_value,
        ),
        wants_lse=args.return_softmax_lse,
    )
    return _checked(soc, call, args, "key_quant_mode", "value_quant_mode")


def _same_in_both(args: Arguments, heads: int) -> dict[str, Any]:
    kept = ("query", "key", "value", "query_rope", "key_rope", "block_size", "inner_precise")
    return {name: getattr(args, name) for name in kept} | {
        "layout": args.input_layout,
        "heads": heads,
        "key_heads": args.num_key_value_heads or heads,
        "table": args.block_table,
        "mask": args.atten_mask,
        "mode": args.sparse_mode,
        "before": args.pre_tokens,
        "after": args.next_tokens,
        "bias": args.pse_shift,
    }


def _checked(soc: Soc, call: Request, args: Arguments, *quant_modes: str) -> Recipe:
    rules.check_head_count(TORCH, call.names.heads, call.heads)
    if call.layout == "NSD":
        not_implemented("input_layout", "layout NSD", "Add an axis in front, and pass BNSD")
    TORCH.one_of("input_layout", call.layout, shapes.LAYOUTS)
    scope.check_ranks(call)
    if soc.arch in _UNIMPLEMENTED_CHIPS:
        remedy = "Use `prompt_flash_attention`, `incre_flash_attention` or `paged_attention`"
        not_implemented(None, f"the operator on {soc.family}", remedy)
    ACLNN.reporting("an unknown status").available(soc.arch in RULES)
    chip = RULES[soc.arch]
    call = dataclasses.replace(call, is_fast_tnd=chip.has_routes and _is_fast_tnd(call))
    scope.check_features(call, args)
    if recipe.is_empty(call):
        return recipe.of_nothing(call, has_lse=True)
    scope.check_combinations(call, chip)
    int8.check_scope(call, chip, {name: getattr(args, name) for name in quant_modes})

    is_single_token = _is_single_token(call, chip)
    call = _as_single_token(call) if is_single_token else int8.routed(call, chip)
    recipe.check(call, soc, chip)
    if call.is_ordinary and call.layout == "BNSD_BSND":
        shapes.check_aligned_heads(call, "in BNSD_BSND")
    if is_single_token and (call.head_size, call.heads, call.table) == (256, call.key_heads, None):
        shapes.check_older_heads(call, call.names.heads, call.heads)
        masks.check_decode_forms(call)
    return recipe.recipe(call, "FusedInferAttentionScore", has_lse=True)


def _is_single_token(call: Request, chip: Rules) -> bool:
    is_usual = call.is_plain and call.is_ordinary and not call.is_int8
    return chip.has_routes and is_usual and call.length == 1


def _as_single_token(call: Request) -> Request:
    if call.mask and call.mask.rank == 2 and call.mask.shape[0] != call.batch:
        not_implemented(
            call.mask,
            f"a mask of {call.mask.shape[0]} rows for {call.batch} sequences of one query each",
            "Leave it out, since this chip ignores `sparse_mode` here, or give it a row for each",
        )
    return dataclasses.replace(
        call.without_band(), mode=BANDED, query_lengths=None, has_mask_by_sequence=True
    )


def _is_fast_tnd(call: Request) -> bool:
    size, rank = call.head_size, call.value.rank
    if call.heads > call.key_heads:
        suits_heads = call.inner_precise == 0
    else:
        is_imprecise = call.query.dtype == "bfloat16" and call.inner_precise == 1
        suits_heads = not (is_imprecise or (call.mode == BANDED and call.mask))
    suits_cache = call.block_size <= shapes.LARGEST_DECODE_BLOCK and (
        rank == 3
        or (rank == 4 and size % 16 == 0 and size not in (*USUAL_HEAD_SIZES, 192))
        or (rank == TILED_RANK and size not in USUAL_HEAD_SIZES)
    )
    return (
        call.layout == "TND"
        and call.is_ordinary
        and size <= 256
        and call.mode in (BANDED, CAUSAL_FROM_END, WINDOW)
        and not (size == 64 and call.sink and call.sink.dtype == "bfloat16")
        and suits_heads
        and (suits_cache or not call.table)
    )


@operator(
    _contract,
    "out",
    "lse",
    look_alikes=each(sparse_mode=(2, 3)),
    in_torch=_IN_TORCH,
)
def fused_infer_attention_score(
    query: Operand[Out],
    key: Operand[Out],
    value: Operand[Out],
    *,
    pse_shift: Operand[Out] | None = None,
    atten_mask: Operand[Out] | None = None,
    actual_seq_lengths: Integers[Out] | None = None,
    actual_seq_lengths_kv: Integers[Out] | None = None,
    dequant_scale1: Operand[Out] | None = None,
    quant_scale1: Operand[Out] | None = None,
    dequant_scale2: Operand[Out] | None = None,
    quant_scale2: Operand[Out] | None = None,
    quant_offset2: Operand[Out] | None = None,
    antiquant_scale: Operand[Out] | None = None,
    antiquant_offset: Operand[Out] | None = None,
    key_antiquant_scale: Operand[Out] | None = None,
    key_antiquant_offset: Operand[Out] | None = None,
    value_antiquant_scale: Operand[Out] | None = None,
    value_antiquant_offset: Operand[Out] | None = None,
    block_table: Operand[Out] | None = None,
    query_padding_size: Operand[Out] | None = None,
    kv_padding_size: Operand[Out] | None = None,
    key_shared_prefix: Operand[Out] | None = None,
    value_shared_prefix: Operand[Out] | None = None,
    actual_shared_prefix_len: Integers[Out] | None = None,
    query_rope: Operand[Out] | None = None,
    key_rope: Operand[Out] | None = None,
    key_rope_antiquant_scale: Operand[Out] | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """Attention for prefill and decode, over dense or paged keys. Returns `out` and `lse`.

    A2 and ascend950 have it. Weights are rounded to the query's dtype before they are normalised.
    A query that sees no key gives zeros, and an `lse` of +inf. `lse` is float32 `[B, N, S, 1]`, or
    `[T, N, 1]` if the sequences are packed. The manual's page on attention has the limits. The
    arguments for a quantised query or result, for left padding and for a shared prefix are not
    implemented.

    Args:
      query: float16 or bfloat16, in `input_layout`.
      key: like `query`, or a paged cache: `[blocks, block_size, heads * D]`,
        `[blocks, heads, block_size, D]` or `[blocks, heads, D / 16, block_size, 16]`. With scales
        it may be int8.
      value: likewise.
      pse_shift: `[B or 1, N, queries, keys]`, added to the scaled scores.
      atten_mask: **a true entry hides a key**. Sparse modes 2 to 4 need it to be
        `np.triu(np.ones((2048, 2048), bool), 1)`, whatever the lengths are.
      actual_seq_lengths: the queries of each sequence, as a list or an array, which may be traced.
        A packed layout needs them, as running totals without a leading 0.
      actual_seq_lengths_kv: the same for keys. With a `block_table` they are always plain lengths.
      antiquant_scale: on A2, the scales of int8 keys and of the values, stacked.
      antiquant_offset: likewise.
      key_antiquant_scale: an int8 key is `(code + offset) * scale`, by head and channel.
      key_antiquant_offset: shaped like the scale.
      value_antiquant_scale: the same for values.
      value_antiquant_offset: likewise.
      block_table: int32 `[B, blocks of a sequence]`. Entries past its last key are never used.
      query_rope: 64 more elements of each query head, for latent attention. Nothing is rotated.
      key_rope: the same for keys.
      num_heads: N.
      scale: the factor on dot products. **It is 1 by default**, and not `1 / sqrt(D)`.
      pre_tokens: how many keys before its own a query sees, in mode 4, or in mode 0 with a mask.
      next_tokens: how many after it.
      input_layout: names the axes. B is sequences, S their padded length, T all of them end to
        end, N heads, D a head's size, and H is N and D merged. `X_Y` gives `out` in Y.
      num_key_value_heads: 0 means N.
      sparse_mode: 0 for an optional mask and a band, 1 for a mask, 2 for causal from the first key,
        3 for causal from the last, and 4 for a band counted from the last.
      inner_precise: 0 to 3. It changes only what is refused.
      block_size: the slots in a block of a paged cache.
      softmax_lse_flag: without it, `lse` has shape `[0]`.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> zeros, rows = jnp.zeros((8, 1, 64), "float16"), jnp.arange(8, dtype="float16")
    >>> out, _ = fused_infer_attention_score(
    ...     zeros, zeros, zeros + rows[:, None, None], input_layout="TND",
    ...     actual_seq_lengths=[5, 8], actual_seq_lengths_kv=[5, 8])
    >>> out[:, 0, 0].tolist()
    [2.0, 2.0, 2.0, 2.0, 2.0, 6.0, 6.0, 6.0]
    """
    return dispatch(fused_infer_attention_score, locals())


@operator(
    _contract_v2,
    "out",
    "lse",
    look_alikes=each(sparse_mode=(2, 3)),
    in_torch=_IN_TORCH,
)
def fused_infer_attention_score_v2(
    query: Operand[Out],
    key: Operand[Out],
    value: Operand[Out],
    *,
    query_rope: Operand[Out] | None = None,
    key_rope: Operand[Out] | None = None,
    pse_shift: Operand[Out] | None = None,
    atten_mask: Operand[Out] | None = None,
    actual_seq_qlen: Integers[Out] | None = None,
    actual_seq_kvlen: Integers[Out] | None = None,
    block_table: Operand[Out] | None = None,
    dequant_scale_query: Operand[Out] | None = None,
    dequant_scale_key: Operand[Out] | None = None,
    dequant_offset_key: Operand[Out] | None = None,
    dequant_scale_value: Operand[Out] | None = None,
    dequant_offset_value: Operand[Out] | None = None,
    dequant_scale_key_rope: Operand[Out] | None = None,
    quant_scale_out: Operand[Out] | None = None,
    quant_offset_out: Operand[Out] | None = None,
    quant_scale_p: Operand[Out] | None = None,
    learnable_sink: Operand[Out] | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    query_quant_mode: int = 0,
    key_quant_mode: int = 0,
    value_quant_mode: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
    query_dtype: DType | None = None,
    key_dtype: DType | None = None,
    value_dtype: DType | None = None,
    query_rope_dtype: DType | None = None,
    key_rope_dtype: DType | None = None,
    key_shared_prefix_dtype: DType | None = None,
    value_shared_prefix_dtype: DType | None = None,
    dequant_scale_query_dtype: DType | None = None,
    dequant_scale_key_dtype: DType | None = None,
    dequant_scale_value_dtype: DType | None = None,
    dequant_scale_key_rope_dtype: DType | None = None,
    out_dtype: DType | None = None,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """`fused_infer_attention_score` under other names, and with a sink. Returns `out` and `lse`.

    Its other arguments are explained there. Those for a quantised query or result, and all that
    end in `_dtype`, are not implemented.

    Args:
      actual_seq_qlen: `actual_seq_lengths`.
      actual_seq_kvlen: `actual_seq_lengths_kv`.
      dequant_scale_key: `key_antiquant_scale`.
      dequant_offset_key: `key_antiquant_offset`.
      dequant_scale_value: `value_antiquant_scale`.
      dequant_offset_value: `value_antiquant_offset`.
      learnable_sink: `[N]`, one more score for each query, which is not scaled and has no value.
      num_query_heads: `num_heads`.
      softmax_scale: `scale`. **It is 1 by default.**
      return_softmax_lse: `softmax_lse_flag`.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> zeros, sink = jnp.zeros((1, 3, 64), "float16"), jnp.zeros(1, "float16")
    >>> out, _ = fused_infer_attention_score_v2(zeros, zeros, zeros + 1, learnable_sink=sink)
    >>> out[0, :, 0].tolist()
    [0.75, 0.75, 0.75]
    """
    return dispatch(fused_infer_attention_score_v2, locals())
