"""The rotary position embedding."""

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.dtypes import Array
from validation.oracle.floats import f32, quiet, round_to, through


@quiet
def rotary_mul(
    input: Array,
    r1: Array,
    r2: Array,
    rotary_mode: str = "half",
    rotate: Array | None = None,
    *,
    soc: str = "ascend950",
) -> Array:
    """`r1` is the cosine and `r2` the sine."""
    dtype = input.dtype.name
    if generation(soc) == "early":
        return _rotated_on_early_chips(input, r1, r2)
    if input.size == 0:
        return input.copy()
    x = f32(input)
    direct, turned = rotary_operands(x, rotary_mode)
    if rotate is not None:
        turned = f32(x.astype(np.float64) @ rotate.astype(np.float64))
    return round_to(direct * through(r1, dtype) + turned * through(r2, dtype), dtype)


def _rotated_on_early_chips(x: Array, cosine: Array, sine: Array) -> Array:
    """Every step is rounded. Unless 64 divides D, the steps are plain operators, which promote."""

    def product(operand: Array, table: Array) -> Array:
        promotes = x.shape[-1] % 64 != 0 and table.dtype != x.dtype
        return round_to(operand * f32(table), "float32" if promotes else x.dtype.name)

    direct, turned = rotary_operands(f32(x), "half")
    first, second = product(direct, cosine), product(turned, sine)
    return round_to(f32(first) + f32(second), np.result_type(first, second).name)


def rotary_operands(x: Array, mode: str) -> tuple[Array, Array]:
    """What the cosine multiplies, and what the sine does."""
    if mode == "half":
        a, b = np.split(x, 2, axis=-1)
        return x, np.concatenate([-b, a], axis=-1)
    if mode == "quarter":
        a, b, c, d = np.split(x, 4, axis=-1)
        return x, np.concatenate([-b, a, -d, c], axis=-1)
    even, odd = x[..., 0::2], x[..., 1::2]
    if mode == "interleave":
        return x, np.stack([-odd, even], axis=-1).reshape(x.shape)
    if mode == "interleave-half":
        return np.concatenate([even, odd], axis=-1), np.concatenate([-odd, even], axis=-1)
    raise ValueError(f"The oracle knows no `rotary_mode` {mode!r}.")
