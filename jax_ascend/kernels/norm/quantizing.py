"""Row kernels that quantise the result of a norm, with no trip through memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from jax_ascend.kernels.norm.rms import Norm
from jax_ascend.kernels.quant.dynamic import smoothed
from jax_ascend.kernels.quant.mx import MxQuantizer
from jax_ascend.kernels.quant.scaling import Scaling
from jax_ascend.kernels.quant.static import GivenScales
from jax_ascend.numerics import mistakes


def to_mx(
    terms: Sequence[jax.Array],
    *,
    gamma: jax.Array,
    beta: jax.Array | None,
    norm: Norm,
    quantizer: MxQuantizer,
) -> dict[str, Any]:
    """The normalised values are rounded to the terms' dtype first."""
    values, rstd, total = norm(terms, gamma, beta)
    y, mxscale = quantizer.after_rounding(values, terms[0].dtype)
    return {"y": y, "mxscale": mxscale, "rstd": rstd, "x": total}


def per_token(
    terms: Sequence[jax.Array],
    *,
    gamma: jax.Array,
    beta: jax.Array | None,
    smoothings: Mapping[int, jax.Array | None],
    norm: Norm,
    scaling: Scaling,
) -> dict[str, Any]:
    """The sum, and the codes and scale that have the number of each smoothing."""
    values, _, total = norm(terms, gamma, beta)
    values, results = mistakes.BEFORE_QUANTISER.absent(values, terms[0].dtype), {"x": total}
    for number, smooth in smoothings.items():
        y, scale, _ = scaling.quantize(smoothed(values, smooth))
        results |= {f"y{number}": y, f"scale{number}": scale}
    return results


def by_given_scales(
    terms: Sequence[jax.Array],
    *,
    gamma: jax.Array,
    beta: jax.Array | None,
    pairs: Sequence[tuple[jax.Array | None, jax.Array | None]],
    norm: Norm,
    encode: GivenScales,
) -> dict[str, Any]:
    """The sum, and the codes for each pair of scales and zero points."""
    values, _, total = norm(terms, gamma, beta)
    if not norm.rounds_before_beta or beta is not None:
        values = mistakes.BEFORE_QUANTISER.absent(values, terms[0].dtype)
    return {"x": total} | {f"y{n}": encode(values, *pair) for n, pair in enumerate(pairs, 1)}
