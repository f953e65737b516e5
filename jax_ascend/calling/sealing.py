"""Keeps XLA from mixing an operator's arithmetic with that of the code around it."""

import os
import re
from collections.abc import Callable
from typing import Any

from jax_ascend.numerics.guards import fenced

_FAST_MATH = re.compile(r"""--xla_cpu_enable_fast_math\b(?:=["']?(\w+))?""")


def sealed(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`function`, reading exactly the bytes that it is given, and showing exactly its own.

    Otherwise XLA would drop the rounding of a 16-bit input made in the same program, fuse a product
    on one side of the edge with an addition on the other, and evaluate constant inputs by other
    rules. A fence stops all three, and costs nothing for arrays that are in memory anyway.
    """
    return fenced(function)


def refuse_fast_math(name: str) -> None:
    """No seal holds against that flag, which lets the code generator rewrite any float step."""
    settings = _FAST_MATH.findall(os.getenv("XLA_FLAGS", ""))
    if settings and settings[-1].lower() not in ("false", "0"):
        raise RuntimeError(
            f"{name}: XLA_FLAGS has --xla_cpu_enable_fast_math, under which the results would not "
            "be the chip's. Remove the flag, and start Python again."
        )
