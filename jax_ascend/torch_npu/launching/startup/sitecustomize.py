"""Python runs this as it starts, under `jax-ascend launch`. It may be any Python, of any age."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_NEED_THE_STAND_IN = ("torch", "torch_npu", "vllm", "vllm_ascend")


class _FirstUse:
    """Loads the first of those modules, but only after it has installed the stand-in."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _NEED_THE_STAND_IN:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is None and name == "torch_npu":
            spec = ModuleSpec(name, None, origin="jax_ascend")
        if spec is not None:
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Python hands the importer whatever is in `sys.modules` afterwards."""
        del sys.modules[module.__name__]
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            _start()
        importlib.import_module(module.__name__)


def _start() -> None:
    try:
        launching = importlib.import_module("jax_ascend.torch_npu.launching")
    except ModuleNotFoundError as error:
        raise ImportError(
            f"`jax-ascend launch` cannot give {sys.executable} the stand-in: {error}. Install "
            "jax_ascend for that Python."
        ) from None
    launching.start()


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    spec = PathFinder.find_spec(__name__, [p for p in sys.path if os.path.abspath(p) != here])
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _FirstUse())
    _run_the_hidden_sitecustomize()
