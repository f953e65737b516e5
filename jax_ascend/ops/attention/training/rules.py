"""The checks of `fusion_attention`."""

from typing import NamedTuple

import numpy as np

from jax_ascend.calling import Arguments
from jax_ascend.core.checks import ACLNN, TILING, TORCH, not_implemented
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.ops.attention import rules, sparse_modes
from jax_ascend.ops.attention.layouts import PLAIN_LAYOUTS, Axes
from jax_ascend.ops.attention.sparse_modes import BANDED, CAUSAL_FROM_END, COMPRESSED_MODES, WINDOW

_LAYOUTS = (*PLAIN_LAYOUTS, "SBH", "TND")
_CUT_BIAS_ROWS = 1024


class Chip(NamedTuple):
    """One chip's rules.

    Attributes:
      takes_sink: otherwise torch_npu drops it.
      needs_closing_zeros: lists that leave rows over must end in 0. Otherwise they need a query.
      pads_even_sequences: it runs TND as a padded call where it can, with the checks of those.
    """

    takes_sink: bool
    needs_closing_zeros: bool
    pads_even_sequences: bool


CHIPS = {
    Arch.A2: Chip(takes_sink=True, needs_closing_zeros=True, pads_even_sequences=True),
    Arch.ASCEND950: Chip(takes_sink=False, needs_closing_zeros=False, pads_even_sequences=False),
}


class Sizes(NamedTuple):
    """A packed call has a `batch` of 1, and the rows of all its sequences."""

    batch: int
    queries: int
    keys: int
    head_size: int
    value_size: int


def check_in_torch(args: Arguments) -> None:
    is_packed = args.input_layout.upper() == "TND"
    rules.check_head_count(TORCH, "head_num", args.head_num)
    for tensor in (args.query, args.key, args.value):
        TORCH.rank(tensor, 3, 4)
    TORCH.require(
        0 < args.keep_prob <= 1,
        "keep_prob",
        f"`keep_prob` is {args.keep_prob:g}, but must be above 0 and at most 1",
        "Pass 1 for no dropout",
    )
    TORCH.require(
        args.softmax_layout in ("", "TND")[: 1 + is_packed],
        "softmax_layout",
        f"`softmax_layout` is {args.softmax_layout!r:.40}, but must be empty, or TND in TND",
        "Leave it out",
    )
    TORCH.one_of("sparse_mode", args.sparse_mode, [*range(5), 6, 7, 8] if is_packed else range(7))
    lists = args.actual_seq_qlen, args.actual_seq_kvlen
    rules.check_integer_lists(*lists)
    counts = [each.size if each else 0 for each in lists]
    TORCH.require(
        not is_packed or counts[0] == counts[1] > 0,
        "actual_seq_kvlen" if counts[0] else "actual_seq_qlen",
        f"`actual_seq_qlen` has {counts[0]} entries and `actual_seq_kvlen` has {counts[1]}, but "
        "TND needs one in both for each sequence",
        "Pass running totals without a leading 0, such as [5, 8] for lengths 5 and 3",
    )
    TORCH.one_of("input_layout", args.input_layout.upper(), _LAYOUTS)
    for name in ("seed", "offset"):
        fits = -(2**63) <= getattr(args, name) < 2**63
        TORCH.require(fits, name, f"`{name}` does not fit 64 bits", "Pass a smaller one")


def check_scope(args: Arguments) -> None:
    mask, bias, axes = args.atten_mask, args.pse, Axes(args.input_layout)
    if args.input_layout not in _LAYOUTS:
        not_implemented("input_layout", "a layout's name in lower case", "Use capitals")
    if args.keep_prob < 1 or args.dropout_mask:
        not_implemented(args.dropout_mask or "keep_prob", "dropout", "Pass `keep_prob` as 1")
    if args.sparse_mode not in sparse_modes.MODES:
        not_implemented("sparse_mode", f"sparse mode {args.sparse_mode}", "Use a mask in mode 1")
    if args.prefix and args.prefix.size:
        not_implemented("prefix", "`prefix`", "Use a mask in mode 1")
    for tensor in filter(None, (args.query, args.key, args.value, mask, bias)):
        if tensor.is_empty:
            not_implemented(tensor, f"an empty `{tensor.name}`", "Skip the call")
    if axes.is_packed and bias:
        not_implemented(bias, "`pse` in TND", "Use a padded layout")
    if axes.is_packed and mask and mask.rank == 4:
        not_implemented(mask, "a mask of rank 4 in TND", "Pass one matrix for all sequences")
    if bias and bias.rank == 4 and bias.shape[2] == _CUT_BIAS_ROWS < axes.length(args.query):
        not_implemented(bias, f"a `pse` of only its last {_CUT_BIAS_ROWS} rows", "Pass all rows")


