"""The operator calls that a serving stack makes for each scheme, made on the NumPy oracle."""

import dataclasses
import functools

import numpy as np
from support import BF16, E2M1, E4M3, F16, F32, assert_same

from jax_ascend import nn
from validation import oracle
from validation.oracle.codecs import load

E8M0, HIF8 = "float8_e8m0fnu", "hifloat8"
A2, A5, INFERENCE = "ascend910b", "ascend950", "ascend310p"

SCHEMES = {
    **nn.SCHEMES,
    "fp8-block": nn.Scheme("fp8-block", E4M3, E4M3, block_size=128),
    "w4a16": nn.Scheme("w4a16", "int4", block_size=32, bias="float32"),
    "w4a16-mx": nn.Scheme("w4a16-mx", E2M1, mx=True, bias="float32"),
    "static": dataclasses.replace(nn.SCHEMES["w8a8"], name="static", static=True),
}
_ELEMENTS = {"w8a8": "int8", "w8a16": "int8", "w4a4": "int4", "fp8": E4M3, "hif8": HIF8}
_MX = {"mxfp8": (E4M3, E4M3), "mxfp4": (E2M1, E2M1), "w4a8-mx": (E4M3, E2M1)}


def error(got, want):
    """The relative RMS error."""
    got, want = np.asarray(got, float), np.asarray(want, float)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def assert_same_result(name, got, want):
    """Bit for bit where the sums are integers. A float sum's order may move a rare last bit."""
    if name in ("w8a8", "w4a4", "w4a8"):
        assert_same(got, want)
    else:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert np.mean(np.asarray(got) != want) < 0.02
        assert error(got, want) < 1e-3


def per_token(x, name, soc):
    top = 15.0 if name == "hif8" else 0.0
    return oracle.dynamic_quant(x, dst_type=_ELEMENTS[name], dst_type_max=top, soc=soc)


