"""The batched product whose rows come first."""

from collections.abc import Sequence

import numpy as np

from validation.oracle.dtypes import Array
from validation.oracle.floats import f32, quiet, round_to


@quiet
def transpose_batchmatmul(
    input: Array,
    weight: Array,
    *,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int = 1,
    soc: str = "ascend950",
) -> Array:
    a = input.transpose(perm_x1 or (0, 1, 2)).astype(np.float64)
    b = weight.transpose(perm_x2 or (0, 1, 2)).astype(np.float64)
    y = round_to(f32(np.einsum("bmk,bkn->mbn", a, b)), input.dtype.name)
    if batch_split_factor > 1:
        y = y.reshape(len(y), batch_split_factor, -1).swapaxes(0, 1)
    return np.ascontiguousarray(y)
