"""`exp` and `exp_`."""

from jax_ascend.calling import (
    Arguments,
    Destination,
    InTorch,
    Operand,
    Out,
    Recipe,
    Updated,
    dispatch,
    operator,
)
from jax_ascend.core.checks import ACLNN, MAX_RANK
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.math import elementwise
from jax_ascend.numerics.variation import EXPONENTIAL
from jax_ascend.ops.math.destination import cast_into, check_can_cast, check_result_shape

_WIDE = ("float64", "complex64", "complex128")
_COMPUTED_AS_FLOAT32 = ("bool", "int64")


def _contract(soc: Soc, args: Arguments) -> Recipe:
    ACLNN.dtype(args.x, (*reversed(soc.floats), *_WIDE, *_COMPUTED_AS_FLOAT32))
    return _recipe(soc, args.x, "y", args.out)


def _contract_in_place(soc: Soc, args: Arguments) -> Recipe:
    ACLNN.dtype(args.x, (*reversed(soc.floats), *_WIDE))
    return _recipe(soc, args.x, "x", args.x)


def _recipe(soc: Soc, x: Spec, result: str, out: Spec | None) -> Recipe:
    widens = x.dtype in _COMPUTED_AS_FLOAT32
    dtype = "float32" if widens else x.dtype
    check_can_cast(dtype, out)
    check_result_shape(x.shape, out)
    ACLNN.rank(x, most=MAX_RANK)
    out = out or Spec.new(x.shape, dtype)
    return cast_into(
        result,
        out,
        lambda arrays: elementwise.exp(
            arrays.x, result=dtype, out=out.dtype, flushes=soc.divider_flushes
        ),
        lambda arrays: elementwise.differentiable_exp(arrays.x, dtype, soc.divider_flushes),
        ("Contiguous", *["Cast"] * widens, "Exp"),
        free_steps=() if dtype in _WIDE else (EXPONENTIAL,),
        warning=None if x.format == "ND" else f"`x` is {x.format}, but only ND is supported.",
    )


@operator(_contract, "y", updates={"y": "out"}, in_torch=InTorch(is_aten=True))
def exp(x: Operand[Out], *, out: Destination[Out] | None = None, soc: str | None = None) -> Out:
    """The exponential. Half types go through float32, and bool and int64 give float32.

    The chip's last bits are not published: expect float32 within 4 ulp and half types within 1.
    A format other than ND draws the chip's warning.

    Args:
      x: a float, complex, bool or int64 tensor. Other integers are refused.
      out: gives the result's dtype and view. The result is rounded to its own dtype first.
      soc: the chip.

    >>> import numpy as np
    >>> exp(np.array([0, 1]), out=np.zeros(2, np.float16)).tolist()
    [1.0, 2.71875]
    """
    return dispatch(exp, locals())


@operator(_contract_in_place, "x", in_torch=InTorch(is_aten=True))
def exp_(x: Updated[Out], *, soc: str | None = None) -> Out:
    """`exp(x, out=x)`: returns the updated `x`, in the same buffer if `jax.jit` is given it.

    >>> import jax, jax.numpy as jnp
    >>> jax.jit(exp_, donate_argnums=0)(jnp.zeros(2)).tolist()
    [1.0, 1.0]
    """
    return dispatch(exp_, locals())
