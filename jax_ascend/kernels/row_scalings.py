"""The ways in which fused kernels get a scale and codes from the largest magnitude of a row.

They are all the same in exact arithmetic, and differ in the last bit in float32.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import chex
import jax
import jax.numpy as jnp

from jax_ascend.kernels.scaling import Dividing, Factors, Scaling, Target
from jax_ascend.numerics import exact, packing
from jax_ascend.numerics.reductions import extremes, larger_magnitude
from jax_ascend.numerics.xla_hints import fresh_copies

ScaleFormula = Literal["a / Q", "a * (1 / Q)"]
CodeFormula = Literal["x / scale", "x * (1 / scale)", "x * (Q / a)", "x * ((1 / a) * Q)"]


@dataclasses.dataclass(frozen=True)
class PeakScaling:
    """A symmetric `Scaling`. Below, `a` is the largest magnitude and `Q` the target's top.

    Attributes:
      target: the type of the codes.
      scale: the formula of the scale.
      codes: the formula of what is cast to the target.
      through_float16: whether that value is first rounded to float16.
      round_mode: of the cast. None is the usual one of the type.
    """

    target: Target
    scale: ScaleFormula
    codes: CodeFormula
    through_float16: bool = False
    round_mode: str | None = None

    def factors(self, high: jax.Array, low: jax.Array) -> Factors:
        peak, top = larger_magnitude(high, low), self.target.top
        if self.scale == "a / Q":
            scale = exact.divide(peak, top)
        else:
            scale = Dividing(self.target).factors(high, low).scale
        match self.codes:
            case "x / scale":
                step = scale
            case "x * (1 / scale)":
                step = exact.divide(1, scale)
            case "x * (Q / a)":
                step = exact.divide(top, peak)
            case "x * ((1 / a) * Q)":
                step = exact.multiply(exact.divide(1, peak), top)
        return Factors(scale, None, step)

    def encode(self, values: jax.Array, factors: Factors) -> jax.Array:
        apply = exact.divide if self.codes == "x / scale" else exact.multiply
        scaled = apply(values, factors.step)
        return self._cast(exact.round_to(scaled, jnp.float16) if self.through_float16 else scaled)

    def _cast(self, scaled: jax.Array) -> jax.Array:
        return packing.cast(scaled, self.target.dtype, self.round_mode)


def quantize_rows(
    scaling: Scaling, produce: Callable[..., jax.Array], *operands: Any
) -> tuple[jax.Array, jax.Array]:
    """The codes and the `[rows]` scales of `produce(*operands)`, which is `[rows, width]`.

    `produce` works element by element. It runs twice, so that its result is never stored.
    """
    copies = fresh_copies(operands)
    return quantize_copies(scaling, produce(*next(copies)), produce(*next(copies)))


def quantize_copies(
    scaling: Scaling, x: jax.Array, x_again: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Takes each row's scale from `x`, and its codes from the equal array `x_again`."""
    chex.assert_rank([x, x_again], 2)
    factors = scaling.factors(*extremes(x))
    columns = jax.tree.map(lambda factor: factor[:, None], factors)
    return scaling.encode(exact.widen(x_again), columns), factors.scale
