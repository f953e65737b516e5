"""One valid call of each operator, and of each kernel's main variants, for any number of rows."""

import numpy as np
from support import BF16, E2M1, E4M3, F16, F32, normal

import jax_ascend as ja


class Call:
    """`rows` are the arguments that have a row axis, and `shared` the other tensors."""

    def __init__(self, op, rows, shared=None, **static):
        self.op, self.rows, self.shared, self.static = op, rows, shared or {}, static

    def __call__(self, rows, shared):
        return self.op(**rows, **shared, **self.static)

    def run(self):
        return self(self.rows, self.shared)


def calls(rows, width=128):
    x, other, gamma = normal((rows, width)), normal((rows, width), seed=1), normal(width, seed=2)
    codes = np.random.default_rng(3).integers(-100, 100, (rows + 16, width), dtype=np.int8)
    weight, codes = codes[:16].T, codes[16:]
    scales = np.full((rows, -(-width // 64), 2), 125, np.uint8)
    terms, heads = {"x1": x, "x2": other}, x.reshape(rows, 2, -1)
    groups = {
        "smooth_scales": normal((3, width), seed=4),
        "group_index": np.int32([1, rows // 2, rows]),
    }
    three = {"x": x, "tensor1": other, "tensor2": normal((rows, width), seed=5)}
    return {
        "dynamic_quant": Call(ja.dynamic_quant, {"input": x}),
        "dynamic_quant moe int4": Call(ja.dynamic_quant, {"input": x}, groups, dst_type="int4"),
        "dynamic_quant 310p": Call(ja.dynamic_quant, {"input": x.astype(F16)}, soc="ascend310p"),
        "dynamic_quant pertensor": Call(
            ja.dynamic_quant, {"input": x}, quant_mode="pertensor", dst_type="hifloat8"
        ),
        "dynamic_quant perchannel": Call(
            ja.dynamic_quant, {"input": x, "smooth_scales": x[:, 0]}, quant_mode="perchannel"
        ),
        "dynamic_quant_asymmetric": Call(
            ja.dynamic_quant_asymmetric, {"input": x}, {"smooth_scales": gamma}, soc="ascend910b"
        ),
        "dynamic_mx_quant": Call(ja.dynamic_mx_quant, {"input": x}, dst_type=E2M1),
        "anti_mx_quant": Call(
            ja.anti_mx_quant,
            {"x": codes.view(np.uint8), "mxscale": np.tile(scales, (1, 2, 1))},
            src_type=E2M1,
        ),
        "rms_norm_dynamic_mx_quant": Call(
            ja.rms_norm_dynamic_mx_quant, {"x": x}, {"gamma": gamma}, output_rstd=True
        ),
        "add_rms_norm_dynamic_mx_quant": Call(
            ja.add_rms_norm_dynamic_mx_quant, terms, {"gamma": gamma}, dst_type=E4M3
        ),
        "rms_norm": Call(ja.rms_norm, {"input": x}, {"gamma": gamma}),
        "add_rms_norm": Call(ja.add_rms_norm, terms, {"gamma": gamma}),
        "add_rms_norm_dynamic_quant": Call(ja.add_rms_norm_dynamic_quant, terms, {"gamma": gamma}),
        "swiglu": Call(ja.swiglu, {"input": x}),
        "rotary_mul": Call(ja.rotary_mul, {"input": heads, "r1": heads[:, :1], "r2": heads[:, 1:]}),
        "quantize": Call(
            ja.quantize, {"input": x}, {"scales": gamma, "zero_points": gamma}, dtype="int8"
        ),
        "quant_matmul": Call(
            ja.quant_matmul,
            {"x1": codes, "pertoken_scale": normal(rows, F32)},
            {"x2": weight, "scale": normal(16, F32), "bias": normal(16)},
            output_dtype=BF16,
        ),
        "exp": Call(ja.exp, {"x": x}),
        "exp_": Call(ja.exp_, {"x": x}),
        "addcdiv": Call(ja.addcdiv, three, value=0.1),
        "addcdiv_": Call(ja.addcdiv_, three),
        "roll": Call(ja.roll, {"x": x}, shifts=3, dims=1),
        "format_cast": Call(ja.format_cast, {"x": x}, format="NCL"),
    }


NAMES = list(calls(4))
