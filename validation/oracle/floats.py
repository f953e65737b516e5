"""Single roundings between the ordinary float types."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np
import numpy.typing as npt

from validation.oracle.dtypes import Array, numpy_dtype

_P = ParamSpec("_P")
_R = TypeVar("_R")

ONE = np.float32(1)


def quiet(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Silences NumPy's float warnings: here Inf and NaN are results like any other."""

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return wrapper


def f32(values: npt.ArrayLike) -> Array:
    # Row-major order keeps NumPy's sums pairwise, whatever strides the caller had.
    return np.asarray(values).astype(np.float32, order="C")


def round_to(values: npt.ArrayLike, name: str) -> Array:
    """Converts to dtype `name`: ties go to even and overflow gives Inf."""
    array = np.asarray(values)
    if array.dtype.kind == "i" and name in ("float16", "bfloat16"):
        array = f32(array)  # The chip's cast takes this detour, and so rounds twice.
    elif array.dtype.name == "float64" and name == "bfloat16":
        # ml_dtypes would round twice, through float32.
        nearest = f32(array)
        array = _round_to_odd(nearest, error=array - nearest)
    return array.astype(numpy_dtype(name))


def through(values: npt.ArrayLike, name: str) -> Array:
    """Rounds to dtype `name` and widens back to float32."""
    return f32(round_to(values, name))


def flushed(values: Array) -> Array:
    """Subnormals become zeros of the same sign."""
    return np.where(np.abs(values) < np.finfo(np.float32).tiny, values * np.float32(0), values)


def exp32(values: Array) -> Array:
    """A float32 exponential that does not depend on which SIMD routine NumPy picks."""
    return f32(np.exp(values.astype(np.float64)))


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c` of float32 arrays, rounded once."""
    product = a.astype(np.float64) * b  # 48 bits, so exact.
    total = np.asarray(product + c)
    # Knuth's two-sum recovers what the addition dropped.
    c_share = total - product
    error = (product - (total - c_share)) + (c - c_share)
    return f32(_round_to_odd(total, error))


def _round_to_odd(nearest: Array, error: Array) -> Array:
    """Makes the last bit odd where `nearest` is inexact, so a later rounding sees no false tie."""
    is_even = nearest.view(f"u{nearest.itemsize}") % 2 == 0
    toward_exact = np.where(error > 0, np.inf, -np.inf).astype(nearest.dtype)
    must_move = is_even & np.isfinite(error) & (error != 0)
    return np.where(must_move, np.nextafter(nearest, toward_exact), nearest)
