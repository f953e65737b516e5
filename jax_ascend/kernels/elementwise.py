"""The arithmetic of `exp` and `addcdiv`, and the casts around it. All are differentiable."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.core.dtypes import DTYPES, keeping_64_bits
from jax_ascend.numerics import exact

_HALVES = ("float16", "bfloat16")


def cast(x: jax.Array, dtype: str) -> jax.Array:
    """aclnn's Cast, whose rounding the next cast does not undo."""
    if x.dtype.name == dtype:
        return x
    if x.dtype.name in _HALVES or (dtype in _HALVES and x.dtype != jnp.float64):
        x = x.astype(jnp.float32)  # Integers reach the half types this way too.
    if dtype in _HALVES and x.dtype == jnp.float32:
        return _narrow(x, dtype)
    return lax.convert_element_type(x, DTYPES[dtype].storage)


def exp(x: jax.Array, result: str) -> jax.Array:
    return cast(jnp.exp(cast(x, "float32" if result in _HALVES else result)), result)


def addcdiv(x: jax.Array, top: jax.Array, bottom: jax.Array, value: jax.Array) -> jax.Array:
    """`(top / bottom) * value + x` for tensors of one dtype. The chip fuses the last two steps."""
    dtype = x.dtype.name
    x, top, bottom = jnp.broadcast_arrays(x, top, bottom)
    if dtype == "int64":
        return lax.div(top, bottom) * value + x
    if dtype == "float64":
        return _quotient(top, bottom) * value + x
    x, top, bottom, value = (cast(a, "float32") for a in (x, top, bottom, value))
    return cast(_quotient(top, bottom) * value + x, dtype)


def host_scalar(value: Any, dtype: str) -> Any:
    """Converts a Python or NumPy number to `dtype` as aclnn does. A JAX array is left as it is."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item()
    elif not isinstance(value, float | int | complex):
        return value
    return _on_device(value.real, math.copysign(1, value.real), dtype)


@functools.lru_cache(maxsize=256, typed=True)
def _on_device(number: float, sign: float, dtype: str) -> jax.Array:
    """The transfer costs more than a small call. `sign` keeps 0.0 and -0.0 apart in the cache."""
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise TypeError(f"addcdiv: `value` is {number}, which int64 cannot hold. Pass a float.")
    storage = DTYPES[dtype].storage
    with np.errstate(all="ignore"), keeping_64_bits(storage), jax.ensure_compile_time_eval():
        wide = np.asarray(number).astype(np.float32) if dtype == "bfloat16" else np.asarray(number)
        return jax.device_put(wide.astype(storage))


@jax.custom_jvp
def _quotient(top: jax.Array, bottom: jax.Array) -> jax.Array:
    return exact.divide(top, bottom)


@_quotient.defjvp
def _quotient_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return _quotient(*primals), jax.jvp(lax.div, primals, tangents)[1]


def _round(x: jax.Array, dtype: str) -> jax.Array:
    return exact.narrow(x, jnp.dtype(dtype))


_narrow = jax.custom_jvp(_round, nondiff_argnums=(1,))
_narrow.defjvp(lambda dtype, x, dx: (_narrow(x[0], dtype), dx[0].astype(dtype)))
