"""`swiglu`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_ascend.calling import (
    Arguments,
    Operand,
    Out,
    Recipe,
    Result,
    dispatch,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, LOOKUP, MAX_RANK, TILING, TORCH
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.kernels.activation.gates import Gate, gated
from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.numerics.variation import SIGMOID


class _Chip(NamedTuple):
    takes_empty: bool = True
    aligned_bytes: int = 1  # It divides the size of each half.


_CHIPS = {
    Arch.ASCEND310P: _Chip(takes_empty=False, aligned_bytes=64),
    Arch.A2: _Chip(),
    Arch.ASCEND950: _Chip(),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x = args.input
    axis = TORCH.axis("dim", args.dim, x)
    LOOKUP.chip(soc, _CHIPS)
    chip = _CHIPS[soc.arch]
    ACLNN.dtype(x, soc.floats)
    ACLNN.rank(x, most=MAX_RANK)
    TILING.multiple(x, args.dim, 2, "to split in halves", "Join two halves of one size")
    if not chip.takes_empty:
        TILING.not_empty(x)
    half_bytes = math.prod(x.shape[axis:]) // 2 * x.storage_dtype.itemsize
    TILING.require(
        half_bytes % chip.aligned_bytes == 0,
        "input",
        f"half of `input` from `dim` on takes {half_bytes} bytes, "
        f"but must be a multiple of {chip.aligned_bytes}",
        "Pad each half with zeros before joining them",
    )
    shape = tuple(size // 2 if a == axis else size for a, size in enumerate(x.shape))
    results = {"y": Result.values(shape, x.dtype).behind(SIGMOID)}
    if x.is_empty:
        return Recipe(results)

    gate = Gate("left", soc.divider_flushes, by_reciprocal=x.dtype == "float32")

    def kernel(arrays: Arguments) -> jax.Array:
        return map_rows(gated, None, jax.lax.collapse(arrays.input, axis), gate=gate).reshape(shape)

    def formula(arrays: Arguments) -> jax.Array:
        a, b = jnp.split(arrays.input.astype(jnp.float32), 2, axis)
        return jax.nn.silu(a) * b

    return Recipe(results, kernel, launch("SwiGlu", x), formula=formula)


@operator(_contract, "y", aclnn=["SwiGlu"])
def swiglu(input: Operand[Out], dim: int = -1, *, soc: str | None = None) -> Out:
    """`silu(a) * b` for the halves `a` and `b` of `input` along `dim`. ascend910 lacks it.

    It is computed in float32 and rounded once. The last bits of the chip's `exp` are not published.

    >>> import jax.numpy as jnp
    >>> swiglu(jnp.array([[0.0, 32.0, 5.0, 0.5]], jnp.bfloat16)).tolist()
    [[0.0, 16.0]]
    """
    return dispatch(swiglu, locals())
