"""The LLVM instruction for each element-wise primitive.

None has a fast-math flag, so LLVM neither fuses nor regroups them.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from llvmlite import ir

from jax_ascend.native import float16
from jax_ascend.native.builder import Code, Value, constant, mangled, vector_type
from jax_ascend.native.graph import Node, Type, trace
from jax_ascend.native.schedule import RENAMES

# By the kind of the operands: signed, unsigned, boolean or float. These are methods of the builder.
_METHODS = {
    "add": {"i": "add", "u": "add", "f": "fadd"},
    "sub": {"i": "sub", "u": "sub", "f": "fsub"},
    "mul": {"i": "mul", "u": "mul", "f": "fmul"},
    "neg": {"i": "neg", "f": "fneg"},
    "and": dict.fromkeys("iub", "and_"),
    "or": dict.fromkeys("iub", "or_"),
    "xor": dict.fromkeys("iub", "xor"),
    "not": dict.fromkeys("iub", "not_"),
    "exact_add": {"f": "fadd"},
    "exact_multiply": {"f": "fmul"},
    "exact_divide": {"f": "fdiv"},
}
_INTRINSICS = {
    "max": {"i": "smax", "u": "umax"},
    "min": {"i": "smin", "u": "umin"},
    "abs": {"f": "fabs"},
    "exact_root": {"f": "sqrt"},
    "fused_multiply_add": {"f": "fma"},
}
_COMPARISONS = {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "exact_less": "<",
}
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}
_FLOAT16, _FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)


def emit(code: Code, node: Node, *operands: Value) -> Value:
    """`node` from its operands, which all have as many lanes."""
    op, source = node.op, node.operands[0].dtype
    kind, lanes = _kind(source), operands[0].type.count
    if op in RENAMES:
        return code.bitcast(operands[0], vector_type(node.dtype, lanes))
    if op in ("convert_element_type", "exact_convert"):
        return _convert(code, operands[0], source, node.dtype)
    if op == "select_n" and kind == "b":
        condition, if_false, if_true = operands
        return code.select(condition, if_true, if_false)
    if op == "round" and node.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return code.lanewise("rint", *operands)
    if op in _SHIFTS:
        return _shift(code, _SHIFTS[op], source, *operands)
    if op in _COMPARISONS and kind:
        on_floats = code.fcmp_unordered if op == "ne" else code.fcmp_ordered
        compare: Any = {"i": code.icmp_signed, "f": on_floats}.get(kind, code.icmp_unsigned)
        return compare(_COMPARISONS[op], *operands)
    if method := _METHODS.get(op, {}).get(kind):
        return getattr(code, method)(*operands)
    if intrinsic := _INTRINSICS.get(op, {}).get(kind):
        return code.lanewise(intrinsic, *operands)
    raise NotImplementedError(f"A row kernel cannot hold `{op}` of {source}.")


def inline(code: Code, function: Callable[..., Any], *operands: tuple[Value, np.dtype]) -> Value:
    """An element-wise JAX `function` of vectors, each given with its dtype."""
    lanes = operands[0][0].type.count

    @functools.cache
    def value(node: Node) -> Value:
        if node.op == "input":
            return operands[node.params["index"]][0]
        if node.op == "constant":
            return constant(node.params["value"], node.dtype, lanes)
        return emit(code, node, *map(value, node.operands))

    (result,) = trace(function, tuple(Type((), dtype) for _, dtype in operands)).results
    return value(result)


def _kind(dtype: np.dtype) -> str:
    """Empty for a narrow float, which has no arithmetic."""
    return dtype.kind if dtype.kind in "iub" or dtype.name in ("float32", "float64") else ""


def _shift(code: Code, method: str, dtype: np.dtype, x: Value, places: Value) -> Value:
    """A shift by the whole width is undefined in LLVM, but in XLA it shifts every bit out."""
    last = constant(8 * dtype.itemsize - 1, dtype, x.type.count)
    shifted = getattr(code, method)(x, code.lanewise("umin", places, last))
    if method == "ashr":
        return shifted
    return code.select(code.icmp_unsigned(">", places, last), x.type(None), shifted)


def _convert(code: Code, x: Value, source: np.dtype, dtype: np.dtype) -> Value:
    if source == dtype:
        return x
    if {source, dtype} == {_FLOAT16, _FLOAT32}:
        return _convert_float16(code, x, source)
    result, grows = vector_type(dtype, x.type.count), dtype.itemsize > source.itemsize
    match _kind(source), _kind(dtype):
        case "f", "f":
            return (code.fpext if grows else code.fptrunc)(x, result)
        case "f", "i":  # It saturates and turns NaN into 0, as XLA does.
            return code.intrinsic(f"fptosi.sat.{mangled(result)}.{mangled(x.type)}", result, x)
        case "i", "f":
            return code.sitofp(x, result)
        case "u" | "b", "f":
            return code.uitofp(x, result)
        case "b", "i" | "u":
            return code.zext(x, result)
        case "i" | "u", "i" | "u":
            extend = code.sext if source.kind == "i" else code.zext
            return (extend if grows else code.trunc)(x, result)
    raise NotImplementedError(f"A row kernel cannot convert {source} to {dtype}.")


def _convert_float16(code: Code, x: Value, source: np.dtype) -> Value:
    if not (code.target.is_arm or code.target.has("f16c")):
        return inline(code, float16.widen if source == _FLOAT16 else float16.narrow, (x, source))
    lanes = x.type.count
    halves = ir.VectorType(ir.HalfType(), lanes)
    if source == _FLOAT16:
        return code.fpext(code.bitcast(x, halves), vector_type(_FLOAT32, lanes))
    return code.bitcast(code.fptrunc(x, halves), vector_type(_FLOAT16, lanes))
