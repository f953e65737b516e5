"""Keeps XLA from mixing an operator's arithmetic with that of the code around it."""

import functools
import os
import re
import warnings
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata


def sealed(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`function`, reading exactly the bytes that it is given, and showing exactly its own.

    Otherwise XLA would drop the rounding of a 16-bit input made in the same program, fuse a product
    on one side of the edge with an addition on the other, and evaluate constant inputs by other
    rules. A barrier on each array stops all three, and costs nothing if it is in memory anyway.
    """
    program = jax.jit(function)

    def as_a_call(inputs: Any) -> Any:
        # The CPU back end of JAX 0.10 drops barriers before it fuses, but it leaves a call whole.
        return set_xla_metadata(program(inputs), inlineable="false")

    def fenced(inputs: Any) -> Any:
        return _barriers(lax.platform_dependent(_barriers(inputs), cpu=as_a_call, default=program))

    return fenced


def _barriers(arrays: Any) -> Any:
    """One for each array, so that a result which nothing uses can still be dropped."""
    return jax.tree.map(lax.optimization_barrier, arrays)


@functools.cache
def warn_once_of_fast_math() -> None:
    if re.search(r"--xla_cpu_enable_fast_math(=(true|1))?(\s|$)", os.getenv("XLA_FLAGS", ""), re.I):
        warnings.warn(
            "XLA_FLAGS has --xla_cpu_enable_fast_math, which lets XLA rewrite float arithmetic, so "
            "jax_ascend's results may not be the chip's. Remove the flag.",
            stacklevel=2,
        )
