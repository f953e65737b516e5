"""The filters that a sampler applies to logits, `[B, V]`.

Nothing is sorted, which XLA does slowly on a CPU. Each filter rejects what lies below a threshold,
and a search finds that one bit at a time.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.kernels.moe.gating import softmax
from jax_ascend.kernels.row_blocks import map_elements
from jax_ascend.numerics import exact
from jax_ascend.numerics.bits import bits_of, from_bits, magnitude_bits, to_bits

_LIFT = 2.0**32  # It makes every probability normal, so that XLA's sums lose none.


def is_well_formed(logits: jax.Array) -> jax.Array:
    """Which rows have a finite entry, and besides those only -Inf."""
    is_finite = magnitude_bits(logits) < bits_of(jnp.inf, logits.dtype)
    is_rejected = to_bits(logits) == bits_of(-jnp.inf, logits.dtype)
    return is_finite.any(-1) & (is_finite | is_rejected).all(-1)


def filtered(
    logits: jax.Array, p: jax.Array | None, k: jax.Array | None, *, flushes: bool
) -> jax.Array:
    """`logits`, with -Inf for each entry that is rejected. Other than well-formed rows stay."""
    is_filtered = is_well_formed(logits)[:, None]

    def without(values: jax.Array, is_rejected: jax.Array) -> jax.Array:
        lowest = bits_of(-jnp.inf, values.dtype)
        return from_bits(
            jnp.where(is_rejected & is_filtered, lowest, to_bits(values)), values.dtype
        )

    if k is not None:
        logits = without(logits, _outside_top_k(logits, k[:, None]))
    if p is not None:
        logits = without(logits, _outside_top_p(logits, p[:, None], flushes))
    return logits


def _outside_top_k(logits: jax.Array, k: jax.Array) -> jax.Array:
    ranks, width = _ranks(logits), logits.shape[1]
    most = jnp.where((k >= 1) & (k <= width), width - k, 0)
    return ranks < _threshold(ranks, jnp.int32(1), most)


def _outside_top_p(logits: jax.Array, p: jax.Array, flushes: bool) -> jax.Array:
    shares = softmax(logits, by_reciprocal=False, flushes=flushes)
    ranks, weights = _ranks(logits), map_elements(exact.multiply, shares, _LIFT)
    most = exact.subtract(1, p) * _LIFT
    threshold = _threshold(ranks, weights, most)
    # Entries at the threshold weigh the same, and go in the order of their columns.
    is_tied = ranks == threshold
    tied_so_far = jnp.cumsum(is_tied, -1, jnp.int32).astype(jnp.float32)
    running = _weight_below(threshold, ranks, weights) + tied_so_far * weights
    column = lax.broadcasted_iota(jnp.int32, ranks.shape, 1)
    last = jnp.where(ranks == ranks.max(-1, keepdims=True), column, 0).max(-1, keepdims=True)
    return ((ranks < threshold) | (is_tied & (running <= most))) & (column != last)


def _ranks(logits: jax.Array) -> jax.Array:
    """Unsigned integers in the order of the values. Both zeros get the same one."""
    magnitude, bits = magnitude_bits(logits), 8 * logits.dtype.itemsize
    signed = jnp.where(to_bits(logits) < 0, -magnitude, magnitude)
    return lax.bitcast_convert_type(signed ^ -(1 << bits - 1), f"uint{bits}")


def _weight_below(threshold: jax.Array, ranks: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.where(ranks < threshold, weights, 0).sum(-1, weights.dtype, keepdims=True)


def _threshold(ranks: jax.Array, weights: jax.Array, most: jax.Array) -> jax.Array:
    """For each row, the highest rank below which the weights add up to no more than `most`."""

    def with_bit(found: jax.Array, bit: jax.Array) -> tuple[jax.Array, None]:
        fits = _weight_below(found | bit, ranks, weights) <= most
        return jnp.where(fits, found | bit, found), None

    bits = 1 << jnp.arange(8 * ranks.dtype.itemsize, dtype=ranks.dtype)
    return lax.scan(with_bit, jnp.zeros_like(ranks[:, :1]), bits, reverse=True)[0]
