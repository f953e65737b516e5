"""What a header may claim. These checks run before any data is allocated."""

import math
from collections.abc import Sequence

from jax_ascend.core.checks import Shape
from jax_ascend.core.errors import UserValueError

MAX_RANK = 16  # Above aclnn's 8, so that tiled storage loads and operators refuse for themselves.
MAX_ELEMENTS = 2**48
MAX_HEADER_BYTES = 2**13  # Of a file with one tensor.
MAX_INDEX_BYTES = 2**24  # Of a file with many.


def checked_shape(extents: Sequence[object]) -> Shape:
    if len(extents) > MAX_RANK:
        raise UserValueError(f"the shape has rank {len(extents)}, but the limit is {MAX_RANK}.")
    shape = tuple(n for n in extents if type(n) is int and n >= 0)
    if len(shape) != len(extents):
        raise UserValueError(f"the shape {list(extents)!r:.80} must hold integers from 0 up.")
    if math.prod(max(n, 1) for n in shape) > MAX_ELEMENTS:
        raise UserValueError(f"the shape {list(shape)!r:.80} is over the limit of 2**48 elements.")
    return shape


def check_header_size(size: int, limit: int) -> None:
    if size > limit:
        raise UserValueError(f"the header claims {size} bytes, but the limit is {limit}.")


def check_data_size(claim: str, needed: int, present: int) -> None:
    if needed != present:
        cause = "is cut short" if present < needed else "holds more than that"
        raise UserValueError(
            f"{claim} needs {needed} bytes, but there are {present}. "
            f"The file {cause}, or the dtype or shape is wrong."
        )
