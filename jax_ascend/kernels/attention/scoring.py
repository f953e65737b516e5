"""Which keys a query sees, and how a dot product becomes a weight."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.numerics import exact

LOWEST = float(np.finfo(np.float32).min)
FARTHEST = 2**30 - 1  # Beyond every length, yet an index plus this fits 32 bits.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Band:
    """Query i sees the keys from `i - before` to `i + after`. `None` sets no limit.

    Attributes:
      from_end: counts so that the last query is level with the last key, and not the first with
        the first.
    """

    before: int | jax.Array | None = None
    after: int | jax.Array | None = None
    from_end: bool = jax.tree.static(default=False)

    @classmethod
    def causal(cls, window: int | jax.Array | None = None) -> "Band":
        """The queries are the last tokens. Each sees `window` keys at most, its own included."""
        return cls(None if window is None else window - 1, 0, from_end=True)

    def bounded(self) -> "Band":
        """The same band with int32 limits."""

        def limit(count: int | jax.Array) -> jax.Array:
            if isinstance(count, int):
                return jnp.int32(max(-FARTHEST, min(count, FARTHEST)))
            return jnp.clip(count, -FARTHEST, FARTHEST).astype(jnp.int32)

        return jax.tree.map(limit, self)

    def keys_of(
        self, indices: jax.Array, queries: jax.Array, keys: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The first key and the end, for the queries at `indices` of sequences of those lengths.

        The two are equal for a query that sees none, as one past its sequence's end does.
        """
        level = indices + (keys - queries) if self.from_end else indices
        last = keys - 1 if self.after is None else jnp.minimum(level + self.after, keys - 1)
        end = jnp.where((indices >= 0) & (indices < queries), jnp.maximum(last + 1, 0), 0)
        first = jnp.zeros_like(end) if self.before is None else level - self.before
        return jnp.clip(first, 0, end), end


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scoring:
    """The arithmetic from a dot product to a weight. Its methods work element by element.

    Attributes:
      scale: multiplies the dot product. `attend` takes a number, and makes it a float32 array.
      bias_factor: multiplies the bias.
      scales_bias: the bias is added before the scale, and not after it.
      in_float16: scores, their distance from the largest, and both sides of the last division are
        each rounded to float16.
      masks_by_score: a key that the mask hides gets the lowest finite score, and is not left out.
        A query from which it hides them all then averages them.
    """

    scale: float | jax.Array
    bias_factor: float = jax.tree.static(default=1.0)
    scales_bias: bool = jax.tree.static(default=False)
    in_float16: bool = jax.tree.static(default=False)
    masks_by_score: bool = jax.tree.static(default=False)

    def score(self, dot: jax.Array, bias: jax.Array | None = None) -> jax.Array:
        if self.in_float16:
            score = self.rounded(self.rounded(dot) * self.rounded(jnp.asarray(self.scale)))
            return score if bias is None else self.rounded(score + bias)
        if bias is None:
            return dot * self.scale
        if self.scales_bias:
            return (dot + bias * self.bias_factor) * self.scale
        return dot * self.scale + bias * self.bias_factor

    def exponent(self, score: jax.Array, largest: jax.Array) -> jax.Array:
        return self.rounded(below(score, largest))

    def rounded(self, x: jax.Array) -> jax.Array:
        return exact.round_to(x, jnp.float16) if self.in_float16 else x


def below(score: jax.Array, largest: jax.Array) -> jax.Array:
    """`score - largest`, but -inf where both are: until a query meets a key, all weights are 0."""
    return score - jnp.where(largest == -jnp.inf, 0.0, largest)
