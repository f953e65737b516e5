"""The rotary position embedding."""

import dataclasses
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp

from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import from_bits, to_bits


@dataclasses.dataclass(frozen=True)
class Rotation:
    """`direct * cos + turned * sin`, where `mode` or else `matrix` says what turning does.

    A fused kernel rounds the tables to the result's `dtype`. Separate operators round each product.
    """

    mode: str
    is_fused: bool
    dtype: str

    def exact(
        self, x: jax.Array, cos: jax.Array, sin: jax.Array, matrix: jax.Array | None = None
    ) -> jax.Array:
        chex.assert_type([x, cos, sin], float)
        dtype = jnp.dtype(self.dtype)
        direct, turned = map(exact.widen, self._partners(x, _flip_sign))
        if matrix is not None:
            turned = jnp.matmul(exact.widen(x), exact.widen(matrix), precision="highest")

        def term(values: jax.Array, table: jax.Array) -> jax.Array:
            factors = exact.widen(table)
            if self.is_fused:
                return exact.settled(exact.multiply(values, exact.round_to(factors, dtype)))
            # Each product has the promoted type of its own two factors.
            own = x.dtype if table.dtype == x.dtype else dtype
            return exact.settled(exact.round_to(exact.multiply(values, factors), own))

        return exact.narrow(exact.add(term(direct, cos), term(turned, sin)), dtype)

    def plain(
        self, x: jax.Array, cos: jax.Array, sin: jax.Array, matrix: jax.Array | None = None
    ) -> jax.Array:
        """The same in ordinary float32, which JAX can differentiate."""
        x, cos, sin = (array.astype(jnp.float32) for array in (x, cos, sin))
        direct, turned = self._partners(x, jnp.negative)
        if matrix is not None:
            turned = jnp.matmul(x, matrix.astype(jnp.float32), precision="highest")
        direct, turned, cos, sin = jnp.broadcast_arrays(direct, turned, cos, sin)
        return direct * cos + turned * sin

    def _partners(
        self, x: jax.Array, negate: Callable[[jax.Array], jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        """The elements that meet the cosine, and those that meet the sine."""
        *leading, width = x.shape
        if self.mode == "interleave-half":
            x = x.reshape(*leading, -1, 2).swapaxes(-1, -2).reshape(x.shape)
        run = {"interleave": 1, "quarter": width // 4}.get(self.mode, width // 2)
        first, second = jnp.split(x.reshape(*leading, -1, 2, run), 2, -2)
        return x, jnp.concatenate([negate(second), first], -2).reshape(x.shape)


def _flip_sign(x: jax.Array) -> jax.Array:
    bits = to_bits(x)
    return from_bits(bits ^ jnp.iinfo(bits.dtype).min, x.dtype)