def check_tensors(soc: Soc, args: Arguments) -> Sizes:
    query, key, value, heads = args.query, args.key, args.value, args.head_num
    axes, layout = Axes(args.input_layout), f"in layout {args.input_layout}"
    ACLNN.require(
        axes.is_packed
        or not all(x and x.size for x in (args.actual_seq_qlen, args.actual_seq_kvlen)),
        "actual_seq_qlen",
        f"both lists of lengths are given {layout}, but they are for TND",
        "Leave them out, and hide the padding with a mask",
    )
    for tensor in (query, key, value):
        ACLNN.rank(tensor, axes.rank, axes.rank, layout)
    if "H" in axes.letters:
        TILING.multiple(query, -1, heads, "to split into heads", "Correct `head_num`")
        size = query.shape[-1] // heads
        ACLNN.multiple(key, -1, size, "for the head size of `query`")
        key_heads = key.shape[-1] // size
    else:
        size, key_heads = query.shape[-1], key.shape[axes.letters.index("N")]
        ACLNN.shape(key, (*key.shape[:-1], size), when="for the head size of `query`")
    sizes = Sizes(
        axes.batch(query),
        axes.length(query),
        axes.length(key),
        size,
        axes.head_size(value, key_heads),
    )
    remedy = "Pad the heads of `query` and `key` with zeros"
    rules.check_at_most(ACLNN, value, "the head size of `value`", sizes.value_size, size, remedy)
    rules.check_at_most(ACLNN, query, "the head size", size, 768)
    ACLNN.dtype(query, soc.floats)
    for tensor in filter(None, (key, value, args.pse)):
        ACLNN.same_dtype(tensor, query)
    if sink := args.sink if CHIPS[soc.arch].takes_sink else None:
        ACLNN.dtype(sink, ["float32"])

    batch, queries, keys = sizes[:3]
    shape, when = axes.shape(batch, queries, heads, size), f"for {heads} heads {layout}"
    (ACLNN if axes.is_packed else TILING).shape(
        query, shape, when=when, remedy="Correct `head_num`"
    )
    TILING.shape(key, axes.shape(batch, keys, key_heads, size), when="for the batch of `query`")
    rules.check_head_groups(TILING, key, heads, key_heads)
    shape = axes.shape(batch, keys, key_heads, sizes.value_size)
    TILING.shape(value, shape, when="for the tokens and heads of `key`")
    if args.pse:
        TILING.shape(args.pse, *[(b, heads, s, keys) for b in (batch, 1) for s in (queries, 1)])
    if sink:
        TILING.shape(sink, (heads,), when="for the query heads")
    return sizes


def check_mask(args: Arguments, sizes: Sizes) -> None:
    if not (mask := args.atten_mask):
        return
    TILING.dtype(mask, ["bool", "uint8"], remedy="Pass booleans, with True for a hidden key")
    is_packed, matrix = args.input_layout == "TND", (sizes.queries, sizes.keys)
    if args.sparse_mode in COMPRESSED_MODES:
        sparse_modes.check_compressed_shape(TILING, mask, args.sparse_mode, leading_ones=0)
    elif is_packed:
        TILING.rank(mask, 2, 2, "in TND")
    else:
        leading = [(), (1, 1), (sizes.batch, 1), (sizes.batch, args.head_num)]
        remedy = "Give it a row for each query, since it does not broadcast along them"
        TILING.shape(mask, *[(*each, *matrix) for each in leading], remedy=remedy)
    if not is_packed:
        _check_padded_band(args, *matrix)


