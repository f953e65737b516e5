"""Registers the device and its operators, and builds the modules that `import torch_npu` finds."""

import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from jax_ascend.core.dtypes import DTYPES, E1M2, E2M1, TORCH_NPU_BASE
from jax_ascend.torch_npu import (
    aten,
    backend,
    collectives,
    cpu_kernels,
    format_cast,
    generators,
    missing,
    operators,
    patches,
    pinning,
    runtime,
    testing,
)
from jax_ascend.torch_npu.missing import add_module, placeholder

_CONSTANT_NAMES = {E2M1: "float4_e2m1fn_x2", E1M2: "float4_e1m2fn_x2"}


def register() -> None:
    backend.register_device(runtime)
    cpu_kernels.register(taken=aten.register())
    patches.apply()
    pinning.register()
    generators.register()
    collectives.register()
    constants = {
        _CONSTANT_NAMES.get(name, name): TORCH_NPU_BASE + info.acl_code
        for name, info in DTYPES.items()
    }
    add_module(
        "torch_npu",
        **operators.define_all(),
        **constants,
        **_members(format_cast, ["Format", "empty_with_format", "get_npu_format"]),
        npu=runtime,
        __getattr__=_declared_later,
    )
    sys.modules["torch_npu.npu"] = runtime
    _add_private_modules()
    add_module("torch_npu.testing")
    add_module("torch_npu.testing.testcase", **_members(testing, ["TestCase", "run_tests"]))
    add_module(
        "torch_npu.testing.common_utils",
        **_members(testing, ["SupportedDevices", "create_common_tensor", "get_npu_device"]),
    )


def _declared_later(name: str) -> Any:
    return operators.define_all().get(name) or _missing(name)


def _missing(name: str) -> NoReturn:
    missing.refuse(f"torch_npu.{name}", "Supply it yourself by assigning to that name")


def _add_private_modules() -> None:
    """What vllm-ascend imports. ATB's operators are registered already."""
    add_module("torch_npu._C", _NPUTaskGroupHandle=placeholder("torch_npu._C._NPUTaskGroupHandle"))
    add_module("torch_npu._C._distributed_c10d", ProcessGroupHCCL=collectives.ProcessGroupHCCL)
    add_module("torch_npu.op_plugin")
    add_module("torch_npu.op_plugin.atb")
    add_module("torch_npu.op_plugin.atb._atb_ops", _register_atb_extensions=lambda: None)
    add_module("torch_npu.profiler", dynamic_profile=placeholder("torch_npu.profiler"))


def _members(module: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names}
