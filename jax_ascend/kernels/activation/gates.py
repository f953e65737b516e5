"""Sigmoid gates: SwiGLU, plain and clipped, alone or before an MX quantiser, and a fast GELU."""

import dataclasses
from typing import Literal, NamedTuple

import jax

from jax_ascend.kernels.quant.mx import MxQuantizer
from jax_ascend.numerics import exact, exponential, mistakes
from jax_ascend.numerics.arranging import alternate, parts
from jax_ascend.numerics.variation import SIGMOID


class Clipping(NamedTuple):
    """`a` is capped at `limit`, under a sigmoid of slope `alpha`. `b` is clipped, plus `bias`."""

    limit: float
    alpha: float
    bias: float


@dataclasses.dataclass(frozen=True)
class Gate:
    """`silu(a) * b`, where `a` is the `activated` half of a row and `b` the other.

    Attributes:
      flushes: whether the division takes subnormals for zero.
      by_reciprocal: whether the SiLU is `sigmoid(a) * a`, and not one division.
    """

    activated: Literal["left", "right", "even"]
    flushes: bool
    clipping: Clipping | None = None
    by_reciprocal: bool = False

    def __call__(self, row: jax.Array) -> jax.Array:
        """The float32 result."""
        halves = alternate(row) if self.activated == "even" else parts(row, 2)
        a, b = map(exact.widen, halves[::-1] if self.activated == "right" else halves)
        slope = 1.0
        if self.clipping:
            limit, slope, bias = self.clipping
            a, b = exact.minimum(a, limit), exact.add(exact.clip(b, -limit, limit), bias)
        if self.by_reciprocal:
            silu = exact.multiply(exponential.sigmoid(a, self.flushes), a)
        else:
            silu = exponential.gate(a, slope, self.flushes)
        silu = mistakes.ACTIVATED.absent(silu, row.dtype, SIGMOID.vary)
        return SIGMOID.vary(exact.multiply(silu, b))


def gated(row: jax.Array, *, gate: Gate) -> jax.Array:
    """In the row's own dtype."""
    return exact.narrow(gate(row), row.dtype)


def self_gated(x: jax.Array, *, slope: float, flushes: bool) -> jax.Array:
    """One element times the sigmoid of `slope` times itself, in its own dtype."""
    return exact.narrow(SIGMOID.vary(exponential.gate(exact.widen(x), slope, flushes)), x.dtype)


def gated_to_mx(
    row: jax.Array, *, gate: Gate, quantizer: MxQuantizer
) -> tuple[jax.Array, jax.Array]:
    return quantizer.after_rounding(gate(row), row.dtype)
