"""`flash_attention` and `flash_attention_unpad`."""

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
    Updated,
    dispatch,
    domains,
    operator,
)
from jax_ascend.core import atb
from jax_ascend.core.checks import not_implemented
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.attention import Attended, Context, Pages, Scoring, Spans, attend
from jax_ascend.ops.attention import rules
from jax_ascend.ops.attention.atb import rules as shared
from jax_ascend.ops.attention.inference import shapes

_TILE = 16
_BFLOAT16_MASK_FACTOR = -3e38


def _check_early_sizes(args: Arguments, sizes: tuple[int, int]) -> None:
    shared.check_equal_sizes(args.value, sizes)
    atb.KERNEL.multiple(args.query, -1, _TILE)
    shared.check_head_sizes(args.query, args.value, sizes, 256)
    _check_sequences(args.seq_len, 2000)


def _check_a2_sizes(args: Arguments, sizes: tuple[int, int]) -> None:
    shared.check_head_sizes(args.query, args.value, sizes, 576)


def _check_950_sizes(args: Arguments, sizes: tuple[int, int]) -> None:
    """The call goes on to `fused_infer_attention_score`, and so has its limits."""
    if sizes != (192, 128):
        shared.check_equal_sizes(args.value, sizes, ", or 192 and 128,")
    shared.check_head_sizes(args.query, args.value, sizes, shapes.LARGEST_HEAD)
    _check_sequences(args.seq_len, shapes.MOST_SEQUENCES)


def _check_sequences(lengths: Spec, most: int) -> None:
    rules.check_at_most(atb.KERNEL, lengths, "the number of sequences", lengths.size, most)


def _check_early_mask(mask: Spec, sequences: int) -> None:
    is_labelled = atb.is_labelled(mask)
    if not is_labelled:
        atb.check_plain(mask)
    if mask.rank == 4 and not is_labelled:
        not_implemented(
            mask, "a plain mask of rank 4", "Label it with `format_cast`, or use rank 3"
        )
    rank = 4 if is_labelled else 3
    atb.RANK.rank(mask, rank, rank, "on this chip")
    rest = (*mask.shape[1:3], _TILE) if is_labelled else mask.shape[1:]
    atb.SIZE.shape(mask, (sequences, *rest), (1, *rest), when="for the sequences")


def _check_a2_mask(mask: Spec, sequences: int) -> None:
    atb.check_plain(mask)
    atb.RANK.rank(mask, 2, 3)
    if mask.rank == 3:
        remedy = "Pass a matrix for each sequence, or one of rank 2 for all"
        atb.SIZE.shape(mask, (sequences, *mask.shape[1:]), when="for the sequences", remedy=remedy)


class _Chip(NamedTuple):
    check_sizes: Callable[[Arguments, tuple[int, int]], None]
    check_mask: Callable[[Spec, int], None] | None  # None if it takes no mask of floats.
    keeps_float16: bool = True  # Scores of float16 inputs stay in float16.
    length_dtypes: tuple[str, ...] = ("int32",)


_EARLY = _Chip(_check_early_sizes, _check_early_mask)
_CHIPS = {
    Arch.ASCEND310P: _EARLY,
    Arch.ASCEND910: _EARLY,
    Arch.A2: _Chip(_check_a2_sizes, _check_a2_mask),
    Arch.ASCEND950: _Chip(_check_950_sizes, None, False, ("int32", "uint32")),
}
_IN_TORCH = InTorch(returns_updated=False, on_host={"seq_len": tuple(_CHIPS)})


def _check(soc: Soc, args: Arguments, mask: Spec | None) -> None:
    query, key, value, lengths, out = args.query, args.key, args.value, args.seq_len, args.out
    chip, key_heads = _CHIPS[soc.arch], shared.check_attributes(args)
    atb.check_not_empty(query, key, value, mask, lengths, out)
    for tensor, remedy in ((query, "Give it an axis for the heads"), (lengths, "Pass one list")):
        if tensor.rank == 2:
            not_implemented(tensor, f"a `{tensor.name}` of rank 2", remedy)
    if mask and not chip.check_mask:
        remedy = "Use `fused_infer_attention_score`"
        if mask.dtype in ("bool", "int8", "uint8"):
            not_implemented(mask, f"a mask of {mask.dtype} on this chip", remedy)
        atb.MIX.available(False, f"a mask of {mask.dtype}", mask, remedy)
    atb.check_plain(query, key, value, lengths, out)
    atb.MIX.dtype(lengths, chip.length_dtypes)
    shared.check_floats(soc, query, *filter(None, (key, value, mask, out)))
    for tensor, rank in ((query, 3), (key, 3), (value, 3), (lengths, 1), (out, 3)):
        atb.RANK.rank(tensor, rank, rank)
    if mask and chip.check_mask:
        chip.check_mask(mask, lengths.size)
    rows, sizes = query.shape[0], (query.shape[2], value.shape[2])
    atb.SIZE.shape(query, (rows, args.num_heads, sizes[0]), when="for `num_heads`")
    atb.SIZE.shape(key, (rows, key_heads, sizes[0]), when="for `query` and `num_kv_heads`")
    atb.SIZE.shape(value, (rows, key_heads, sizes[1]), when="for the tokens and heads of `key`")
    atb.SIZE.shape(out, (rows, args.num_heads, sizes[1]), when="for `query` and `value`")
    chip.check_sizes(args, sizes)


