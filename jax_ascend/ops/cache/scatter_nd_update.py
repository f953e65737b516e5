"""`scatter_nd_update_`."""

from typing import NamedTuple

from jax_ascend.calling import (
    Arguments,
    InTorch,
    Operand,
    Out,
    Patched,
    Recipe,
    Update,
    dispatch,
    domains,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, TILING
from jax_ascend.core.dtypes import FP8
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.ops.cache.layouts import copied_into
from jax_ascend.ops.cache.rules import INDEX_DTYPES

_MOST_AXES = 7


class _Chip(NamedTuple):
    integers_and_fp8: tuple[str, ...] = ()
    skips_single_indices: bool = False  # If they are out of range.


_CHIPS = {
    Arch.ASCEND910: _Chip(),
    Arch.ASCEND310P: _Chip(),
    Arch.A2: _Chip(("int8", "int16", "int32", "int64")),
    Arch.ASCEND950: _Chip(("int8", "uint8", "int64", *FP8), skips_single_indices=True),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, indices, updates, chip = args.input, args.indices, args.updates, _CHIPS[soc.arch]
    ACLNN.dtype(x, [*soc.floats, "bool", *chip.integers_and_fp8])
    ACLNN.dtype(indices, INDEX_DTYPES)
    ACLNN.same_dtype(updates, x)
    if x.is_empty or indices.is_empty or updates.is_empty:
        return Recipe(copied_into(x))
    TILING.rank(indices, 2, remedy="Give single indices a last axis of size 1")
    depth, most = indices.shape[-1], min(x.rank, _MOST_AXES)
    TILING.require(
        depth <= most,
        indices,
        f"`indices` holds tuples of {depth}, but at most {most} axes of `input` can be indexed",
        "Put each tuple along the last axis, and merge axes of `input` if there are too many",
    )
    TILING.shape(updates, indices.shape[:-1] + x.shape[depth:], when="for a slice to each tuple")

    def kernel(arrays: Arguments) -> Update:
        places = arrays.indices.reshape(-1, depth)
        return Update(places, arrays.updates.reshape(len(places), *x.shape[depth:]))

    skips = chip.skips_single_indices and depth == 1
    return Recipe(
        copied_into(x),
        kernel,
        launch("ScatterNdUpdate", x, indices, updates),
        domains={"indices": domains.places_in(x.shape[:depth], may_miss=skips)},
    )


@operator(
    _contract,
    "input",
    aclnn=["ScatterNdUpdate"],
    in_torch=InTorch(functional="npu_scatter_nd_update"),
)
def scatter_nd_update_(
    input: Patched[Out], indices: Operand[Out], updates: Operand[Out], *, soc: str | None = None
) -> Out:
    """Replaces slices of `input`, and returns it. It is how some servers write to a cache.

    A tuple with an index that is negative or too large is skipped, and of two equal ones the last
    wins. A chip promises only the first, for tuples of one index on ascend950.

    Args:
      input: a float or bool tensor. From A2 on, some integer types too, and on ascend950 FP8.
      indices: int32 or int64 `[..., a]`. Each tuple indexes the first `a` axes of `input`.
      updates: a slice for each tuple: `indices.shape[:-1] + input.shape[a:]`.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> scatter_nd_update_(jnp.zeros(3), jnp.array([[2], [-1]]), jnp.array([5.0, 6.0])).tolist()
    [0.0, 0.0, 5.0]
    """
    return dispatch(scatter_nd_update_, locals())
