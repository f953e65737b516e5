"""What the routing operators share."""

import dataclasses
import math

from jax_ascend.calling import Result, Role
from jax_ascend.calling.domains import Domain, permutation, picks_among
from jax_ascend.core.checks import TILING, Shape
from jax_ascend.core.spec import Spec


def check_not_padded(padded_mode: bool) -> None:
    remedy = "Pass False. `moe_init_routing_v2` and `moe_finalize_routing` pad with `drop_pad_mode`"
    TILING.one_of("padded_mode", padded_mode, [False], remedy=remedy)


def copied_rows(source: Spec, shape: Shape) -> Result:
    """A result of `shape` that holds rows of `source`, whatever its dtype is."""
    return Result(dataclasses.replace(source, shape=shape).like(), Role.COPY)


def row_indices(indices: Spec, rows: Spec) -> Domain:
    """Indices that name each of `rows` once, if there are as many."""
    count = math.prod(rows.shape[:-1])
    return permutation if count == indices.size else picks_among(count)
