"""How the entries of attention write their calls, and how close their results must be."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import ml_dtypes
import numpy as np

from validation.catalogue.notation import Arguments, Pair, sides, tensor, typed
from validation.harness.matching import Rule

CAUSAL = ~np.tri(2048, dtype=bool)  # The mask of sparse modes 2 to 4.
mask = functools.partial(tensor, "bool")


def on_both_sides(build: Callable[..., Arguments]) -> Callable[..., Arguments]:
    """Lets any argument of `build` hold a `Pair`. Its two calls must name the same arguments."""

    @functools.wraps(build)
    def paired(*args: Any, **options: Any) -> Arguments:
        if not any(isinstance(leaf, Pair) for leaf in jax.tree.leaves((args, options))):
            return build(*args, **options)
        first, second = (build(*given, **named) for given, named in sides((args, options)))
        return {name: Pair(first[name], second[name]) for name in first}

    return paired


def laid_out(layout: str, dtype: str, batch: int, length: int, heads: int, size: int) -> Any:
    sizes = {"B": batch, "S": length, "T": batch * length, "N": heads, "D": size, "H": heads * size}
    return tensor(dtype, *(sizes[letter] for letter in layout.partition("_")[0]))


def totals(batch: int, length: int) -> list[int]:
    return [length * (sequence + 1) for sequence in range(batch)]


def table(batch: int, columns: int, blocks: int) -> np.ndarray:
    """Blocks out of order, which sequences may share."""
    return ((np.arange(batch * columns).reshape(batch, columns) * 3 + 1) % blocks).astype(np.int32)


def retyped(call: Arguments, dtype: str, *names: str) -> Arguments:
    """For a probe, whose dtype may be any logical one."""
    return call | {name: typed(dtype, *call[name].shape) for name in names}


def within_roundings(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
    """The tiles of keys are free, so each weight may round another way."""
    if want.dtype.kind == "i":
        return "bits"
    if want.dtype == np.float32:
        return {"rtol": 1e-4, "atol": 1e-4}
    step = float(ml_dtypes.finfo(want.dtype).eps)
    largest = np.abs(want.astype(np.float32)).max(initial=1, where=np.isfinite(want))
    return {"rtol": step, "atol": step * float(largest)}
