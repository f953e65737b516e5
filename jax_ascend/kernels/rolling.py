"""Rolling in one pass over memory."""

import jax
import jax.numpy as jnp


def roll(x: jax.Array, shifts: tuple[int, ...]) -> jax.Array:
    """`shifts` has an entry for each axis, from 0 to below its extent."""
    return jnp.roll(x, shifts, range(x.ndim))


def roll_flat(x: jax.Array, shift: int) -> jax.Array:
    return roll(x.reshape(-1), (shift,)).reshape(x.shape)
