"""Keeps XLA from mixing an operator's arithmetic with that of the code around it."""

import functools
import os
import re
import warnings
from collections.abc import Callable
from typing import Any

from jax_ascend.numerics.xla_hints import fenced


def sealed(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`function`, reading exactly the bytes that it is given, and showing exactly its own.

    Otherwise XLA would drop the rounding of a 16-bit input made in the same program, fuse a product
    on one side of the edge with an addition on the other, and evaluate constant inputs by other
    rules. A fence stops all three, and costs nothing for arrays that are in memory anyway.
    """
    return fenced(function)


@functools.cache
def warn_once_of_fast_math() -> None:
    if re.search(r"--xla_cpu_enable_fast_math(=(true|1))?(\s|$)", os.getenv("XLA_FLAGS", ""), re.I):
        warnings.warn(
            "XLA_FLAGS has --xla_cpu_enable_fast_math, which lets XLA rewrite float arithmetic, so "
            "jax_ascend's results may not be the chip's. Remove the flag.",
            stacklevel=2,
        )
