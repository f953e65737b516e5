"""A slow, plain NumPy statement of what each operator returns.

It shares no code with jax_ascend and imports no JAX, so the two are unlikely to be wrong in the
same way. Every function takes dense arrays and a chip family as `soc`, assumes that the call is
valid, and returns arrays in torch_npu's storage layout. Counts are int64, as on a device, and what
a chip leaves unwritten is zero. Subnormals follow IEEE, except that ascend950 loses them in a
division, a root or an exponential.

A float sum may be taken in any order, so the norm operators accept `rstd=` in place of the
value they would compute. Everything after it is then fixed to the bit.

An operator's function has the operator's name, and lies in a module of its family's folder. That
makes it an attribute of this package, as in `oracle.swiglu`.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from validation.oracle.codecs import decode, encode, pack, unpack

__all__ = ["decode", "encode", "pack", "unpack"]


@functools.cache
def _functions_of_families() -> list[Callable[..., Any]]:
    families = [each for each in pkgutil.iter_modules(__path__, f"{__name__}.") if each.ispkg]
    modules = [
        importlib.import_module(each.name)
        for family in (importlib.import_module(each.name) for each in families)
        for each in pkgutil.iter_modules(family.__path__, f"{family.__name__}.")
    ]
    return [
        value
        for module in modules
        for value in vars(module).values()
        if callable(value) and getattr(value, "__module__", None) == module.__name__
    ]


def __getattr__(name: str) -> Callable[..., Any]:
    # Python asks here before it imports a module of this package, which must not start a search.
    is_module = any(each.name == name for each in pkgutil.iter_modules(__path__))
    candidates = [] if is_module or name.startswith("_") else _functions_of_families()
    found = [function for function in candidates if function.__name__ == name]
    if len(found) != 1:
        raise AttributeError(f"The oracle's families define {len(found)} functions named {name!r}.")
    return found[0]
