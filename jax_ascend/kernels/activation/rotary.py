"""The rotary position embedding."""

import dataclasses
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp

from jax_ascend.kernels.row_blocks import map_elements, map_rows
from jax_ascend.numerics import exact, mistakes
from jax_ascend.numerics.arranging import alternate, concatenate, cut, interleave, parts


@dataclasses.dataclass(frozen=True)
class Rotation:
    """`direct * cos + turned * sin`, where `mode` or else `matrix` says what turning does.

    Tables that are narrower than `x`, but not of width 1, leave its last elements as they are.

    Attributes:
      is_fused: whether only the sum is rounded to the result's `dtype`, and not each product.
      rounds_tables: whether a fused kernel first rounds wider tables to that dtype.
      ties_away: whether a bfloat16 result is rounded with ties away from zero.
    """

    mode: str
    is_fused: bool
    dtype: str
    rounds_tables: bool = False
    ties_away: bool = False

    def exact(
        self, x: jax.Array, cos: jax.Array, sin: jax.Array, matrix: jax.Array | None = None
    ) -> jax.Array:
        chex.assert_type([x, cos, sin], float)
        if matrix is not None:
            return map_elements(self._rotate_element, x, _times(x, matrix), cos, sin)
        rank = max(x.ndim, cos.ndim, sin.ndim)
        x, cos, sin = (jax.lax.broadcast_to_rank(array, rank) for array in (x, cos, sin))
        return map_rows(self._rotate, None, x, cos, sin)

    def plain(
        self, x: jax.Array, cos: jax.Array, sin: jax.Array, matrix: jax.Array | None = None
    ) -> jax.Array:
        """The same in ordinary float32, which JAX can differentiate."""
        x, cos, sin = (array.astype(jnp.float32) for array in (x, cos, sin))
        width = _turning_width(x, cos)
        direct, turned = x, None if matrix is None else _times(x, matrix)
        if turned is None:
            partners = self._partners(jnp.arange(1, width + 1), jnp.negative)
            columns, signed = (jnp.concatenate(pieces) for pieces in partners)
            direct, turned = x[..., columns - 1], x[..., abs(signed) - 1]
            turned = jnp.where(jax.lax.broadcast_to_rank(signed < 0, x.ndim), -turned, turned)
        direct, turned, cos, sin = jnp.broadcast_arrays(direct, turned, cos, sin)
        y = direct * cos + turned * sin
        return y if width == x.shape[-1] else jnp.concatenate([y, x[..., width:]], -1)

    def unrounded(self, x: jax.Array, cos: jax.Array, sin: jax.Array) -> list[jax.Array]:
        """One row in float32, as consecutive pieces of one length."""
        direct, turned = self._partners(x, exact.negate)
        count = len(direct)
        tables = [
            parts(table, count) if table.size > 1 else [table] * count for table in (cos, sin)
        ]
        return list(map(self._combine, direct, turned, *tables))

    def _rotate(self, x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
        width = _turning_width(x, cos)
        turning, kept = (x, []) if width == len(x) else (cut(x, 0, width), [cut(x, width, len(x))])
        return concatenate(*map(self._rounded, self.unrounded(turning, cos, sin)), *kept)

    def _rotate_element(self, *operands: jax.Array) -> jax.Array:
        return self._rounded(self._combine(*operands))

    def _rounded(self, y: jax.Array) -> jax.Array:
        return (
            exact.bfloat16_ties_away(y)
            if self.ties_away
            else exact.narrow(y, jnp.dtype(self.dtype))
        )

    def _combine(
        self, direct: jax.Array, turned: jax.Array, cos: jax.Array, sin: jax.Array
    ) -> jax.Array:
        dtype = jnp.dtype(self.dtype)

        def term(values: jax.Array, table: jax.Array) -> jax.Array:
            if self.is_fused:
                if self.rounds_tables and table.dtype != dtype:
                    table = exact.narrow(exact.widen(table), dtype)
                return mistakes.PRODUCTS.absent(exact.multiply(values, table), dtype)
            # Each product has the promoted type of its own two factors.
            own = direct.dtype if table.dtype == direct.dtype else dtype
            return mistakes.PRODUCTS(exact.multiply(values, table), own, rounds=True)

        return exact.add(term(direct, cos), term(turned, sin))

    def _partners(
        self, x: jax.Array, negate: Callable[[jax.Array], jax.Array]
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        """In consecutive pieces, the elements that meet the cosine and those that meet the sine."""
        if self.mode == "interleave":
            even, odd = alternate(x)
            return [x], [interleave(negate(odd), even)]
        counts = {"half": 2, "quarter": 4}
        pieces = parts(x, counts[self.mode]) if self.mode in counts else alternate(x)
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        return pieces, [piece for a, b in pairs for piece in (negate(b), a)]


def _turning_width(x: jax.Array, cos: jax.Array) -> int:
    return cos.shape[-1] if cos.shape[-1:] > (1,) else x.shape[-1]


def _times(x: jax.Array, matrix: jax.Array) -> jax.Array:
    return jnp.matmul(x.astype(jnp.float32), matrix.astype(jnp.float32), precision="highest")
