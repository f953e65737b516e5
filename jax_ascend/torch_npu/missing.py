"""What a card has and the stand-in lacks. Each such thing raises by its name."""

import importlib.machinery
import importlib.util
import sys
from typing import NoReturn

from jax_ascend.core.errors import UnimplementedError


class MissingError(AttributeError, UnimplementedError):
    """A gap of the stand-in's, and no refusal by the chip. `operator` is the name that is missing.

    It is an `AttributeError` too, so that code which asks `hasattr` takes its other path.
    """

    def __init__(self, message: str, operator: str | None = None) -> None:
        UnimplementedError.__init__(self, message, operator=operator)


def refuse(name: str, remedy: str = "") -> NoReturn:
    message = f"{name} is not implemented by jax_ascend's stand-in."
    raise MissingError(f"{message} {remedy}." if remedy else message, name)


def placeholder(name: str) -> type:
    """A class or function that can be imported and named in annotations, but raises if called."""
    return type(name.rpartition(".")[2], (), {"__new__": lambda *args, **kwargs: refuse(name)})


def add_module(name: str, /, **members: object) -> None:
    """Makes `import name` give a module with these members. Any other member raises by name."""
    spec = importlib.machinery.ModuleSpec(name, None, origin="jax_ascend", is_package=True)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update({"__getattr__": lambda member: refuse(f"{name}.{member}")} | members)
    parent, _, child = name.rpartition(".")
    if parent in sys.modules:
        setattr(sys.modules[parent], child, module)
