"""Huawei Ascend operators as JAX functions: the same refusals and bytes, per chip, with no NPU."""

import typing as _typing

from jax_ascend import formats
from jax_ascend.calling.planning import Plan, plan
from jax_ascend.comparison import compare
from jax_ascend.core.errors import AclnnError
from jax_ascend.core.soc import use_soc
from jax_ascend.core.tensor import Tensor
from jax_ascend.ops.activation.rotary_mul import rotary_mul
from jax_ascend.ops.activation.swiglu import swiglu
from jax_ascend.ops.math.addcdiv import addcdiv, addcdiv_
from jax_ascend.ops.math.exp import exp, exp_
from jax_ascend.ops.math.format_cast import format_cast
from jax_ascend.ops.math.roll import roll
from jax_ascend.ops.matmul.quant_matmul import quant_matmul
from jax_ascend.ops.norm.add_rms_norm_dynamic_quant import add_rms_norm_dynamic_quant
from jax_ascend.ops.norm.norm_mx_quant import (
    add_rms_norm_dynamic_mx_quant,
    rms_norm_dynamic_mx_quant,
)
from jax_ascend.ops.norm.rms_norm import add_rms_norm, rms_norm
from jax_ascend.ops.quant.anti_mx_quant import anti_mx_quant
from jax_ascend.ops.quant.dynamic_mx_quant import dynamic_mx_quant
from jax_ascend.ops.quant.dynamic_quant import dynamic_quant, dynamic_quant_asymmetric
from jax_ascend.ops.quant.quantize import quantize

__version__ = "0.1.0"

__all__ = [
    "AclnnError",
    "Plan",
    "Tensor",
    "add_rms_norm",
    "add_rms_norm_dynamic_mx_quant",
    "add_rms_norm_dynamic_quant",
    "addcdiv",
    "addcdiv_",
    "anti_mx_quant",
    "compare",
    "dynamic_mx_quant",
    "dynamic_quant",
    "dynamic_quant_asymmetric",
    "exp",
    "exp_",
    "format_cast",
    "formats",
    "plan",
    "quant_matmul",
    "quantize",
    "rms_norm",
    "rms_norm_dynamic_mx_quant",
    "roll",
    "rotary_mul",
    "swiglu",
    "use_soc",
]


# Most programs need none of these, so each is imported on first use.
_SUBPACKAGES = ("files", "llm", "nn", "plots", "torch_npu")

if _typing.TYPE_CHECKING:
    from jax_ascend import files as files
    from jax_ascend import llm as llm
    from jax_ascend import nn as nn
    from jax_ascend import plots as plots
    from jax_ascend import torch_npu as torch_npu
else:  # A checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> object:
        import importlib

        if name in _SUBPACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES, "comparison", "__version__"])


def _export_the_rest() -> None:
    import importlib
    import pkgutil

    from jax_ascend import calling, ops

    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
    globals().update({name: each.function for name, each in calling.OPERATORS.items()})


_export_the_rest()
