"""Programs rely on what public_api.txt lists. Add to it on purpose, and take nothing away."""

import argparse
import dataclasses
import importlib
import inspect
from pathlib import Path

import jax

import jax_ascend
from jax_ascend import cli
from jax_ascend.core import tiling
from validation.docs.api_reference import MODULES, signature

# Those that the manual shows.
TILING_METHODS = {
    "DynamicQuantTiling": ("core", "core_of", "vendor_fields"),
    "RowSplit": ("core_of", "rows_of", "vendor_fields"),
}
PINNED = Path(__file__).with_name("public_api.txt")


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
    for name, methods in TILING_METHODS.items():
        for method in methods:
            yield describe(f"Plan.tiling {name}.{method}", getattr(getattr(tiling, name), method))
    for command in cli._COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"jax_ascend.cli.{command.replace('-', '_')}").add_arguments(parser)
        options = ["/".join(action.option_strings) or action.dest for action in parser._actions]
        yield " ".join(["jax-ascend", command, *options])


def test_the_public_surface_is_as_pinned():
    assert list(surface()) == PINNED.read_text("utf-8").splitlines()


def test_a_tiling_has_the_split_and_the_cores_that_the_manual_shows():
    plan = jax_ascend.plan("dynamic_quant", jax.ShapeDtypeStruct((100, 64), "float16"))
    assert plan.tiling.split.rows_of(1) == range(2, 4)
    assert plan.tiling.core(1).vendor_fields()["baseRow"] == 2


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()), "utf-8")
