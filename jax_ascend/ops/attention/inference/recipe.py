"""The checks in their order, and the kernel of a call that passes them."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.calling import Arguments, Recipe, Result, launch
from jax_ascend.calling.domains import Domain
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.attention import Attended, Band, Context, Pages, Scoring, Spans, attend
from jax_ascend.ops.attention import rules, sparse_modes
from jax_ascend.ops.attention.inference import int8, lengths, masks, shapes
from jax_ascend.ops.attention.inference.chips import Rules
from jax_ascend.ops.attention.inference.lengths import Lengths
from jax_ascend.ops.attention.inference.request import Request
from jax_ascend.ops.attention.layouts import Axes


def is_empty(call: Request) -> bool:
    """Such a call succeeds with no further check."""
    return call.query.is_empty or (call.key.is_empty and call.value.is_empty)


def check(call: Request, soc: Soc, chip: Rules) -> None:
    shapes.check_types(call, soc)
    shapes.check_heads(call)
    shapes.check_kind(call, chip)
    lengths.check_lists(call)
    shapes.check_paging(call)
    masks.check_mode(call)
    masks.check_mask(call, chip)
    masks.check_bias(call)
    shapes.check_sink(call, chip)
    int8.check(call, chip)


def of_nothing(call: Request, *, has_lse: bool) -> Recipe:
    """For a call that `is_empty`."""
    results = {name: Result(each.spec, each.role) for name, each in _results(call, has_lse).items()}
    if not call.wants_lse:
        return Recipe(results)
    out, lse = (result.spec for result in results.values())
    return Recipe(
        results,
        lambda _: {
            "out": jnp.zeros(out.shape, out.storage_dtype),
            "lse": jnp.full(lse.shape, jnp.inf, jnp.float32),
        },
    )


def recipe(
    call: Request,
    name: str,
    *,
    has_lse: bool,
    check_lengths: Callable[[Lengths], None] = lambda _: None,
) -> Recipe:
    """For a call that passed `check`. `check_lengths` has the operator's own checks by value."""
    inspected = ("atten_mask",) * call.has_compressed_mask
    results = _results(call, has_lse)
    if call.is_fast_tnd or call.sink or (call.has_full_mask and call.inner_precise < 2):
        for result in ("out", "lse")[: 1 + call.wants_lse]:
            results[result] = results[result].defined_where(
                functools.partial(_defined_part, call, result)
            )

    def value_checks(known: Arguments) -> None:
        found = lengths.check_values(call, known)
        if call.table and call.axes.is_packed and found.queries is not None:
            shapes.check_block_of_unusual_heads(call, int(found.queries.max()))
        masks.check_against_lengths(call, found)
        check_lengths(found)
        if inspected:
            sparse_modes.check_compressed_values(known.atten_mask)

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        result = _attend(call, arrays)
        computed = {"out": _laid_out(call, "out", result.out)}
        if call.wants_lse:
            lse = jnp.where(result.is_empty, jnp.inf, jnp.log(result.sums) + result.maxima)
            computed["lse"] = _laid_out(call, "lse", lse[..., None])
        return computed

    return Recipe(
        results,
        kernel,
        launch(name, call.query, call.key, call.value, outputs=1 + call.wants_lse),
        domains=_domains(call),
        ignored=inspected,
        value_checks=value_checks,
        inspected=inspected,
    )


def _results(call: Request, has_lse: bool) -> dict[str, Result]:
    results = {"out": rules.attended(call.out_shape(call.out_axes, call.value_size), call.query)}
    if has_lse:
        results["lse"] = rules.statistic(
            call.out_shape(_lse_axes(call), 1) if call.wants_lse else (0,)
        )
    return results


def _lse_axes(call: Request) -> Axes:
    return Axes("TND" if call.axes.is_packed else "BNSD")


def _laid_out(call: Request, result: str, rows: jax.Array) -> jax.Array:
    return (call.out_axes if result == "out" else _lse_axes(call)).from_rows(rows, call.batch)


