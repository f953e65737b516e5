"""`fusion_attention`."""

import functools

import jax
import jax.numpy as jnp

from jax_ascend.calling import (
    Arguments,
    Integers,
    InTorch,
    Operand,
    Out,
    Recipe,
    Result,
    dispatch,
    each,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN
from jax_ascend.core.dtypes import count_dtype
from jax_ascend.core.soc import Soc
from jax_ascend.kernels.attention import Band, Context, Scoring, Spans, attend
from jax_ascend.kernels.attention.scoring import LOWEST
from jax_ascend.ops.attention import rules, sparse_modes
from jax_ascend.ops.attention.layouts import Axes
from jax_ascend.ops.attention.sparse_modes import COMPRESSED_MODES, UNLIMITED
from jax_ascend.ops.attention.training import rules as checks
from jax_ascend.ops.attention.training.rules import CHIPS, Sizes

_COPIES = 8  # Of each statistic.
_STATISTICS = ("softmax_max", "softmax_sum")
_NUMBERS = ("seed", "offset", "numels")


def _contract(soc: Soc, args: Arguments) -> Recipe:
    checks.check_in_torch(args)
    ACLNN.reporting("an unknown status").available(soc.arch in CHIPS)
    checks.check_scope(args)
    sizes = checks.check_tensors(soc, args)
    checks.check_mask(args, sizes)
    chip, axes = CHIPS[soc.arch], Axes(args.input_layout)
    is_compressed = bool(args.atten_mask) and args.sparse_mode in COMPRESSED_MODES
    inspected, drops_sink = ("atten_mask",) * is_compressed, bool(args.sink and not chip.takes_sink)

    def value_checks(known: Arguments) -> None:
        if axes.is_packed:
            checks.check_packed_values(chip, args, sizes, known)
        if is_compressed:
            sparse_modes.check_compressed_values(known.atten_mask)

    results = _results(args, sizes)
    return Recipe(
        results,
        functools.partial(_kernel, args, sizes, results["numels"].spec.dtype),
        launch("FlashAttentionScore", args.query, args.key, args.value, outputs=3),
        notes=("torch_npu drops `sink` on this chip, without a word.",) * drops_sink,
        has_gradient=True,
        domains={
            "atten_mask": sparse_modes.masks(is_compressed),
            "actual_seq_qlen": rules.totals_up_to(sizes.queries),
            "actual_seq_kvlen": rules.totals_up_to(sizes.keys),
        },
        ignored=("padding_mask", *inspected, *["sink"] * drops_sink),
        value_checks=value_checks,
        inspected=inspected,
    )


def _results(args: Arguments, sizes: Sizes) -> dict[str, Result]:
    axes, rows = Axes(args.input_layout), (sizes.batch, sizes.queries, args.head_num)
    statistic = rules.statistic(_statistics_axes(args).shape(*rows, _COPIES))
    results = {"out": rules.attended(axes.shape(*rows, sizes.value_size), args.query)}
    results |= dict.fromkeys(_STATISTICS, statistic)
    if axes.is_packed:
        part = functools.partial(_defined_part, args, sizes)
        results = {name: result.defined_where(part) for name, result in results.items()}
    # Falling totals count too, which can double the number of scores.
    most = 2 * sizes.batch * sizes.queries * args.head_num * sizes.keys
    fits = max(most, abs(args.seed), abs(args.offset)) < 2**31
    number = Result.index((), count_dtype() if fits else "int64")
    empty = Result.values((0,), args.query.dtype)
    return results | {"softmax_out": empty} | dict.fromkeys(_NUMBERS, number)


def _statistics_axes(args: Arguments) -> Axes:
    return Axes("TND" if args.input_layout == "TND" else "BNSD")


def _kernel(args: Arguments, sizes: Sizes, count: str, arrays: Arguments) -> dict[str, jax.Array]:
    axes, heads, given = Axes(args.input_layout), args.head_num, vars(arrays)
    spans, context = _sequences(args, sizes, arrays)
    band = sparse_modes.band_of(args.sparse_mode, args.pre_tockens, args.next_tockens)
    mask = given.get("atten_mask")
    result = attend(
        axes.to_rows(arrays.query, heads),
        spans,
        context,
        Scoring(args.scale, scales_bias=True, masks_by_score=args.inner_precise != 2),
        band if args.atten_mask else Band(),
        mask=mask if mask is None or mask.ndim == 4 else mask[None, None],
        bias=arrays.pse,
        sink=given.get("sink"),
    )
    computed = {"out": axes.from_rows(result.out, sizes.batch)}
    for name, values, if_empty in zip(_STATISTICS, result[1:], (LOWEST, -LOWEST), strict=True):
        values = jnp.where(result.is_empty, if_empty, values)
        if axes.is_packed:
            values = jnp.where(_has_keys(spans, context, sizes)[:, None], values, 0.0)
            values = values if args.softmax_layout else _by_sequence(values, spans)
        repeated = jnp.broadcast_to(values[..., None], (*values.shape, _COPIES))
        computed[name] = _statistics_axes(args).from_rows(repeated, sizes.batch)
    scores: int | jax.Array = sizes.batch * sizes.queries * sizes.keys
    if axes.is_packed:
        queries, keys = (
            jnp.diff(totals.astype(count), prepend=jnp.zeros((), count))
            for totals in (arrays.actual_seq_qlen, arrays.actual_seq_kvlen)
        )
        scores = (queries * keys).sum()
    numbers = zip(_NUMBERS, (args.seed, args.offset, heads * scores), strict=True)
    return computed | {name: jnp.asarray(number, count) for name, number in numbers}


def _sequences(args: Arguments, sizes: Sizes, arrays: Arguments) -> tuple[Spans, Context]:
    axes = Axes(args.input_layout)
    keys, values = axes.to_pages(arrays.key), axes.to_pages(arrays.value)
    if not axes.is_packed:
        return Spans.padded(sizes.batch, sizes.queries), Context.padded(keys, values)
    of_queries, of_keys = map(
        rules.lengths_of_totals, (arrays.actual_seq_qlen, arrays.actual_seq_kvlen)
    )
    return Spans.packed(of_queries, sizes.queries), Context.packed(keys, values, of_keys)


def _has_keys(spans: Spans, context: Context, sizes: Sizes) -> jax.Array:
    """For each row, whether it is a query of a sequence that has keys."""
    sequence, index = spans.locate(sizes.queries)
    return (index < spans.lengths[sequence]) & (context.spans.lengths[sequence] > 0)


def _by_sequence(values: jax.Array, spans: Spans) -> jax.Array:
    """`[rows, heads]`, with each sequence's block transposed where it lies."""
    rows, heads = values.shape
    sequence, index = spans.locate(rows)
    start, length = spans.starts[sequence, None], spans.lengths[sequence, None]
    place = index[:, None] * heads + jnp.arange(heads, dtype=jnp.int32)[None]
    head, query = jnp.divmod(place, jnp.maximum(length, 1))
    return jnp.where(
        index[:, None] < length, values.at[start + query, head].get(mode="clip"), values
    )


def _defined_part(args: Arguments, sizes: Sizes, arrays: Arguments) -> jax.Array:
    """A sequence's statistics keep to its rows, in either order."""
    return _has_keys(*_sequences(args, sizes, arrays), sizes)


@operator(
    _contract,
    "out",
    *_STATISTICS,
    "softmax_out",
    *_NUMBERS,
    look_alikes=each(sparse_mode=(2, 3)),
    in_torch=InTorch(integers=_NUMBERS, constants=(*_STATISTICS, "softmax_out")),
)
def fusion_attention(
    query: Operand[Out],
    key: Operand[Out],
    value: Operand[Out],
    head_num: int,
    input_layout: str,
    pse: Operand[Out] | None = None,
    padding_mask: Operand[Out] | None = None,
    atten_mask: Operand[Out] | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    prefix: Integers[Out] | None = None,
    actual_seq_qlen: Integers[Out] | None = None,
    actual_seq_kvlen: Integers[Out] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Operand[Out] | None = None,
    dropout_mask: Operand[Out] | None = None,
    seed: int = 0,
    offset: int = 0,
    *,
    soc: str | None = None,
) -> tuple[Out, Out, Out, Out, Out, Out, Out]:
    """Attention for training, on A2 and ascend950. `jax.grad` works on it, in linear memory.

    Returns `out`, `softmax_max`, `softmax_sum`, an empty `softmax_out`, and the integer scalars
    `seed`, `offset` and `numels`, which counts the scores. The two statistics are float32
    `[B, N, S, 8]` or `[T, N, 8]`, with eight copies of each. Dropout and `prefix` are not
    implemented.

    Args:
      query: float16, bfloat16 or float32.
      key: it may have fewer heads.
      value: its heads may be smaller.
      head_num: N, the heads of `query`.
      input_layout: BSH, SBH, BSND, BNSD or TND, as for `fused_infer_attention_score`.
      pse: `[B or 1, N, S or 1, keys]`, added to the dot products **before** the scale.
      padding_mask: ignored.
      atten_mask: **a true entry hides a key**. Without it, the mode and the band are ignored.
      scale: the factor on dot products. **It is 1 by default.**
      keep_prob: must be 1.
      pre_tockens: `pre_tokens` of `fused_infer_attention_score`, in torch_npu's spelling.
      next_tockens: likewise.
      inner_precise: with 2, a query from which a mask hides all keys gives zeros. Otherwise it
        averages their values.
      actual_seq_qlen: for TND, running totals of the queries. A list, or an array.
      actual_seq_kvlen: the same for keys.
      sparse_mode: 0 to 4, as for `fused_infer_attention_score`.
      softmax_layout: in TND the statistics hold one `[N, queries, 8]` block after another, whatever
        their shape says, unless this is "TND".
      sink: float32 `[N]`, one more score for each query. ascend950 ignores it.
      soc: the chip.

    >>> import jax, jax.numpy as jnp
    >>> zeros = jnp.zeros((1, 4, 1))
    >>> loss = lambda value: fusion_attention(zeros[:, :1], zeros, value, 1, "BSH")[0].sum()
    >>> jax.grad(loss)(zeros).ravel().tolist()
    [0.25, 0.25, 0.25, 0.25]
    """
    return dispatch(fusion_attention, locals())
