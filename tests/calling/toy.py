"""An operator that the package does not have, declared in one place."""

from jax_ascend.calling import (
    Operand,
    Operands,
    Out,
    Recipe,
    Result,
    dispatch,
    operator,
)
from jax_ascend.core.checks import ACLNN


def _contract(soc, args):
    for term in (args.start, *args.terms):
        ACLNN.dtype(term, ["int32"])
        ACLNN.same_shape(term, args.start)

    def kernel(arrays):
        steps = [arrays.start - args.times * term for term in arrays.terms]
        return {"last": steps[-1], "steps": steps}

    result = Result.values(args.start.shape, "int32")
    return Recipe({"last": result, "steps": [result] * len(args.terms)}, kernel)


def declare():
    @operator(_contract, "steps", "last")
    def subtract_each(
        terms: Operands[Out], start: Operand[Out], *, times: int = 1, soc: str | None = None
    ) -> tuple[list[Out], Out]:
        """`start - times * term` for each term, and the last of those again."""
        return dispatch(subtract_each, locals())

    return subtract_each
