"""`addcdiv` and `addcdiv_`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jax_ascend.core.checks import ACLNN, MAX_RANK
from jax_ascend.core.promotion import promote
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels import elementwise
from jax_ascend.ops.arguments import Destination, Operand, Result, ScalarDType
from jax_ascend.ops.destination import cast_into, check_can_cast, check_result_shape
from jax_ascend.ops.dispatch import dispatch, operator
from jax_ascend.ops.recipe import Recipe


def _contract(
    soc: Soc, x: Spec, tensor1: Spec, tensor2: Spec, value: ScalarDType, out: Spec | None
) -> Recipe:
    inputs = (x, tensor1, tensor2)
    for tensor in inputs:
        ACLNN.dtype(tensor, (*reversed(soc.floats), "float64", "int64"))
    dtype = promote(x.dtype, promote(tensor1.dtype, tensor2.dtype))
    check_can_cast(dtype, out)
    for tensor in (*inputs, out or x):
        ACLNN.rank(tensor, most=MAX_RANK)
    shape = ACLNN.broadcast("`x`, `tensor1` and `tensor2`", *(t.shape for t in inputs))
    check_result_shape(shape, out)

    keeps_float32 = (
        soc.arch == Arch.ASCEND950
        and x.dtype in soc.half_floats
        and "float" in value
        and dtype != "float64"
    )
    value_dtype = "float32" if keeps_float32 else dtype
    is_complex = value.startswith("complex")

    def kernel(*arrays: jax.Array) -> jax.Array:
        *tensors, scalar = arrays
        a, b, c = (elementwise.cast(tensor, dtype) for tensor in tensors)
        scalar = jnp.zeros((), value_dtype) if is_complex else scalar
        return elementwise.addcdiv(a, b, c, elementwise.cast(scalar, value_dtype))

    return cast_into(
        out or Spec.new(shape, dtype),
        kernel,
        (*("Contiguous", "Cast") * 3, "Addcdiv"),
        host_scalar=functools.partial(elementwise.host_scalar, dtype=value_dtype),
        warning="`value` is complex, which aclnn converts to 0." if is_complex else None,
    )


def _contract_in_place(
    soc: Soc, x: Spec, tensor1: Spec, tensor2: Spec, value: ScalarDType
) -> Recipe:
    return _contract(soc, x, tensor1, tensor2, value, x)


@operator(_contract, "y", differentiable=True)
def addcdiv(
    x: Operand,
    tensor1: Operand,
    tensor2: Operand,
    value: Any = 1,
    *,
    out: Destination | None = None,
    soc: str | None = None,
) -> Result:
    """`x + value * (tensor1 / tensor2)`, with the quotient first, unlike torch on a CPU.

    The three tensors broadcast and are promoted to one dtype. Half types are computed in float32
    and rounded once. An int64 quotient is truncated toward zero.

    Args:
      x: a float or int64 tensor, as are `tensor1` and `tensor2`.
      value: a number, which may be traced. It is rounded to the promoted dtype, except that
        ascend950 keeps a float in float32 when `x` is a half type. So 2049 and 2049.0 differ.
      out: gives the result's dtype and view.
      soc: the chip.

    >>> x, one = jnp.full(1, -2048, jnp.float16), jnp.ones(1, jnp.float16)
    >>> addcdiv(x, one, one, 2049.0).item(), addcdiv(x, one, one, 2049.0, soc="A2").item()
    (1.0, 0.0)
    """
    return dispatch(addcdiv, locals())


@operator(_contract_in_place, "x", differentiable=True)
def addcdiv_(
    x: Operand, tensor1: Operand, tensor2: Operand, value: Any = 1, *, soc: str | None = None
) -> Result:
    """`addcdiv(..., out=x)`: returns the updated `x`, in the same buffer if it is donated."""
    return dispatch(addcdiv_, locals())