def stored(w, name):
    """The codes and scales of weights `[..., K, N]`, as the products take them."""
    rows = w.mT
    if name in _MX:
        codes, scale = oracle.dynamic_mx_quant(rows, dst_type=_MX[name][1], soc=A5)
        return codes.mT, scale.swapaxes(-3, -2)
    if name == "w4a16-mx":
        codes, scale = oracle.dynamic_mx_quant(w, axis=-2, dst_type=E2M1, soc=A5)
        flat = scale.mT.reshape(*w.shape[:-2], -1, w.shape[-1])
        return np.ascontiguousarray(codes).view(F32), flat[..., : -(-w.shape[-2] // 32), :]
    if name == "fp8-block":
        return oracle.dynamic_block_quant(w, dst_type=E4M3, row_block_size=128, soc=A5)
    if name == "w4a16":
        codes, scale = per_token(rows.reshape(*rows.shape[:-1], -1, 32), "w4a4", A5)
        return codes.reshape(*rows.shape[:-1], -1).mT, scale.mT.astype(w.dtype)
    codes, scale = per_token(rows, name, A5)
    is_16_bit = name == "w8a16" or (name == "w8a8" and w.dtype == BF16)
    return codes.mT, scale.astype(w.dtype) if is_16_bit else scale


def stored_w4a8(w):
    """int4 packed along N, 64-bit scales, and the term that undoes the kernel's shift."""
    codes, scale = per_token(w.mT, "w4a4", A5)
    values = load(codes, "int4")
    packed = oracle.convert_weight_to_int4pack(values.mT.astype(np.int32), soc=A5)
    return packed, scale.view(np.uint32).astype(np.int64), 8 * values.sum(-1) * scale


def linear(name, x, w, bias, soc):
    """`x` is `[M, K]`, and all three have the model's type."""
    dtype, matmul = x.dtype, functools.partial(oracle.quant_matmul, soc=soc)

    def plus_bias(y):
        return (y.astype(dtype).astype(F32) + bias.astype(F32)).astype(dtype)

    if name == "bf16":
        return (x.astype(float) @ w.astype(float) + bias.astype(float)).astype(dtype)
    if name == "w4a8":
        (q, p), (codes, scale, shift) = per_token(x, "w8a8", soc), stored_w4a8(w)
        y = matmul(q, codes, scale, offset=shift, pertoken_scale=p, output_dtype=dtype.name)
        return plus_bias(y)
    codes, scale = stored(w, name)
    if "a16" in name:
        return oracle.weight_quant_batchmatmul(
            x,
            codes,
            scale,
            bias=bias if dtype == F16 else bias.astype(F32),
            antiquant_group_size=0 if name == "w8a16" else 32,
            soc=soc,
        )
    matmul = functools.partial(matmul, x2=codes, scale=scale, output_dtype=dtype.name)
    if name in _MX:
        left, right = _MX[name]
        mode = "round" if name == "mxfp4" else "rint"
        q, p = oracle.dynamic_mx_quant(x, dst_type=left, round_mode=mode, soc=soc)
        types = {"x1_dtype": left, "x2_dtype": right}
        types |= {"scale_dtype": E8M0, "pertoken_scale_dtype": E8M0}
        bias = bias[None] if name == "w4a8-mx" else bias.astype(F32)
        return matmul(q, pertoken_scale=p, bias=bias, group_sizes=[1, 1, 32], **types)
    if name == "fp8-block":
        q, p = oracle.dynamic_block_quant(x, dst_type=E4M3, soc=soc)
        return plus_bias(matmul(q, pertoken_scale=p, group_sizes=[1, 128, 128]))
    q, p = per_token(x, name, soc)
    if name == "w8a8" and soc != INFERENCE:
        return matmul(q, pertoken_scale=p, bias=bias)
    options = {"w4a4": {"output_dtype": "float16"}, "hif8": {"x1_dtype": HIF8, "x2_dtype": HIF8}}
    return plus_bias(matmul(q, pertoken_scale=p, **options.get(name, {})))


def experts(name, x, weights, ids, gate_up, down, soc):
    """`x` is `[M, H]`, and every float has the model's type."""
    count, mode = len(down), {"w8a8": 1, "w4a8": 1, "mxfp8": 3, "w4a8-mx": 3}.get(name, -1)
    q, places, sizes, p = oracle.moe_init_routing_v2(
        x,
        ids,
        active_num=ids.size,
        expert_num=count,
        expert_tokens_num_type=1,
        expert_tokens_num_flag=True,
        active_expert_range=[0, count],
        quant_mode=mode,
        soc=A2 if soc == INFERENCE else soc,
    )

    def gmm(q, w, **options):
        options = {"output_dtype": x.dtype.name, "group_list_type": 1, "soc": soc} | options
        lists = {k: [v] if isinstance(v, np.ndarray) else v for k, v in options.items()}
        (y,) = oracle.grouped_matmul(
            [q], [w], group_list=sizes, group_type=0, split_item=2, **lists
        )
        return y

    chain = _mx_experts if name in _MX else _w4a8_experts if name == "w4a8" else _other_experts
    y = chain(name, gmm, q, p, sizes, gate_up, down, soc)
    return oracle.moe_token_unpermute(y, places, weights, soc=soc)


def _other_experts(name, gmm, q, p, sizes, gate_up, down, soc):
    def product(x, w):
        if name == "bf16":
            return gmm(x, w)
        codes, scale = stored(w, name)
        if "a16" in name:
            return gmm(x, codes, antiquant_scale=scale)
        if name == "fp8-block":
            x = oracle.dynamic_block_quant(x, dst_type=E4M3, soc=soc)
        elif not isinstance(x, tuple):
            x = per_token(x, name, soc)
        types = {"x_dtype": HIF8, "weight_dtype": HIF8} if name == "hif8" else {}
        types |= {"output_dtype": "bfloat16"} if name == "fp8" else {}
        return gmm(x[0], codes, scale=scale, per_token_scale=x[1], **types).astype(w.dtype)

    if name == "fp8":
        (q, p), (codes, scale) = per_token(q, name, soc), stored(gate_up, name)
        options = {"dequant_dtype": "float32", "quant_dtype": E4M3, "soc": soc}
        fused = oracle.grouped_matmul_swiglu_quant_v2
        return product(fused(q, [codes], [scale], p, sizes.cumsum(), **options), down)
    if name == "w8a8" and soc == A2:
        codes, scale = stored(gate_up, name)
        fused = oracle.grouped_matmul_swiglu_quant
        return product(fused(q, codes, sizes.cumsum(), scale.astype(F32), p, soc=soc)[:2], down)
    return product(oracle.swiglu(product((q, p) if name == "w8a8" else q, gate_up), soc=soc), down)


def _w4a8_experts(name, gmm, q, p, sizes, gate_up, down, soc):
    def product(q, p, w):
        codes, scale, shift = stored_w4a8(w)
        options = {"per_token_scale": p, "bias": shift, "output_dtype": "bfloat16"}
        return gmm(q, codes, scale=scale[:, None], **options).astype(w.dtype)

    if soc != A2:
        hidden = oracle.swiglu(product(q, p, gate_up), soc=soc)
        return product(*per_token(hidden, "w8a8", soc), down)
    codes, scale, shift = stored_w4a8(gate_up)
    hidden = oracle.grouped_matmul_swiglu_quant_v2(
        q, [codes], [scale], p, sizes, weight_assist_matrix=[shift], group_list_type=1, soc=soc
    )
    return product(*hidden, down)


def _mx_experts(name, gmm, q, p, sizes, gate_up, down, soc):
    left, right = _MX[name]
    types = {"x_dtype": left if left == E2M1 else None}
    types["weight_dtype"] = right if right == E2M1 else None

    def product(q, p, w, **options):
        codes, scale = stored(w, name)
        scales = (
            {"antiquant_scale": scale} if left != right else {"scale": scale, "scale_dtype": E8M0}
        )
        options |= scales | types
        return gmm(q, codes, per_token_scale=p, per_token_scale_dtype=E8M0, **options)

    if name == "mxfp4":
        q, p = oracle.dynamic_mx_quant(q, soc=soc)
    p = p.view(np.uint8).reshape(len(p), -1, 2)
    if left != right:
        both = product(q, p, gate_up, output_dtype="bfloat16")
        return product(
            *oracle.swiglu_mx_quant(both, activate_left=True, dst_type=left, soc=soc), down
        )
    codes, scale = stored(gate_up, name)
    options = {"dequant_mode": 2, "quant_mode": 2, "dequant_dtype": "float32", "quant_dtype": left}
    options |= {"weight_scale_dtype": E8M0, "x_scale_dtype": E8M0, **types}
    fused = oracle.grouped_matmul_swiglu_quant_v2
    return product(*fused(q, [codes], [scale], p, sizes.cumsum(), **options, soc=soc), down)
