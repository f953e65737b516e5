"""The usual mistakes of an attention kernel. Outside `compare`, the marks return their input."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.kernels.attention.scoring import FARTHEST, Band, Scoring
from jax_ascend.kernels.attention.softmax import Attended
from jax_ascend.numerics.variation import KEY_TILING, Alternative, current

_INVERTED = Alternative("mask=inverted", "the mask inverted, so that it shows what it should hide")
_LATE_EDGE = Alternative("causal_edge=+1", "a causal edge off by one, which shows one key too many")
_EARLY_EDGE = Alternative("causal_edge=-1", "a causal edge off by one, which hides the last key")


def of_scale(scoring: Scoring, head_size: int) -> Scoring:
    """Several operators default to a scale of 1, and most kernels to the root of the head size."""
    given = float(scoring.scale)
    with np.errstate(over="ignore"):
        scale = jnp.asarray(np.float32(given))
    for name, other in {"1": 1.0, "1/sqrt(D)": max(head_size, 1) ** -0.5}.items():
        if not math.isclose(other, given, rel_tol=1e-6):
            mistake = Alternative(f"scale={name}", f"a scale of {name} in place of {given:.9g}")
            scale = mistake.choose(scale, functools.partial(jnp.float32, other))
    return dataclasses.replace(scoring, scale=scale)


def of_masking(band: Band, mask: jax.Array | None) -> tuple[Band, jax.Array | None]:
    """`band` is bounded. A causal edge may lie in it, or in a mask with a row for each query."""
    if mask is not None:
        if mask.shape[2] > 1:
            mask = _with_moved_edge(mask)
        if (is_inverted := _INVERTED.is_taken()) is not None:
            mask = mask.astype(bool) ^ is_inverted
    if band.after is None:
        return band, mask
    after = jnp.asarray(band.after)
    after = _EARLY_EDGE.choose(_LATE_EDGE.choose(after, lambda: after + 1), lambda: after - 1)
    band = dataclasses.replace(band, after=after)
    if mask is None and band.before is None and (is_inverted := _INVERTED.is_taken()) is not None:
        before = jnp.where(is_inverted, -after - 1, FARTHEST)
        band = Band(before, jnp.where(is_inverted, FARTHEST, after), band.from_end)
    return band, mask


def with_blind_queries_free(result: Attended) -> Attended:
    """A wrong mask can leave a query no key, and kernels then give zeros, NaN or an average.

    Such a query may have any result, if most others are left to show the mistake.
    """
    variation = current()
    blinding = [each for each in (_INVERTED, _EARLY_EDGE) if each in variation.alternatives]
    if not blinding or (ulps := variation.of(KEY_TILING)) is None:
        return result
    is_free = jnp.any(jnp.array([each.is_taken() for each in blinding])) & (ulps != 0)
    is_free &= 2 * jnp.count_nonzero(result.is_empty) < result.sums.size
    end = jnp.where(ulps > 0, jnp.inf, -jnp.inf)
    return result._replace(out=jnp.where(is_free & result.is_empty[..., None], end, result.out))


def _with_moved_edge(mask: jax.Array) -> jax.Array:
    is_late, is_early = _LATE_EDGE.is_taken(), _EARLY_EDGE.is_taken()
    if is_late is None or is_early is None:
        return mask
    hidden = mask.astype(bool)
    padded = jnp.pad(hidden, [(0, 0)] * 3 + [(1, 1)], constant_values=True)
    hidden = jnp.where(is_late, hidden & padded[..., :-2], hidden)
    return jnp.where(is_early, hidden | padded[..., 2:], hidden)
