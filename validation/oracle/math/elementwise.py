"""exp and addcdiv. Of `out`, only the dtype is read."""

import numpy as np

from validation.oracle.chips import generation
from validation.oracle.dtypes import Array
from validation.oracle.floats import f32, fused_multiply_add, quiet, round_to
from validation.oracle.steps import divide, exponential

Scalar = complex | np.generic | Array

_HALVES = ("float16", "bfloat16")


@quiet
def exp(x: Array, *, out: Array | None = None, soc: str = "ascend950") -> Array:
    dtype = "float32" if x.dtype.name in ("bool", "int64") else x.dtype.name
    if dtype.startswith("complex"):
        wide = np.exp(x.astype(np.complex128))
    elif dtype == "float64":
        wide = np.exp(x)
    else:
        wide = exponential(f32(x), soc)
    return _deliver(round_to(wide, dtype), out)


def exp_(x: Array, *, soc: str = "ascend950") -> Array:
    """Returns what `x` would hold afterwards, and leaves `x` alone."""
    return exp(x, out=x, soc=soc)


@quiet
def addcdiv(
    x: Array,
    tensor1: Array,
    tensor2: Array,
    value: Scalar = 1,
    *,
    out: Array | None = None,
    soc: str = "ascend950",
) -> Array:
    """`x + value * (tensor1 / tensor2)`. In float32 the multiply and the add round only once."""
    dtype = _promote({x.dtype.name, tensor1.dtype.name, tensor2.dtype.name})
    factor = _convert_value(np.asarray(value), x.dtype.name, dtype, soc)
    base, numerator, denominator = (round_to(tensor, dtype) for tensor in (x, tensor1, tensor2))
    if dtype == "int64":
        result = _divide_toward_zero(numerator, denominator) * factor + base
    elif dtype == "float64":
        result = (numerator / denominator) * factor + base
    else:
        result = fused_multiply_add(divide(numerator, denominator, soc), f32(factor), f32(base))
    return _deliver(round_to(result, dtype), out)


def addcdiv_(
    x: Array, tensor1: Array, tensor2: Array, value: Scalar = 1, *, soc: str = "ascend950"
) -> Array:
    """Returns what `x` would hold afterwards, and leaves `x` alone."""
    return addcdiv(x, tensor1, tensor2, value, out=x, soc=soc)


def _deliver(result: Array, out: Array | None) -> Array:
    return result if out is None else round_to(result, out.dtype.name)


def _promote(dtypes: set[str]) -> str:
    if dtypes.issuperset(_HALVES):
        dtypes = dtypes | {"float32"}
    return next(name for name in ("float64", "float32", *_HALVES, "int64") if name in dtypes)


def _convert_value(value: Array, x_dtype: str, promoted: str, soc: str) -> Array:
    if value.dtype.kind == "c":
        return round_to(0, promoted)
    is_float = "float" in value.dtype.name
    if generation(soc) == "950" and x_dtype in _HALVES and is_float and promoted != "float64":
        return f32(value)
    # Unlike a tensor, a scalar reaches bfloat16 through float32.
    return round_to(f32(value) if promoted == "bfloat16" else value, promoted)


def _divide_toward_zero(numerator: Array, denominator: Array) -> Array:
    """The chip defines nothing for a zero divisor; here the quotient is 0."""
    return np.asarray((numerator - np.fmod(numerator, denominator)) // denominator)
