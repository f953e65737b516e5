"""A slow, plain NumPy statement of what each operator returns.

It shares no code with jax_ascend and imports no JAX, so the two are unlikely to be wrong in the
same way. Every function takes dense arrays and a chip family as `soc`, assumes that the call is
valid, and returns arrays in torch_npu's storage layout. Counts are int64, as on a device, and what
a chip leaves unwritten is zero. Subnormals follow IEEE, except that ascend950 loses them in a
division, a root or an exponential.

A float sum may be taken in any order, so the norm operators accept `rstd=` in place of the
value they would compute. Everything after it is then fixed to the bit.
"""

from validation.oracle.activation.gates import (
    clipped_swiglu,
    dequant_swiglu_quant,
    swiglu,
    swiglu_mx_quant,
)
from validation.oracle.codecs import decode, encode, pack, unpack
from validation.oracle.math.elementwise import addcdiv, addcdiv_, exp, exp_
from validation.oracle.math.layouts import format_cast, logical_values, roll
from validation.oracle.matmul.dense import quant_matmul, weight_quant_batchmatmul
from validation.oracle.matmul.grouped import grouped_matmul
from validation.oracle.matmul.grouped_swiglu import (
    grouped_matmul_swiglu_quant,
    grouped_matmul_swiglu_quant_v2,
)
from validation.oracle.matmul.parameters import convert_weight_to_int4pack, trans_quant_param
from validation.oracle.moe.combining import moe_finalize_routing, moe_token_unpermute
from validation.oracle.moe.gating import moe_gating_top_k, moe_gating_top_k_softmax
from validation.oracle.moe.routing import moe_init_routing_v2, moe_token_permute
from validation.oracle.norm.mx import add_rms_norm_dynamic_mx_quant, rms_norm_dynamic_mx_quant
from validation.oracle.norm.rms import add_rms_norm, add_rms_norm_dynamic_quant, rms_norm
from validation.oracle.norm.static import add_rms_norm_quant
from validation.oracle.quant.blocks import dynamic_block_quant
from validation.oracle.quant.dynamic import dynamic_quant, dynamic_quant_asymmetric
from validation.oracle.quant.mx import anti_mx_quant, dynamic_mx_quant
from validation.oracle.quant.static import quantize, rotary_mul

__all__ = [
    "add_rms_norm",
    "add_rms_norm_dynamic_mx_quant",
    "add_rms_norm_dynamic_quant",
    "add_rms_norm_quant",
    "addcdiv",
    "addcdiv_",
    "anti_mx_quant",
    "clipped_swiglu",
    "convert_weight_to_int4pack",
    "decode",
    "dequant_swiglu_quant",
    "dynamic_block_quant",
    "dynamic_mx_quant",
    "dynamic_quant",
    "dynamic_quant_asymmetric",
    "encode",
    "exp",
    "exp_",
    "format_cast",
    "grouped_matmul",
    "grouped_matmul_swiglu_quant",
    "grouped_matmul_swiglu_quant_v2",
    "logical_values",
    "moe_finalize_routing",
    "moe_gating_top_k",
    "moe_gating_top_k_softmax",
    "moe_init_routing_v2",
    "moe_token_permute",
    "moe_token_unpermute",
    "pack",
    "quant_matmul",
    "quantize",
    "rms_norm",
    "rms_norm_dynamic_mx_quant",
    "roll",
    "rotary_mul",
    "swiglu",
    "swiglu_mx_quant",
    "trans_quant_param",
    "unpack",
    "weight_quant_batchmatmul",
]