def _contract(soc: Soc, args: Arguments) -> Recipe:
    mask, rows = vars(args).get("mask"), args.query.shape[0] if args.query.rank else 0
    _check(soc, args, mask)
    is_float16 = args.query.dtype == "float16"
    scoring = Scoring(
        args.scale_value,
        bias_factor=1.0 if is_float16 else _BFLOAT16_MASK_FACTOR,
        in_float16=is_float16 and _CHIPS[soc.arch].keeps_float16,
    )

    def attended(arrays: Arguments) -> tuple[Attended, Spans]:
        keys, values = (Pages.of_rows(x[None]) for x in (arrays.key, arrays.value))
        context = Context.packed(keys, values, arrays.seq_len)
        bias = _as_bias(arrays.mask) if mask else None
        return attend(arrays.query, context.spans, context, scoring, bias=bias), context.spans

    def kernel(arrays: Arguments) -> jax.Array:
        result, spans = attended(arrays)
        return shared.written(arrays.out, result.out, spans)

    def has_visible_key(arrays: Arguments) -> jax.Array:
        result, spans = attended(arrays)
        is_hidden = result.maxima < _BFLOAT16_MASK_FACTOR / 2
        return ~is_hidden | (
            np.arange(rows, dtype=np.int32)[:, None] >= spans.lengths.sum(dtype="int32")
        )

    result = shared.result_in(args.out).defined_where(has_visible_key if mask else None)
    valid = {"seq_len": domains.group_sizes(rows)}
    if mask:
        valid["mask"] = _causal_mask(-np.inf if is_float16 else 1.0)
    return Recipe({"out": result}, kernel, ("SelfAttention",), domains=valid)


def _as_bias(mask: jax.Array) -> jax.Array:
    if mask.ndim == 4:  # Labelled, with its columns in strips.
        mask = jax.lax.collapse(mask.swapaxes(1, 2), 2)
    return mask.reshape(-1, 1, *mask.shape[-2:])


def _causal_mask(hidden: float) -> domains.Domain:
    def draw(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        *_, row, column = index = np.indices(shape, sparse=True)
        column = index[1] * _TILE + column if len(shape) == 4 else column
        return np.broadcast_to(np.where(column > row, hidden, 0.0), shape)

    return domains.Domain(draw, is_real=True)


@operator(_contract, "out", atb="SelfAttention", in_torch=_IN_TORCH)
def flash_attention_unpad(
    query: Operand[Out],
    key: Operand[Out],
    value: Operand[Out],
    seq_len: Integers[Out],
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Updated[Out],
    *,
    soc: str | None = None,
) -> Out:
    """ATB's attention within packed sequences, **with no causal mask**. Returns `out`.

    Before ascend950, float16 inputs keep their scores in float16, which moves weights by percents
    where they are large.

    Args:
      query: `[tokens, num_heads, D]` in float16, or from A2 on in bfloat16.
      key: `[tokens, H, D]`.
      value: `[tokens, H, Dv]`.
      seq_len: int32 `[B]`: each sequence's length, and not running totals.
      scale_value: the factor on dot products.
      num_heads: the heads of `query`.
      num_kv_heads: H, where 0 means `num_heads`.
      out: `[tokens, num_heads, Dv]`. Rows past the last sequence stay as they are.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> zeros, values = jnp.zeros((3, 1, 1), "float16"), jnp.array([[[1]], [[3]], [[8]]], "float16")
    >>> flash_attention_unpad(zeros, zeros, values, [2, 1], 1.0, 1, 1, zeros).ravel().tolist()
    [2.0, 2.0, 8.0]
    """
    return dispatch(flash_attention_unpad, locals())


@operator(_contract, "out", atb="SelfAttention", in_torch=_IN_TORCH)
def flash_attention(
    query: Operand[Out],
    key: Operand[Out],
    value: Operand[Out],
    mask: Operand[Out],
    seq_len: Integers[Out],
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Updated[Out],
    *,
    soc: str | None = None,
) -> Out:
    """`flash_attention_unpad` with a mask, which ascend950 refuses. Returns `out`.

    Args:
      mask: in the dtype of `query`, indexed by query and key within their sequence. A float16 mask
        is added to the scores, so -inf hides a key. **In bfloat16, 1 hides a key** and 0 shows it.
        A2 takes `[R, C]` or `[B, R, C]`. Earlier chips take `[B or 1, R, C]`, or
        `[B or 1, C / 16, R, 16]` with the format FRACTAL_NZ.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> zeros, values = jnp.zeros((2, 1, 1), "float16"), jnp.array([[[1]], [[3]]], "float16")
    >>> mask = jnp.array([[0, -jnp.inf], [0, 0]], "float16")
    >>> out = flash_attention(zeros, zeros, values, mask, [2], 1.0, 1, 1, zeros, soc="A2")
    >>> out.ravel().tolist()
    [1.0, 2.0]
    """
    return dispatch(flash_attention, locals())
