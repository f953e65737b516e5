"""RMS norms, and the additions that a server leaves to torch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

import jax_ascend as ja
from jax_ascend.nn.operands import rounded
from jax_ascend.numerics import exact


class Norm(NamedTuple):
    """An RMS norm. Smoothing may give it a bias, which is added after it."""

    weight: jax.Array
    bias: jax.Array | None

    def __call__(self, x: jax.Array, epsilon: float) -> jax.Array:
        return plus(ja.rms_norm(x, self.weight, epsilon)[0], self.bias)

    def of_sum(
        self, x: jax.Array, residual: jax.Array, epsilon: float
    ) -> tuple[jax.Array, jax.Array]:
        """The norm of `x + residual`, and that sum."""
        normed, _, total = ja.add_rms_norm(x, residual, self.weight, epsilon)
        return plus(normed, self.bias), total


def plus(x: jax.Array, term: jax.Array | None) -> jax.Array:
    """The sum in the type of `x`, or `x` itself."""
    if term is None:
        return x
    return rounded(exact.widen(x) + jnp.broadcast_to(exact.widen(term), x.shape), x.dtype)