def _check_padded_band(args: Arguments, queries: int, keys: int) -> None:
    if args.sparse_mode not in (BANDED, WINDOW):
        return
    shift = keys - queries if args.sparse_mode == WINDOW else 0
    _check_band_width(args)
    for name, is_inside in (
        ("pre_tockens", args.pre_tockens - shift > -keys),
        ("next_tockens", args.next_tockens + shift > -queries),
    ):
        rule = f"`{name}` is {getattr(args, name)}, so no query sees a key"
        TILING.require(is_inside, name, rule, "Raise it")


def _check_band_width(args: Arguments) -> None:
    width = args.pre_tockens + args.next_tockens
    rule = f"`pre_tockens` and `next_tockens` add up to {width}, which is negative"
    TILING.require(width >= 0, "pre_tockens", rule, "Widen the band")


def check_packed_values(chip: Chip, args: Arguments, sizes: Sizes, known: Arguments) -> None:
    totals = known.actual_seq_qlen, known.actual_seq_kvlen
    if any(each is None for each in totals):
        _check_packed_mask(args, sizes, None)
        return
    queries, keys = (np.maximum(np.diff(each.astype(object), prepend=0), 0) for each in totals)
    for name, lengths, rows in (
        ("actual_seq_qlen", queries, sizes.queries),
        ("actual_seq_kvlen", keys, sizes.keys),
    ):
        what, remedy = f"the sum of the lengths in `{name}`", "Pass running totals"
        rules.check_at_most(TILING, name, what, lengths.sum(), rows, remedy)
    are_short = queries.sum() < sizes.queries, keys.sum() < sizes.keys
    if chip.needs_closing_zeros:
        TILING.require(
            not all(are_short) or totals[0][-1] == totals[1][-1] == 0,
            "actual_seq_qlen",
            "both lists leave rows over, but do not both end in 0",
            "Append a 0 to each",
        )
    else:
        TILING.require(queries.any(), "actual_seq_qlen", "no sequence has a query", "Skip the call")
    if not args.atten_mask:
        return
    _check_packed_mask(args, sizes, (queries.max(), keys.max()))
    are_even = len(set(queries)) == len(set(keys)) == 1 and not any(are_short)
    could_be_padded = are_even and sizes[3:] == (128, 128) and not args.softmax_layout
    if chip.pads_even_sequences and could_be_padded:
        _check_padded_band(args, queries[0], keys[0])
    else:
        _check_no_empty_rows(args, queries, keys)


def _check_packed_mask(args: Arguments, sizes: Sizes, longest: tuple[int, int] | None) -> None:
    mask = args.atten_mask
    if not mask or args.sparse_mode in COMPRESSED_MODES or mask.shape == longest:
        return
    remedy = "Pass one matrix for the longest sequence. Each uses its top left corner"
    if mask.shape == (sizes.queries, sizes.keys) and args.actual_seq_qlen.size > 1:
        not_implemented(mask, "one mask over the rows of several sequences", remedy)
    if longest:
        TILING.shape(mask, longest, when="for the most queries and the most keys", remedy=remedy)


def _check_no_empty_rows(args: Arguments, queries: np.ndarray, keys: np.ndarray) -> None:
    mode, has_both = args.sparse_mode, (queries > 0) & (keys > 0)
    if mode == CAUSAL_FROM_END:
        has_empty_rows = queries > keys
    elif mode in (BANDED, WINDOW):
        reach, other = ("next_tockens", "pre_tockens")[:: 1 if mode == WINDOW else -1]
        rule = f"`{other}` is {getattr(args, other)}, but must not be negative in TND"
        TILING.require(getattr(args, other) >= 0, other, rule, "Raise it, or use a padded layout")
        _check_band_width(args)
        has_empty_rows = has_both & (queries - getattr(args, reach) > keys)
    else:
        return
    for sequence in np.flatnonzero(has_empty_rows)[:1]:
        TILING.refuse(
            "actual_seq_qlen",
            f"sequence {sequence} has {queries[sequence]} queries and {keys[sequence]} keys, so in "
            f"sparse mode {mode} a query would see no key",
            "Use a padded layout, where such a query gives zeros",
        )
