"""Registers the device and its operators, and builds the modules that `import torch_npu` finds."""

import functools
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from jax_ascend.core.dtypes import DTYPES, E1M2, E2M1, TORCH_NPU_BASE
from jax_ascend.torch_npu import (
    aten,
    backend,
    cpu_kernels,
    format_cast,
    operators,
    patches,
    runtime,
    testing,
)

_CONSTANT_NAMES = {E2M1: "float4_e2m1fn_x2", E1M2: "float4_e1m2fn_x2"}
# These raise only when called, because transformers imports them whenever it finds a torch_npu.
_PLACEHOLDERS = ("npu_fusion_attention",)


class MissingError(AttributeError, NotImplementedError):
    """An `AttributeError` too, so that code which asks `hasattr` takes its other path."""


def register() -> None:
    backend.register_device(runtime)
    cpu_kernels.register(taken=aten.register())
    patches.apply()
    constants = {
        _CONSTANT_NAMES.get(name, name): TORCH_NPU_BASE + info.acl_code
        for name, info in DTYPES.items()
    }
    _add_module(
        "torch_npu",
        **operators.define_all(),
        **constants,
        **{name: functools.partial(_missing, name) for name in _PLACEHOLDERS},
        **_members(format_cast, ["Format", "get_npu_format"]),
        npu=runtime,
        __getattr__=_declared_later,
    )
    sys.modules["torch_npu.npu"] = runtime
    _add_module("torch_npu.testing")
    _add_module("torch_npu.testing.testcase", **_members(testing, ["TestCase", "run_tests"]))
    _add_module(
        "torch_npu.testing.common_utils",
        **_members(testing, ["SupportedDevices", "create_common_tensor", "get_npu_device"]),
    )


def _declared_later(name: str) -> Any:
    return operators.define_all().get(name) or _missing(name)


def _missing(name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    known = ", ".join(sorted(operators.define_all()))
    raise MissingError(
        f"torch_npu.{name} is not implemented by jax_ascend's stand-in. Supply it yourself by "
        f"assigning to that name. The operators here are {known}."
    )


def _members(module: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names}


def _add_module(name: str, /, **members: Any) -> None:
    spec = importlib.machinery.ModuleSpec(name, None, origin="jax_ascend", is_package=True)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(members)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
