"""The grouped products. Their tests have the limits of each form."""

from collections.abc import Callable, Mapping

import jax
import numpy as np

from validation import oracle
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample, close
from validation.catalogue.matmul.grouped_calls import FIRST_VERSION, PRODUCTS, SECOND_VERSION, Sizes
from validation.catalogue.notation import (
    A2,
    ASCEND950,
    E2M1,
    E4M3,
    E8M0,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    i8,
    i32,
    i64,
    nz,
    or_in_nz,
    typed,
)
from validation.harness.matching import Rule

Forms = Mapping[str, Callable[[Sizes], Arguments]]


def _is_exact(arguments: Arguments) -> bool:
    """Integer products are exact. The order of a float sum is free."""
    return jax.tree.leaves(arguments["x"])[0].dtype.kind == "i"


def _samples(forms: Forms, *names: str) -> Callable[[int, int], list[Sample]]:
    """No form with 64-bit scales is among `names`, since `jit` takes those only with x64 on."""

    def samples(rows: int, width: int) -> list[Sample]:
        calls = {name: forms[name](Sizes(rows, width)) for name in names}
        return [
            Sample(
                name if index else "",
                rows=Rows.MIXED,
                free_sum=not _is_exact(call),
                slow=index > 0,
                **call,
            )
            for index, (name, call) in enumerate(calls.items())
        ]

    return samples


def _random(forms: Forms, **options: list[object]) -> Callable[[Draw], Arguments]:
    def random(draw: Draw) -> Arguments:
        sizes = [draw.choice(each) for each in ([5, 1, 19, 0], [64, 192], [32, 96], [3, 1, 4])]
        call = forms[draw.choice(list(forms))](Sizes(*sizes))
        if draw.one_in(4):
            del call["soc"]
        return call | (draw.some(**options) if draw.one_in(3) else {})

    return random


