"""An operator that the package does not have, which writes rows into two caches."""

import jax.numpy as jnp

from jax_ascend.calling import (
    Integers,
    InTorch,
    Operand,
    Out,
    Recipe,
    Result,
    Update,
    Updated,
    dispatch,
    operator,
)
from jax_ascend.core.checks import ACLNN

traces = []


def _check_slots(known):
    is_fine = known.slots is None or not (known.slots < -1).any()
    ACLNN.require(is_fine, "slots", "`slots` holds a number below -1", "Pad it with -1")


def _contract(soc, args):
    ACLNN.shape(args.slots, args.rows.shape[:1])
    # The declaration says what these update, so they need not be the arguments' own specs.
    cache = Result.values(args.keys.shape, args.keys.dtype)
    results = {"keys": cache, "count": Result.index(()), "mirrored": cache}
    if args.rows.is_empty:
        return Recipe(results)

    def kernel(arrays):
        traces.append(arrays.slots.shape)
        places = jnp.stack(jnp.divmod(arrays.slots, args.keys.shape[1]), 1)
        return {
            "keys": Update(places, arrays.rows),
            "count": (arrays.slots >= 0).sum(dtype=jnp.int32),
            "mirrored": Update(places[::-1], arrays.rows),
        }

    return Recipe(results, kernel, value_checks=_check_slots)


def declare(name="store", **in_torch):
    def store(
        rows: Operand[Out],
        keys: Updated[Out],
        values: Updated[Out],
        slots: Integers[Out],
        *,
        soc: str | None = None,
    ) -> tuple[Out, Out, Out]:
        """Puts row n into slot n of `keys`, and into the nth slot from the end of `values`."""
        return dispatch(
            store, {"rows": rows, "keys": keys, "values": values, "slots": slots, "soc": soc}
        )

    store.__name__ = name
    options = {"updates": {"mirrored": "values"}, "in_torch": InTorch(**in_torch)}
    return operator(_contract, "keys", "count", "mirrored", **options)(store)
