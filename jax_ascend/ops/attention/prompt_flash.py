"""`prompt_flash_attention`."""

import dataclasses

from jax_ascend.calling import Arguments, Integers, Operand, Out, Recipe, dispatch, each, operator
from jax_ascend.core.checks import TILING, TORCH, not_implemented
from jax_ascend.core.soc import Soc
from jax_ascend.ops.attention import rules
from jax_ascend.ops.attention.inference import lengths, masks, recipe, scope, shapes
from jax_ascend.ops.attention.inference.chips import IS_RESTRICTED, LONGEST_RESTRICTED, OLDER_RULES
from jax_ascend.ops.attention.inference.lengths import Lengths
from jax_ascend.ops.attention.inference.request import Request
from jax_ascend.ops.attention.layouts import PLAIN_LAYOUTS
from jax_ascend.ops.attention.sparse_modes import MODES, UNLIMITED, WINDOW

_PRECISE = 10  # Added to a mode, it asks for `inner_precise` 0.


def _contract(soc: Soc, args: Arguments) -> Recipe:
    TORCH.available(soc.arch in IS_RESTRICTED, remedy="Use `fused_infer_attention_score`")
    call = Request(
        args.query,
        args.key,
        args.value,
        args.input_layout,
        args.num_heads,
        args.num_key_value_heads or args.num_heads,
        args.scale_value,
        query_lengths=lengths.given(args.actual_seq_lengths),
        key_lengths=lengths.given(args.actual_seq_lengths_kv),
        mask=args.atten_mask,
        mode=args.sparse_mode % _PRECISE,
        before=args.pre_tokens,
        after=args.next_tokens,
        bias=args.pse_shift,
    )
    rules.check_head_count(TORCH, "num_heads", call.heads)
    if call.layout not in (*PLAIN_LAYOUTS, "BNSD_BSND"):
        not_implemented("input_layout", f"layout {call.layout!r:.40}", "Use BSH, BSND or BNSD")
    scope.check_ranks(call)
    scope.check_features(call, args)
    if recipe.is_empty(call):
        return recipe.of_nothing(call, has_lse=False)
    _check_scope(call)
    if IS_RESTRICTED[soc.arch]:
        _check_restricted(call, args.sparse_mode)
    TILING.one_of("sparse_mode", args.sparse_mode, [*MODES, *(_PRECISE + mode for mode in MODES)])
    TILING.same_dtype(call.key, call.query)
    if call.bias and call.bias.rank == 4:
        masks.check_rows(call.bias, call.length)
    recipe.check(call, soc, OLDER_RULES)
    shapes.check_older_heads(call, "num_heads", call.heads)
    if call.mask and call.has_full_mask:
        masks.check_columns(call.mask, call.key_capacity)
    checked = recipe.recipe(
        call,
        "PromptFlashAttention",
        has_lse=False,
        check_lengths=lambda found: _check_negative_counts(call, found),
    )
    return dataclasses.replace(checked, ignored=(*checked.ignored, "padding_mask"))


def _check_scope(call: Request) -> None:
    scope.check_even_heads(call)
    if (mask := call.mask) and mask.dtype == "float16":
        not_implemented(mask, "a float16 mask", "Pass booleans, with True for a hidden key")
    if mask and call.has_full_mask and mask.rank == 4 and mask.shape[1] == call.heads > 1:
        not_implemented(mask, "a mask for each head", "Use `fusion_attention`, or `pse_shift`")


def _check_restricted(call: Request, mode: int) -> None:
    for argument, what, is_asked_for in (
        ("input_layout", "layout BNSD_BSND", not call.is_plain),
        ("num_key_value_heads", "a call with fewer key heads", 0 < call.key_heads < call.heads),
        ("actual_seq_lengths", "a list of lengths", call.query_lengths),
        ("actual_seq_lengths_kv", "a list of lengths", call.key_lengths),
        ("pse_shift", "`pse_shift`", call.bias),
        ("query", "a batch of more than 128 sequences", call.batch > 128),
        ("sparse_mode", f"sparse mode {mode}", mode),
        ("pre_tokens", "a limit in `pre_tokens`", call.before != UNLIMITED),
        ("next_tokens", f"`next_tokens` {call.after}", call.after not in (0, UNLIMITED)),
    ):
        if is_asked_for:
            not_implemented(argument, f"{what} on this chip", "Choose another `soc`")
    queries, keys = call.length, call.axes.length(call.value)
    if call.mask:
        TILING.dtype(call.mask, ["bool"])
        TILING.require(
            queries == keys and queries % 16 == 0,
            call.mask,
            f"there are {queries} queries and {keys} keys, but a mask needs as many of each, and a "
            "multiple of 16",
            "Pad both, and hide the new keys",
        )
    for tensor, length in ((call.query, queries), (call.value, keys)):
        what = f"the length of `{tensor.name}`"
        rules.check_at_most(TILING, tensor, what, length, LONGEST_RESTRICTED)


def _check_negative_counts(call: Request, found: Lengths) -> None:
    if not call.has_band:
        return
    before, after = found if call.mode == WINDOW else reversed(found)
    for name, count, tokens in (
        ("pre_tokens", call.before, before),
        ("next_tokens", call.after, after),
    ):
        if count < 0 and tokens is not None:
            TILING.require(
                count > -int(tokens.min()),
                name,
                f"`{name}` is {count}, which puts the band outside a sequence of {tokens.min()}",
                "Raise it",
            )


@operator(_contract, "out", look_alikes=each(sparse_mode=(2, 3)))
def prompt_flash_attention(
    query: Operand[Out],
    key: Operand[Out],
    value: Operand[Out],
    *,
    padding_mask: Operand[Out] | None = None,
    atten_mask: Operand[Out] | None = None,
    pse_shift: Operand[Out] | None = None,
    actual_seq_lengths: Integers[Out] | None = None,
    deq_scale1: Operand[Out] | None = None,
    quant_scale1: Operand[Out] | None = None,
    deq_scale2: Operand[Out] | None = None,
    quant_scale2: Operand[Out] | None = None,
    quant_offset2: Operand[Out] | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    actual_seq_lengths_kv: Integers[Out] | None = None,
    sparse_mode: int = 0,
    soc: str | None = None,
) -> Out:
    """The older operator for a prefill in a padded layout, on ascend310p and A2.

    It computes `out` as `fused_infer_attention_score` does, where most arguments are explained.
    Those for quantisation are not implemented.

    Args:
      padding_mask: ignored.
      scale_value: the factor on dot products. **It is 1 by default.**
      next_tokens: it is **0 by default**, so with a mask in mode 0 no query sees a later key.
      input_layout: BSH, BSND, BNSD or BNSD_BSND.
      sparse_mode: 0 to 4, or 10 to 14, which mean the same here.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> zeros, values = jnp.zeros((1, 2, 1), "float16"), jnp.array([[[1], [3]]], "float16")
    >>> prompt_flash_attention(zeros, zeros, values, soc="ascend910b").ravel().tolist()
    [2.0, 2.0]
    """
    return dispatch(prompt_flash_attention, locals())
