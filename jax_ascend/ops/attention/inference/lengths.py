"""The lists of lengths: their sizes, their values where those are known, and their meaning."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.calling import Arguments
from jax_ascend.core.checks import TILING
from jax_ascend.core.spec import Spec
from jax_ascend.ops.attention import rules
from jax_ascend.ops.attention.inference.request import Request

_PASS_TOTALS = "Pass running totals without a leading 0, such as [5, 8] for lengths 5 and 3"


class Lengths(NamedTuple):
    """The queries and the keys of each sequence, or `None` where they are traced."""

    queries: np.ndarray | None
    keys: np.ndarray | None


def given(lengths: Spec | None) -> Spec | None:
    """An empty list counts as none."""
    return None if lengths is None or lengths.shape == (0,) else lengths


def check_lists(call: Request) -> None:
    queries, keys, is_packed = call.query_lengths, call.key_lengths, call.axes.is_packed
    rules.check_integer_lists(queries, keys)
    if is_packed and not queries:
        name = call.names.query_lengths
        TILING.refuse(name, f"`{name}` is missing, but {call.layout} needs it", _PASS_TOTALS)
    if (is_packed or call.table) and not keys:
        name, user = call.names.key_lengths, "a `block_table`" if call.table else call.layout
        remedy = "Pass each sequence's number of keys" if call.table else _PASS_TOTALS
        TILING.refuse(name, f"`{name}` is missing, but {user} needs it", remedy)
    for each in filter(None, (queries, keys)):
        has_spares = each.size > call.batch and (call.is_fast_tnd or not is_packed)
        TILING.require(
            each.size == call.batch or has_spares or (each.size == 1 and not is_packed),
            each,
            f"`{each.name}` has {each.size} entries, but there are {call.batch} sequences",
            "Pass one for each",
        )


def check_values(call: Request, known: Arguments) -> Lengths:
    is_packed = call.axes.is_packed
    holder = "each row of `block_table` holds" if call.table else "`key` has"
    return Lengths(
        _checked(call, call.query_lengths, known, is_packed, call.length, "`query` has"),
        _checked(
            call, call.key_lengths, known, is_packed and not call.table, call.key_capacity, holder
        ),
    )


def _checked(
    call: Request, spec: Spec | None, known: Arguments, are_totals: bool, most: int, holder: str
) -> np.ndarray | None:
    if spec is None:
        return np.full(call.batch, most)
    if (entries := getattr(known, spec.name)) is None:
        return None
    name, entries = spec.name, entries[: call.batch]
    if (least := entries.min()) < 0:
        TILING.refuse(name, f"`{name}` holds {least}, which is negative", "Pass 0 for no tokens")
    if not are_totals:
        if (longest := entries.max()) > most:
            remedy = "Pass each sequence's own length, and not running totals"
            TILING.refuse(name, f"`{name}` holds {longest}, but {holder} {most} tokens", remedy)
        return np.broadcast_to(entries.astype(np.int64), call.batch)
    if (entries[1:] < entries[:-1]).any():
        TILING.refuse(name, f"`{name}` decreases, but holds running totals", _PASS_TOTALS)
    if entries[-1] > most or (entries[-1] < most and not call.is_fast_tnd):
        rule = f"`{name}` ends at {entries[-1]}, but {holder} {most} tokens"
        TILING.refuse(name, rule, _PASS_TOTALS)
    return np.diff(entries.astype(np.int64), prepend=0)


def read(call: Request, spec: Spec | None, arrays: Arguments, are_totals: bool) -> jax.Array | None:
    """A length for each sequence."""
    if spec is None:
        return None
    entries = jnp.broadcast_to(getattr(arrays, spec.name)[: call.batch], call.batch)
    return rules.lengths_of_totals(entries) if are_totals else entries
