"""Programs rely on what public_api.txt lists. Add to it on purpose, and take nothing away."""

import argparse
import dataclasses
import importlib
import inspect
from pathlib import Path

from jax_ascend import cli

MODULES = ["", ".formats", ".files", ".comparison", ".llm", ".plots", ".torch_npu"]
PINNED = Path(__file__).with_name("public_api.txt")


def signature(function):
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values()]
    return str(inspect.Signature(bare))


def describe(name, value):
    if not inspect.isclass(value):
        return f"{name}{signature(value)}" if callable(value) else name
    fields = [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    members = sorted(m for m in {*vars(value), *fields} if not m.startswith(("_", "tree_")))
    is_built_by_users = value.__name__ in ("AclnnError", "Scheme", "Tensor")
    return f"{name}{signature(value) if is_built_by_users else ''}: {' '.join(members)}".rstrip()


def surface():
    for suffix in MODULES:
        module = importlib.import_module(f"jax_ascend{suffix}")
        for name in sorted(module.__all__):
            yield describe(f"{module.__name__}.{name}", getattr(module, name))
    for command in cli._COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"jax_ascend.cli.{command}").add_arguments(parser)
        options = ["/".join(action.option_strings) or action.dest for action in parser._actions]
        yield " ".join(["jax-ascend", command, *options])


def test_the_public_surface_is_as_pinned():
    assert list(surface()) == PINNED.read_text("utf-8").splitlines()
