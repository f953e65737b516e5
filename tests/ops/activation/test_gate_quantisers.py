import jax
import numpy as np
import pytest
from ops.checked_calls import check, quick_first, slow, special
from support import BF16, E1M2, E4M3, E5M2, F16, F32, assert_same, every_value, normal, shaped

import jax_ascend as ja
from jax_ascend.calling import OPERATORS
from validation import oracle

A2, I32 = "ascend910b", np.int32
SIZES = np.int64([90, 0, -4, 100])  # They leave out the last 10 of 200 rows.


@pytest.mark.parametrize(
    ("dtype", "options"),
    quick_first(
        (F16, {"bias": 0, "group_index": np.int64([200, 2**40])}),
        (BF16, {"interleaved": False, "alpha": 1, "limit": np.inf, "soc": A2}),
        (F32, {"group_index": SIZES, "alpha": -0.5}),
    ),
)
def test_the_clipped_gate_on_every_value(dtype, options):
    a = every_value(F16).astype(F32).reshape(256, 256)
    with np.errstate(all="ignore"):
        a = np.where(np.abs(a) > 40, a * 1e3, a)  # Between, the result could be subnormal.
        pairs = np.stack([a, np.where(a.T > 9, -0.0, a.T)], 1 + options.get("interleaved", True))
        x = pairs.reshape(256, 512).astype(dtype)
    y = check("clipped_swiglu", x=x, **options)
    want = oracle.clipped_swiglu(x, **options)
    assert (np.signbit(y) == np.signbit(want))[want == 0].all()


def test_counts_are_int32_only_while_x64_is_off():
    call = ja.clipped_swiglu, shaped(F16, 4, 8)
    ja.plan(*call, group_index=shaped(I32, 2))
    with jax.enable_x64(True), pytest.raises(ja.AclnnError, match="Convert it to int64"):
        ja.plan(*call, group_index=shaped(I32, 2))


def test_the_rows_in_groups_are_declared():
    operator = OPERATORS["swiglu_mx_quant"]
    arguments = operator.bind(normal((2, 2, 8)), group_index=I32([1, -5, 2]))
    for name in operator.results:
        part = operator.prepare(arguments).defined_part(name, arguments)
        assert part.tolist() == [[True, True], [True, False]]


def gate_input(dtype):
    """Special values, but no gate so far below zero that its result is subnormal."""
    x = special((200, 2176), dtype)
    return np.where((x.astype(F32) < -40) & (x.astype(F32) > -120), dtype(-3), x)


@pytest.mark.parametrize(
    ("dtype", "options"),
    quick_first(
        (BF16, {"dst_type": E5M2, "scale_alg": 2, "group_index": SIZES}),
        (F16, {"swiglu_mode": 1, "round_mode": "round"}),
        (BF16, {"dst_type": E1M2, "activate_left": True}),
    ),
)
def test_the_gate_before_mx_on_special_values(dtype, options):
    check("swiglu_mx_quant", x=gate_input(dtype), **options)


def tables(groups, **widths):
    return {name: normal((*groups, *width), F32, len(name)) for name, width in widths.items()}


@pytest.mark.parametrize(
    ("dtype", "options"),
    quick_first(
        (BF16, {"group_index": SIZES, **tables([4], quant_scale=[1088]), "swiglu_mode": 1}),
        (F16, {"weight_scale": normal(3), "quant_offset": normal(3), "swiglu_mode": 2}),
        (BF16, {"quant_mode": 0}),
        (F16, {"quant_mode": 0, **tables([1], quant_scale=[], quant_offset=[1088])}),
        (F16, {"soc": "ascend950", "dst_type": E5M2, "swiglu_mode": 1}),
        (BF16, {"soc": "ascend950", "quant_mode": 0, "dst_type": E4M3, "quant_scale": F32([3])}),
        (BF16, {"group_index": SIZES[:0]}),
    ),
)
def test_the_gate_before_a_row_quantiser_on_special_values(dtype, options):
    call = {"x": gate_input(dtype), "quant_mode": 1, "soc": A2} | options
    if "weight_scale" not in call:
        check("dequant_swiglu_quant", **call)
        return
    ignored = [name for name in options if name in str(ja.plan(ja.dequant_swiglu_quant, **call))]
    assert ignored == list(options)
    bare = {name: value for name, value in call.items() if name not in options}
    assert_same(ja.dequant_swiglu_quant(**call), check("dequant_swiglu_quant", **bare))


@pytest.mark.parametrize(
    ("options", "groups"),
    quick_first(
        ({"soc": A2}, []),
        ({"soc": A2, "group_index": SIZES}, [4]),
        ({"group_index": SIZES}, [4]),
        ({"soc": A2, "group_index": SIZES, "quant_mode": 0}, [4]),
        ({"quant_mode": 0}, []),
    ),
)
@pytest.mark.parametrize("bias_dtype", quick_first(F32, I32, BF16))
def test_dequantising_and_quantising_are_exact(bias_dtype, options, groups):
    """A gate of 20 or more passes unchanged, so the exponential's last bits play no part."""
    rng = np.random.default_rng(0)
    x = rng.integers(-(2**30), 2**30, (200, 2176), I32)
    x[:, 1088:] = np.abs(x[:, 1088:]) + 2**29
    call = {
        "x": x,
        "weight_scale": rng.uniform(1e-7, 2e-7, (*groups, 2176)).astype(F32),
        "activation_scale": rng.uniform(1, 2, (2, 100)).astype(F32),
        "bias": rng.uniform(-9, 9, (*groups, 2176)).astype(bias_dtype),
        "quant_mode": 1,
        **options,
    }
    if call["quant_mode"] == 0:
        call["quant_scale"] = rng.uniform(300, 900, groups or 1).astype(F32)
        call["quant_offset"] = normal((*groups, 1088), F32)
    assert_same(ja.dequant_swiglu_quant(**call), oracle.dequant_swiglu_quant(**call))


@slow
def test_subnormal_scales_and_gates_are_zero_here_though_a2_keeps_them():
    x, call = F32([[-88, -0.999]]), {"alpha": 1, "soc": A2}
    assert oracle.clipped_swiglu(x, **call) < 0
    assert_same(ja.clipped_swiglu(x, **call), F32([[-0.0]]))
    tiny = np.array([[1e-39, 0]], BF16)
    assert oracle.dynamic_block_quant(tiny, soc=A2)[0].tolist() == [[127, 0]]
    assert ja.dynamic_block_quant(tiny, soc=A2)[0].tolist() == [[0, 0]]


X = shaped(BF16, 4, 64)
DYNAMIC = {"x": X, "quant_mode": 1}


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("swiglu_mx_quant", {"x": X, "axis": 0}),
        ("swiglu_mx_quant", {"x": X, "activate_dim": -2}),
        ("swiglu_mx_quant", {"x": shaped(BF16, 4, 65)}),
        ("dequant_swiglu_quant", DYNAMIC | {"dst_type": "hifloat8", "round_mode": 1}),
        ("dequant_swiglu_quant", DYNAMIC | {"dst_type": E1M2}),
        ("dequant_swiglu_quant", DYNAMIC | {"activate_dim": 0}),
        ("dequant_swiglu_quant", DYNAMIC | {"group_index": shaped(np.int64, 3, 2)}),
        ("dequant_swiglu_quant", DYNAMIC | {"quant_scale": shaped(F16, 32)}),
        ("dequant_swiglu_quant", DYNAMIC | {"quant_scale": shaped(F32, 1)}),
    ],
)
def test_forms_that_are_out_of_scope(name, call):
    with pytest.raises(NotImplementedError, match=name):
        ja.plan(name, **call)
