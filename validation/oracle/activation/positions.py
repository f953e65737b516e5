"""The rotations of a serving step, which differ in where they find angles and how they round."""

from collections.abc import Sequence

import numpy as np

from validation.oracle.activation.rotary import rotary_operands
from validation.oracle.chips import generation
from validation.oracle.dtypes import Array
from validation.oracle.floats import f32, quiet, round_to, through


def rotated(x: Array, cos: Array, sin: Array, mode: str, products_in: str = "float32") -> Array:
    """The float32 sum of two products, each rounded to `products_in`."""
    p, q = rotary_operands(f32(x), mode)
    return through(p * f32(cos), products_in) + through(q * f32(sin), products_in)


def _heads_rotated(
    x: Array, rows: Array, head_size: int, mode: str, products_in: str = "float32"
) -> Array:
    """`rows` has a table's row for each token."""
    width = rows.shape[1]
    cos, sin = (
        np.hstack([half, half]) if mode == "half" else np.repeat(half, 2, axis=1)
        for half in np.split(rows, 2, axis=1)
    )
    heads = np.array(x, order="C").reshape(len(rows), -1, head_size)
    turned = rotated(heads[..., :width], cos[:, None], sin[:, None], mode, products_in)
    heads[..., :width] = round_to(turned, x.dtype.name)
    return heads.reshape(x.shape)


@quiet
def mrope(
    positions: Array,
    query: Array,
    key: Array,
    cos_sin_cache: Array,
    head_size: int,
    *,
    mrope_section: Sequence[int] | None = None,
    rotary_mode: str | None = "half",
    cache_mode: str | None = "default",
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    by_row = np.take(cos_sin_cache, np.atleast_2d(positions), axis=0, mode="clip")
    rows, half = by_row[0].copy(), cos_sin_cache.shape[1] // 2
    if mrope_section and mrope_section[0]:
        for j in range(half):
            if cache_mode == "interleave":
                r = j % 3 if j < 3 * mrope_section[1] else 0
            else:
                r = int(np.sum(np.cumsum(mrope_section) <= j))
            rows[:, j::half] = by_row[r][:, j::half]
    mode = rotary_mode or "half"
    return _heads_rotated(query, rows, head_size, mode), _heads_rotated(key, rows, head_size, mode)


@quiet
def rotary_embedding(
    positions: Array,
    query: Array,
    key: Array,
    head_size: int,
    cos_sin_cache: Array,
    is_neox_style: bool,
    *,
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    rows = np.take(cos_sin_cache, positions.ravel(), axis=0, mode="clip")
    in_halves = generation(soc) != "950" and cos_sin_cache.dtype == np.float16
    mode = "half" if is_neox_style else "interleave"
    products_in = "float16" if in_halves else "float32"
    return (
        _heads_rotated(query, rows, rows.shape[1], mode, products_in),
        _heads_rotated(key, rows, rows.shape[1], mode, products_in),
    )


@quiet
def apply_rotary_pos_emb(
    query: Array,
    key: Array,
    cos: Array,
    sin: Array,
    layout: str = "BSND",
    rotary_mode: str = "half",
    *,
    soc: str = "ascend950",
) -> tuple[Array, Array]:
    """The tables' shapes say all that `layout` does."""
    dtype = query.dtype.name

    def turned(x: Array) -> Array:
        if generation(soc) == "950":
            return round_to(rotated(x, cos, sin, rotary_mode), dtype)
        if dtype == "bfloat16":
            return _to_bfloat16_with_ties_away(rotated(x, cos, sin, "half"))
        return round_to(rotated(x, cos, sin, "half", dtype), dtype)

    return turned(query), turned(key)


def _to_bfloat16_with_ties_away(values: Array) -> Array:
    is_tie = values.view(np.uint32) % 2**16 == 2**15
    further_out = np.nextafter(values, np.copysign(np.float32(np.inf), values))
    return round_to(np.where(is_tie, further_out, values), "bfloat16")


@quiet
def interleave_rope(x: Array, cos: Array, sin: Array, *, soc: str = "ascend950") -> Array:
    return round_to(rotated(x, cos, sin, "interleave-half"), x.dtype.name) if x.size else x.copy()
