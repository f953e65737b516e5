"""Importing the optional dependencies when they are first used."""

import importlib
from types import ModuleType

from jax_ascend.core.errors import MissingExtraError


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, or says how to install the `extra` that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise MissingExtraError(
            f"This needs {error.name}, from jax_ascend's `{extra}` extra. In a checkout of the "
            f'project, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
