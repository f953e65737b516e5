"""`incre_flash_attention`."""

import dataclasses

from jax_ascend.calling import Arguments, Integers, Operand, Out, Recipe, dispatch, operator
from jax_ascend.core.checks import TILING, TORCH, not_implemented
from jax_ascend.core.soc import Soc
from jax_ascend.ops.attention import rules
from jax_ascend.ops.attention.inference import int8, lengths, masks, recipe, scope, shapes
from jax_ascend.ops.attention.inference.chips import IS_RESTRICTED, LONGEST_RESTRICTED, OLDER_RULES
from jax_ascend.ops.attention.inference.request import Names, Quantisation, Request
from jax_ascend.ops.attention.layouts import PLAIN_LAYOUTS

_USE_FUSED = "Use `fused_infer_attention_score`"


def _contract(soc: Soc, args: Arguments) -> Recipe:
    TORCH.available(soc.arch in IS_RESTRICTED, remedy=_USE_FUSED)
    call = Request(
        args.query,
        args.key,
        args.value,
        args.input_layout,
        args.num_heads,
        args.num_key_value_heads or args.num_heads,
        args.scale_value,
        Names(key_lengths="actual_seq_lengths", key_scale="antiquant_scale"),
        key_lengths=lengths.given(args.actual_seq_lengths),
        table=args.block_table,
        block_size=args.block_size,
        mask=args.atten_mask,
        bias=args.pse_shift,
        quantisation=Quantisation(scales=args.antiquant_scale, offsets=args.antiquant_offset),
        inner_precise=args.inner_precise,
        has_mask_by_sequence=True,
    )
    rules.check_head_count(TORCH, "num_heads", call.heads)
    TILING.one_of("input_layout", call.layout, PLAIN_LAYOUTS)
    scope.check_ranks(call)
    scope.check_features(call, args)
    TILING.not_empty(call.query)
    rules.check_at_most(TILING, call.query, "the length of `query`", call.length, 16, _USE_FUSED)
    if call.length > 1:
        not_implemented(call.query, "a call with several queries to a sequence", _USE_FUSED)
    if recipe.is_empty(call):
        return recipe.of_nothing(call, has_lse=False)
    if call.has_tiled_cache:
        not_implemented(call.key, "a cache of rank 5", _USE_FUSED)
    scope.check_even_heads(call)
    int8.check_scope(call, OLDER_RULES, {})
    if IS_RESTRICTED[soc.arch]:
        _check_restricted(call)
    recipe.check(call, soc, OLDER_RULES)
    shapes.check_older_heads(call, "num_key_value_heads", call.key_heads)
    masks.check_decode_forms(call)
    if call.table:
        shapes.check_block_size(call, 16, shapes.LARGEST_DECODE_BLOCK)
        shapes.check_cache_layout(call)
    checked = recipe.recipe(call, "IncreFlashAttention", has_lse=False)
    return dataclasses.replace(checked, ignored=("padding_mask",))


def _check_restricted(call: Request) -> None:
    for argument, what, is_asked_for in (
        ("block_table", "a paged cache", call.table),
        ("key", "an int8 cache", call.is_int8),
        ("pse_shift", "`pse_shift`", call.bias),
    ):
        if is_asked_for:
            not_implemented(argument, f"{what} on this chip", "Choose another `soc`")
    shapes.check_aligned_heads(call, "on this chip")
    rules.check_at_most(TILING, call.query, "the number of sequences", call.batch, 256)
    keys = call.axes.length(call.value)
    rules.check_at_most(TILING, call.value, "the length of `value`", keys, LONGEST_RESTRICTED)
    if 0 < call.key_heads < call.heads:
        rules.check_at_most(TILING, call.query, "the size of grouped heads", call.head_size, 128)
        shapes.check_group_size(call, 32)
        TILING.one_of("input_layout", call.layout, ["BNSD"], "with grouped heads")


@operator(_contract, "out")
def incre_flash_attention(
    query: Operand[Out],
    key: Operand[Out],
    value: Operand[Out],
    *,
    padding_mask: Operand[Out] | None = None,
    atten_mask: Operand[Out] | None = None,
    pse_shift: Operand[Out] | None = None,
    actual_seq_lengths: Integers[Out] | None = None,
    antiquant_scale: Operand[Out] | None = None,
    antiquant_offset: Operand[Out] | None = None,
    block_table: Operand[Out] | None = None,
    dequant_scale1: Operand[Out] | None = None,
    quant_scale1: Operand[Out] | None = None,
    dequant_scale2: Operand[Out] | None = None,
    quant_scale2: Operand[Out] | None = None,
    quant_offset2: Operand[Out] | None = None,
    kv_padding_size: Operand[Out] | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    block_size: int = 0,
    inner_precise: int = 1,
    soc: str | None = None,
) -> Out:
    """The older operator for a decode step, with one query to a sequence, on ascend310p and A2.

    It computes `out` as `fused_infer_attention_score` does, where most arguments are explained.
    Those for a quantised query or result, and for left padding, are not implemented.

    Args:
      padding_mask: ignored.
      atten_mask: `[B, keys]`, `[B, 1, keys]` or `[B, 1, 1, keys]`. A true entry hides a key.
      actual_seq_lengths: the number of **keys** of each sequence.
      antiquant_scale: for int8 keys and values, the scales of both, stacked: `[2, heads, 1, D]`.
      scale_value: the factor on dot products. **It is 1 by default.**
      input_layout: BSH, BSND or BNSD.
      inner_precise: 0 or 1.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> query, values = jnp.zeros((1, 1, 1), "float16"), jnp.array([[[1], [3], [8]]], "float16")
    >>> incre_flash_attention(query, values, values, actual_seq_lengths=[2], soc="A2").item()
    2.0
    """
    return dispatch(incre_flash_attention, locals())
