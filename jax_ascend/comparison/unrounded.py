"""The float32 values that go into each quantiser's last conversion.

A slip here can hide an explanation but never invent one, since it must still match the dump.
"""

from collections.abc import Callable

import numpy as np

from jax_ascend.comparison import elements
from jax_ascend.comparison.rerun import Rerun
from jax_ascend.core.dtypes import E8M0
from jax_ascend.core.soc import Arch
from jax_ascend.numerics.codecs import CODECS

Values = dict[str, np.ndarray]


def norm_input(call: Rerun) -> np.ndarray:
    """The rows that a norm sees, as `[rows, width]`."""
    terms = [call.floats(name) for name in ("input", "x", "x1", "x2") if name in call.arguments]
    return sum(terms[1:], terms[0]).reshape(-1, call.floats("gamma").size)


def exact_rstd(call: Rerun, rows: np.ndarray) -> np.ndarray:
    mean_square = np.square(rows).mean(axis=-1, keepdims=True, dtype=np.float64)
    return ((mean_square + np.float32(call.arguments["epsilon"])) ** -0.5).astype(np.float32)


def normalised(call: Rerun, rows: np.ndarray, rstd: np.ndarray) -> np.ndarray:
    """What a fused operator quantises. The MX ones round it to the input's dtype first."""
    values = rows * rstd * call.floats("gamma")
    values = values + call.floats("beta") if call.has("beta") else values
    first = next(iter(call.arguments.values()))
    return values.astype(np.dtype(first.dtype).name) if "mxscale" in call.specs else values


def per_token(call: Rerun, values: np.ndarray, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Symmetrically scaled rows and their scales, in the chip's order of operations."""
    peak, top = np.abs(values).max(axis=-1, keepdims=True), np.float32(CODECS[dtype].max_value)
    if call.soc.arch == Arch.ASCEND950:
        scale = peak * (1 / top)
        return values / scale, scale
    return values * (top / peak), 1 / (top / peak)


def smoothed_branches(call: Rerun, values: np.ndarray) -> Values:
    """The inputs of the quantisers in `add_rms_norm_dynamic_quant`, by their number."""
    return {
        n: values * call.floats(f"smooth_scale{n}") if call.has(f"smooth_scale{n}") else values
        for n in "12"
        if not call.leaves_undefined(f"y{n}")
    }


def _dynamic_quant(call: Rerun) -> Values:
    values, mode = call.floats("input"), call.arguments["quant_mode"]
    if call.has("smooth_scales") and call.soc.arch >= Arch.A2:
        factors = call.floats("smooth_scales")
        if call.has("group_index"):
            ends = np.maximum.accumulate(np.asarray(call.arguments["group_index"]))
            rows = np.arange(values.size // values.shape[-1]).reshape(values.shape[:-1])
            factors = factors[np.minimum(np.searchsorted(ends, rows, "right"), len(ends) - 1)]
        values = values * (factors[:, None] if mode == "perchannel" else factors)
    axis = -2 if mode == "perchannel" else -1
    scale = np.expand_dims(call.results["scale"].words, axis)
    divides = call.soc.arch == Arch.ASCEND950
    if "offset" in call.specs:
        offset = np.expand_dims(call.results["offset"].words, axis)
        return {"y": (values / scale if divides else values * (1 / scale)) + offset}
    return {"y": values / scale if divides else per_token(call, values, call.specs["y"].dtype)[0]}


def _quantize(call: Rerun) -> Values:
    x, divides, axis = call.floats("input"), call.arguments["div_mode"], call.arguments["axis"]

    def along_axis(name: str) -> np.ndarray:
        vector, shape = call.floats(name), [1] * x.ndim
        if vector.size > 1:
            shape[axis if divides else min(axis, -1)] = vector.size
        return vector.reshape(shape)

    values = x / along_axis("scales") if divides else x * along_axis("scales")
    return {"y": values + along_axis("zero_points") if call.has("zero_points") else values}


def _over_mx_scales(call: Rerun, values: np.ndarray) -> Values:
    scales = call.results["mxscale"]
    blocks = scales.blocks
    assert blocks is not None
    paired = np.moveaxis(scales.words, blocks.axis, -2)
    codes = np.moveaxis(paired.reshape(*paired.shape[:-2], -1), -1, blocks.axis)
    multipliers = (1 / elements.value_table(E8M0)).astype(np.float32)
    algorithm = call.arguments["scale_alg"]
    if not algorithm or (algorithm == 2 and call.arguments["dst_type_max"] in (0, 6, 7)):
        multipliers[0] = 0
    block_of = np.arange(values.shape[blocks.axis]) // blocks.size
    scaled = values * multipliers[codes].take(block_of, blocks.axis)
    if next(iter(call.arguments.values())).dtype == "bfloat16":  # Its products underflow sooner.
        scaled = scaled.astype("bfloat16").astype(np.float32)
    # The kernel zeroes a block with a NaN scale, whatever the cast would do.
    return {"y": np.where(np.isnan(scaled), np.float32(0), scaled)}


def _norm_mx_quant(call: Rerun) -> Values:
    rows = norm_input(call)
    values = normalised(call, rows, exact_rstd(call, rows)).astype(np.float32)
    return _over_mx_scales(call, values.reshape(*call.specs["y"].shape[:-1], -1))


def _norm_dynamic_quant(call: Rerun) -> Values:
    rows = norm_input(call)
    branches = smoothed_branches(call, normalised(call, rows, exact_rstd(call, rows)))
    return {f"y{n}": per_token(call, v, call.specs[f"y{n}"].dtype)[0] for n, v in branches.items()}


UNROUNDED: dict[str, Callable[[Rerun], Values]] = {
    "add_rms_norm_dynamic_mx_quant": _norm_mx_quant,
    "add_rms_norm_dynamic_quant": _norm_dynamic_quant,
    "dynamic_mx_quant": lambda call: _over_mx_scales(call, call.floats("input")),
    "dynamic_quant": _dynamic_quant,
    "dynamic_quant_asymmetric": _dynamic_quant,
    "quantize": _quantize,
    "rms_norm_dynamic_mx_quant": _norm_mx_quant,
}
