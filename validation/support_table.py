"""Writes the table of operators, chips and dtypes in docs/operators.md, by asking the contracts."""

from collections.abc import Callable
from typing import Any

import jax

import jax_ascend as ja
from jax_ascend.core.dtypes import DTYPES, E2M1, E8M0, FP4, FP8, HIFLOAT8
from jax_ascend.core.soc import FAMILIES
from jax_ascend.ops.dispatch import OPERATORS
from validation.markdown import DOCS, fill, table

PAGE = DOCS / "operators.md"
Probe = Callable[[str, str | None], tuple[list[Any], dict[str, Any]]]


def _tensor(dtype: str, *shape: int) -> ja.Tensor:
    """`shape` counts elements."""
    info = DTYPES[dtype]
    words = (*shape[:-1], shape[-1] // info.per_word)
    return ja.Tensor(jax.ShapeDtypeStruct(words, info.storage), dtype=dtype)


def _like(*shapes: tuple[int, ...], target: str = "", **static: Any) -> Probe:
    """A call whose tensors all have one dtype, and whose `target` argument names another."""
    return lambda dtype, to: (
        [_tensor(dtype, *shape) for shape in shapes],
        {**static, **({target: to} if target else {})},
    )


def _dequantisation(dtype: str, to: str | None) -> tuple[list[Any], dict[str, Any]]:
    return [_tensor(dtype, 32, 64), _tensor(E8M0, 32, 1, 2)], {"dst_type": to}


def _product(dtype: str, to: str | None) -> tuple[list[Any], dict[str, Any]]:
    scale, row_scale = _tensor("float32", 64), _tensor("float32", 32)
    if dtype == E2M1:
        scale, row_scale = _tensor(E8M0, 1, 64, 2), _tensor(E8M0, 32, 1, 2)
    operands = [_tensor(dtype, 32, 64), _tensor(dtype, 64, 64), scale]
    # In `quant_matmul` an int32 tensor is int4 already.
    rows = None if to == "int32" else row_scale
    return operands, {"pertoken_scale": rows, "output_dtype": None if dtype == "int32" else to}


_X, _ROW, _HEADS = (32, 64), (64,), (1, 4, 2, 64)
PROBES: list[tuple[str, str, Probe]] = [
    ("dynamic_quant", "", _like(_X, target="dst_type")),
    ("dynamic_quant_asymmetric", "", _like(_X, target="dst_type")),
    ("dynamic_mx_quant", "", _like(_X, target="dst_type")),
    ("anti_mx_quant", "", _dequantisation),
    ("rms_norm_dynamic_mx_quant", "", _like(_X, _ROW, target="dst_type")),
    ("add_rms_norm_dynamic_mx_quant", "", _like(_X, _X, _ROW, target="dst_type")),
    ("add_rms_norm_dynamic_quant", "", _like(_X, _X, _ROW, target="y_dtype")),
    ("quantize", ", dividing", _like(_X, _ROW, target="dtype", zero_points=None)),
    (
        "quantize",
        ", multiplying",
        _like(_X, _ROW, target="dtype", zero_points=None, div_mode=False),
    ),
    ("quant_matmul", "", _product),
    ("rms_norm", "", _like(_X, _ROW)),
    ("add_rms_norm", "", _like(_X, _X, _ROW)),
    ("swiglu", "", _like(_X)),
    ("rotary_mul", "", _like(_HEADS, _HEADS, _HEADS)),
    ("exp", "", _like(_X)),
    ("exp_", "", _like(_X)),
    ("addcdiv", "", _like(_X, _X, _X)),
    ("addcdiv_", "", _like(_X, _X, _X)),
    ("roll", "", _like(_X, shifts=1)),
    ("format_cast", ", to NZ", _like(_X, format="FRACTAL_NZ")),
]


def _short(dtype: str) -> str:
    if dtype in (*FP8, *FP4, E8M0):
        return dtype.split("_")[1][:4]
    for long, short in (
        (HIFLOAT8, "hif8"),
        ("float", "f"),
        ("uint", "u"),
        ("int", "i"),
        ("complex", "c"),
    ):
        dtype = dtype.replace(long, short)
    return dtype


def _cell(op: str, probe: Probe, soc: str) -> str:
    names_target = probe("float32", "a")[1] != probe("float32", "b")[1]
    sources, targets = {}, {}
    for dtype in DTYPES:
        for to in DTYPES if names_target else [None]:
            args, kwargs = probe(dtype, to)
            try:
                outputs = ja.plan(op, *args, **kwargs, soc=soc).outputs
            except (ja.AclnnError, NotImplementedError):
                continue
            first = outputs[0] if isinstance(outputs, tuple) else outputs
            sources[_short(dtype)] = targets[_short(str(first.dtype))] = True
    return " → ".join(map(" ".join, [sources, targets][: 1 + names_target])) if sources else "no"


def current_page() -> str:
    if missing := set(OPERATORS) - {op for op, _, _ in PROBES}:
        raise LookupError(f"Add a probe for {', '.join(sorted(missing))}.")
    rows = [
        [f"`{op}`{note}", *(_cell(op, probe, soc) for soc in FAMILIES)]
        for op, note, probe in PROBES
    ]
    return fill(PAGE.read_text("utf-8"), {"support": table(["operator", *FAMILIES], rows)})


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
