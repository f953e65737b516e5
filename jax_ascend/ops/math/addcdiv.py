"""`addcdiv` and `addcdiv_`."""

import functools

import jax
import jax.numpy as jnp

from jax_ascend.calling import (
    Arguments,
    Destination,
    InTorch,
    Operand,
    Out,
    Recipe,
    Scalar,
    Updated,
    dispatch,
    operator,
)
from jax_ascend.core.checks import ACLNN, MAX_RANK, TORCH
from jax_ascend.core.promotion import promote
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.math import elementwise
from jax_ascend.ops.math.destination import cast_into, check_can_cast, check_result_shape

# The others round `value` to the tensors' type, even to 16 bits.
_KEEPING_VALUE_IN_FLOAT32 = (Arch.ASCEND950,)


def _contract(soc: Soc, args: Arguments, *, in_place: bool = False) -> Recipe:
    x, out = args.x, args.x if in_place else args.out
    inputs = (x, args.tensor1, args.tensor2)
    for tensor in inputs:
        ACLNN.dtype(tensor, (*reversed(soc.floats), "float64", "int64"))
    dtype = promote(x.dtype, promote(args.tensor1.dtype, args.tensor2.dtype))
    check_can_cast(dtype, out)
    for tensor in (*inputs, out or x):
        ACLNN.rank(tensor, most=MAX_RANK)
    shape = ACLNN.broadcast(*inputs)
    check_result_shape(shape, out)

    keeps_float32 = (
        soc.arch in _KEEPING_VALUE_IN_FLOAT32
        and x.dtype in soc.half_floats
        and "float" in args.value
        and dtype != "float64"
    )
    value_dtype = "float32" if keeps_float32 else dtype
    is_complex = args.value.startswith("complex")

    result = out or Spec.new(shape, dtype)

    def kernel(arrays: Arguments) -> jax.Array:
        value = jnp.zeros((), value_dtype) if is_complex else arrays.value
        return elementwise.addcdiv(
            arrays.x,
            arrays.tensor1,
            arrays.tensor2,
            value=elementwise.cast(value, value_dtype),
            dtype=dtype,
            out=result.dtype,
            flushes=soc.divider_flushes,
        )

    def formula(arrays: Arguments) -> jax.Array:
        wide = "float64" if dtype == "float64" else "float32"
        operands = arrays.x, arrays.tensor1, arrays.tensor2, 0 if is_complex else arrays.value
        x, top, bottom, value = jnp.broadcast_arrays(*(jnp.asarray(a, wide) for a in operands))
        return top / bottom * value + x

    return cast_into(
        "x" if in_place else "y",
        result,
        kernel,
        formula,
        (*("Contiguous", "Cast") * 3, "Addcdiv"),
        host_scalar=functools.partial(elementwise.host_scalar, dtype=value_dtype),
        warning="`value` is complex, which aclnn converts to 0." if is_complex else None,
    )


def _torch_rules(args: Arguments, _requiring_grad: frozenset[str]) -> dict[str, object]:
    dtypes = args.tensor1.dtype + args.tensor2.dtype
    TORCH.require(
        args.out or "float" in dtypes or "complex" in dtypes,
        "tensor1",
        "`tensor1` and `tensor2` are both integers, which torch does not divide",
        "Convert one to a float",
    )
    return {}


@operator(_contract, "y", updates={"y": "out"}, in_torch=InTorch(is_aten=True, rules=_torch_rules))
def addcdiv(
    x: Operand[Out],
    tensor1: Operand[Out],
    tensor2: Operand[Out],
    value: Scalar = 1,
    *,
    out: Destination[Out] | None = None,
    soc: str | None = None,
) -> Out:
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


@operator(functools.partial(_contract, in_place=True), "x", in_torch=InTorch(is_aten=True))
def addcdiv_(
    x: Updated[Out],
    tensor1: Operand[Out],
    tensor2: Operand[Out],
    value: Scalar = 1,
    *,
    soc: str | None = None,
) -> Out:
    """`addcdiv(..., out=x)`: returns the updated `x`, in the same buffer if it is donated."""
    return dispatch(addcdiv_, locals())
