"""The arithmetic of `exp` and `addcdiv`, and the casts around it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.core.dtypes import DTYPES, keeping_64_bits
from jax_ascend.core.errors import UserTypeError
from jax_ascend.kernels.row_blocks import map_elements
from jax_ascend.numerics import exact, exponential
from jax_ascend.numerics.bits import choose, from_bits, magnitude_bits, to_bits
from jax_ascend.numerics.variation import EXPONENTIAL

_HALVES = ("float16", "bfloat16")
_FLOATS = (*_HALVES, "float32", "float64")

# Sending a number to the device costs more than the rest of a small call.
_device_scalars: dict[tuple[str, str], jax.Array] = {}
_MAX_DEVICE_SCALARS = 256


def cast(x: jax.Array, dtype: str) -> jax.Array:
    """aclnn's Cast. Integers reach the half types by way of float32."""
    if x.dtype.name == dtype:
        return x
    if x.dtype.name in _HALVES or (dtype in _HALVES and x.dtype != jnp.float64):
        x = exact.widen(x)
    if x.dtype == jnp.float64 and dtype in _HALVES:
        x = _rounded_to_odd(x)
    if x.dtype.name in _FLOATS and dtype in _FLOATS:
        return exact.narrow(x, jnp.dtype(dtype))
    return lax.convert_element_type(x, DTYPES[dtype].storage)


def exp(x: jax.Array, *, result: str, out: str, flushes: bool) -> jax.Array:
    """The exponential is rounded to `result`, and then cast to `out`."""
    if result in (*_HALVES, "float32"):
        kept = out if out in _FLOATS else result
        return cast(map_elements(_exp, x, result=result, out=kept, flushes=flushes), out)
    y = jnp.exp(x)
    if result == "float64":  # XLA flushes a subnormal result, but not its square root.
        root = jnp.exp(x / 2)
        y = choose(y == 0, exact.multiply(root, root), y)
    return cast(y, out)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def differentiable_exp(x: jax.Array, result: str, flushes: bool) -> jax.Array:
    """Its slope is its value, before any rounding to a half type."""
    wide = "float32" if result in _HALVES else result
    return exp(x, result=wide, out=wide, flushes=flushes)


@differentiable_exp.defjvp
def _exp_jvp(
    result: str, flushes: bool, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    y = differentiable_exp(*primals, result, flushes)
    return y, y * tangents[0].astype(y.dtype)


def _exp(x: jax.Array, *, result: str, out: str, flushes: bool) -> jax.Array:
    # No float16 value is as small as a subnormal float32.
    wide = exponential.exp(exact.widen(x), flushes or result == "float16")
    return cast(exact.narrow(EXPONENTIAL.vary(wide), jnp.dtype(result)), out)


def addcdiv(
    *tensors: jax.Array, value: jax.Array, dtype: str, out: str, flushes: bool
) -> jax.Array:
    """`(top / bottom) * value + x`, of `tensors` in the order x, top and bottom.

    They are cast to `dtype`, and so is the result before its cast to `out`.
    """
    if dtype == "int64":
        x, top, bottom = jnp.broadcast_arrays(*tensors)
        return cast(lax.div(top, bottom) * value + x, out)
    kept = out if out in _FLOATS else dtype
    return cast(
        map_elements(_addcdiv, *tensors, value, dtype=dtype, out=kept, flushes=flushes), out
    )


def _addcdiv(*operands: jax.Array, dtype: str, out: str, flushes: bool) -> jax.Array:
    (x, top, bottom), value = (cast(tensor, dtype) for tensor in operands[:3]), operands[3]
    if dtype == "float64":
        result = exact.add(exact.multiply(exact.divide(top, bottom), value), x)
    else:
        quotient = exact.divide(top, bottom, flushes)
        result = exact.fused_multiply_add(quotient, value, x)
    return cast(exact.narrow(result, jnp.dtype(dtype)), out)


def host_scalar(value: Any, dtype: str) -> Any:
    """Converts a Python or NumPy number to `dtype` as aclnn does. A JAX array is left as it is."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item()
    elif not isinstance(value, float | int | complex):
        return value
    number = 0 if isinstance(value, complex) else value
    key = repr(number), dtype  # As text, 1 differs from 1.0, and 0.0 from -0.0.
    if (known := _device_scalars.get(key)) is not None:
        return known
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise UserTypeError(f"addcdiv: `value` is {number}, which int64 cannot hold. Pass a float.")
    storage = DTYPES[dtype].storage
    with np.errstate(all="ignore"), keeping_64_bits(storage):
        wide = np.asarray(number).astype(np.float32) if dtype == "bfloat16" else np.asarray(number)
        scalar = jax.device_put(wide.astype(storage))
    if not isinstance(scalar, jax.core.Tracer) and not scalar.committed:
        if len(_device_scalars) >= _MAX_DEVICE_SCALARS:
            _device_scalars.clear()
        _device_scalars[key] = scalar
    return scalar


def _rounded_to_odd(x: jax.Array) -> jax.Array:
    """A float64 as float32, made odd if inexact, so that a second rounding sees no false tie."""
    near = exact.narrow(x, jnp.float32)
    error = magnitude_bits(x) - magnitude_bits(exact.narrow(near, jnp.float64))
    odd = from_bits(to_bits(near) - (error < 0).astype(jnp.int32) | 1)
    return choose((jnp.abs(near) < jnp.inf) & (error != 0), odd, near)
