"""Single float32 operations, each rounded once, in which subnormals count as zero everywhere.

XLA's CPU and TPU back ends work that way, so these cost nothing, where `exact.py` takes several
times the work outside a row kernel. They are for the loops of the matrix products.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jax_ascend.numerics.guards import by_platform, opaque, settled


def add(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """`a + b`. A product must be `settled` first."""
    return _flushing(lax.add, a, b)


def subtract(a: ArrayLike, b: ArrayLike) -> jax.Array:
    return _flushing(lax.sub, a, b)


def multiply(a: ArrayLike, b: ArrayLike) -> jax.Array:
    return _flushing(lax.mul, a, b)


def multiply_add(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> jax.Array:
    """`(a * b) + c`, rounded twice."""
    return add(settled(multiply(a, b)), c)


@jax.jit(static_argnums=0)
def _flushing(operation: Callable[..., jax.Array], a: ArrayLike, b: ArrayLike) -> jax.Array:
    def flush(x: jax.Array) -> jax.Array:
        # On a GPU, XLA would store a value whose bits have several uses.
        return jnp.where(jnp.abs(x) < 2.0**-126, x * 0, x)

    return by_platform(
        lambda a, b: opaque(operation(a, b)),
        lambda a, b: flush(operation(flush(a), flush(b))),  # That also stops any regrouping.
        *jnp.broadcast_arrays(jnp.asarray(a, np.float32), jnp.asarray(b, np.float32)),
    )
