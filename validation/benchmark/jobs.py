"""Inputs, the headline jobs and their floors, which several sections share."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_ascend as ja

Job = tuple[Any, ...]  # A function, then its arguments.

INT8, MXFP8, MXFP4 = "per-token int8", "MXFP8", "MXFP4"
FUSED8, FUSED4 = "add + norm + MXFP8", "add + norm + MXFP4"

mxfp8 = functools.partial(ja.dynamic_mx_quant, dst_type="e4m3")
fused8 = functools.partial(ja.add_rms_norm_dynamic_mx_quant, dst_type="e4m3")


@functools.lru_cache(maxsize=8)
def data(*shape: int, dtype: Any = jnp.bfloat16, seed: int = 0) -> jax.Array:
    """Seeded values from the standard normal distribution."""
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return jax.device_put(values.astype(jnp.dtype(dtype)))


def headline_jobs(shape: tuple[int, int], make: Callable[..., Any] = data) -> dict[str, Job]:
    x, other, gamma = make(*shape), make(*shape, seed=1), make(shape[1], seed=2)
    return {
        INT8: (ja.dynamic_quant, x),
        MXFP8: (mxfp8, x),
        MXFP4: (ja.dynamic_mx_quant, x),
        FUSED8: (fused8, x, other, gamma),
        FUSED4: (ja.add_rms_norm_dynamic_mx_quant, x, other, gamma),
    }


def floor_of(name: str, job: Job) -> Job:
    """Reads and writes a headline job's bytes, with only enough bit operations to keep them."""

    def shrink(a: jax.Array) -> jax.Array:
        if name not in (MXFP4, FUSED4):
            return (lax.bitcast_convert_type(a, jnp.uint16) >> 8).astype(jnp.uint8)
        pairs = lax.bitcast_convert_type(a.reshape(len(a), -1, 2), jnp.uint32)
        return (pairs ^ pairs >> 24).astype(jnp.uint8)

    def floor(x: jax.Array, other: jax.Array | None = None) -> Any:
        if other is None:
            return shrink(x)
        return shrink(x) ^ shrink(other), x.view(jnp.uint16) ^ other.view(jnp.uint16)

    return floor, *job[1:3]


def bytes_moved(function: Callable[..., Any], *args: Any) -> int:
    """The size of a call's arguments and results."""
    arrays = jax.tree.leaves((args, jax.eval_shape(function, *args)))
    return sum(array.size * array.dtype.itemsize for array in arrays)