def _product_rule(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
    return "bits" if _is_exact(arguments) else close(arguments, name, want)


def _gated_rule(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
    if name == "y":
        return {"codes": 0.01, "as": arguments.get("quant_dtype") or "int8"}
    is_rounded = arguments.get("dequant_dtype") in ("float16", "bfloat16", "int8")
    return "bits" if want.itemsize == 1 else {"rtol": 2**-7 if is_rounded else 1e-5, "atol": 0}


def _operands(dtype: str) -> Arguments:
    """One expert, with the scales that go with `dtype`."""
    scale, row_scale = typed("int64" if dtype == "int4" else "float32", 1, 128), typed("float32", 8)
    if dtype == E2M1:
        scale, row_scale = typed(E8M0, 1, 1, 128, 2), typed(E8M0, 8, 1, 2)
    x, weight = typed(dtype, 8, 64), typed(dtype, 1, 64, 128)
    # An int32 operand is read as int4, which has its own place in the table.
    groups = typed("bool" if dtype == "int32" else "int64", 1)
    return {
        "x": x,
        "weight": weight,
        "weight_scale": scale,
        "x_scale": row_scale,
        "group_list": groups,
    }


def _product_probe(dtype: str, to: str | None) -> Arguments:
    x, weight, scale, row_scale, groups = _operands(dtype).values()
    call = {"x": [x], "weight": [weight], "group_list": groups, "group_type": 0, "split_item": 2}
    if to in (None, "int32"):
        return call | {"output_dtype": to}
    if to == "int8":
        return call | {"scale": [typed("int64", 1, 128)]}
    scale = typed(to, 1, 128) if (dtype, to) == ("int8", "bfloat16") else scale
    return call | {"scale": [scale], "per_token_scale": [row_scale], "output_dtype": to}


def _second_version_probe(dtype: str, to: str | None) -> Arguments:
    call, mode = _operands(dtype), 2 if dtype == E2M1 else 0
    lists = {name: [call[name]] for name in ("weight", "weight_scale")}
    modes = {"dequant_mode": mode, "quant_mode": mode, "dequant_dtype": "float32"}
    usual = {"int8": "int8", "int4": "int8", "hifloat8": "hifloat8"}.get(dtype, E4M3)
    return call | lists | modes | {"quant_dtype": usual if to == "usual" else to}


_SMALL = Sizes()
_OWN_DTYPES = dict.fromkeys(["x_dtype", "weight_dtype"], "int8")
_OWN_DTYPES |= dict.fromkeys(["weight_scale_dtype", "x_scale_dtype"], "float32")
_W8A8, _FIRST, _SECOND = (f["w8a8"](_SMALL) for f in (PRODUCTS, FIRST_VERSION, SECOND_VERSION))
_LISTED = _W8A8 | {"weight": [i8(64, 32)] * 3, "scale": [f32(32)] * 3, "bias": None}
_UNBIASED = PRODUCTS["bfloat16"](_SMALL) | {"bias": None}

ENTRIES = [
    Entry(
        "grouped_matmul",
        oracle.grouped_matmul,
        samples=_samples(PRODUCTS, "w8a8", "bfloat16", "sums", "w4a16", "blocks", "mxfp4"),
        random=_random(PRODUCTS, split_item=[3, 0], tuning_config=[[0], [7]], act_type=[0, 1]),
        limits=[
            Limit("torch", "`group_type`", **_W8A8 | {"group_type": Pair(0, None)}),
            Limit("torch", "`split_item`", **_W8A8 | {"split_item": Pair(3, 4)}),
            Limit("aclnn", "3 experts", **_W8A8 | {"group_list": i64(Pair(3, 2))}),
            Limit("aclnn", "0 to 6", **_W8A8 | {"tuning_config": [Pair(6, 7)]}),
            Limit("aclnn", "bfloat16", **_W8A8 | {"scale": [Pair(f32(3, 32), bf16(3, 32))]}),
            Limit(
                "aclnn", "has K = 64", **_W8A8 | {"weight": [Pair(i8(3, 64, 32), i8(3, 32, 64))]}
            ),
            Limit(
                "aclnn", "holds 1 tensors", **_LISTED | {"scale": Pair([f32(32)] * 3, [f32(32)])}
            ),
            Limit("aclnn", "holds 1 tensors", **_LISTED | {"bias": Pair([i32(32)] * 3, [i32(32)])}),
            Limit("aclnn", "is in NZ", **_W8A8 | {"x": [or_in_nz(i8(6, 64))]}),
            Limit("aclnn", "N is 360", **_UNBIASED | {"weight": [nz(bf16(3, 64, Pair(368, 360)))]}),
            Limit("aclnn", "N is 360", **_UNBIASED | {"weight": [or_in_nz(bf16(3, 64, 360))]}),
        ],
        probes=[
            Probe(_product_probe, note="unquantised"),
            Probe(_product_probe, "float16", "quantised"),
        ],
        rule=_product_rule,
    ),
    Entry(
        "grouped_matmul_swiglu_quant",
        oracle.grouped_matmul_swiglu_quant,
        samples=_samples(FIRST_VERSION, "w8a8"),
        random=_random(FIRST_VERSION, offset=[f32(2)], group_list=[np.array([1]), np.arange(5)]),
        limits=[
            Limit("aclnn", "3 experts", **_FIRST | {"group_list": i64(Pair(3, 4))}),
            Limit("aclnn", "`x_scale` is float16", **_FIRST | {"x_scale": Pair(f32(6), f16(6))}),
            Limit("aclnn", "`x` is in NZ", **_FIRST | {"x": or_in_nz(i8(6, 64))}),
        ],
        probes=[Probe(lambda dtype, _: _operands(dtype))],
        rule=_gated_rule,
    ),
    Entry(
        "grouped_matmul_swiglu_quant_v2",
        oracle.grouped_matmul_swiglu_quant_v2,
        samples=_samples(SECOND_VERSION, "w8a8", "fp8", "mxfp4"),
        random=_random(SECOND_VERSION, dequant_dtype=["bfloat16", "int8", 0], quant_mode=[0, 2]),
        limits=[
            Limit("torch", "0, the default", **_SECOND | {"dequant_dtype": Pair(None, 0)}),
            Limit("aclnn", "3 experts", **_SECOND | {"group_list": i64(Pair(3, 2))}),
            Limit("aclnn", "`group_list_type`", **_SECOND | {"group_list_type": Pair(1, 2)}),
            Limit("aclnn", "`x` is in NZ", **_SECOND | {"x": or_in_nz(i8(6, 64))}),
            *(
                Limit(
                    "torch", f"`{name}` is {own}", **_SECOND | {name: Pair(None, own), "soc": soc}
                )
                for name, own in _OWN_DTYPES.items()
                for soc in (A2, ASCEND950)
            ),
        ],
        probes=[Probe(_second_version_probe, "usual")],
        rule=_gated_rule,
    ),
]
