"""Rolling in one pass over memory.

On a CPU, `jnp.roll` stores a full-size temporary for each inner axis. Here each row of the result
is a blend of two contiguous windows of the input, from before and after the seam where it wraps.
"""

import functools
import math

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.movement import bit_for_bit
from jax_ascend.core.sharding import by_placement
from jax_ascend.numerics.guards import materialised

_WORTHWHILE_SIZES = range(2**14, 2**30)  # Above that, int32 indices could overflow.
_SHORTEST_WINDOW, _LONGEST_WINDOW = 32, 2**15


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def roll(x: jax.Array, shifts: tuple[int, ...]) -> jax.Array:
    """Rolls the leading axes by `shifts[:-1]`, and all later ones as one by `shifts[-1]`."""
    chex.assert_scalar_in(len(shifts), 1, max(x.ndim, 1))
    if x.dtype == jnp.bool_:
        return roll(x.astype(jnp.int8), shifts).astype(x.dtype)
    plain = functools.partial(_plain_roll, shifts=shifts)
    # A symbolic size is no int.
    is_large = isinstance(x.size, int) and x.size in _WORTHWHILE_SIZES
    if is_large and _window(x) >= _SHORTEST_WINDOW:
        return bit_for_bit(
            lambda x: by_placement(lambda: _blend_windows(x, shifts), lambda: plain(x)), x
        )
    return bit_for_bit(plain, x)


@roll.defjvp
def _tangent(
    shifts: tuple[int, ...], primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return roll(primals[0], shifts), _plain_roll(tangents[0], shifts)


def _plain_roll(x: jax.Array, shifts: tuple[int, ...]) -> jax.Array:
    last = len(shifts) - 1
    steps, remainder = divmod(shifts[-1], math.prod(x.shape[last + 1 :]))
    y = x.reshape(*x.shape[:last], -1) if remainder or x.ndim == 0 else x
    for axis, shift in enumerate([*shifts[:-1], shifts[-1] if remainder else steps]):
        y = jnp.roll(y, shift, axis) if shift else y
    return y.reshape(x.shape)


def _window(x: jax.Array) -> int:
    """The loop is vectorised when a window is a row, or a power of two that divides one."""
    width = x.shape[-1]
    return width if width <= _LONGEST_WINDOW else math.gcd(width, 4096)


def _blend_windows(x: jax.Array, shifts: tuple[int, ...]) -> jax.Array:
    """Below, a line is a run of elements within which `shifts[-1]` rolls."""
    *outer_shifts, shift = shifts
    outer, size, flat = x.shape[: len(outer_shifts)], _window(x), x.reshape(-1)
    lines = math.prod(outer)
    length = x.size // lines

    source = jnp.arange(lines, dtype=jnp.int32).reshape(*outer, 1)
    line = _plain_roll(source, (*outer_shifts, 0)).reshape(-1, 1)
    position = (jnp.arange(0, length, size, dtype=jnp.int32)[None] + (length - shift)) % length
    start = line * length + position
    seam = jnp.broadcast_to(jnp.minimum(length - position, size), start.shape)
    is_seam, before = seam < size, shift % size

    def edge(begin: int) -> jax.Array:
        end = begin + length
        pieces = [flat[end - before : end], flat[begin : begin + size - before]]
        return materialised(jnp.concatenate(pieces))[None]

    def windows(starts: jax.Array) -> jax.Array:
        cut = functools.partial(
            lax.dynamic_slice_in_dim, slice_size=size, allow_negative_indices=False
        )
        return jax.vmap(cut, (None, 0))(flat, materialised(starts.reshape(-1)))

    columns = lax.broadcasted_iota(jnp.int32, (start.size, size), 1)
    after = windows(jnp.where(is_seam, start - length, start))
    blended = jnp.where(columns < materialised(seam.reshape(-1, 1)), windows(start), after)
    first, last = ((is_seam & (line == index)).reshape(-1, 1) for index in (0, lines - 1))
    # In the first and the last line, a window at the seam would leave the array.
    rolled = jnp.where(first, edge(0), jnp.where(last, edge(x.size - length), blended))
    return rolled.reshape(x.shape)
