"""The points at which a kernel's arithmetic can be varied, to play a device that differs from it.

`compare` traces an operator inside `varied` and so needs no arithmetic of its own. Outside that
block, the points add nothing to a program. A point must not be inside a nested `jax.jit`, whose
cached trace would ignore the block.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.numerics.bits import INFINITY, SIGN, choose, from_bits, magnitude_bits, to_bits


@dataclasses.dataclass(frozen=True)
class FreeStep:
    """A step whose last bits a correct chip may give otherwise.

    Attributes:
      name: stable, for programs.
      text: for people.
      ulps: how far the step's float32 result may move.
      per_row: whether a row has one such result, on which all its elements depend.
      excuses: whether `compare` passes all that the step can give, whatever the standard says.
    """

    name: str
    text: str
    ulps: int
    per_row: bool = False
    excuses: bool = False

    def vary(self, value: jax.Array) -> jax.Array:
        """Marks the step's float32 result. Zeros, infinities and NaNs never move."""
        ulps = current().of(self)
        if ulps is None or value.dtype != jnp.float32:
            return value
        magnitude = magnitude_bits(value)
        moved = jnp.clip(magnitude + ulps, 0, INFINITY) | to_bits(value) & SIGN
        return choose((magnitude > 0) & (magnitude < INFINITY), from_bits(moved), value)

    def vary_sum(self, total: jax.Array, sum_of_magnitudes: Callable[[], jax.Array]) -> jax.Array:
        """Marks a sum that can cancel, whose error grows with its terms and not with itself."""
        ulps = current().of(self)
        if ulps is None:
            return total
        error = ulps.astype(jnp.float32) * 2.0**-23 * sum_of_magnitudes()
        return jnp.where(jnp.isfinite(error) & (error != 0), total + error, total)


_SUM_ORDER = "sum_order", "a float sum taken in another order, which is no fault"
_EXP_BITS = "exp_last_bits", "other last bits in `exp`, where the chip's are not published"

NORM_SUM = FreeStep(*_SUM_ORDER, ulps=16, per_row=True)  # Marked on `rstd`.
CACHED_NORM_SUM = FreeStep(*_SUM_ORDER, ulps=16)  # A cache's rows are not those of the norm.
PRODUCT_SUM = FreeStep(*_SUM_ORDER, ulps=16)
EXPONENTIAL = FreeStep(*_EXP_BITS, ulps=4)
SIGMOID = FreeStep(*_EXP_BITS, ulps=8)  # An exponential and the division behind it.
KEY_TILING = FreeStep(
    "key_tiling", "keys taken in other tiles, which is no fault", ulps=16, excuses=True
)


@dataclasses.dataclass(frozen=True)
class Alternative:
    """Another way to take a step. It is switched at run time, so one program serves them all.

    Attributes:
      name: stable, for programs. Two that agree up to the "=" exclude each other.
      text: for people.
    """

    name: str
    text: str

    def is_taken(self) -> jax.Array | None:
        """Marks the step. Gives a boolean scalar, or `None` where nobody may take this way."""
        variation = current()
        if variation.survey is not None:
            variation.survey.met[self] = None
        if self not in variation.alternatives:
            return None
        return variation.taken[variation.alternatives.index(self)] != 0

    def choose(self, usual: jax.Array, other: Callable[[], jax.Array]) -> jax.Array:
        """Marks the step, of whose two results `other` is traced only for `compare`."""
        is_taken = self.is_taken()
        return usual if is_taken is None else choose(is_taken, other(), usual)


@dataclasses.dataclass(eq=False)
class Survey:
    """Collects the alternatives that a trace meets. None equals another, so no trace is reused."""

    met: dict[Alternative, None] = dataclasses.field(default_factory=dict)


class Variation(NamedTuple):
    """Each of `steps` moves its results by its entry of `ulps`, and each of `alternatives` is
    taken unless its entry of `taken` is 0. Those entries are int32 scalars."""

    steps: tuple[FreeStep, ...] = ()
    ulps: tuple[jax.Array | np.int32, ...] = ()
    skips_last_cast: bool = False
    alternatives: tuple[Alternative, ...] = ()
    taken: tuple[jax.Array | np.int32, ...] = ()
    survey: Survey | None = None

    def of(self, step: FreeStep) -> jax.Array | np.int32 | None:
        return self.ulps[self.steps.index(step)] if step in self.steps else None


_UNVARIED = Variation()
_current = contextvars.ContextVar("variation", default=_UNVARIED)


@contextlib.contextmanager
def varied(variation: Variation) -> Iterator[None]:
    token = _current.set(variation)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Variation:
    return _current.get()


def skips_last_cast() -> bool:
    """Whether a saturating cast to a result must return its float32 input, one per element."""
    return current().skips_last_cast
