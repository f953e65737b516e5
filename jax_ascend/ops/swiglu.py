"""`swiglu`."""

import functools
import math

from jax_ascend.core.checks import ACLNN, MAX_RANK, TILING, TORCH
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels import activations
from jax_ascend.ops.arguments import Operand, Result
from jax_ascend.ops.dispatch import dispatch, operator
from jax_ascend.ops.recipe import Recipe, launch


def _contract(soc: Soc, input: Spec, dim: int) -> Recipe:
    axis = TORCH.axis("dim", dim, input)
    ACLNN.reporting("an unknown status").available(soc.arch != Arch.ASCEND910)
    ACLNN.dtype(input, soc.floats)
    ACLNN.rank(input, most=MAX_RANK)
    TILING.multiple(input, dim, 2, "to split in halves")
    if soc.arch == Arch.ASCEND310P:
        TILING.require(not input.is_empty, "`input` is empty", "Skip the call")
        half_bytes = math.prod(input.shape[axis:]) // 2 * input.storage_dtype.itemsize
        TILING.require(
            half_bytes % 64 == 0,
            f"half of `input` from `dim` on takes {half_bytes} bytes, but must be a multiple of 64",
            "Pad both halves",
        )
    shape = tuple(size // 2 if a == axis else size for a, size in enumerate(input.shape))
    outputs = (Spec.new(shape, input.dtype),)
    if input.is_empty:
        return Recipe(outputs)
    return Recipe(
        outputs, functools.partial(activations.swiglu, axis=axis), launch("SwiGlu", input)
    )


@operator(_contract, "y")
def swiglu(input: Operand, dim: int = -1, *, soc: str | None = None) -> Result:
    """`silu(a) * b` for the halves `a` and `b` of `input` along `dim`. ascend910 lacks it.

    It is computed in float32 and rounded once. The last bits of the chip's `exp` are not published.

    >>> import jax.numpy as jnp
    >>> swiglu(jnp.array([[0.0, 32.0, 5.0, 0.5]], jnp.bfloat16)).tolist()
    [[0.0, 16.0]]
    """
    return dispatch(swiglu, locals())
