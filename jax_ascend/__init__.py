"""Huawei Ascend operators as JAX functions: the same refusals and bytes, per chip, with no NPU."""

import typing as _typing

from jax_ascend import _startup  # noqa: F401  It must run before JAX is imported.

# isort: split
# Repeating a name after `as` tells type checkers that it is public.
from jax_ascend import formats as formats
from jax_ascend.calling.planning import Plan as Plan
from jax_ascend.calling.planning import plan as plan
from jax_ascend.comparison import compare as compare
from jax_ascend.core.errors import AclnnError as AclnnError
from jax_ascend.core.soc import use_soc as use_soc
from jax_ascend.core.tensor import Tensor as Tensor
from jax_ascend.ops.activation.apply_rotary_pos_emb import (
    apply_rotary_pos_emb as apply_rotary_pos_emb,
)
from jax_ascend.ops.activation.clipped_swiglu import clipped_swiglu as clipped_swiglu
from jax_ascend.ops.activation.dequant_swiglu_quant import (
    dequant_swiglu_quant as dequant_swiglu_quant,
)
from jax_ascend.ops.activation.fast_gelu import fast_gelu as fast_gelu
from jax_ascend.ops.activation.interleave_rope import interleave_rope as interleave_rope
from jax_ascend.ops.activation.mrope import mrope as mrope
from jax_ascend.ops.activation.rotary_embedding import rotary_embedding as rotary_embedding
from jax_ascend.ops.activation.rotary_mul import rotary_mul as rotary_mul
from jax_ascend.ops.activation.swiglu import swiglu as swiglu
from jax_ascend.ops.activation.swiglu_mx_quant import swiglu_mx_quant as swiglu_mx_quant
from jax_ascend.ops.attention.atb.flash import flash_attention as flash_attention
from jax_ascend.ops.attention.atb.flash import flash_attention_unpad as flash_attention_unpad
from jax_ascend.ops.attention.atb.paged import paged_attention as paged_attention
from jax_ascend.ops.attention.atb.paged import (
    paged_attention_get_workspace as paged_attention_get_workspace,
)
from jax_ascend.ops.attention.fused_infer import (
    fused_infer_attention_score as fused_infer_attention_score,
)
from jax_ascend.ops.attention.fused_infer import (
    fused_infer_attention_score_v2 as fused_infer_attention_score_v2,
)
from jax_ascend.ops.attention.incre_flash import incre_flash_attention as incre_flash_attention
from jax_ascend.ops.attention.prompt_flash import prompt_flash_attention as prompt_flash_attention
from jax_ascend.ops.attention.training.fusion import fusion_attention as fusion_attention
from jax_ascend.ops.attention.update import attention_update as attention_update
from jax_ascend.ops.cache.gather_pa_kv_cache import gather_pa_kv_cache as gather_pa_kv_cache
from jax_ascend.ops.cache.kv_rmsnorm_rope_cache import (
    kv_rmsnorm_rope_cache as kv_rmsnorm_rope_cache,
)
from jax_ascend.ops.cache.reshape_and_cache import reshape_and_cache as reshape_and_cache
from jax_ascend.ops.cache.scatter_nd_update import scatter_nd_update_ as scatter_nd_update_
from jax_ascend.ops.cache.scatter_pa_kv_cache import scatter_pa_kv_cache as scatter_pa_kv_cache
from jax_ascend.ops.math.addcdiv import addcdiv as addcdiv
from jax_ascend.ops.math.addcdiv import addcdiv_ as addcdiv_
from jax_ascend.ops.math.exp import exp as exp
from jax_ascend.ops.math.exp import exp_ as exp_
from jax_ascend.ops.math.format_cast import format_cast as format_cast
from jax_ascend.ops.math.roll import roll as roll
from jax_ascend.ops.math.top_k_top_p import top_k_top_p as top_k_top_p
from jax_ascend.ops.matmul.convert_weight_to_int4pack import (
    convert_weight_to_int4pack as convert_weight_to_int4pack,
)
from jax_ascend.ops.matmul.grouped.matmul import grouped_matmul as grouped_matmul
from jax_ascend.ops.matmul.grouped.swiglu_quant import (
    grouped_matmul_swiglu_quant as grouped_matmul_swiglu_quant,
)
from jax_ascend.ops.matmul.grouped.swiglu_quant_v2 import (
    grouped_matmul_swiglu_quant_v2 as grouped_matmul_swiglu_quant_v2,
)
from jax_ascend.ops.matmul.quant_matmul import quant_matmul as quant_matmul
from jax_ascend.ops.matmul.trans_quant_param import trans_quant_param as trans_quant_param
from jax_ascend.ops.matmul.transpose_batchmatmul import (
    transpose_batchmatmul as transpose_batchmatmul,
)
from jax_ascend.ops.matmul.weight_quant_batchmatmul import (
    weight_quant_batchmatmul as weight_quant_batchmatmul,
)
from jax_ascend.ops.moe.finalize_routing import moe_finalize_routing as moe_finalize_routing
from jax_ascend.ops.moe.gating_top_k import moe_gating_top_k as moe_gating_top_k
from jax_ascend.ops.moe.gating_top_k_softmax import (
    moe_gating_top_k_softmax as moe_gating_top_k_softmax,
)
from jax_ascend.ops.moe.init_routing import moe_init_routing_v2 as moe_init_routing_v2
from jax_ascend.ops.moe.token_permute import moe_token_permute as moe_token_permute
from jax_ascend.ops.moe.token_unpermute import moe_token_unpermute as moe_token_unpermute
from jax_ascend.ops.norm.add_rms_norm_dynamic_quant import (
    add_rms_norm_dynamic_quant as add_rms_norm_dynamic_quant,
)
from jax_ascend.ops.norm.add_rms_norm_quant import add_rms_norm_quant as add_rms_norm_quant
from jax_ascend.ops.norm.norm_mx_quant import (
    add_rms_norm_dynamic_mx_quant as add_rms_norm_dynamic_mx_quant,
)
from jax_ascend.ops.norm.norm_mx_quant import rms_norm_dynamic_mx_quant as rms_norm_dynamic_mx_quant
from jax_ascend.ops.norm.rms_norm import add_rms_norm as add_rms_norm
from jax_ascend.ops.norm.rms_norm import gemma_rms_norm as gemma_rms_norm
from jax_ascend.ops.norm.rms_norm import rms_norm as rms_norm
from jax_ascend.ops.quant.anti_mx_quant import anti_mx_quant as anti_mx_quant
from jax_ascend.ops.quant.dynamic_block_quant import dynamic_block_quant as dynamic_block_quant
from jax_ascend.ops.quant.dynamic_mx_quant import dynamic_mx_quant as dynamic_mx_quant
from jax_ascend.ops.quant.dynamic_quant import dynamic_quant as dynamic_quant
from jax_ascend.ops.quant.dynamic_quant import dynamic_quant_asymmetric as dynamic_quant_asymmetric
from jax_ascend.ops.quant.quantize import quantize as quantize

__version__ = "0.1.0"

# Most programs need none of these, so each is imported on first use.
_SUBPACKAGES = ("files", "llm", "nn", "plots", "torch_npu")

if _typing.TYPE_CHECKING:
    from jax_ascend import files as files
    from jax_ascend import llm as llm
    from jax_ascend import nn as nn
    from jax_ascend import plots as plots
    from jax_ascend import torch_npu as torch_npu
else:  # A checker that saw `__getattr__` would accept any misspelt name.
    __all__ = sorted(
        name
        for name, value in globals().items()
        if not name.startswith("_") and (callable(value) or value is formats)
    )

    def __getattr__(name: str) -> object:
        import importlib

        if name in _SUBPACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*__all__, *_SUBPACKAGES, "comparison", "__version__"])
