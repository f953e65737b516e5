"""The arithmetic of `exp` and `addcdiv`, and the casts around it. All are differentiable."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.core.dtypes import DTYPES, keeping_64_bits
from jax_ascend.core.errors import UserTypeError
from jax_ascend.numerics import exact, exponential
from jax_ascend.numerics.bits import from_bits, to_bits
from jax_ascend.numerics.variation import EXPONENTIAL

_HALVES = ("float16", "bfloat16")

# Sending a number to the device costs more than the rest of a small call.
_device_scalars: dict[tuple[str, str], jax.Array] = {}
_MAX_DEVICE_SCALARS = 256


def cast(x: jax.Array, dtype: str) -> jax.Array:
    """aclnn's Cast. Unlike with `astype`, XLA cannot drop its rounding if a widening follows."""
    if x.dtype.name == dtype:
        return x
    if x.dtype.name in _HALVES or (dtype in _HALVES and x.dtype != jnp.float64):
        x = x.astype(jnp.float32)  # Integers reach the half types this way too.
    if dtype in _HALVES:
        return _narrow(x, dtype)
    return lax.convert_element_type(x, DTYPES[dtype].storage)


def exp(x: jax.Array, result: str) -> jax.Array:
    """The half types are computed in float32, and rounded once."""
    x = cast(x, "float32" if result in _HALVES else result)
    wide = exponential.exp(x) if x.dtype == jnp.float32 else jnp.exp(x)
    return cast(EXPONENTIAL.vary(wide), result)


def addcdiv(x: jax.Array, top: jax.Array, bottom: jax.Array, value: jax.Array) -> jax.Array:
    """`(top / bottom) * value + x` for tensors of one dtype. The chip fuses the last two steps."""
    chex.assert_type([top, bottom], x.dtype)
    dtype = x.dtype.name
    x, top, bottom = jnp.broadcast_arrays(x, top, bottom)
    if dtype == "int64":
        return lax.div(top, bottom) * value + x
    if dtype == "float64":
        return exact.settled(_quotient(top, bottom) * value) + x
    x, top, bottom, value = (cast(a, "float32") for a in (x, top, bottom, value))
    return cast(_quotient(top, bottom) * value + x, dtype)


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


@jax.custom_jvp
def _quotient(top: jax.Array, bottom: jax.Array) -> jax.Array:
    return exact.divide(top, bottom)


@_quotient.defjvp
def _quotient_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return _quotient(*primals), jax.jvp(lax.div, primals, tangents)[1]


def _round(x: jax.Array, dtype: str) -> jax.Array:
    if x.dtype == jnp.float64:
        # Going through float32 would round twice. Making an inexact float32 odd keeps the second
        # rounding from seeing a tie that the float64 does not have.
        near = exact.narrow(x, jnp.float32)
        error = jnp.abs(x) - jnp.abs(near.astype(x.dtype))
        inexact = to_bits(near) - (error < 0).astype(jnp.int32) | 1
        x = jnp.where(jnp.isfinite(error) & (error != 0), from_bits(inexact), near)
    return exact.narrow(x, jnp.dtype(dtype))


_narrow = jax.custom_jvp(_round, nondiff_argnums=(1,))
_narrow.defjvp(lambda dtype, x, dx: (_narrow(x[0], dtype), dx[0].astype(dtype)))
