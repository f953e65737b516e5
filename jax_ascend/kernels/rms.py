"""The steps that every RMS-norm kernel shares, for a block `[rows, width]`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.numerics import exact, subnormals
from jax_ascend.numerics.bits import power_of_two, tied
from jax_ascend.numerics.reductions import peak
from jax_ascend.numerics.subnormals import LIFT


def reciprocal_rms(*terms: jax.Array, epsilon: float) -> jax.Array:
    """`rstd` of the float32 sum of `terms`, as `[rows, 1]`."""
    total = sum((term.astype(jnp.float32) for term in terms[1:]), terms[0].astype(jnp.float32))
    squares = jnp.sum(total * total, axis=-1, keepdims=True)
    mean = exact.multiply_add(squares, np.float32(1) / np.float32(total.shape[-1]), epsilon)
    # The chip's refined root is nearly exact. `sqrt(1 / m)` agrees with its published test and
    # `1 / sqrt(m)` does not. Scaling keeps the reciprocal of a huge mean from flushing.
    shrink = jnp.where(mean > 2.0**64, np.float32(2.0**-32), np.float32(1))
    return exact.square_root(exact.divide(1, mean * (shrink * shrink))) * shrink


def lifted_sum(*terms: jax.Array) -> jax.Array:
    """The float32 sum of one or two terms, times `2**LIFT`.

    Terms too large to lift give the plain sum. Their row's `rstd` is 0 or NaN, unless they
    cancel, so only the sum's sign and whether it is finite can matter.
    """
    first, *rest = terms
    plain = sum(map(exact.widen, rest), exact.widen(first))
    if first.dtype == jnp.float16:
        return tied(plain * 2.0**LIFT)
    lifted = sum(map(subnormals.lift, rest), subnormals.lift(first))
    return jnp.where(jnp.abs(lifted) < np.inf, lifted, plain)


class Affine(NamedTuple):
    """`gamma` and `beta` as `[1, width]`, prepared for lifted values.

    `gamma` is the product of a normal number and a power of two. Results are lifted by `binades`,
    which is 0 when the weights are so large that lifted results might overflow.
    """

    gamma: jax.Array
    gamma_shift: jax.Array
    beta: jax.Array | None
    binades: jax.Array

    @classmethod
    def of(cls, gamma: jax.Array, beta: jax.Array | None = None) -> "Affine":
        weights = jnp.stack([exact.widen(w).reshape(1, -1) for w in (gamma, beta) if w is not None])
        largest = peak(jnp.where(jnp.isfinite(weights), weights, 0).reshape(-1))
        binades = jnp.where(largest < 2.0**64, np.int32(LIFT), np.int32(0))
        drop = power_of_two(binades - LIFT)
        tiny = subnormals.is_subnormal_or_zero(weights[0])
        return cls(
            jnp.where(tiny, subnormals.lift(weights[0]), weights[0]) * drop,
            jnp.where(tiny, np.float32(2.0**-LIFT), np.float32(1)),
            None if beta is None else jnp.where(binades, subnormals.lift(weights[1]), weights[1]),
            binades,
        )

    @property
    def columns(self) -> list[jax.Array]:
        return [c for c in (self.gamma, self.gamma_shift, self.beta) if c is not None]

    @staticmethod
    def apply(
        lifted: jax.Array, gamma: jax.Array, shift: jax.Array, beta: jax.Array | None = None
    ) -> jax.Array:
        """Takes `columns`, or slices of them."""
        product = exact.multiply(lifted, gamma)
        if beta is None:  # Adding a zero would lose the sign of -0.
            return exact.multiply(product, shift)
        return exact.multiply_add(product, shift, beta)

    def lower(self, lifted: jax.Array, dtype: np.dtype) -> jax.Array:
        return subnormals.lower(lifted, self.binades, dtype)
