"""`fast_gelu`."""

import jax
import jax.numpy as jnp

from jax_ascend.calling import Arguments, Operand, Out, Recipe, Result, dispatch, launch, operator
from jax_ascend.core.checks import ACLNN, MAX_RANK
from jax_ascend.core.soc import Soc
from jax_ascend.kernels.activation.gates import self_gated
from jax_ascend.kernels.row_blocks import map_elements
from jax_ascend.numerics.variation import SIGMOID

_SLOPE = 1.702


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x = args.input
    ACLNN.dtype(x, soc.floats)
    ACLNN.rank(x, most=MAX_RANK)
    results = {"y": Result.values(x.shape, x.dtype).behind(SIGMOID)}
    if x.is_empty:
        return Recipe(results)

    def kernel(arrays: Arguments) -> jax.Array:
        return map_elements(self_gated, arrays.input, slope=_SLOPE, flushes=soc.divider_flushes)

    def formula(arrays: Arguments) -> jax.Array:
        wide = arrays.input.astype(jnp.float32)
        return wide * jax.nn.sigmoid(_SLOPE * wide)

    return Recipe(results, kernel, launch("FastGelu", x), formula=formula)


@operator(_contract, "y")
def fast_gelu(input: Operand[Out], *, soc: str | None = None) -> Out:
    """`input / (1 + exp(-1.702 * input))`, which other libraries call QuickGELU.

    It is computed in float32 and rounded once. The last bits of the chip's `exp` are not published.

    >>> fast_gelu(jnp.array([0.0, 1.0, 32.0], jnp.bfloat16)).tolist()
    [0.0, 0.84765625, 32.0]
    """
    return dispatch(fast_gelu, locals())
