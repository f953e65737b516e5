"""`attention_update`."""

import jax

from jax_ascend.calling import Arguments, Operands, Out, Recipe, Result, dispatch, launch, operator
from jax_ascend.core.checks import ACLNN
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.kernels.attention.merging import merge
from jax_ascend.numerics.variation import EXPONENTIAL
from jax_ascend.ops.attention import rules

_MOST_PARTS = {Arch.A2: 128, Arch.ASCEND950: 16}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    lses, parts = args.lse, args.local_out
    ACLNN.reporting("an unknown status").available(soc.arch in _MOST_PARTS)
    ACLNN.one_of("update_type", args.update_type, [0, 1])
    for lse in lses:
        ACLNN.dtype(lse, ["float32"])
    for part in parts:
        ACLNN.dtype(part, soc.floats)
        ACLNN.same_dtype(part, parts[0])
    ACLNN.require(
        len(lses) == len(parts) > 0,
        "local_out",
        f"`lse` has {len(lses)} parts and `local_out` has {len(parts)}, but they need the same "
        "number, and at least one",
        "Pass both results of each attention call",
    )
    remedy = "Merge them in several calls, with `update_type` 1"
    rules.check_at_most(
        ACLNN, "lse", "the number of parts", len(lses), _MOST_PARTS[soc.arch], remedy
    )
    for lse, part in zip(lses, parts, strict=True):
        ACLNN.rank(lse, 1, 1, remedy="Flatten it")
        ACLNN.rank(part, 2, 2)
        ACLNN.same_shape(part, parts[0])
        ACLNN.shape(lse, part.shape[:1], when=f"for the rows of `{part.name}`")
    rows, size = parts[0].shape
    ACLNN.require(
        size in range(8, 513, 8),
        "local_out",
        f"the head size is {size}, but must be a multiple of 8 from 8 to 512",
        "Pad the heads with zeros, or split them",
    )

    def kernel(arrays: Arguments) -> dict[str, jax.Array]:
        out, lse = merge(arrays.lse, arrays.local_out, soc.divider_flushes)
        return {"out": out, "lse_out": lse}

    lse_out = Result.values((rows,), "float32").behind(EXPONENTIAL) if args.update_type else None
    results = {"out": Result.values((rows, size), parts[0].dtype).behind(EXPONENTIAL)}
    if not rows:
        return Recipe({**results, "lse_out": lse_out})
    steps = launch("AttentionUpdate", *lses, *parts, outputs=1 + args.update_type)
    return Recipe({**results, "lse_out": lse_out}, kernel, steps)


@operator(_contract, "out", "lse_out")
def attention_update(
    lse: Operands[Out], local_out: Operands[Out], update_type: int, *, soc: str | None = None
) -> tuple[Out, Out | None]:
    """Merges attention over separate sets of keys into attention over all of them.

    A2 takes 128 parts, and ascend950 16. Returns `out`, and its log-sum-exp or `None`.

    Args:
      lse: each part's log-sum-exp, float32 `[R]`. A row with +inf saw no key and gets no weight.
      local_out: each part's result, `[R, D]`.
      update_type: 1 asks for the log-sum-exp of the whole, and 0 does not.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> out, lse = attention_update([jnp.zeros(1)] * 2, [jnp.zeros((1, 8)), jnp.ones((1, 8))], 0)
    >>> float(out[0, 0]), lse
    (0.5, None)
    """
    return dispatch(attention_update, locals())
