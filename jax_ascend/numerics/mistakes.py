"""The usual mistakes of a fused kernel, as marks that kernels put on their steps.

A mark offers `compare` the other way to take its step, so every operator that reaches the step can
have the mistake, and none lists it. Outside `compare` a mark is the step as the chip takes it.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jax_ascend.numerics import exact
from jax_ascend.numerics.variation import Alternative

_HALVES = ("bfloat16", "float16")
_VECTOR_LENGTHS = (8, 16, 32, 64, 128, 256)  # Elements in a block of 32 bytes, or a vector of 256.


@dataclasses.dataclass(frozen=True)
class Rounding:
    """A float32 value between two steps, which some kernels round to 16 bits and others do not."""

    name: str
    subject: str

    def __call__(self, x: jax.Array, dtype: DTypeLike, rounds: bool) -> jax.Array:
        """`x` in float32. `rounds` says whether the chip rounds it to `dtype`."""
        return exact.widen(self.kept(x, dtype)) if rounds else self.absent(x, dtype)

    def kept(self, x: jax.Array, dtype: DTypeLike) -> jax.Array:
        """Marks a rounding that the chip makes. The result has `dtype`, unless it may be undone."""
        return self.made(x if x.dtype == dtype else exact.narrow(x, dtype), x)

    def made(self, rounded: jax.Array, x: jax.Array) -> jax.Array:
        """`kept`, for a kernel that already has the rounded values."""
        text = f"{self.subject} kept in float32, where the chip rounds to {rounded.dtype}"
        left_out = Alternative(f"round_{self.name}=no", text)
        if rounded.dtype.name not in _HALVES or left_out.is_taken() is None:
            return rounded
        return left_out.choose(exact.widen(rounded), lambda: x)

    def absent(
        self,
        x: jax.Array,
        dtype: DTypeLike | None,
        first: Callable[[jax.Array], jax.Array] = lambda x: x,
    ) -> jax.Array:
        """Marks a rounding that the chip does not make, to `dtype` or else to either 16-bit type.

        `first` is what must come before it: a free step, whose last bits can tip it.
        """
        for name in (half for half in _HALVES if dtype is None or np.dtype(dtype).name == half):
            text = f"{self.subject} rounded to {name}, where the chip keeps float32"
            added = Alternative(f"round_{self.name}={name}", text)
            x = added.choose(x, functools.partial(_rounded, x, jnp.dtype(name), first))
        return x


def _rounded(x: jax.Array, dtype: DTypeLike, first: Callable[[jax.Array], jax.Array]) -> jax.Array:
    return exact.round_to(first(x), dtype)


SUM = Rounding("sum", "the sum that is normalised")
RSTD = Rounding("rstd", "the factor `rstd`")
NORMALISED = Rounding("before_gamma", "the normalised values before `gamma`")
BEFORE_BIAS = Rounding("before_bias", "the values before their bias")
DEQUANTISED = Rounding("dequantised", "the dequantised input")
ACTIVATED = Rounding("activated", "the activated half of the gate")
BEFORE_QUANTISER = Rounding("before_quantiser", "the quantiser's input")
SMOOTHED = Rounding("smoothed", "the smoothed values")
SCALED = Rounding("scaled", "the scaled values before their cast")
PRODUCTS = Rounding("products", "each product in the sum")
RUNNING_SUM = Rounding("running_sum", "the running sum")


def mean(total: jax.Array, width: int) -> jax.Array:
    """`total` times the reciprocal of `width`, for which a kernel may take its padded width."""

    def over(count: int) -> jax.Array:
        return exact.multiply(total, np.float32(1) / np.float32(count))

    result, power_of_two = over(width), 1 << (width - 1).bit_length()
    for padded in sorted({power_of_two, *(width + -width % n for n in _VECTOR_LENGTHS)} - {width}):
        text = f"a mean over the padded width, {padded} in place of {width}"
        mistake = Alternative(f"mean_width={padded}", text)
        result = mistake.choose(result, functools.partial(over, padded))
    return result
