"""The scores and the softmax of one sequence."""

from typing import NamedTuple

import numpy as np

from validation.oracle.dtypes import Array
from validation.oracle.floats import exp32, f32, quiet, round_to, through

UNLIMITED = 2**31 - 1


class Rows(NamedTuple):
    """`out` is `[queries, heads, Dv]`, and the others `[queries, heads]`."""

    out: Array
    largest: Array
    total: Array
    is_empty: Array


@quiet
def dot_products(query: Array, key: Array) -> Array:
    """From `[queries, heads, D]` and `[keys, key heads, D]` to `[heads, queries, keys]`."""
    key = np.repeat(key, query.shape[1] // key.shape[1], axis=1)
    return f32(
        query.astype(np.float64).transpose(1, 0, 2) @ key.astype(np.float64).transpose(1, 2, 0)
    )


def in_band(mode: int, queries: int, keys: int, before: int, after: int) -> Array:
    """`[queries, keys]`: what a sparse mode lets be seen in a call that has a mask."""
    i, j = np.indices((queries, keys)).astype(object)
    i = i + (keys - queries if mode in (3, 4) else 0)
    if mode == 1:
        return np.ones((queries, keys), bool)
    return np.asarray(j <= i if mode in (2, 3) else (i - before <= j) & (j <= i + after), bool)


@quiet
def weigh(
    scores: Array,
    is_seen: Array,
    value: Array,
    dtype: str,
    sink: Array | None = None,
    in_half: bool = False,
) -> Rows:
    """`scores` is `[heads, queries, keys]`, and `value` is `[keys, key heads, Dv]`."""
    is_seen = np.broadcast_to(is_seen, scores.shape) & (scores != -np.inf)
    scores, is_empty = np.where(is_seen, scores, np.float32(-np.inf)), ~is_seen.any(-1)
    extra = np.full((len(scores), 1), -np.inf, np.float32) if sink is None else f32(sink)[:, None]
    largest = np.maximum(scores.max(-1, initial=-np.inf), extra)
    distance = scores - largest[..., None]
    weights = exp32(through(distance, "float16") if in_half else distance)
    total = f32(weights.sum(-1, dtype=np.float64) + exp32(extra - largest))
    value = np.repeat(value, len(scores) // value.shape[1], axis=1).astype(np.float64)
    summed = f32(through(weights, dtype).astype(np.float64) @ value.transpose(1, 0, 2))
    if in_half:
        out = through(summed, "float16") / through(total, "float16")[..., None]
    else:
        out = summed / total[..., None]
    out = round_to(np.where(is_empty[..., None], np.float32(0), out), dtype)
    return Rows(out.transpose(1, 0, 2), largest.T, total.T, is_empty.T)


def to_bsnd(array: Array, layout: str, heads: int) -> Array:
    """A packed tensor becomes a batch of one."""
    if "H" in layout:
        array = array.reshape(*array.shape[:-1], heads, array.shape[-1] // heads)
    letters = _letters(layout)
    array = array[None] if "T" in layout else array
    return array.transpose([letters.index(letter) for letter in "BSND"])


def from_bsnd(array: Array, layout: str) -> Array:
    array = array.transpose(["BSND".index(letter) for letter in _letters(layout)])
    array = array[0] if "T" in layout else array
    if "H" in layout:
        array = array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])
    return np.ascontiguousarray(array)


def _letters(layout: str) -> str:
    return ("B" * ("T" in layout) + layout).replace("T", "S").replace("H", "ND")
