"""Huawei Ascend operators as JAX functions: the same refusals and bytes, per chip, with no NPU."""

import importlib
from types import ModuleType

from jax_ascend import formats
from jax_ascend.comparison import compare
from jax_ascend.core.errors import AclnnError
from jax_ascend.core.soc import use_soc
from jax_ascend.core.tensor import Tensor
from jax_ascend.ops.add_rms_norm_dynamic_quant import add_rms_norm_dynamic_quant
from jax_ascend.ops.addcdiv import addcdiv, addcdiv_
from jax_ascend.ops.anti_mx_quant import anti_mx_quant
from jax_ascend.ops.dynamic_mx_quant import dynamic_mx_quant
from jax_ascend.ops.dynamic_quant import dynamic_quant, dynamic_quant_asymmetric
from jax_ascend.ops.exp import exp, exp_
from jax_ascend.ops.format_cast import format_cast
from jax_ascend.ops.norm_mx_quant import add_rms_norm_dynamic_mx_quant, rms_norm_dynamic_mx_quant
from jax_ascend.ops.quant_matmul import quant_matmul
from jax_ascend.ops.quantize import quantize
from jax_ascend.ops.rms_norm import add_rms_norm, rms_norm
from jax_ascend.ops.roll import roll
from jax_ascend.ops.rotary_mul import rotary_mul
from jax_ascend.ops.swiglu import swiglu
from jax_ascend.planning import Plan, plan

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


def __getattr__(name: str) -> ModuleType:
    """The subpackages that most programs do not need are imported on first use."""
    if name in ("files", "llm", "plots", "torch_npu"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
