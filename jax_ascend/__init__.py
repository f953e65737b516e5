"""Huawei Ascend operators as JAX functions: the same refusals and bytes, per chip, with no NPU."""

import typing as _typing

from jax_ascend import _startup  # noqa: F401  It must run before JAX is imported.

# isort: split
from jax_ascend import formats
from jax_ascend.calling.planning import Plan, plan
from jax_ascend.comparison import compare
from jax_ascend.core.errors import AclnnError
from jax_ascend.core.soc import use_soc
from jax_ascend.core.tensor import Tensor
from jax_ascend.ops.activation.clipped_swiglu import clipped_swiglu
from jax_ascend.ops.activation.dequant_swiglu_quant import dequant_swiglu_quant
from jax_ascend.ops.activation.rotary_mul import rotary_mul
from jax_ascend.ops.activation.swiglu import swiglu
from jax_ascend.ops.activation.swiglu_mx_quant import swiglu_mx_quant
from jax_ascend.ops.math.addcdiv import addcdiv, addcdiv_
from jax_ascend.ops.math.exp import exp, exp_
from jax_ascend.ops.math.format_cast import format_cast
from jax_ascend.ops.math.roll import roll
from jax_ascend.ops.matmul.convert_weight_to_int4pack import convert_weight_to_int4pack
from jax_ascend.ops.matmul.grouped.matmul import grouped_matmul
from jax_ascend.ops.matmul.grouped.swiglu_quant import grouped_matmul_swiglu_quant
from jax_ascend.ops.matmul.grouped.swiglu_quant_v2 import grouped_matmul_swiglu_quant_v2
from jax_ascend.ops.matmul.quant_matmul import quant_matmul
from jax_ascend.ops.matmul.trans_quant_param import trans_quant_param
from jax_ascend.ops.matmul.weight_quant_batchmatmul import weight_quant_batchmatmul
from jax_ascend.ops.moe.finalize_routing import moe_finalize_routing
from jax_ascend.ops.moe.gating_top_k import moe_gating_top_k
from jax_ascend.ops.moe.gating_top_k_softmax import moe_gating_top_k_softmax
from jax_ascend.ops.moe.init_routing import moe_init_routing_v2
from jax_ascend.ops.moe.token_permute import moe_token_permute
from jax_ascend.ops.moe.token_unpermute import moe_token_unpermute
from jax_ascend.ops.norm.add_rms_norm_dynamic_quant import add_rms_norm_dynamic_quant
from jax_ascend.ops.norm.add_rms_norm_quant import add_rms_norm_quant
from jax_ascend.ops.norm.norm_mx_quant import (
    add_rms_norm_dynamic_mx_quant,
    rms_norm_dynamic_mx_quant,
)
from jax_ascend.ops.norm.rms_norm import add_rms_norm, rms_norm
from jax_ascend.ops.quant.anti_mx_quant import anti_mx_quant
from jax_ascend.ops.quant.dynamic_block_quant import dynamic_block_quant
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
    "add_rms_norm_quant",
    "addcdiv",
    "addcdiv_",
    "anti_mx_quant",
    "clipped_swiglu",
    "compare",
    "convert_weight_to_int4pack",
    "dequant_swiglu_quant",
    "dynamic_block_quant",
    "dynamic_mx_quant",
    "dynamic_quant",
    "dynamic_quant_asymmetric",
    "exp",
    "exp_",
    "format_cast",
    "formats",
    "grouped_matmul",
    "grouped_matmul_swiglu_quant",
    "grouped_matmul_swiglu_quant_v2",
    "moe_finalize_routing",
    "moe_gating_top_k",
    "moe_gating_top_k_softmax",
    "moe_init_routing_v2",
    "moe_token_permute",
    "moe_token_unpermute",
    "plan",
    "quant_matmul",
    "quantize",
    "rms_norm",
    "rms_norm_dynamic_mx_quant",
    "roll",
    "rotary_mul",
    "swiglu",
    "swiglu_mx_quant",
    "trans_quant_param",
    "use_soc",
    "weight_quant_batchmatmul",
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
