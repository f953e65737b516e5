"""`top_k_top_p`."""

import jax

from jax_ascend.calling import (
    Arguments,
    Operand,
    Out,
    Recipe,
    Result,
    dispatch,
    domains,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, LOOKUP, TILING
from jax_ascend.core.soc import FROM_A2, Soc
from jax_ascend.kernels.math import sampling
from jax_ascend.numerics.variation import NORM_SUM, SIGMOID


def _contract(soc: Soc, args: Arguments) -> Recipe:
    logits, p, k = args.logits, args.p, args.k
    LOOKUP.chip(soc, FROM_A2)
    ACLNN.dtype(logits, soc.floats)
    if p:
        ACLNN.same_dtype(p, logits)
    if k:
        ACLNN.dtype(k, ["int32"])
    ACLNN.rank(logits, 2, 2)
    for vector in filter(None, (p, k)):
        ACLNN.shape(vector, logits.shape[:1], when="for the rows of `logits`")
    y, width = Result.values(logits.shape, logits.dtype), logits.shape[1]
    if logits.is_empty:
        return Recipe({"y": y})
    if width == 1:
        return Recipe({"y": y}, lambda arrays: arrays.logits, ("Contiguous", "ViewCopy"))
    TILING.require(p or k, "p", "`p` and `k` are both None", "Pass one of them, or skip the call")

    def kernel(arrays: Arguments) -> jax.Array:
        return sampling.filtered(arrays.logits, arrays.p, arrays.k, flushes=soc.divider_flushes)

    y = y.behind(SIGMOID, NORM_SUM) if p else y
    return Recipe(
        {"y": y.defined_where(lambda arrays: sampling.is_well_formed(arrays.logits))},
        kernel,
        ("Sort", *launch("ApplyTopKTopPWithSorted", logits, p, k)),
        domains={"p": domains.fractions, "k": domains.picks_among(width + 1)},
    )


@operator(_contract, "y", aclnn=["ApplyTopKTopP"])
def top_k_top_p(
    logits: Operand[Out],
    p: Operand[Out] | None = None,
    k: Operand[Out] | None = None,
    *,
    soc: str | None = None,
) -> Out:
    """`logits`, with -Inf for the entries that a sampler must not pick, from A2 on.

    A chip leaves a row undefined if it has NaN, +Inf or no finite entry. Here it is left as it is.

    Args:
      logits: `[B, V]` in float16, bfloat16 or float32.
      p: `[B]` in the same dtype. After `k`, entries go from the least likely up, as long as their
        probabilities add up to no more than `1 - p`. Of equal ones the lower index goes first, and
        one entry always stays.
      k: int32 `[B]`. Entries below the k-th largest go, so its equals all stay. A k outside 1..V
        rejects nothing.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> top_k_top_p(jnp.array([[1.0, 3.0, 2.0, 2.0]]), k=jnp.array([2])).tolist()
    [[-inf, 3.0, 2.0, 2.0]]
    """
    return dispatch(top_k_top_p, locals())
