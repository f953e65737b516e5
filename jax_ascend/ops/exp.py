"""`exp` and `exp_`."""

import functools

from jax_ascend.core.checks import ACLNN, MAX_RANK
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels import elementwise
from jax_ascend.ops.arguments import Destination, Operand, Result
from jax_ascend.ops.destination import cast_into, check_can_cast, check_result_shape
from jax_ascend.ops.dispatch import dispatch, operator
from jax_ascend.ops.recipe import Recipe

_WIDE = ("float64", "complex64", "complex128")
_COMPUTED_AS_FLOAT32 = ("bool", "int64")


def _contract(soc: Soc, x: Spec, out: Spec | None) -> Recipe:
    ACLNN.dtype(x, (*reversed(soc.floats), *_WIDE, *_COMPUTED_AS_FLOAT32))
    widens = x.dtype in _COMPUTED_AS_FLOAT32
    dtype = "float32" if widens else x.dtype
    check_can_cast(dtype, out)
    check_result_shape(x.shape, out)
    ACLNN.rank(x, most=MAX_RANK)
    return cast_into(
        out or Spec.new(x.shape, dtype),
        functools.partial(elementwise.exp, result=dtype),
        ("Contiguous", *["Cast"] * widens, "Exp"),
        warning=None if x.format == "ND" else f"`x` is {x.format}, but only ND is supported.",
    )


def _contract_in_place(soc: Soc, x: Spec) -> Recipe:
    ACLNN.dtype(x, (*reversed(soc.floats), *_WIDE))
    return _contract(soc, x, x)


@operator(_contract, "y", differentiable=True)
def exp(x: Operand, *, out: Destination | None = None, soc: str | None = None) -> Result:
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


@operator(_contract_in_place, "x", differentiable=True)
def exp_(x: Operand, *, soc: str | None = None) -> Result:
    """`exp(x, out=x)`: returns the updated `x`, in the same buffer if `jax.jit` is given it.

    >>> import jax, jax.numpy as jnp
    >>> jax.jit(exp_, donate_argnums=0)(jnp.zeros(2)).tolist()
    [1.0, 1.0]
    """
    return dispatch(exp_, locals())
