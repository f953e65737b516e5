"""A slow, plain NumPy statement of what each operator returns.

It shares no code with jax_ascend and imports no JAX, so the two are unlikely to be wrong in the
same way. Every function takes dense arrays and a chip family as `soc`, assumes that the call is
valid, and returns arrays in torch_npu's storage layout. Subnormals follow IEEE.

A float sum may be taken in any order, so the five norm operators accept `rstd=` in place of the
value they would compute. Everything after it is then fixed to the bit.
"""

from validation.oracle.codecs import decode, encode, pack, unpack
from validation.oracle.dynamic import dynamic_quant, dynamic_quant_asymmetric
from validation.oracle.elementwise import addcdiv, addcdiv_, exp, exp_
from validation.oracle.layers import quantize, rotary_mul, swiglu
from validation.oracle.layouts import format_cast, logical_values, roll
from validation.oracle.matmul import quant_matmul
from validation.oracle.mx import anti_mx_quant, dynamic_mx_quant
from validation.oracle.mx_norms import add_rms_norm_dynamic_mx_quant, rms_norm_dynamic_mx_quant
from validation.oracle.norms import add_rms_norm, add_rms_norm_dynamic_quant, rms_norm

__all__ = [
    "add_rms_norm",
    "add_rms_norm_dynamic_mx_quant",
    "add_rms_norm_dynamic_quant",
    "addcdiv",
    "addcdiv_",
    "anti_mx_quant",
    "decode",
    "dynamic_mx_quant",
    "dynamic_quant",
    "dynamic_quant_asymmetric",
    "encode",
    "exp",
    "exp_",
    "format_cast",
    "logical_values",
    "pack",
    "quant_matmul",
    "quantize",
    "rms_norm",
    "rms_norm_dynamic_mx_quant",
    "roll",
    "rotary_mul",
    "swiglu",
    "unpack",
]