def _domains(call: Request) -> dict[str, Domain]:
    found = {"atten_mask": sparse_modes.masks(call.has_compressed_mask)}
    for spec, most, are_totals in (
        (call.query_lengths, call.length, call.axes.is_packed),
        (call.key_lengths, call.key_capacity, call.axes.is_packed and not call.table),
    ):
        if spec:
            found[spec.name] = (rules.totals_up_to if are_totals else rules.lengths_up_to)(most)
    if call.table and (keys := call.key_lengths):
        found["block_table"] = rules.used_blocks(
            call.key.shape[0],
            call.table,
            call.block_size,
            lambda read: np.broadcast_to(read(keys.name)[: call.batch], call.batch),
        )
    return found


def _attend(call: Request, arrays: Arguments) -> Attended:
    parts = filter(None, (call.query, call.query_rope))
    query = jnp.concatenate([call.axes.to_rows(_read(arrays, x), call.heads) for x in parts], -1)
    mask = arrays.atten_mask if call.has_full_mask else None
    if mask is not None:
        is_shared = mask.ndim == 2 and not call.has_mask_by_sequence
        mask = jnp.expand_dims(mask, range(0, 2) if is_shared else range(1, 5 - mask.ndim))
    return attend(
        query,
        _spans(call, arrays),
        _context(call, arrays),
        Scoring(call.scale),
        _band(call),
        mask=mask,
        bias=_read(arrays, call.bias) if call.bias else None,
        sink=_read(arrays, call.sink) if call.sink else None,
    )


def _read(arrays: Arguments, tensor: Spec) -> jax.Array:
    return getattr(arrays, tensor.name)


def _band(call: Request) -> Band:
    return sparse_modes.band_of(call.mode, call.before, call.after) if call.mask else Band()


def _spans(call: Request, arrays: Arguments) -> Spans:
    is_ignored = call.is_int8 and call.length == 1
    given = None if is_ignored else call.query_lengths
    counts = lengths.read(call, given, arrays, call.axes.is_packed)
    if call.axes.is_packed and counts is not None:
        return Spans.packed(counts, call.length)
    return Spans.padded(call.batch, call.length, counts)


def _context(call: Request, arrays: Arguments) -> Context:
    def pages(tensor: Spec) -> Pages:
        array = _read(arrays, tensor)
        if not call.table:
            return call.axes.to_pages(array)
        return Pages.of_rows(array) if tensor.rank == 3 else Pages.of_tiles(array)

    keys = int8.dequantising(pages(call.key), call, arrays, 0)
    values = int8.dequantising(pages(call.value), call, arrays, 1)
    rope = pages(call.key_rope) if call.key_rope else None
    counts = lengths.read(call, call.key_lengths, arrays, call.axes.is_packed and not call.table)
    if counts is None or not (call.table or call.axes.is_packed):
        return Context.padded(keys, values, counts, rope)
    if call.table:
        return Context.paged(keys, values, arrays.block_table[: call.batch], counts, rope)
    return Context.packed(keys, values, counts, rope)


def _defined_part(call: Request, result: str, arrays: Arguments) -> jax.Array:
    """All but spare rows, empty rows beside a sink, and some that a full mask empties."""
    spans, rows = _spans(call, arrays), call.axes.batch(call.query) * call.length
    sequence, index = spans.locate(rows)
    is_defined = (index < spans.lengths[sequence] if call.is_fast_tnd else index >= 0)[:, None]
    if call.sink or (call.has_full_mask and call.inner_precise < 2):
        keys = _context(call, arrays).spans.lengths[sequence]
        first, end = _band(call).bounded().keys_of(index, spans.lengths[sequence], keys)
        is_outside_band = (first == end)[:, None] & (not call.sink)
        is_defined = is_defined & (is_outside_band | ~_attend(call, arrays).is_empty)
    size = call.value_size if result == "out" else 1
    return _laid_out(
        call, result, jnp.broadcast_to(is_defined[..., None], (rows, call.heads, size))
    )
