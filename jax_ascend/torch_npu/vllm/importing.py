"""Runs functions around the import of another project's modules."""

import collections
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

Hook = Callable[[ModuleType], object]

_before: dict[str, list[Hook]] = collections.defaultdict(list)
_after: dict[str, list[Hook]] = collections.defaultdict(list)


def before(name: str, hook: Hook) -> None:
    """`hook` gets the module `name` while it is still empty."""
    _before[name].append(hook)


def after(name: str, hook: Hook) -> None:
    """`hook` gets the module `name` once it has run, and before its importer sees it."""
    _after[name].append(hook)


def replace(name: str, /, **members: object) -> None:
    """Changes what the module `name` defines. A member that it lacks is an error."""

    def hook(module: ModuleType) -> None:
        for member, value in members.items():
            getattr(module, member)
            setattr(module, member, value)

    after(name, hook)


def watch() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _before and name not in _after:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is not None and spec.loader is not None:
            hooks = [*_before.get(name, ()), spec.loader.exec_module, *_after.get(name, ())]

            def run(module: ModuleType) -> None:
                for hook in hooks:
                    hook(module)

            vars(spec.loader)["exec_module"] = run  # Each source file has a loader of its own.
        return spec
